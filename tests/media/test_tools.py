"""Loudness normalization, the residual output, excluded ranges and track selection."""

import numpy as np
import pytest
import soundfile
from support import (
    decode_audio,
    estimate_delay_samples,
    make_noisy_speech,
    make_pink_noise,
    measure_level_db,
    measure_loudness,
    measure_snr_db,
    require_executable,
    run_ffmpeg,
    write_audio,
)

import hushwave

pytestmark = require_executable("ffmpeg")


@pytest.fixture(scope="module")
def speech_file(tmp_path_factory):
    audio = np.stack([make_noisy_speech(48_000, 4, seed) for seed in range(2)])
    return write_audio(tmp_path_factory.mktemp("source") / "speech.wav", audio, 48_000)


@pytest.mark.parametrize(
    ("suffix", "target_lufs"),
    [
        ("wav", -30),
        ("wav", -16),
        ("wav", -9),
        ("mp3", -14),
        ("m4a", -12),
        ("opus", -12),
        ("ogg", -12),
    ],
)
def test_loudness_and_true_peak_meet_targets(enhancer, speech_file, tmp_path, suffix, target_lufs):
    source, output = tmp_path / f"a.{suffix}", tmp_path / f"b.{suffix}"
    run_ffmpeg("-i", speech_file, source)
    enhancer.enhance_file(source, output, loudness_lufs=target_lufs)
    loudness_lufs, true_peak_db = measure_loudness(output)
    assert loudness_lufs == pytest.approx(target_lufs, abs=0.3)
    assert true_peak_db <= -1
    noisy, enhanced = decode_audio(source), decode_audio(output)
    assert (enhanced.shape, estimate_delay_samples(noisy[0], enhanced[0])) == (noisy.shape, 0)


@pytest.mark.parametrize(("sample_rate", "scale"), [(8_000, 1), (44_100, 1e-3)])
def test_loudness_without_limiting_is_only_a_gain(enhancer, tmp_path, sample_rate, scale):
    audio = np.float32(scale) * make_noisy_speech(sample_rate, 3)
    source = write_audio(tmp_path / "a.wav", audio, sample_rate, subtype="FLOAT")
    enhancer.enhance_file(source, tmp_path / "b.wav", loudness_lufs=-28)
    expected, actual = enhancer.enhance(audio, sample_rate), soundfile.read(tmp_path / "b.wav")[0]
    assert measure_snr_db(actual, expected * actual.std() / expected.std()) > 80
    assert measure_loudness(tmp_path / "b.wav")[0] == pytest.approx(-28, abs=0.2)


@pytest.mark.parametrize("sample_count", [0, 100, 16_000])
def test_loudness_leaves_silence_unchanged(enhancer, tmp_path, caplog, sample_count):
    source = write_audio(tmp_path / "a.wav", np.zeros(sample_count))
    enhancer.enhance_file(source, tmp_path / "b.wav", loudness_lufs=-16)
    assert (tmp_path / "b.wav").read_bytes() == source.read_bytes()
    assert "loudness is unchanged" in caplog.text


def test_output_plus_residual_is_the_input(enhancer, speech_file, tmp_path):
    paths = tmp_path / "b.wav", tmp_path / "residual.flac"
    enhancer.enhance_file(speech_file, paths[0], residual_output=paths[1], exclude=[(1, 2)])
    enhanced, residual = map(decode_audio, paths)
    np.testing.assert_allclose(enhanced + residual, decode_audio(speech_file), atol=2**-15)
    assert measure_level_db(residual) > -50


def test_residual_of_mp4_follows_its_edit_list(enhancer, speech_file, tmp_path):
    run_ffmpeg("-i", speech_file, "-c:a", "alac", tmp_path / "whole.m4a")
    run_ffmpeg(
        "-ss", 1.01, "-i", tmp_path / "whole.m4a", "-c", "copy", source := tmp_path / "a.m4a"
    )
    paths = tmp_path / "b.m4a", tmp_path / "residual.wav"
    enhancer.enhance_file(source, paths[0], residual_output=paths[1])
    enhanced, residual = map(decode_audio, paths)
    np.testing.assert_allclose(enhanced + residual, decode_audio(source), atol=2**-15)


