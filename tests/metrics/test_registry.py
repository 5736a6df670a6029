import numpy as np
import pytest
from support import add_noise, load_speech, make_noisy_speech, make_pink_noise

from hushwave import HushwaveError
from hushwave.metrics.registry import GROUPS, SIGNAL_METRICS, compute_scores, parse_metrics

INTRUSIVE = [name for name, metric in SIGNAL_METRICS.items() if metric.requires_clean]


@pytest.mark.slow
def test_every_metric_ranks_higher_snr_as_better():
    clean = load_speech(seconds=3.5) + 1e-3 * make_pink_noise(56_000, seed=9)
    better, worse = (
        compute_scores(clean, add_noise(clean, snr_db=snr_db), GROUPS["all"]) for snr_db in (25, -3)
    )
    actual = {name: better[name] < worse[name] for name in better}
    assert actual == {name: metric.lower_is_better for name, metric in SIGNAL_METRICS.items()}


def test_silent_reference_makes_intrusive_metrics_undefined():
    scores = compute_scores(0 * load_speech(), make_noisy_speech(), INTRUSIVE)
    assert {str(score) for score in scores.values()} == {"silent reference"}


def test_silent_estimate_gets_worst_score():
    clean = load_speech(seconds=3)
    expected = {name: metric.worst_score for name, metric in SIGNAL_METRICS.items()}
    assert compute_scores(clean, 0 * clean, GROUPS["all"]) == expected


@pytest.mark.parametrize("gain", [1, 0])
def test_only_sdr_metrics_are_defined_for_100_samples(gain):
    span = slice(20_000, 20_100)
    scores = compute_scores(load_speech()[span], gain * make_noisy_speech()[span], INTRUSIVE)
    assert {name for name, score in scores.items() if isinstance(score, float)} == {"si_sdr", "sdr"}


def test_stoi_is_undefined_for_short_speech_in_long_silence():
    clean = np.pad(load_speech()[20_000:23_000], 16_000)
    assert str(compute_scores(clean, add_noise(clean), ["stoi"])["stoi"]) == "under 0.4 s of speech"


@pytest.mark.slow
def test_long_pair_scores_like_one_repetition():
    """Unsegmented, the 60 utterances would crash PESQ. The trailing silence must not count."""
    speech, noisy, names = load_speech(), make_noisy_speech(), ["pesq", "stoi"]
    clean = np.pad(np.tile(speech, 30), (0, 25 * 60 * 16_000 - 30 * len(speech)))
    actual = compute_scores(clean, clean + np.resize(noisy - speech, len(clean)), names)
    assert actual == pytest.approx(compute_scores(speech, noisy, names), abs=0.03)


def test_parse_metrics_expands_groups_and_removes_duplicates():
    assert parse_metrics(["SI-SDR, phase", "si_sdr"]) == ["si_sdr", "ip", "iaf", "gd"]


def test_parse_metrics_suggests_nearest_name():
    with pytest.raises(HushwaveError, match=r"unknown metric stio;.* stoi$"):
        parse_metrics(["stio"])
