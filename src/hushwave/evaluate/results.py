"""Scores by system, file and metric, with their means, intervals and paired differences."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np
from scipy.special import stdtrit

from hushwave.metrics.intrusive import UndefinedMetricError
from hushwave.metrics.registry import UtteranceScores


@dataclass(frozen=True)
class MeanScore:
    mean: float
    margin: float | None
    """The half-width of the 95 % interval over files, by Student's t; None for a single file."""


@dataclass
class Results:
    """The scores of an evaluation. A file is identified by its stem."""

    metrics: list[str]
    baseline: str | None = None
    """The system that the others are compared with. If None, every pair is compared."""
    scores: dict[str, dict[str, dict[str, float]]] = field(default_factory=dict)
    """By system, stem and metric."""
    skip_reasons: dict[str, dict[str, dict[str, str]]] = field(default_factory=dict)
    """Why a score is undefined, by system, stem and metric."""
    weights: dict[tuple[str, str], float] = field(default_factory=dict)
    """The weight of a file in the mean, by stem and metric."""

    @property
    def systems(self) -> list[str]:
        return list(self.scores)

    def list_comparisons(self) -> list[tuple[str, str]]:
        """Return the (system, baseline) pairs whose differences are reported."""
        if self.baseline is not None:
            return [(system, self.baseline) for system in self.systems if system != self.baseline]
        return [(system, baseline) for baseline, system in combinations(self.systems, 2)]

    def add_scores(self, stem: str, utterance_scores: UtteranceScores) -> None:
        for system, by_metric in utterance_scores.by_system.items():
            scores = self.scores.setdefault(system, {}).setdefault(stem, {})
            skip_reasons = self.skip_reasons.setdefault(system, {})
            for metric, score in by_metric.items():
                self.weights[stem, metric] = utterance_scores.weight
                if isinstance(score, UndefinedMetricError):
                    skip_reasons.setdefault(stem, {})[metric] = str(score)
                else:
                    scores[metric] = score

    def get_scores(self, system: str, metric: str) -> dict[str, float]:
        """Return the defined scores by stem."""
        return {
            stem: scores[metric] for stem, scores in self.scores[system].items() if metric in scores
        }

    def compute_mean(
        self,
        system: str,
        metric: str,
        *,
        baseline: str | None = None,
        stems: Collection[str] | None = None,
    ) -> MeanScore | None:
        """Return the weighted mean over files, or None if no file has a score.

        Args:
            system: The name of the system.
            metric: The name of the metric.
            baseline: If given, average the per-file differences from this system.
            stems: If given, include only these files.
        """
        scores = self.get_scores(system, metric)
        if baseline:
            offsets = self.get_scores(baseline, metric)
            scores = {stem: scores[stem] - offsets[stem] for stem in scores if stem in offsets}
        scores = {stem: score for stem, score in scores.items() if stems is None or stem in stems}
        if not scores:
            return None
        values, file_count = np.array(list(scores.values())), len(scores)
        weights = np.array([self.weights[stem, metric] for stem in scores], float)
        weights /= weights.sum()
        mean = float(weights @ values)
        if file_count == 1:
            return MeanScore(mean, None)
        variance = np.square(weights * (values - mean)).sum() * file_count / (file_count - 1)
        return MeanScore(mean, float(stdtrit(file_count - 1, 0.975) * np.sqrt(variance)))

    def count_skipped_files(self) -> Counter[tuple[str, str]]:
        """Return the number of files without a score, by metric and reason."""
        cases = {
            (stem, metric, reason)
            for by_stem in self.skip_reasons.values()
            for stem, by_metric in by_stem.items()
            for metric, reason in by_metric.items()
        }
        return Counter((metric, reason) for _, metric, reason in sorted(cases))
