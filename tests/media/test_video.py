"""Every audio track is enhanced; the rest is copied, and stays in sync."""

import subprocess

import numpy as np
import pytest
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

pytestmark = require_executable("ffmpeg")

VIDEO_INPUT = ["-f", "lavfi", "-i", "testsrc=size=64x48:rate=10:duration=3"]
CODECS = {
    "mp4": "-c:v libx264 -c:a aac -c:s mov_text",
    "mov": "-c:v libx264 -c:a pcm_s16le -c:s mov_text -timecode 01:02:03:04",
    "mkv": "-c:v libx264 -c:a ac3 -c:s srt",
    "webm": "-c:v libvpx -c:a libopus -c:s webvtt",
}
CHAPTERS = ";FFMETADATA1\ntitle=Talk\n" + "".join(
    f"[CHAPTER]\nTIMEBASE=1/1000\nSTART={start}\nEND={start + 1500}\ntitle=Part {start}\n"
    for start in (0, 1500)
)


@pytest.fixture
def speech_file(tmp_path):
    (tmp_path / "chapters.txt").write_text(CHAPTERS)
    return write_audio(tmp_path / "voice.wav", make_noisy_speech(48_000, 3), 48_000)


def list_packets(path, stream):
    """Each packet's times, size and checksum."""
    lines = (
        run_ffmpeg(
            "-copyts", "-i", path, "-map", f"0:{stream}", "-c", "copy", "-f", "framemd5", "-"
        )
        .decode()
        .splitlines()
    )
    return [
        line.split(",")[1:3] + line.split(",")[4:6] for line in lines if not line.startswith("#")
    ]


def decode_with_timestamps(path, track):
    """The track as it plays, with silence wherever it has no samples."""
    fill = "aresample=async=1:min_hard_comp=0.01:first_pts=0"
    return np.frombuffer(
        run_ffmpeg("-copyts", "-i", path, "-map", f"0:a:{track}", "-af", fill, "-f", "f32le", "-"),
        np.float32,
    )


def get_chapters(info):
    return [
        (each["start_time"], each["end_time"], each["tags"]["title"]) for each in info["chapters"]
    ]


@pytest.mark.parametrize("suffix", CODECS)
def test_enhance_file_preserves_video_subtitles_chapters_and_offsets(
    enhancer, speech_file, tmp_path, suffix
):
    (tmp_path / "a.srt").write_text("1\n00:00:00,500 --> 00:00:02,000\nHello\n")
    source, result = tmp_path / f"a.{suffix}", tmp_path / f"b.{suffix}"
    run_ffmpeg(
        *[
            *VIDEO_INPUT,
            "-i",
            speech_file,
            "-itsoffset",
            0.7,
            "-i",
            speech_file,
            "-i",
            tmp_path / "a.srt",
            "-i",
            tmp_path / "chapters.txt",
        ],
        *[
            "-map",
            "0",
            "-map",
            "1",
            "-map",
            "2",
            "-map",
            "3",
            "-map_metadata",
            "4",
            "-metadata:s:a:1",
            "language=fra",
            "-pix_fmt",
            "yuv420p",
        ],
        *[*CODECS[suffix].split(), source],
    )
    enhancer.enhance_file(source, result)
    before, after = run_ffprobe(source), run_ffprobe(result)
    for key in ("codec_type", "codec_name", "disposition"):
        assert [each.get(key) for each in after["streams"]] == [
            each.get(key) for each in before["streams"]
        ]
    assert after["streams"][2]["tags"]["language"] == "fra"
    assert after["streams"][0]["tags"].get("timecode") == before["streams"][0]["tags"].get(
        "timecode"
    )
    assert get_chapters(after) == get_chapters(before) != []
    for stream in ("v", "s"):
        assert list_packets(result, stream) == list_packets(source, stream) != []
    for track in range(2):
        original, enhanced = (
            decode_with_timestamps(source, track),
            decode_with_timestamps(result, track),
        )
        assert (
            abs(estimate_delay_samples(original, enhanced)) <= 48
        )  # Matroska's clock ticks in milliseconds.
        pause = slice(33_600 * track + 4_800, 33_600 * track + 24_000)
        assert measure_level_db(enhanced[pause]) < measure_level_db(original[pause]) - 12


def test_enhance_file_preserves_rotation_and_quicktime_tags(enhancer, speech_file, tmp_path):
    run_ffmpeg(
        *VIDEO_INPUT,
        "-i",
        speech_file,
        "-c:v",
        "libx265",
        "-pix_fmt",
        "yuv420p",
        "-tag:v",
        "hvc1",
        tmp_path / "flat.mov",
    )
    tag = ["-movflags", "use_metadata_tags", "-metadata", "com.apple.quicktime.model=Phone"]
    try:
        run_ffmpeg(
            "-display_rotation",
            90,
            "-i",
            tmp_path / "flat.mov",
            "-c",
            "copy",
            *tag,
            tmp_path / "a.mov",
        )
    except subprocess.CalledProcessError:  # Before FFmpeg 6.
        run_ffmpeg(
            "-i",
            tmp_path / "flat.mov",
            "-c",
            "copy",
            "-metadata:s:v",
            "rotate=90",
            *tag,
            tmp_path / "a.mov",
        )
    enhancer.enhance_file(tmp_path / "a.mov", tmp_path / "b.mov")
    info = run_ffprobe(tmp_path / "b.mov")
    assert [
        each["rotation"] for each in info["streams"][0]["side_data_list"] if "rotation" in each
    ] == [90]
    assert info["streams"][0]["codec_tag_string"] == "hvc1"
    assert info["format"]["tags"]["com.apple.quicktime.model"] == "Phone"


