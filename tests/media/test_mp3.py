"""MP3 output keeps the input's exact length and alignment."""

import numpy as np
import pytest
from support import (
    decode_audio,
    estimate_delay_samples,
    make_noisy_speech,
    require_executable,
    run_ffmpeg,
    run_ffprobe,
    write_audio,
)

import hushwave

pytestmark = require_executable("ffmpeg")


@pytest.mark.parametrize("kilobits", [128, 320])
@pytest.mark.parametrize("channel_count", [1, 2])
@pytest.mark.parametrize("sample_rate", [16_000, 22_050, 24_000, 32_000, 44_100, 48_000])
def test_mp3_keeps_length_and_alignment(tmp_path, sample_rate, channel_count, kilobits):
    """2.01 s exceeds the encoder's 48-frame lookahead. MPEG-2 rates cap at 160 kbit/s."""
    audio = np.stack([make_noisy_speech(sample_rate, 2.01, seed) for seed in range(channel_count)])
    source, output = tmp_path / "a.mp3", tmp_path / "b.mp3"
    run_ffmpeg(
        "-i", write_audio(tmp_path / "a.wav", audio, sample_rate), "-b:a", f"{kilobits}k", source
    )
    hushwave.enhance_file(source, output, model="stream", max_attenuation_db=0)
    actual = decode_audio(output)
    assert actual.shape == audio.shape
    assert estimate_delay_samples(audio[0], actual[0]) == 0
    assert (
        run_ffprobe(output)["streams"][0]["bit_rate"]
        == run_ffprobe(source)["streams"][0]["bit_rate"]
    )


@pytest.mark.parametrize("sample_count", [48, 500, 1_152, 1_199, 5_000])
@pytest.mark.parametrize("sample_rate", [16_000, 44_100])
def test_short_mp3_keeps_length(tmp_path, sample_rate, sample_count):
    source = write_audio(
        tmp_path / "a.wav", make_noisy_speech(sample_rate)[:sample_count], sample_rate
    )
    hushwave.enhance_file(source, tmp_path / "b.mp3", model="stream")
    hushwave.enhance_file(tmp_path / "b.mp3", tmp_path / "c.wav", model="stream")
    assert decode_audio(tmp_path / "c.wav").shape == (1, sample_count)
