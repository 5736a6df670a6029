"""Codec settings, timing and data tracks are preserved, and a loss is an error."""

import io
import struct
import subprocess

import av
import numpy as np
import pytest
import soundfile
from media.comparison import find_differences
from support import (
    decode_audio,
    estimate_delay_samples,
    make_noisy_speech,
    measure_level_db,
    require_executable,
    run_ffmpeg,
    run_ffprobe,
    write_audio,
)

import hushwave
from hushwave.media import boxes
from hushwave.media.muxers import ffmpeg as ffmpeg_muxer
from hushwave.media.muxers import mp4

pytestmark = require_executable("ffmpeg")

VIDEO = "-f lavfi -i testsrc=s=64x48:r=25:d=3"
SPATIAL_AUDIO_BOX = struct.pack(">I4s2xI2xII", 24, b"SA3D", 0, 1, 0)  # Order 0, one channel.
SAMPLE_DESCRIPTION = (b"mdia", b"minf", b"stbl", b"stsd")


@pytest.fixture(scope="module")
def speech_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("source") / "speech.wav"
    return write_audio(path, make_noisy_speech(48_000, 3), 48_000)


def transcode_unchanged(source, suffix=None, **keywords):
    output = source.with_name(f"output{suffix or source.suffix}")
    hushwave.enhance_file(source, output, model="stream", max_attenuation_db=0, **keywords)
    return output


def list_entries(path, entry, streams="a:0"):
    command = ["ffprobe", "-v", "quiet", "-select_streams", streams, "-show_entries", entry]
    lines = subprocess.run([*command, "-of", "default=nw=1:nk=1", path], capture_output=True).stdout
    return [float(line) for line in lines.split()]


def edit_movie(path, edit):
    """Call `edit` on the moov box, which FFmpeg puts at the end."""
    data = path.read_bytes()
    spans = boxes.list_top_level_spans(io.BytesIO(data), len(data))
    edit(movie := boxes.read_movie(io.BytesIO(data), spans))
    path.write_bytes(data[: spans[-1].offset] + movie.serialize())


def append_to_sample_entry(track, box):
    description = track.find(*SAMPLE_DESCRIPTION)
    entry = description.data[8:]
    description.data = description.data[:8] + (len(entry) + len(box)).to_bytes(4) + entry[4:] + box


def encode_phone_video(encode, tmp_path, options=""):
    """Return a movie whose third track is timed metadata, made by relabeling subtitles."""
    (tmp_path / "a.srt").write_text("1\n00:00:00,000 --> 00:00:02,000\nmotion\n")
    streams = f"{VIDEO} -i {tmp_path / 'a.srt'} -map 1 -map 0 -map 2 -c:s mov_text"
    source = encode("a.mov", f"{streams} {options}")

    def relabel(movie):
        track = movie.find_all(b"trak")[2]
        handler, description = track.find(b"mdia", b"hdlr"), track.find(*SAMPLE_DESCRIPTION)
        handler.data = handler.data[:8] + b"meta" + handler.data[12:]
        description.data = description.data[:12] + b"mebx" + description.data[16:]

    edit_movie(source, relabel)
    return source


@pytest.mark.parametrize("codec", ["aac", "alac", "pcm_s16le"])
def test_data_track_and_spatial_audio_box_are_preserved(encode, tmp_path, codec):
    source, box = encode_phone_video(encode, tmp_path, f"-c:a {codec}"), SPATIAL_AUDIO_BOX
    edit_movie(source, lambda movie: append_to_sample_entry(movie.find_all(b"trak")[1], box))
    output = transcode_unchanged(source)
    assert run_ffprobe(output)["streams"][2]["codec_tag_string"] == "mebx"
    assert find_differences(source, output) == {}
    assert box in output.read_bytes()
    if codec == "pcm_s16le":
        assert output.read_bytes() == source.read_bytes()


