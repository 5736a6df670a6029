import numpy as np
import pytest
import scipy.stats

from hushwave.evaluate.results import Results
from hushwave.metrics.intrusive import UndefinedMetricError
from hushwave.metrics.registry import UtteranceScores


def test_intervals_match_students_t():
    a, b = np.random.default_rng(0).normal(size=(2, 9))
    results = Results(["pesq"])
    for index in range(9):
        scores = UtteranceScores({"a": {"pesq": a[index]}, "b": {"pesq": b[index]}})
        results.add_scores(str(index), scores)
    results.add_scores("skipped", UtteranceScores({"b": {"pesq": UndefinedMetricError("reason")}}))

    for score, t_test in (
        (results.compute_mean("b", "pesq"), scipy.stats.ttest_1samp(b, 0)),
        (results.compute_mean("b", "pesq", baseline="a"), scipy.stats.ttest_rel(b, a)),
    ):
        interval = score.mean - score.margin, score.mean + score.margin
        assert interval == pytest.approx(t_test.confidence_interval())
    assert results.count_skipped_files() == {("pesq", "reason"): 1}


def test_weights_apply_only_to_the_metrics_of_their_scorer():
    results = Results(["stoi", "wer"])
    for stem, score, word_count in (("short", 1.0, 1), ("long", 0.0, 9)):
        results.add_scores(stem, UtteranceScores({"a": {"stoi": score}}))
        results.add_scores(stem, UtteranceScores({"a": {"wer": score}}, word_count))
    assert results.compute_mean("a", "stoi").mean == pytest.approx(0.5)
    assert results.compute_mean("a", "wer").mean == pytest.approx(0.1)
