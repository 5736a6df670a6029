"""Choosing and configuring the encoder that best reproduces an input track."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import av
import numpy as np
from av.codec.context import Flags

from hushwave.media.decoding import SignalFormat
from hushwave.media.demuxing import InputFile, get_codec_name
from hushwave.media.formats import Format
from hushwave.media.integrity import MP3_KILOBITS

_LOSSLESS_CODECS = ("flac", "alac", "wavpack", "tta")
_ENCODER_NAMES = {"mp3": "libmp3lame", "opus": "libopus"}
_DEFAULT_BIT_RATE_PER_CHANNEL = 96_000
_MAX_SAMPLED_PACKET_COUNT = 5_000
_OPUS_FRAME_MS = (2.5, 5, 10, 20, 40, 60, 80, 100, 120)
_MP2_KILOBITS = (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384)


def is_lossless_codec(codec: str) -> bool:
    """Return whether the encoder `codec` stores samples without perceptual coding."""
    return codec in _LOSSLESS_CODECS or codec.startswith("pcm_")


def is_lossless_track(track: av.AudioStream) -> bool:
    """Return whether `track` is lossless, including codecs that have only a decoder."""
    codec = track.cctx.codec
    return (
        is_lossless_codec(codec.canonical_name)
        or (codec.lossless and not codec.lossy)
        or codec.name.startswith(("dsd_", "dst"))
        or (track.profile or "").startswith("DTS-HD MA")
    )


def find_replaced_codec(track: av.AudioStream, codec: str) -> str | None:
    """Return the codec or profile of `track` that the encoder `codec` does not produce, if any."""
    if codec != get_codec_name(track):
        return get_codec_name(track)
    return track.profile if codec == "aac" and "HE" in (track.profile or "") else None


def _exceeds_16_bits(track: av.AudioStream) -> bool:
    """Lossy decoders output floats whatever the source's depth, so only lossless tracks count."""
    return is_lossless_track(track) and bool(track.cctx.format and track.cctx.format.bits > 16)


def get_encoder_name(codec: str) -> str:
    return _ENCODER_NAMES.get(codec, codec)


def _has_encoder(codec: str) -> bool:
    try:
        return codec == "vorbis" or not av.Codec(get_encoder_name(codec), "w").experimental
    except ValueError:
        return False


def iterate_candidate_codecs(
    track: av.AudioStream, output_format: Format, same_format: bool
) -> Iterator[str]:
    """Yield codecs in order of preference: the track's own, and then those of its class.

    A conversion instead falls back to the container's default, such as AAC for .m4a.
    """
    codec, alternatives = get_codec_name(track), list(output_format.codecs)
    if (same_format or codec in alternatives) and _has_encoder(codec):
        yield codec
    if same_format or (output_format.video and not codec.startswith("pcm_")):
        alternatives.sort(key=lambda each: is_lossless_codec(each) != is_lossless_track(track))
    for each in alternatives:
        deeper = each.replace("16", "24")
        yield deeper if _exceeds_16_bits(track) and deeper in alternatives else each


@dataclass(frozen=True)
class PacketStatistics:
    """Measurements of an input track's packets. Zero means unknown."""

    bit_rate: int = 0
    packet_seconds: float = 0.0
    packet_size: int = 0
    first_packet: bytes = b""


def measure_packets(source: InputFile, track: av.AudioStream) -> PacketStatistics:
    """Measure the bit rate and the packet duration, which headers omit or take from one frame."""
    codec, declared = get_codec_name(track), track.cctx.bit_rate or 0
    is_declared = source.family in ("mov", "ogg") and codec in ("aac", "vorbis") and declared > 0
    needs_packet_size = codec.startswith("pcm_") and source.container.format.name.startswith(
        ("matroska", "nut", "flv", "asf")
    )
    if source.piped or is_declared or (is_lossless_track(track) and not needs_packet_size):
        return PacketStatistics(declared)
    max_count = None if source.family in ("mp3", "aac") else _MAX_SAMPLED_PACKET_COUNT
    first_packet, durations, sizes = b"", list[int](), Counter[int]()
    for packet in source.read_packets(track, max_count):
        first_packet = first_packet or bytes(packet)
        if len(durations) < _MAX_SAMPLED_PACKET_COUNT:
            durations.append(packet.duration or 0)
        sizes[packet.size] += 1
    if not any(durations):
        return PacketStatistics(declared, first_packet=first_packet)
    time_base = float(track.time_base)
    has_constant_size = max(sizes) - min(sizes) <= 2  # Padding varies by a byte or a word.
    mean_size = sum(size * count for size, count in sizes.items()) / sizes.total()
    bit_rate = round(8 * mean_size / (float(np.mean(durations)) * time_base))
    return PacketStatistics(
        declared if declared and (has_constant_size or codec.startswith("wma")) else bit_rate,
        float(np.median(durations)) * time_base,
        sizes.most_common(1)[0][0],
        first_packet,
    )


def choose_bit_rate(
    codec: str, track: av.AudioStream, signal: SignalFormat, statistics: PacketStatistics
) -> int:
    """Return the input's bit rate, scaled to the channel count of `signal`."""
    per_channel = statistics.bit_rate / track.cctx.layout.nb_channels
    if is_lossless_track(track) or not per_channel:
        per_channel = _DEFAULT_BIT_RATE_PER_CHANNEL
    elif find_replaced_codec(track, codec):  # The input's codec may be the more efficient one.
        per_channel = max(per_channel, min(3 * signal.sample_rate, 48_000))
    per_channel = min(max(per_channel, 6_000), 256_000 if codec == "opus" else np.inf)
    return round(per_channel * signal.channel_count)


