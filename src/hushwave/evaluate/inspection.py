"""The data behind the plots of `hushwave inspect`."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import soxr
from numpy.typing import NDArray

from hushwave.audio import Floats
from hushwave.data.audio_io import resample_to_model_rate
from hushwave.enhancer import Enhancer
from hushwave.errors import HushwaveError
from hushwave.metrics.spectra import compute_stft, compute_wrapped_distance
from hushwave.runtime.run_files import VALIDATION_HISTORY

INPUT_LABEL = "before"


@dataclass(frozen=True)
class PhaseErrorMap:
    errors: NDArray[np.float64]
    """(frames, bins): the wrapped phase error times the peak-normalized clean amplitude."""
    mean: float
    """The amplitude-weighted mean error in radians."""


@dataclass
class Comparison:
    """An excerpt of a recording, with its enhanced versions. All keys are plot titles."""

    sample_rate: int
    signals: dict[str, Floats]
    """Each is (samples,). The first is the input."""
    phase_error_maps: dict[str, PhaseErrorMap] = field(default_factory=dict)
    feature_maps: dict[str, Floats] = field(default_factory=dict)
    """Each is (frames, bins)."""


def compute_phase_error_map(clean: Floats, estimate: Floats) -> PhaseErrorMap:
    """Compare the phase of two signals of the same shape, (samples,) at 16 kHz."""
    reference = compute_stft(clean)
    amplitude = np.abs(reference)
    errors = compute_wrapped_distance(np.angle(compute_stft(estimate)) - np.angle(reference))
    errors *= amplitude
    return PhaseErrorMap(
        errors / (amplitude.max() or 1), float(errors.sum() / (amplitude.sum() or 1))
    )


def compare_models(
    path: Path, models: Sequence[str], clean_path: Path | None, start_seconds: float, seconds: float
) -> Comparison:
    """Enhance an excerpt of the first channel of a media file with each model.

    Args:
        path: The noisy recording.
        models: Bundled names, model files or run directories.
        clean_path: The reference. If given, the result includes it and the phase error maps.
        start_seconds: The start of the excerpt.
        seconds: The maximum duration of the excerpt.

    Raises:
        HushwaveError: If a file or a model is invalid, or the excerpt is empty.
    """
    from hushwave.media.excerpt import read_excerpt  # Plotting training runs needs no PyAV.

    noisy, sample_rate = read_excerpt(path, start_seconds, seconds)
    comparison = Comparison(sample_rate, {INPUT_LABEL: noisy})
    for model in models:
        comparison.signals[f"after: {model}"] = Enhancer(model).enhance(noisy, sample_rate)
    if clean_path:
        clean = soxr.resample(*read_excerpt(clean_path, start_seconds, seconds), sample_rate)
        length = min(len(clean), len(noisy))
        reference = resample_to_model_rate(clean[:length], sample_rate)
        for label, audio in comparison.signals.items():
            estimate = resample_to_model_rate(audio[:length], sample_rate)
            comparison.phase_error_maps[label] = compute_phase_error_map(reference, estimate)
        comparison.signals["clean"] = clean
    return comparison


def read_validation_history(run_directory: Path) -> list[dict[str, float]]:
    """Return the step and the scores of each validation of a training run.

    Raises:
        HushwaveError: If `run_directory` has no readable validation history.
    """
    try:
        return json.loads((run_directory / VALIDATION_HISTORY).read_bytes())
    except (FileNotFoundError, ValueError) as error:
        raise HushwaveError(
            f"{run_directory}: not a training run with a {VALIDATION_HISTORY}"
        ) from error
