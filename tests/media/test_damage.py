"""Damaged and hostile files give a clean result or one clear error, and never half an output."""

import struct

import numpy as np
import pytest
from support import make_noisy_speech, require_executable, run_ffmpeg, write_audio

import hushwave
from hushwave.media.excerpt import read_excerpt

SUFFIXES = ["wav", "aiff", "flac", "mp3", "m4a", "ogg", "opus", "mp4", "mkv", "webm"]


@pytest.fixture(scope="module", params=SUFFIXES)
def valid_file(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("valid_file")
    video = (
        ["-f", "lavfi", "-i", "testsrc=size=32x32:rate=5:duration=2.5"]
        if request.param in SUFFIXES[-3:]
        else []
    )
    options = {
        "m4a": "-movflags faststart",
        "mp4": "-movflags faststart",
        "mkv": "-c:a aac",
        "webm": "-c:v libvpx",
    }
    path = directory / f"valid_file.{request.param}"
    run_ffmpeg(
        "-i",
        write_audio(directory / "voice.wav", make_noisy_speech(seconds=2.5)),
        *video,
        *options.get(request.param, "").split(),
        path,
    )
    return path


@require_executable("ffmpeg")
def test_corrupt_input_gives_valid_output_or_one_error(enhancer, valid_file, tmp_path):
    rng = np.random.default_rng(SUFFIXES.index(valid_file.suffix[1:]))
    source, result = tmp_path / valid_file.name, tmp_path / f"out{valid_file.suffix}"
    for trial in range(40):
        data = bytearray(valid_file.read_bytes())
        max_offset = len(data) if trial % 2 else 400  # Half of the trials corrupt the header.
        if trial % 4 < 2:
            data = data[: rng.integers(max_offset)]
        else:
            for index in rng.integers(max_offset, size=rng.integers(1, 6)):
                data[index] ^= int(rng.integers(1, 256))
        source.write_bytes(data)
        try:
            enhancer.enhance_file(source, result)
            message = None
        except hushwave.HushwaveError as error:
            message = str(error)
        if message:
            assert message.startswith(f"{source}: ")
            assert "\n" not in message
        else:
            assert np.isfinite(read_excerpt(result, 0, 10)[0]).all()
            result.unlink()
        assert list(tmp_path.iterdir()) == [source]


@require_executable("ffmpeg")
@pytest.mark.parametrize("fraction", [0.6, None], ids=["midway", "last frame"])
def test_truncation_is_reported(enhancer, valid_file, tmp_path, fraction):
    data = valid_file.read_bytes()
    (tmp_path / valid_file.name).write_bytes(data[: int(fraction * len(data)) if fraction else -21])
    with pytest.raises(hushwave.HushwaveError, match="truncated"):
        enhancer.enhance_file(tmp_path / valid_file.name, tmp_path / "out.wav")


@pytest.mark.parametrize(
    ("offset", "value", "message"),
    [
        (22, struct.pack("<H", 500), "1 to 64"),
        (24, struct.pack("<I", 2_000_000_000), "4000 to 384000"),
    ],
)
def test_enhance_file_rejects_format_beyond_limits(enhancer, tmp_path, offset, value, message):
    data = bytearray(write_audio(tmp_path / "a.wav", make_noisy_speech(seconds=1)).read_bytes())
    data[offset : offset + len(value)] = value
    (tmp_path / "a.wav").write_bytes(data)
    with pytest.raises(hushwave.HushwaveError, match=message):
        enhancer.enhance_file(tmp_path / "a.wav", tmp_path / "b.wav")


def test_enhance_file_rejects_playlists(enhancer, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_audio(tmp_path / "private.wav", make_noisy_speech(seconds=1))
    (tmp_path / "a.wav").write_text("ffconcat version 1.0\nfile private.wav\n")
    with pytest.raises(hushwave.HushwaveError, match="not an audio or video file"):
        enhancer.enhance_file("a.wav", "b.wav")


def test_enhance_file_rejects_nan_samples(enhancer, tmp_path):
    write_audio(
        tmp_path / "a.wav", np.append(make_noisy_speech(seconds=1), np.nan), subtype="FLOAT"
    )
    with pytest.raises(hushwave.HushwaveError, match=r"a\.wav: audio contains NaN"):
        enhancer.enhance_file(tmp_path / "a.wav", tmp_path / "b.wav")
    assert not (tmp_path / "b.wav").exists()
