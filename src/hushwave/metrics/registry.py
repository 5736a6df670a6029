"""The metrics by name, and the rules for scoring silent, short and long audio."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, Protocol

import numpy as np

from hushwave.audio import MODEL_RATE, Floats
from hushwave.errors import HushwaveError, format_nearest_match
from hushwave.metrics import composite, intrusive
from hushwave.metrics.intrusive import SDR_LIMIT_DB, UndefinedMetricError

MAX_SEGMENT_SAMPLES = 20 * MODEL_RATE
"""Longer audio is scored in equal segments. PESQ overflows at 50 utterances of 0.4 s each."""

Score = float | UndefinedMetricError
"""A metric's value, or the reason why it is undefined."""


class Segment:
    """A segment of an estimate and its reference. It caches results that metrics share."""

    def __init__(self, clean: Floats, estimate: Floats) -> None:
        self.clean, self.estimate = clean, estimate

    @cached_property
    def pesq(self) -> float:
        return intrusive.compute_pesq(self.clean, self.estimate)

    @cached_property
    def ssnr(self) -> float:
        return composite.compute_segmental_snr(self.clean, self.estimate)

    @cached_property
    def composite(self) -> dict[str, float]:
        return composite.compute_composite_scores(self.clean, self.estimate, self.pesq, self.ssnr)

    @cached_property
    def phase_errors(self) -> dict[str, float]:
        return intrusive.compute_phase_errors(self.clean, self.estimate)

    @cached_property
    def dnsmos(self) -> dict[str, float]:
        from speechmos import dnsmos

        return dnsmos.run(self.estimate.clip(-1, 1), MODEL_RATE)


@dataclass(frozen=True)
class Metric:
    """How a metric is displayed and ranked."""

    label: str
    decimals: int = field(default=3, kw_only=True)
    lower_is_better: bool = field(default=False, kw_only=True)


@dataclass(frozen=True)
class SignalMetric(Metric):
    """A metric that is computed from the signals alone."""

    worst_score: float
    """The score of a silent estimate."""
    compute: Callable[[Segment], float]
    requires_clean: bool = True
    segmented: bool = True
    """If false, long audio is scored whole."""


def _define_phase_metric(name: str) -> SignalMetric:
    return SignalMetric(name.upper(), math.pi, lambda s: s.phase_errors[name], lower_is_better=True)


def _define_dnsmos_metric(label: str, key: str) -> SignalMetric:
    return SignalMetric(label, 1.0, lambda s: s.dnsmos[key], requires_clean=False)


SIGNAL_METRICS = {
    "pesq": SignalMetric("PESQ", 1.0, lambda s: s.pesq),
    "pesq_nb": SignalMetric(
        "PESQ-NB", 1.0, lambda s: intrusive.compute_pesq(s.clean, s.estimate, "nb")
    ),
    "stoi": SignalMetric("STOI", 0.0, lambda s: intrusive.compute_stoi(s.clean, s.estimate)),
    "estoi": SignalMetric(
        "ESTOI", 0.0, lambda s: intrusive.compute_stoi(s.clean, s.estimate, extended=True)
    ),
    "si_sdr": SignalMetric(
        "SI-SDR",
        -SDR_LIMIT_DB,
        lambda s: intrusive.compute_si_sdr(s.clean, s.estimate),
        segmented=False,
        decimals=2,
    ),
    "sdr": SignalMetric(
        "SDR", -SDR_LIMIT_DB, lambda s: intrusive.compute_sdr(s.clean, s.estimate), decimals=2
    ),
    "csig": SignalMetric("CSIG", 1.0, lambda s: s.composite["csig"]),
    "cbak": SignalMetric("CBAK", 1.0, lambda s: s.composite["cbak"]),
    "covl": SignalMetric("COVL", 1.0, lambda s: s.composite["covl"]),
    "ssnr": SignalMetric("segSNR", composite.MIN_FRAME_SNR_DB, lambda s: s.ssnr, decimals=2),
    "ip": _define_phase_metric("ip"),
    "iaf": _define_phase_metric("iaf"),
    "gd": _define_phase_metric("gd"),
    "dnsmos_sig": _define_dnsmos_metric("SIG", "sig_mos"),
    "dnsmos_bak": _define_dnsmos_metric("BAK", "bak_mos"),
    "dnsmos_ovrl": _define_dnsmos_metric("OVRL", "ovrl_mos"),
    "dnsmos_p808": _define_dnsmos_metric("P.808", "p808_mos"),
}
WER = "wer"
METRICS: dict[str, Metric] = {**SIGNAL_METRICS, WER: Metric("WER", lower_is_better=True)}
GROUPS = {
    "default": ("pesq", "stoi", "si_sdr", "csig", "cbak", "covl", "ssnr"),
    "dnsmos": tuple(name for name in METRICS if name.startswith("dnsmos")),
    "phase": ("ip", "iaf", "gd"),
    "all": tuple(SIGNAL_METRICS),
}


