import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st
from support import make_pink_noise

from hushwave.metrics.intrusive import compute_phase_errors, compute_sdr, compute_si_sdr


@given(snr_db=st.floats(-20, 40), gain=st.floats(1e-3, 1e3))
def test_si_sdr_equals_snr_of_orthogonal_noise_at_any_gain_and_offset(snr_db, gain):
    clean, noise = (np.sin(2 * np.pi * cycles * np.arange(1_000) / 1_000) for cycles in (7, 31))
    estimate = gain * (clean + noise * 10 ** (-snr_db / 20)) + 1
    assert compute_si_sdr(clean, estimate) == pytest.approx(snr_db, abs=1e-6)


def test_sdr_matches_least_squares_projection():
    clean = make_pink_noise(3_000)
    estimate = np.convolve(clean, [0.5, 0, -0.3, 0.2])[:3_000] + 0.1 * make_pink_noise(
        3_000, seed=1
    )
    delayed_copies = scipy.linalg.convolution_matrix(clean.astype(float), 32)
    padded = np.pad(estimate, (0, 31))
    target = delayed_copies @ np.linalg.lstsq(delayed_copies, padded)[0]
    expected = 10 * np.log10(target @ target / np.sum((padded - target) ** 2))
    assert compute_sdr(clean, estimate, 32) == pytest.approx(expected)


def test_polarity_inversion_changes_phase_but_not_its_derivatives():
    clean = make_pink_noise(8_000)
    expected = {"ip": np.pi, "iaf": 0, "gd": 0}
    assert compute_phase_errors(clean, -clean) == pytest.approx(expected, abs=1e-5)
