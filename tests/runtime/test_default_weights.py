"""Hard inputs that depend on the weights of our own models."""

import numpy as np
import pytest
import soundfile
from support import (
    SHARED,
    add_noise,
    apply_bandpass,
    decode_audio,
    load_speech,
    make_noisy_speech,
    make_pink_noise,
    measure_level_db,
    measure_snr_db,
    require_executable,
    require_shared_data,
    run_ffmpeg,
    write_audio,
)

from hushwave.metrics.intrusive import compute_pesq, compute_stoi

pytestmark = pytest.mark.parametrize(
    "any_enhancer", ["studio", "stream", "stream-large", "stream-low-latency"], indirect=True
)


@pytest.mark.parametrize("rate", [16_000, 48_000])
def test_enhance_improves_telephone_band_speech(any_enhancer, rate):
    clean = apply_bandpass(load_speech(rate), rate, 300, 3_400)
    audio = apply_bandpass(add_noise(clean, rate), rate, 300, 3_400)
    output = any_enhancer.enhance(audio, rate)
    assert measure_level_db(output) == pytest.approx(measure_level_db(clean), abs=1.5)
    assert measure_snr_db(clean, output) > measure_snr_db(clean, audio) + 4


@require_executable("ffmpeg")
def test_enhance_improves_32_kbit_mp3(any_enhancer, tmp_path):
    run_ffmpeg(
        "-i",
        write_audio(tmp_path / "a.wav", make_noisy_speech(44_100), 44_100),
        "-b:a",
        "32k",
        tmp_path / "a.mp3",
    )
    audio, clean = decode_audio(tmp_path / "a.mp3")[0], load_speech(44_100)
    output = any_enhancer.enhance(audio, 44_100)
    # At this bitrate the codec itself replaces the sibilants, so they have no reference.
    clean, audio, output = (apply_bandpass(x, 44_100, 0, 4_000) for x in (clean, audio, output))
    assert measure_level_db(output) == pytest.approx(measure_level_db(clean), abs=2)
    assert measure_snr_db(clean, output) > measure_snr_db(clean, audio) + 4


@pytest.mark.parametrize("gain", [1.9, 0.01])
def test_enhance_preserves_clean_speech(any_enhancer, gain):
    clean = (load_speech() * gain * 32_768).astype(np.int16)
    output = any_enhancer.enhance(clean, 16_000)
    assert measure_level_db(output) == pytest.approx(measure_level_db(clean), abs=1)
    assert compute_pesq(clean.astype(np.float32), output.astype(np.float32)) >= 4


def test_enhance_preserves_digital_silence_and_recovers(any_enhancer):
    assert not any_enhancer.enhance(np.zeros(50_000, np.float32), 16_000).any()
    silence, audio = np.zeros(5 * 16_000, np.float32), make_noisy_speech()
    for before in (
        silence,
        np.concatenate([audio, silence]),
        np.concatenate([audio, silence[:8_000]]),
    ):
        output = any_enhancer.enhance(np.concatenate([before, audio]), 16_000)
        assert not output[len(before) - 7_000 : len(before) - 512].any()
        assert (
            measure_level_db(output[len(before) :][:8_000]) < measure_level_db(audio[:8_000]) - 20
        )
        assert (
            measure_snr_db(load_speech(), output[len(before) :])
            > measure_snr_db(load_speech(), any_enhancer.enhance(audio, 16_000)) - 1
        )


@pytest.mark.parametrize("noise_type", ["pink", "white", "hum"])
def test_enhance_suppresses_noise_without_speech(any_enhancer, noise_type):
    audio = (
        make_pink_noise(160_000)
        if noise_type != "white"
        else np.random.default_rng(0).standard_normal(160_000)
    )
    if noise_type == "hum":
        audio += sum(
            np.sin(np.arange(160_000) * 2 * np.pi * 50 * k / 16_000) * 3 / k for k in range(1, 9)
        )
    output = any_enhancer.enhance(0.05 * audio, 16_000)
    assert measure_level_db(output) < measure_level_db(0.05 * audio) - 25
    # Musical noise is bursts of residual noise: no 50 ms block may exceed the same threshold.
    assert (
        max(map(measure_level_db, np.split(output, 200)[4:])) < measure_level_db(0.05 * audio) - 25
    )


@pytest.mark.parametrize("distortion", ["knocks", "clipping", "offset"])
def test_enhance_preserves_stoi_under_distortion(any_enhancer, distortion):
    clean = load_speech()
    audio = add_noise(clean, snr_db=20)
    if distortion == "knocks":
        knock = (
            apply_bandpass(make_pink_noise(1_600), 16_000, 0, 1_500)
            * np.exp(-np.arange(1_600) / 300)
            * 0.5
        )
        for start in range(14_000, len(audio) - 1_600, 11_000):
            audio[start : start + 1_600] += knock
    audio = {"clipping": audio.clip(-0.12, 0.12), "offset": audio + 0.2}.get(distortion, audio)
    output = any_enhancer.enhance(audio, 16_000)
    assert compute_stoi(clean, output) > max(compute_stoi(clean, audio) - 0.02, 0.88)
    assert measure_level_db(output) == pytest.approx(
        measure_level_db(clean.clip(-0.12, 0.12) if distortion == "clipping" else clean), abs=1.5
    )


@require_shared_data
@pytest.mark.parametrize("name", ["aircon", "chips", "door", "munching", "street-creaky", "water"])
def test_enhance_file_suppresses_pauses_in_real_recordings(any_enhancer, tmp_path, name):
    source = SHARED / "real-recordings" / f"{name}.flac"
    any_enhancer.enhance_file(source, tmp_path / "clean.flac")
    (before, _), (after, rate) = soundfile.read(source), soundfile.read(tmp_path / "clean.flac")
    assert (rate, len(after)) == (48_000, len(before))
    before, after = (x[: len(x) // 4_800 * 4_800].reshape(-1, 4_800) for x in (before, after))
    indices_by_level = np.argsort(list(map(measure_level_db, after)))
    pauses, vowels = (
        indices_by_level[: len(indices_by_level) // 5],
        indices_by_level[-len(indices_by_level) // 5 :],
    )
    assert measure_level_db(after[pauses]) < measure_level_db(before[pauses]) - 15
    assert measure_level_db(after[vowels]) > measure_level_db(before[vowels]) - 3