def test_conversion_that_drops_data_track_requires_allow_loss(encode, tmp_path, caplog):
    source = encode_phone_video(encode, tmp_path)
    with pytest.raises(hushwave.HushwaveError, match=r"data track 2 .* --allow-loss"):
        transcode_unchanged(source, ".mkv")
    assert not list(tmp_path.glob("*.mkv")) + list(tmp_path.glob(".*"))
    output = transcode_unchanged(source, ".mkv", allow_loss=True)
    assert len(run_ffprobe(output)["streams"]) == 2
    assert sum("data track 2" in message for message in caplog.messages) == 1


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("handle_input_packet", "video track 0 .* has 0 packets instead of 75"),
        ("_copy_file_metadata", "lacks the tags title"),
        ("write_packets", "audio track 1 .* lasts|cannot be read back"),
    ],
)
def test_verification_detects_defective_muxer(encode, tmp_path, monkeypatch, method, message):
    source = encode("a.mkv", f"{VIDEO} -c:a flac -metadata title=Talk")
    monkeypatch.setattr(ffmpeg_muxer.FfmpegMuxer, method, lambda *_: None)
    with pytest.raises(hushwave.HushwaveError, match=message):
        transcode_unchanged(source)
    assert list(tmp_path.iterdir()) == [source]


def test_trimmed_mp4_keeps_its_edit_list(encode, tmp_path):
    run_ffmpeg("-ss", 1.3, "-i", encode("whole.mp4", VIDEO), "-c", "copy", tmp_path / "a.mp4")
    output = transcode_unchanged(tmp_path / "a.mp4")
    expected, actual = (decode_audio(path)[0] for path in (tmp_path / "a.mp4", output))
    assert (len(actual), estimate_delay_samples(expected, actual)) == (len(expected), 0)
    assert find_differences(tmp_path / "a.mp4", output) == {}


def test_mp4_offsets_widen_to_64_bits(encode, monkeypatch):
    monkeypatch.setattr(mp4, "_MAX_UINT32", 1_000)
    source = encode("a.mp4", f"{VIDEO} -movflags faststart")
    output = transcode_unchanged(source)
    assert output.read_bytes().count(b"co64") == 2
    assert find_differences(source, output) == {}


def test_mp3_without_xing_header_keeps_its_bit_rate(encode):
    source = encode("a.mp3", "-af adelay=2000 -q:a 0 -write_xing 0")
    output = transcode_unchanged(source)
    assert output.stat().st_size == pytest.approx(source.stat().st_size, rel=0.25)
    expected, actual = (decode_audio(path)[0] for path in (source, output))
    assert (len(actual), estimate_delay_samples(expected, actual)) == (len(expected), 0)


@pytest.mark.parametrize("name", ["a.ac3", "a.eac3"])
@pytest.mark.parametrize("channel_count", [1, 2, 6])
def test_dialnorm_is_preserved(encode, name, channel_count):
    source = encode(name, f"-ac {channel_count} -dialnorm -20")
    assert transcode_unchanged(source).read_bytes()[4:8] == source.read_bytes()[4:8]


@pytest.mark.parametrize("codec", ["aac", "ac3"])
def test_change_from_stereo_to_5_1_is_preserved(encode, tmp_path, codec):
    first = encode("first.ts", f"-c:a {codec} -ac 2")
    second = encode("second.ts", f"-c:a {codec} -ac 6 -output_ts_offset 3.05")
    (source := tmp_path / "a.ts").write_bytes(first.read_bytes() + second.read_bytes())
    expected = list_entries(source, "frame=channels")
    assert set(expected) == {2, 6}
    assert list_entries(transcode_unchanged(source), "frame=channels") == expected


def test_conversion_refuses_to_mix_down(encode, tmp_path):
    parts = [encode(f"{count}.ac3", f"-ac {count}").read_bytes() for count in (2, 6)]
    (source := tmp_path / "a.ac3").write_bytes(3 * parts[0] + parts[1])
    with pytest.raises(hushwave.HushwaveError, match="changes to 6 channels"):
        transcode_unchanged(source, ".wav")