def parse_metrics(arguments: Sequence[str]) -> list[str]:
    """Expand comma-separated metric and group names into a list of distinct metric names.

    Raises:
        HushwaveError: If a name is neither a metric nor a group.
    """
    names: list[str] = []
    for name in ",".join(arguments).lower().replace("-", "_").replace(",", " ").split():
        if name not in METRICS and name not in GROUPS:
            suggestion = format_nearest_match(name, [*METRICS, *GROUPS])
            raise HushwaveError(f"unknown metric {name}{suggestion}")
        names += GROUPS.get(name, [name])
    return list(dict.fromkeys(names))


def compute_scores(
    clean: Floats | None, estimate: Floats, names: Sequence[str]
) -> dict[str, Score]:
    """Score one estimate of any length.

    Args:
        clean: The reference, (samples,) at 16 kHz, or None if no metric requires it.
        estimate: The signal to score, with the same shape.
        names: Keys of `SIGNAL_METRICS`.

    Returns:
        The score for each name. Only the reference can make a score undefined, so every system is
        scored on the same files.
    """
    reference = np.zeros_like(estimate) if clean is None else clean
    segment_count = max(math.ceil(len(estimate) / MAX_SEGMENT_SAMPLES), 1)
    segments = list(
        map(Segment, *(np.array_split(audio, segment_count) for audio in (reference, estimate)))
    )
    scores: dict[str, Score] = {}
    for name in names:
        metric = SIGNAL_METRICS[name]
        segment_scores = [
            _score_segment(metric, segment)
            for segment in (segments if metric.segmented else [Segment(reference, estimate)])
        ]
        values = [score for score in segment_scores if isinstance(score, float)]
        scores[name] = float(np.mean(values)) if values else segment_scores[0]
    return scores


def _score_segment(metric: SignalMetric, segment: Segment) -> Score:
    try:
        if metric.requires_clean and not segment.clean.any():
            raise UndefinedMetricError("silent reference")
        if not segment.estimate.any():
            if metric.requires_clean:  # Raise if the metric is undefined for this reference.
                metric.compute(Segment(segment.clean, segment.clean))
            return metric.worst_score
        return float(metric.compute(segment))
    except UndefinedMetricError as error:
        return UndefinedMetricError(*error.args)  # Drop the traceback, which references the audio.


@dataclass(frozen=True)
class UtteranceScores:
    """The scores of every system on one utterance."""

    by_system: dict[str, dict[str, Score]]
    """By system, then by metric."""
    weight: float = 1
    """The weight of the utterance in the means of these metrics."""


class Scorer(Protocol):
    """Computes one or more metrics for all systems, one utterance at a time."""

    single_threaded: ClassVar[bool]
    """Whether the scorer uses one core, and so benefits from worker processes."""

    def score_utterance(
        self, stem: str, clean: Floats | None, estimates: Mapping[str, Floats]
    ) -> UtteranceScores:
        """Score `estimates`, by system, of the utterance named `stem`."""


@dataclass(frozen=True)
class SignalScorer:
    """The `Scorer` for the given keys of `SIGNAL_METRICS`."""

    names: Sequence[str]
    single_threaded: ClassVar[bool] = True

    def score_utterance(
        self, stem: str, clean: Floats | None, estimates: Mapping[str, Floats]
    ) -> UtteranceScores:
        return UtteranceScores(
            {
                system: compute_scores(clean, estimate, self.names)
                for system, estimate in estimates.items()
            }
        )