def get_named_layout(signal: SignalFormat) -> str:
    """Return the layout of `signal`, or FFmpeg's default one if its channels are unspecified."""
    is_unspecified = signal.layout.endswith("channels") and signal.channel_count <= 8
    return f"{signal.channel_count}c" if is_unspecified else signal.layout


def _read_ac3_options(frame: bytes) -> dict[str, str]:
    """Return the playback metadata of an AC-3 or E-AC-3 frame header (ATSC A/52, 5.3 and E.1)."""
    if not frame.startswith(b"\x0b\x77") or len(frame) < 12:
        return {}
    bits = iter(f"{int.from_bytes(frame[5:12]):056b}")

    def read_bits(count: int) -> int:
        return int("".join(islice(bits, count)), 2)

    options = {}
    if read_bits(5) <= 10:  # The bitstream ID: E-AC-3 has dialnorm directly after it.
        read_bits(3)
        channel_mode = read_bits(3)
        if channel_mode & 1 and channel_mode != 1:
            options["center_mixlev"] = ("0.707", "0.595", "0.5", "0.595")[read_bits(2)]
        if channel_mode & 4:
            options["surround_mixlev"] = ("0.707", "0.5", "0", "0.5")[read_bits(2)]
        if channel_mode == 2:
            options["dsur_mode"] = str(read_bits(2) % 3)
        read_bits(1)
    return options | {"dialnorm": str(-(read_bits(5) or 31))}


def _choose_sample_format(encoder: av.AudioCodecContext, track: av.AudioStream) -> str:
    codec = encoder.codec.canonical_name
    available = [each.name for each in encoder.codec.audio_formats or ()]
    preferred = ["flt", "s32", "s16"]
    if codec in _LOSSLESS_CODECS or codec in ("pcm_bluray", "pcm_dvd"):
        preferred = ["s32" if _exceeds_16_bits(track) else "s16", "s32"]
        if codec == get_codec_name(track) and track.cctx.format:
            preferred.insert(0, track.cctx.format.packed.name)
    matches = (name for prefix in preferred for name in available if name.startswith(prefix))
    return next(matches, available[0])


def configure_encoder(
    encoder: av.AudioCodecContext,
    track: av.AudioStream,
    signal: SignalFormat,
    statistics: PacketStatistics,
) -> None:
    """Set the sample rate, layout, depth and bit rate nearest to those of `track`."""
    codec, sample_rate = encoder.codec.canonical_name, signal.sample_rate
    is_same_codec = codec == get_codec_name(track)
    encoder.sample_rate = min(
        encoder.codec.audio_rates or [sample_rate],
        key=lambda rate: (rate < sample_rate, abs(rate - sample_rate)),
    )
    encoder.time_base = av.AVRational(1, encoder.sample_rate)
    encoder.layout, encoder.thread_count = get_named_layout(signal), 1
    encoder.flags |= Flags.global_header
    encoder.format = _choose_sample_format(encoder, track)
    if is_same_codec and codec in ("flac", "wavpack") and track.cctx.bits_per_raw_sample > 16:
        encoder.bits_per_raw_sample = 24 if track.cctx.bits_per_raw_sample <= 24 else 32
        encoder.options["strict"] = "experimental"  # Required for 32-bit FLAC.
    if codec in ("adpcm_ima_wav", "adpcm_ms") and track.cctx.block_align.bit_count() == 1:
        encoder.options["block_size"] = str(track.cctx.block_align)
    if codec.startswith("adpcm_g726"):
        encoder.bit_rate = track.cctx.bit_rate
    if is_lossless_codec(codec) or codec.startswith("adpcm"):
        return
    encoder.bit_rate = bit_rate = choose_bit_rate(codec, track, signal, statistics)
    if codec == "opus":
        _configure_opus(encoder, track, signal, statistics.packet_seconds if is_same_codec else 0)
    elif codec in ("mp2", "mp3"):  # LAME's average-bit-rate mode falls up to half short.
        table = _MP2_KILOBITS if codec == "mp2" else MP3_KILOBITS["MPEG-1"][1:-1]
        table = table if encoder.sample_rate > 24_000 else MP3_KILOBITS["MPEG-2"][1:-1]
        encoder.bit_rate = 1000 * next((k for k in table if 1050 * k >= bit_rate), table[-1])
    elif codec in ("ac3", "eac3"):
        encoder.options.update(_read_ac3_options(statistics.first_packet))
    elif codec.startswith("wma"):
        encoder.bit_rate = max(bit_rate, 24_000)


def _configure_opus(
    encoder: av.AudioCodecContext, track: av.AudioStream, signal: SignalFormat, seconds: float
) -> None:
    if encoder.layout.name in ("5.1(side)", "5.0(side)"):
        encoder.layout = encoder.layout.name.removesuffix("(side)")
    header = (track.cctx.extradata or b"") if get_codec_name(track) == "opus" else b""
    surround_layouts = ("mono", "stereo", "3.0", "quad", "5.0", "5.1", "6.1", "7.1")
    if header[18:19] > b"\1" or encoder.layout.name not in surround_layouts:
        encoder.options["mapping_family"] = "255"  # Independent channels, in their input order.
    if seconds:
        frame_ms = min(_OPUS_FRAME_MS, key=lambda each: abs(each - 1000 * seconds))
        encoder.options["frame_duration"] = str(max(frame_ms, 10))


def build_opus_header(header: bytes, track: av.AudioStream, *, keep_pre_skip: bool) -> bytes:
    """Copy the input sample rate and the Ambisonics flag from the OpusHead of `track`."""
    original, result = track.cctx.extradata or b"", bytearray(header)
    if len(original) >= 19:
        fields = slice(10 if keep_pre_skip else 12, 16)
        result[fields] = original[fields]
        if original[18] == 2 and result[18] == 255:  # Both have the same channel mapping table.
            result[18] = 2
    return bytes(result)
