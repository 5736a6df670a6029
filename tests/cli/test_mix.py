import re

import pytest
import soundfile
from support import measure_snr_db


@pytest.fixture
def run_mix(command, corpus):
    sources = "--speech", corpus / "speech" / "s3", "--noise", corpus / "noise"
    return lambda output_directory: command("mix", *sources, "--out", output_directory)


def read_wav_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*.wav")}


def test_mix_is_reproducible_and_has_the_requested_snr(run_mix, tmp_path):
    assert run_mix("first").status == run_mix("second").status == 0
    files = read_wav_files(tmp_path / "first")
    assert len(files) == 2 * 2 * 4 * 2  # Sides, noise types, SNRs and utterances.
    assert files == read_wav_files(tmp_path / "second")
    clean, noisy = (
        soundfile.read(next((tmp_path / "first" / side / "kind1/-5dB").glob("0000*")))[0]
        for side in ("clean", "noisy")
    )
    assert measure_snr_db(clean, noisy) == pytest.approx(-5, abs=1e-3)


def test_mix_rejects_existing_test_set(run_mix):
    assert (run_mix("set").status, run_mix("set").status) == (0, 1)


def test_evaluate_groups_mixed_set_by_noise_and_snr(run_mix, command):
    assert run_mix("set").status == 0
    inputs = "--clean", "set/clean", "--noisy", "set/noisy"
    result = command("evaluate", *inputs, "--metrics", "si_sdr", "--threads", 2)
    assert re.search("-5 dB +0 dB +5 dB +10 dB +all", result.out)
    row = re.search(r"kind1 +noisy(.*)", result.out)[1].split()
    assert list(map(float, row)) == pytest.approx([-5, 0, 5, 10, 2.5], abs=0.4)
