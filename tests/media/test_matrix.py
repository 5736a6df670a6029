"""Containers × codecs × seeded extras: only the samples change."""

import random

import numpy as np
import pytest
from media.comparison import CODEC_FIELDS, find_differences
from support import (
    estimate_delay_samples,
    make_noisy_speech,
    measure_level_db,
    require_executable,
    run_ffmpeg,
    write_audio,
)

pytestmark = require_executable("ffmpeg")

# Each suffix has its video codecs, its audio codecs, and the extras that FFmpeg can put in it.
CONTAINERS = {
    "mp4": ("libx264 mpeg4", "aac libmp3lame ac3 eac3 alac libopus flac", "TCLAS2DX"),
    "mov": ("prores_ks mjpeg libx264", "pcm_s24le pcm_s16be aac alac adpcm_ima_qt", "TCLAS2DX"),
    "3gp": ("libx264", "aac", "T"),
    "mkv": ("libx264 ffv1", "aac ac3 flac libvorbis libopus pcm_s16le mp2 truehd dca", "TCLAS2DX"),
    "webm": ("libvpx", "libopus libvorbis", "TCL2"),
    "avi": ("mpeg4 mjpeg", "pcm_s16le libmp3lame ac3", "TA2"),
    "ts": ("libx264 mpeg2video", "aac mp2 ac3 libopus", "L2D"),
    "m2ts": ("libx264", "pcm_bluray ac3", "2"),
    "vob": ("mpeg2video", "mp2 ac3 pcm_dvd", "2"),
    "mpg": ("mpeg1video", "mp2", ""),
    "mxf": ("mpeg2video", "pcm_s16le pcm_s24le", "A2X"),
    "ogv": ("libtheora", "libvorbis libopus flac", "T2"),
    "flv": ("libx264", "aac libmp3lame", "T"),
    "wmv": ("wmv2", "wmav2", "T"),
    "nut": ("ffv1", "flac", "T"),
    "m4a": ("", "aac alac", "TCL"),
    "m4r": ("", "aac", "T"),
    "mka": ("", "flac wavpack tta", "TCL2"),
    "weba": ("", "libopus", "T"),
    "wav": ("", "pcm_s24le pcm_alaw adpcm_ms adpcm_ima_wav libmp3lame", "T"),
    "aiff": ("", "pcm_s16be pcm_f32be adpcm_ima_qt", "T"),
    "caf": ("", "alac pcm_s16le", "T"),
    "w64": ("", "pcm_s24le", ""),
    "au": ("", "pcm_s16be", "T"),
    "ogg": ("", "libvorbis flac", "T"),
    "opus": ("", "libopus", "T"),
    "mp3": ("", "libmp3lame", "TC"),
    "mp2": ("", "mp2", ""),
    "aac": ("", "aac", ""),
    "ac3": ("", "ac3", ""),
    "eac3": ("", "eac3", ""),
    "flac": ("", "flac", "T"),
    "wv": ("", "wavpack", "T"),
    "tta": ("", "tta", "T"),
    "wma": ("", "wmav2", "T"),
}
MUXERS = {"m4r": "-f ipod", "weba": "-f webm"}
SUBSTITUTED_CODECS = {"truehd": "flac", "dca": "aac"}
CHAPTERS = ";FFMETADATA1\n" + "".join(
    f"[CHAPTER]\nTIMEBASE=1/1000\nSTART={start}\nEND={start + 800}\ntitle=Part {start}\n"
    for start in (0, 800)
)
CASES = [(suffix, codec) for suffix, row in CONTAINERS.items() for codec in row[1].split()]


@pytest.fixture(scope="module")
def ingredients(tmp_path_factory):
    directory = tmp_path_factory.mktemp("ingredients")
    audio = np.stack([make_noisy_speech(48_000, 1.6, seed) for seed in range(2)])
    write_audio(directory / "speech.wav", audio, 48_000)
    (directory / "chapters.txt").write_text(CHAPTERS)
    (directory / "subtitles.srt").write_text("1\n00:00:00,500 --> 00:00:01,000\nHello\n")
    return directory


def generate_file(path, codec, ingredients, seed):
    """The extras are Tags, Chapters, Language, Aspect, Subtitles, 2 tracks, Delay, timecode (X)."""
    suffix = path.suffix[1:]
    rng = random.Random(f"{suffix} {codec} {seed}")
    video_codecs, _, available = CONTAINERS[suffix]
    extras = [extra for extra in available if rng.random() < 0.6]
    inputs = ["-itsoffset", 0.2 * ("D" in extras), "-i", ingredients / "speech.wav"]
    inputs += ["-f", "lavfi", "-i", "testsrc=s=64x48:r=25:d=1.6"]
    inputs += ["-i", ingredients / "chapters.txt", "-i", ingredients / "subtitles.srt"]
    options = f"-map 1 -c:v {rng.choice(video_codecs.split())} " if video_codecs else ""
    options += "-map 0 " * (1 + ("2" in extras))
    options += f"-c:a {codec} -ac {rng.choice([1, 2])} -strict -2 {MUXERS.get(suffix, '')}"
    options += f" -map_chapters {2 if 'C' in extras else -1}"
    for extra, option in {
        "T": "-metadata title=Réunion -metadata comment=<1>=2",
        "L": "-metadata:s:a:0 language=fra",
        "A": "-aspect 16:9",
        "S": f"-map 3 -c:s {'srt' if suffix == 'mkv' else 'mov_text'}",
        "X": "-timecode 01:02:03:04",
    }.items():
        options += f" {option}" * (extra in extras)
    run_ffmpeg(*inputs, *options.split(), path)
    return 1 + ("2" in extras)


def decode_first_channel(path, track):
    arguments = ["-af", "pan=mono|c0=c0", "-ar", 48_000, "-f", "f32le", "-"]
    return np.frombuffer(run_ffmpeg("-i", path, "-map", f"0:a:{track}", *arguments), np.float32)


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("suffix", "codec"), CASES)
def test_only_samples_change(enhancer, ingredients, tmp_path, caplog, suffix, codec, seed):
    source, output = tmp_path / f"a.{suffix}", tmp_path / f"b.{suffix}"
    track_count = generate_file(source, codec, ingredients, seed)
    enhancer.enhance_file(source, output)

    substitute = SUBSTITUTED_CODECS.get(codec)
    assert find_differences(source, output, CODEC_FIELDS if substitute else ()) == {}
    notices = [message.rpartition("; ")[2] for message in caplog.messages]
    assert notices == ([f"writing {substitute}"] * track_count if substitute else [])
    noisy, enhanced = (decode_first_channel(path, track_count - 1) for path in (source, output))
    if not substitute:  # FFmpeg 5 ignores the new encoder's delay in Matroska.
        assert estimate_delay_samples(noisy, enhanced) == 0
    assert 0 <= len(enhanced) - len(noisy) <= (2_048 if substitute or codec == "wmav2" else 0)
    pause = slice(7_200, 24_000)
    assert measure_level_db(enhanced[pause]) < measure_level_db(noisy[pause]) - 12
