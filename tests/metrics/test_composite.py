import csv

import numpy as np
import pytest
from support import ROOT, SHARED, require_shared_data

from hushwave.data.audio_io import read_mono
from hushwave.metrics.registry import compute_scores

NAMES = ["pesq", "csig", "cbak", "covl", "ssnr"]


@require_shared_data
def test_scores_match_reference_matlab_scripts():
    directory = SHARED / "voicebank-demand-test"
    rows = list(csv.DictReader((directory / "noisy-scores.csv").read_text().splitlines()))[::21]
    errors = []
    for row in rows:
        pair = (read_mono(directory / side / f"{row['name']}.flac") for side in ("clean", "noisy"))
        scores = compute_scores(*pair, NAMES)
        errors.append([abs(scores[name] - float(row[name])) for name in NAMES])
    assert np.mean(errors, 0).max() <= 0.03


def test_scores_on_example_audio_match_recorded_values():
    """The values come from release 0.1.0, which passed the MATLAB comparison above.

    The noise is attenuated so that no score is clamped, and the reference is never digital silence.
    """
    speech, noisy = (read_mono(ROOT / "examples" / name) for name in ("speech.flac", "noisy.flac"))
    clean, estimate = (speech + gain * (noisy - speech) for gain in (0.01, 0.1))
    expected = {"pesq": 2.6209, "csig": 4.2753, "cbak": 3.6868, "covl": 3.4762, "ssnr": 14.0024}
    assert compute_scores(clean, estimate, NAMES) == pytest.approx(expected, abs=2e-3)
