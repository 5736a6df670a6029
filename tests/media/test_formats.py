"""Files come back as they were, less the noise. FFmpeg's own programs make and check them."""

import io
import struct

import numpy as np
import pytest
import soundfile
from support import (
    apply_bandpass,
    decode_audio,
    estimate_delay_samples,
    load_speech,
    make_noisy_speech,
    measure_level_db,
    measure_snr_db,
    require_executable,
    run_ffmpeg,
    run_ffprobe,
    write_audio,
)

import hushwave

pytestmark = require_executable("ffmpeg")

TAGS = ["-metadata", "title=Réunion <1> =2", "-metadata", "artist=Someone"]
CASES = {
    "u8.wav": "-c:a pcm_u8",
    "s16.wav": "",
    "s24.wav": "-c:a pcm_s24le",
    "s32.wav": "-c:a pcm_s32le",
    "f32.wav": "-c:a pcm_f32le",
    "f64.wav": "-c:a pcm_f64le",
    "mulaw.wav": "-c:a pcm_mulaw -ar 8000",
    "adpcm.wav": "-c:a adpcm_ima_wav",
    "rf64.wav": "-rf64 always",
    "bwf.wav": "-write_bext 1 -metadata time_reference=172800000",
    "s16.flac": "-sample_fmt s16",
    "s24.flac": "-sample_fmt s32 -ar 96000",
    "s24.aiff": "-c:a pcm_s24be -write_id3v2 1",
    "a.caf": "",
    "a.wv": "-sample_fmt s16p",
    "cbr.mp3": "-b:a 96k",
    "vbr.mp3": "-q:a 4",
    "aac.m4a": "-b:a 96k",
    "alac.m4a": "-c:a alac -sample_fmt s16p",
    "vorbis.ogg": "-c:a libvorbis -q:a 5",
    "a.opus": "-b:a 64k",
    "opus.ogg": "-c:a libopus -b:a 96k",
    "a.webm": "-b:a 64k",
    "flac.mka": "-c:a flac -sample_fmt s16",
}
PRESERVED_FIELDS = (
    "codec_name",
    "codec_tag_string",
    "sample_rate",
    "channels",
    "channel_layout",
    "sample_fmt",
    "bits_per_sample",
    "bits_per_raw_sample",
    "disposition",
)


@pytest.fixture(scope="module")
def stereo_file(tmp_path_factory):
    audio = np.stack([make_noisy_speech(44_100, 3.01, seed) for seed in range(2)])
    return write_audio(
        tmp_path_factory.mktemp("source") / "stereo.wav", audio, 44_100, subtype="FLOAT"
    )


def get_tags(info):
    found = info["format"].get("tags", {}) | info["streams"][0].get("tags", {})
    return {
        key.lower(): value
        for key, value in found.items()
        if key.lower() not in ("encoder", "duration", "compatible_brands")
    }


def extract_vowel_band(audio, rate):
    """Lossy codecs keep the waveform only here: sibilants become other noise of the same level."""
    return apply_bandpass(audio, rate, 200, 3_000)