@pytest.mark.parametrize(("name", "codec"), [("a.wav", "pcm_s16le"), ("a.m4a", "alac")])
def test_excluded_ranges_are_unchanged_with_fades_outside(
    enhancer, speech_file, tmp_path, name, codec
):
    run_ffmpeg("-i", speech_file, "-c:a", codec, source := tmp_path / name)
    enhancer.enhance_file(source, tmp_path / f"all{name}")
    enhancer.enhance_file(source, tmp_path / f"b{name}", exclude=[(0, 0.3), (2, 3), (2.5, 99)])
    noisy, enhanced, actual = (
        decode_audio(tmp_path / f"{each}{name}") for each in ("", "all", "b")
    )
    for part, expected in (
        (np.s_[:14_400], noisy),
        (np.s_[96_000:], noisy),
        (np.s_[16_800:93_600], enhanced),
    ):
        np.testing.assert_array_equal(actual[:, part], expected[:, part])
    fade_levels = [
        measure_level_db(each) for each in np.split((actual - enhanced)[0, 14_400:16_800], 3)
    ]
    assert fade_levels == sorted(fade_levels, reverse=True)


@pytest.mark.parametrize("name", ["a.mkv", "a.mp4", "a.ogg", "a.ts"])
def test_unselected_track_is_copied(enhancer, speech_file, tmp_path, name):
    source, output = tmp_path / name, tmp_path / f"b{name}"
    run_ffmpeg("-i", speech_file, "-map", 0, "-map", 0, source)
    enhancer.enhance_file(source, output, tracks=[2])
    np.testing.assert_array_equal(decode_audio(output, 0), decode_audio(source, 0))
    noisy, enhanced = (decode_audio(path, 1)[:, 4_800:24_000] for path in (source, output))
    assert measure_level_db(enhanced) < measure_level_db(noisy) - 12
    enhancer.enhance_file(source, tmp_path / "b.wav", tracks=[2])
    assert soundfile.info(tmp_path / "b.wav").duration == pytest.approx(4, abs=0.05)


@pytest.mark.parametrize(
    ("seconds", "level", "is_reported"), [(12, 0.05, True), (7, 0.05, False), (12, 0.003, False)]
)
def test_long_loud_removal_is_reported(enhancer, tmp_path, caplog, seconds, level, is_reported):
    audio = np.append(
        level * make_pink_noise(seconds * 16_000), make_noisy_speech(seconds=3)[12_000:]
    )
    source = write_audio(tmp_path / "a.wav", audio)
    enhancer.enhance_file(source, tmp_path / "b.wav")
    assert ("--exclude 0:00-0:12" in caplog.text) == bool(caplog.text) == is_reported
    caplog.clear()
    enhancer.enhance_file(source, tmp_path / "c.wav", exclude=[(0, seconds)])
    assert not caplog.text


def test_reported_range_includes_the_first_second(enhancer, tmp_path, caplog):
    audio = np.append(np.zeros(16_000), 0.05 * make_pink_noise(12 * 16_000))
    enhancer.enhance_file(write_audio(tmp_path / "a.wav", audio), tmp_path / "b.wav")
    assert "--exclude 0:00-0:13" in caplog.text


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"loudness_lufs": 16}, "16 LUFS"),
        ({"loudness_lufs": float("nan")}, "nan LUFS"),
        ({"exclude": [(5, 2)]}, r"\(5, 2\)"),
        ({"exclude": (0, 2)}, "range is 0"),
        ({"exclude": [(50, 60)]}, "50-60"),
        ({"tracks": [0]}, "number is 0"),
        ({"tracks": [2]}, "number is 2"),
        ({"residual_output": "b.wav"}, "residual output is b.wav"),
        ({"residual_output": "r.xyz"}, r"\.xyz"),
    ],
)
def test_invalid_setting_is_named(enhancer, speech_file, tmp_path, monkeypatch, keywords, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(hushwave.HushwaveError, match=message):
        enhancer.enhance_file(speech_file, "b.wav", **keywords)
    assert not list(tmp_path.iterdir())