def test_concatenated_transport_streams_stay_in_sync(encode, tmp_path):
    part = encode("part.ts", f"{VIDEO} -c:a aac")
    (source := tmp_path / "a.ts").write_bytes(2 * part.read_bytes())
    output = transcode_unchanged(source)
    audio, video = (list_entries(output, "packet=pts_time", stream) for stream in "av")
    assert (len(audio), len(video)) == (2 * len(list_entries(part, "packet=pts_time")), 150)
    assert audio[len(audio) // 2] - audio[0] == pytest.approx(video[75] - video[0], abs=0.001)
    assert video[75] - video[0] == pytest.approx(3, abs=0.1)


@pytest.mark.parametrize("codec", ["aac", "pcm_s16le", "flac"])
@pytest.mark.parametrize("speed", [0.9, 1.01])
def test_timestamp_drift_and_packet_sizes_are_preserved(encode, codec, speed):
    source = encode("a.mkv", f"-af asetpts=PTS*{speed} -c:a {codec}")
    expected, actual = (
        list_entries(path, "packet=pts_time") for path in (source, transcode_unchanged(source))
    )
    if codec == "flac":  # Its block size is the encoder's choice.
        assert actual[-1] == pytest.approx(expected[-1], abs=0.1)
    else:
        assert actual == pytest.approx(expected, abs=0.0021)


def test_timestamp_gap_becomes_silence_in_wav(encode):
    source = encode("a.webm", "-af aselect='not(between(t,1,1.5))'")
    samples = decode_audio(transcode_unchanged(source, ".wav"))[0]
    assert len(samples) == pytest.approx(3 * 48_000, abs=100)
    assert not samples[55_000:70_000].any()


@pytest.mark.parametrize("options", ["-c:a pcm_f32le", f"{VIDEO} -c:v libx264 -c:a libopus"])
def test_browser_recordings_are_written_back(speech_file, tmp_path, options):
    source = tmp_path / "a.webm"
    source.write_bytes(
        run_ffmpeg("-i", speech_file, *options.split(), "-f", "matroska", "-live", 1, "-")
    )
    assert find_differences(source, transcode_unchanged(source)) == {}


@pytest.mark.parametrize("family", [2, 255])
def test_opus_mapping_family_and_channel_order_are_preserved(tmp_path, family):
    frequencies = [300, 500, 700, 900]
    tones = 0.3 * np.sin(np.outer(frequencies, np.arange(48_000)) * 2 * np.pi / 48_000)
    source = tmp_path / "a.opus"
    run_ffmpeg(
        "-i", write_audio(tmp_path / "a.wav", tones, 48_000), "-mapping_family", family, source
    )
    output = transcode_unchanged(source)
    data = output.read_bytes()
    assert data[data.index(b"OpusHead") + 18] == family
    assert np.abs(np.fft.rfft(decode_audio(output))).argmax(1).tolist() == frequencies


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "PCM_32", "FLOAT"])
def test_big_endian_wav_is_enhanced(enhancer, tmp_path, subtype):
    audio = make_noisy_speech(seconds=1)
    write_audio(tmp_path / "a.wav", audio, subtype=subtype, endian="BIG")
    enhancer.enhance_file(tmp_path / "a.wav", tmp_path / "b.wav")
    assert (tmp_path / "b.wav").read_bytes().startswith(b"RIFX")
    actual = soundfile.read(tmp_path / "b.wav")[0]
    np.testing.assert_allclose(actual, enhancer.enhance(audio, 16_000), atol=1e-3)