def test_enhance_file_preserves_timestamp_gap(enhancer, speech_file, tmp_path):
    gap = ["-af", "asetpts='PTS+gte(T,1.5)*0.5/TB'"]
    run_ffmpeg(*VIDEO_INPUT, "-i", speech_file, *gap, "-c:a", "pcm_s16le", tmp_path / "a.mkv")
    enhancer.enhance_file(tmp_path / "a.mkv", tmp_path / "b.mkv")
    original, enhanced = (decode_with_timestamps(tmp_path / name, 0) for name in ("a.mkv", "b.mkv"))
    assert len(original) > 3.4 * 48_000
    assert abs(estimate_delay_samples(original[100_000:], enhanced[100_000:])) <= 48


@pytest.mark.parametrize(
    ("input_suffix", "output_suffix"),
    [
        ("mp3", "mp3"),
        ("flac", "flac"),
        ("m4a", "m4a"),
        ("mp3", "m4a"),
        ("flac", "ogg"),
        ("flac", "opus"),
        ("flac", "mka"),
    ],
)
def test_enhance_file_preserves_cover_art(
    enhancer, speech_file, tmp_path, input_suffix, output_suffix
):
    run_ffmpeg(*VIDEO_INPUT, "-frames:v", 1, tmp_path / "cover.png")
    cover = ["-map", "0", "-map", "1", "-c:v", "copy", "-disposition:v", "attached_pic"]
    run_ffmpeg(
        "-i", speech_file, "-i", tmp_path / "cover.png", *cover, tmp_path / f"a.{input_suffix}"
    )
    enhancer.enhance_file(tmp_path / f"a.{input_suffix}", tmp_path / f"b.{output_suffix}")
    enhancer.enhance_file(tmp_path / f"b.{output_suffix}", tmp_path / f"c.{output_suffix}")
    assert run_ffprobe(tmp_path / f"c.{output_suffix}")["streams"][1]["disposition"]["attached_pic"]
    picture = run_ffmpeg(
        "-i", tmp_path / f"c.{output_suffix}", "-map", "0:v", "-c", "copy", "-f", "image2pipe", "-"
    )
    assert picture == (tmp_path / "cover.png").read_bytes()


@pytest.mark.parametrize("suffix", ["mp3", "m4b", "opus", "ogg", "mka", "flac"])
def test_enhance_file_preserves_chapters_in_audio_files(enhancer, speech_file, tmp_path, suffix):
    first = (
        suffix if suffix in ("mp3", "mka") else "m4b"
    )  # FFmpeg cannot be trusted with the others.
    run_ffmpeg(
        "-i",
        speech_file,
        "-i",
        tmp_path / "chapters.txt",
        "-map_metadata",
        1,
        tmp_path / f"a.{first}",
    )
    enhancer.enhance_file(tmp_path / f"a.{first}", tmp_path / f"once.{suffix}")
    enhancer.enhance_file(tmp_path / f"once.{suffix}", tmp_path / f"b.{suffix}")
    starts = [
        [(start, title) for start, _, title in get_chapters(run_ffprobe(tmp_path / name))]
        for name in (f"a.{first}", f"b.{suffix}")
    ]
    assert starts[1] == starts[0] != []


def test_enhance_file_converts_video_to_audio_format(enhancer, speech_file, tmp_path):
    run_ffmpeg(*VIDEO_INPUT, "-i", speech_file, tmp_path / "a.mp4")
    enhancer.enhance_file(tmp_path / "a.mp4", tmp_path / "b.wav")
    assert (
        estimate_delay_samples(decode_audio(speech_file)[0], decode_audio(tmp_path / "b.wav")[0])
        == 0
    )
    run_ffmpeg(
        *VIDEO_INPUT,
        "-i",
        speech_file,
        *["-map", "0", "-map", "1", "-map", "1"],
        tmp_path / "two.mp4",
    )
    run_ffmpeg(*VIDEO_INPUT, tmp_path / "mute.mp4")
    for name, output, message in (
        ("two", "c.wav", "2 audio tracks"),
        ("mute", "c.mp4", "no audio track"),
        ("a", "c.webm", r"video track 0 \(h264\) cannot be copied"),
    ):
        with pytest.raises(hushwave.HushwaveError, match=f"{name}.mp4: .*{message}"):
            enhancer.enhance_file(tmp_path / f"{name}.mp4", tmp_path / output)
        assert not (tmp_path / output).exists()