def assert_enhanced(source, result, rate, track=0, tolerance_samples=0):
    before, after = decode_audio(source, track), decode_audio(result, track)
    assert abs(after.shape[1] - before.shape[1]) <= tolerance_samples
    assert len(after) == len(before)
    assert estimate_delay_samples(before[0], after[0]) == 0
    pause = slice(rate // 10, rate // 2)
    assert measure_level_db(after[0, pause]) < measure_level_db(before[0, pause]) - 12
    expected = hushwave.enhance(before[0], rate, model="stream")
    assert (
        measure_snr_db(*(extract_vowel_band(x[: 2 * rate], rate) for x in (expected, after[0])))
        > 12
    )


@pytest.mark.parametrize("name", CASES)
def test_enhance_file_preserves_format_and_tags(enhancer, stereo_file, tmp_path, name):
    source, result = tmp_path / name, tmp_path / f"clean-{name}"
    run_ffmpeg("-i", stereo_file, *CASES[name].split(), *TAGS, source)
    enhancer.enhance_file(source, result)
    before, after = run_ffprobe(source), run_ffprobe(result)
    assert after["format"]["format_name"] == before["format"]["format_name"]
    assert {key: after["streams"][0].get(key) for key in PRESERVED_FIELDS} == {
        key: before["streams"][0].get(key) for key in PRESERVED_FIELDS
    }
    assert get_tags(after) == get_tags(before)
    assert float(after["format"]["duration"]) == pytest.approx(
        float(before["format"]["duration"]), abs=0.002
    )
    if name.endswith(("mp3", "ogg", "opus", "webm", "aac.m4a")):
        rates = [
            int(each["streams"][0].get("bit_rate") or each["format"]["bit_rate"])
            for each in (before, after)
        ]
        assert rates[1] == pytest.approx(
            rates[0], rel=0 if name in ("cbr.mp3", "vorbis.ogg") else 0.3
        )
    assert_enhanced(source, result, int(before["streams"][0]["sample_rate"]))


@pytest.mark.parametrize(
    "name",
    ["u8.wav", "s16.wav", "s24.wav", "f32.wav", "mulaw.wav", "rf64.wav", "bwf.wav", "s24.aiff"],
)
def test_zero_attenuation_output_is_byte_identical(stereo_file, tmp_path, name):
    run_ffmpeg("-i", stereo_file, *CASES[name].split(), *TAGS, tmp_path / name)
    result = io.BytesIO()
    hushwave.enhance_file(tmp_path / name, result, max_attenuation_db=0, model="stream")
    assert result.getvalue() == (tmp_path / name).read_bytes()


def test_enhance_file_preserves_unknown_wav_chunks(enhancer, tmp_path):
    data = write_audio(tmp_path / "a.wav", make_noisy_speech(seconds=1)).read_bytes()
    extra = (
        b"iXML"
        + struct.pack("<I", 10)
        + b"<a>b</a>  "
        + b"cue "
        + struct.pack("<8I", 28, 1, 1, 800, 0x61746164, 0, 0, 800)
    )
    (tmp_path / "a.wav").write_bytes(
        data[:4] + struct.pack("<I", len(data) + len(extra) - 8) + data[8:] + extra
    )
    enhancer.enhance_file(tmp_path / "a.wav", tmp_path / "b.wav")
    assert (tmp_path / "b.wav").read_bytes()[len(data) :] == extra
    assert_enhanced(tmp_path / "a.wav", tmp_path / "b.wav", 16_000)


@pytest.mark.parametrize("declared_size", [0, 0xFFFFFFFF, 0x7FFFF000, 0x80000000, 20_000])
def test_enhance_file_reads_wav_with_unfinalized_header(enhancer, tmp_path, declared_size):
    whole = write_audio(tmp_path / "whole.wav", make_noisy_speech(seconds=2.5))
    data = whole.read_bytes()
    (tmp_path / "a.wav").write_bytes(data[:40] + struct.pack("<I", declared_size) + data[44:])
    enhancer.enhance_file(tmp_path / "a.wav", tmp_path / "b.wav")
    assert soundfile.info(tmp_path / "b.wav").frames == 40_000
    assert_enhanced(whole, tmp_path / "b.wav", 16_000)


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.m4a", "a.ogg", "a.opus", "a.ac3"])
def test_enhance_file_preserves_5_1_channel_order(tmp_path, name):
    tones = 0.3 * np.sin(
        np.outer([300, 500, 700, 60, 900, 1_100], np.arange(48_000)) * 2 * np.pi / 48_000
    )
    run_ffmpeg("-i", write_audio(tmp_path / "six.wav", tones, 48_000), tmp_path / name)
    hushwave.enhance_file(
        tmp_path / name, tmp_path / f"b{name}", max_attenuation_db=0, model="stream"
    )
    layouts = [
        run_ffprobe(tmp_path / each)["streams"][0]["channel_layout"] for each in (name, f"b{name}")
    ]
    assert layouts[0] == layouts[1]
    assert np.abs(np.fft.rfft(decode_audio(tmp_path / f"b{name}"), 48_000)).argmax(1).tolist() == [
        300,
        500,
        700,
        60,
        900,
        1_100,
    ]


def test_enhance_file_accepts_unspecified_channel_layout(enhancer, tmp_path):
    audio = np.stack([make_noisy_speech(seconds=1, seed=seed) for seed in range(16)])
    enhancer.enhance_file(
        write_audio(tmp_path / "a.wav", audio, subtype="FLOAT"), tmp_path / "b.wav"
    )
    np.testing.assert_allclose(
        soundfile.read(tmp_path / "b.wav")[0].T, enhancer.enhance(audio, 16_000), atol=1e-5
    )


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32"])
def test_integer_output_saturates(tmp_path, subtype):
    from support import CAUSAL, GainBackend

    from hushwave.media.options import FileOptions
    from hushwave.media.transcode import Destination, transcode
    from hushwave.runtime.engine import Engine

    square = np.repeat(np.resize([0.9, -0.9], 20), 400)
    result = io.BytesIO()
    with write_audio(tmp_path / "a.wav", square, subtype=subtype).open("rb") as file:
        transcode(
            Engine(GainBackend(CAUSAL, [2])), file, Destination(lambda: result), FileOptions()
        )
    np.testing.assert_allclose(
        soundfile.read(io.BytesIO(result.getvalue()))[0], np.sign(square), atol=0.01
    )


@pytest.mark.parametrize(
    ("name", "suffix", "codec"),
    [
        ("s24.flac", ".wav", "pcm_s24le"),
        ("s16.wav", ".flac", "flac"),
        ("f32.wav", ".aiff", "pcm_s24be"),
        ("s24.flac", ".MP3", "mp3"),
        ("cbr.mp3", ".wav", "pcm_s16le"),
        ("vorbis.ogg", ".m4a", "aac"),
        ("cbr.mp3", ".m4a", "aac"),
        ("s16.wav", ".ogg", "vorbis"),
        ("cbr.mp3", ".opus", "opus"),
        ("aac.m4a", ".mkv", "aac"),
    ],
)
def test_output_extension_selects_format(enhancer, stereo_file, tmp_path, name, suffix, codec):
    run_ffmpeg("-i", stereo_file, *CASES[name].split(), *TAGS, tmp_path / name)
    enhancer.enhance_file(tmp_path / name, tmp_path / f"b{suffix}")
    info = run_ffprobe(tmp_path / f"b{suffix}")
    assert (info["streams"][0]["codec_name"], get_tags(info)["title"]) == (codec, "Réunion <1> =2")
    rate = int(info["streams"][0]["sample_rate"])
    output, clean = (
        extract_vowel_band(x, rate)
        for x in (decode_audio(tmp_path / f"b{suffix}")[0], load_speech(rate, 3))
    )
    delay = estimate_delay_samples(clean, output)
    assert abs(delay) <= (1_024 if suffix == ".mkv" else 1)  # Old decoders play AAC's priming.
    assert measure_snr_db(clean, np.resize(output[max(delay, 0) :], len(clean))) > 8


def test_mismatched_extension_preserves_container(enhancer, stereo_file, tmp_path):
    run_ffmpeg("-i", stereo_file, "-f", "mp3", tmp_path / "a.wav")
    enhancer.enhance_file(tmp_path / "a.wav", tmp_path / "b.wav")
    assert run_ffprobe(tmp_path / "b.wav")["format"]["format_name"] == "mp3"


def test_enhance_file_accepts_file_objects(enhancer, stereo_file, tmp_path):
    source, result = io.BytesIO(stereo_file.read_bytes()), io.BytesIO()
    hushwave.enhance_file(source, result, format="flac", model="stream")
    assert not source.closed
    (tmp_path / "b.flac").write_bytes(result.getvalue())
    assert result.getvalue().startswith(b"fLaC")
    assert_enhanced(stereo_file, tmp_path / "b.flac", 44_100)


@pytest.mark.parametrize("samples", [0, 1, 257])
@pytest.mark.parametrize("suffix", [".wav", ".aiff", ".flac"])
def test_enhance_file_preserves_length_of_short_files(enhancer, tmp_path, samples, suffix):
    run_ffmpeg(
        "-i",
        write_audio(tmp_path / "tiny.wav", make_noisy_speech()[:samples]),
        tmp_path / f"a{suffix}",
    )
    enhancer.enhance_file(tmp_path / f"a{suffix}", tmp_path / f"b{suffix}")
    assert decode_audio(tmp_path / f"b{suffix}").shape == (1, samples)


def test_output_is_independent_of_thread_count(enhancer, tmp_path):
    source = write_audio(
        tmp_path / "a.wav",
        np.stack([make_noisy_speech(48_000, 9, seed) for seed in range(2)]),
        48_000,
    )
    enhancer.enhance_file(source, tmp_path / "one.wav")
    hushwave.enhance_file(source, tmp_path / "two.wav", threads=2, model="stream")
    assert (tmp_path / "one.wav").read_bytes() == (tmp_path / "two.wav").read_bytes()


def test_enhance_file_converts_concatenated_mp3_formats(enhancer, stereo_file, tmp_path):
    parts = [
        run_ffmpeg(
            "-i",
            stereo_file,
            *each.split(),
            "-write_xing",
            0,
            "-id3v2_version",
            0,
            "-f",
            "mp3",
            "-",
        )
        for each in ("", "-ac 1 -ar 32000")
    ]
    (tmp_path / "a.mp3").write_bytes(b"".join(parts))
    enhancer.enhance_file(tmp_path / "a.mp3", tmp_path / "b.wav")
    assert soundfile.info(tmp_path / "b.wav").duration == pytest.approx(6.02, abs=0.15)


@pytest.mark.parametrize("suffix", ["mp3", "flac", "wav"])
@pytest.mark.parametrize(
    "tail",
    [
        b"TAG" + bytes(125),
        b"APETAGEX" + bytes(range(200)),
        b"LYRICSBEGIN" + b"la " * 300,
        bytes(300),
    ],
    ids=["ID3v1", "APE", "lyrics", "padding"],
)
def test_trailing_tags_do_not_change_decoded_audio(enhancer, stereo_file, tmp_path, suffix, tail):
    run_ffmpeg("-i", stereo_file, tmp_path / f"a.{suffix}")
    (tmp_path / f"tagged.{suffix}").write_bytes((tmp_path / f"a.{suffix}").read_bytes() + tail)
    for name in ("a", "tagged"):
        enhancer.enhance_file(tmp_path / f"{name}.{suffix}", tmp_path / f"{name}.aiff")
    np.testing.assert_array_equal(
        decode_audio(tmp_path / "tagged.aiff"), decode_audio(tmp_path / "a.aiff")
    )


def test_enhance_file_preserves_opus_input_sample_rate(enhancer, tmp_path):
    write_audio(tmp_path / "a.opus", make_noisy_speech(seconds=2), format="OGG", subtype="OPUS")
    enhancer.enhance_file(tmp_path / "a.opus", tmp_path / "b.opus")
    info = soundfile.info(tmp_path / "b.opus")
    assert (info.samplerate, info.frames) == (16_000, 32_000)


@pytest.mark.parametrize("name", ["a.aac", "a.ac3", "a.avi"])
def test_containers_without_delay_field_preserve_alignment(enhancer, stereo_file, tmp_path, name):
    run_ffmpeg("-i", stereo_file, tmp_path / name)
    enhancer.enhance_file(tmp_path / name, tmp_path / f"b{name}")
    assert_enhanced(
        tmp_path / name, tmp_path / f"b{name}", 44_100, tolerance_samples=1_152
    )  # Nor padding.


def test_read_only_format_error_names_an_output(enhancer, stereo_file, tmp_path):
    run_ffmpeg("-i", stereo_file, "-strict", -2, tmp_path / "a.dts")
    with pytest.raises(hushwave.HushwaveError, match="can be read but not written"):
        enhancer.enhance_file(tmp_path / "a.dts", tmp_path / "b.dts")
    enhancer.enhance_file(tmp_path / "a.dts", tmp_path / "b.wav")
    assert decode_audio(tmp_path / "b.wav").shape[1] == pytest.approx(3.01 * 44_100, abs=4_096)