def test_chained_ogg_keeps_each_link(enhancer, encode, tmp_path):
    links = [
        encode(f"{rate}.ogg", f"-ar {rate} -metadata title={rate}") for rate in (48_000, 22_050)
    ]
    (source := tmp_path / "a.ogg").write_bytes(b"".join(path.read_bytes() for path in links))
    enhancer.enhance_file(source, tmp_path / "b.ogg")
    data = (tmp_path / "b.ogg").read_bytes()
    boundary = data.rindex(b"OggS\0\2")
    for link, part in zip(links, (data[:boundary], data[boundary:]), strict=True):
        (output := tmp_path / "link.ogg").write_bytes(part)
        assert find_differences(link, output) == {}
        noisy, enhanced = soundfile.read(link)[0], soundfile.read(output)[0]
        assert len(enhanced) == len(noisy)
        assert measure_level_db(enhanced[2_000:10_000]) < measure_level_db(noisy[2_000:10_000]) - 12
    enhancer.enhance_file(source, tmp_path / "b.wav")
    assert soundfile.info(tmp_path / "b.wav").duration == pytest.approx(6, abs=0.001)


def test_ogg_cut_at_page_boundary_is_refused(encode):
    source = encode("a.ogg")
    data = source.read_bytes()
    source.write_bytes(data[: data.rindex(b"OggS")])
    with pytest.raises(hushwave.HushwaveError, match="truncated"):
        transcode_unchanged(source)


def test_undecodable_codec_is_refused(encode):
    source = encode("a.wav")
    data = source.read_bytes()
    source.write_bytes(data[:20] + struct.pack("<H", 0x7A7A) + data[22:])
    with pytest.raises(hushwave.HushwaveError, match="cannot be decoded"):
        transcode_unchanged(source)


def test_undecodable_second_track_is_copied(encode, caplog):
    source = encode("a.mov", "-map 0 -map 0 -c:a:1 pcm_s24be")
    source.write_bytes(source.read_bytes().replace(b"in24", b"zzzz"))
    output = transcode_unchanged(source)
    assert find_differences(source, output) == {}
    assert "is not enhanced" in caplog.text


def test_mp4_in_a_pipe_has_its_index_first(enhancer, encode):
    class Pipe(io.BytesIO):
        def seekable(self):
            return False

    enhancer.enhance_file(encode("a.mp4", VIDEO), pipe := Pipe())
    with av.open(Pipe(pipe.getvalue()), "r") as container:
        assert len(list(container.decode(video=0))) == 75


@pytest.mark.parametrize(("input_suffix", "suffix"), [(".mov", ".mp4"), (".mp4", ".mov")])
def test_conversion_within_mp4_family_keeps_data_track(encode, tmp_path, input_suffix, suffix):
    source = encode_phone_video(encode, tmp_path).rename(tmp_path / f"b{input_suffix}")
    differences = find_differences(source, transcode_unchanged(source, suffix))
    assert not {"2 codec_tag_string", "2 packets", "0 packets"} & set(differences)


@pytest.mark.parametrize("codec", ["aac", "ac3", "mp2"])
def test_broadcast_recording_may_start_and_end_within_frames(encode, tmp_path, codec):
    data = encode("whole.ts", f"{VIDEO} -c:v libx264 -g 10 -c:a {codec}").read_bytes()
    packet_count = len(data) // 188
    for offset in range(0, 20, 4):
        start, end = packet_count // 4 + offset, 3 * packet_count // 4 + offset
        (source := tmp_path / "a.ts").write_bytes(data[188 * start : 188 * end])
        output = transcode_unchanged(source, overwrite=True)
        with av.open(source) as expected, av.open(output) as actual:
            assert actual.duration == pytest.approx(expected.duration, abs=200_000)


def test_flv_with_keyframe_index_is_written_back(encode):
    source = encode("a.flv", f"{VIDEO} -c:a aac -flvflags add_keyframe_index -metadata title=Talk")
    assert run_ffprobe(transcode_unchanged(source))["format"]["tags"]["title"] == "Talk"
