"""Scoring the model on fixed held-out examples, through the inference runtime."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from hushwave.audio import MODEL_RATE, Floats
from hushwave.data.augment import compute_rms
from hushwave.data.examples import Example, ExampleSource
from hushwave.data.mixer import Mixer
from hushwave.errors import HushwaveError
from hushwave.metrics.intrusive import UndefinedMetricError, compute_pesq
from hushwave.metrics.registry import compute_scores
from hushwave.models.torch_backend import TorchBackend
from hushwave.runtime.engine import Engine
from hushwave.training.step import TrainingStep

EXAMPLE_SAMPLES = 4 * MODEL_RATE
_EXAMPLES_PER_PROBE = 8
"""Each probe condition gets one example for this many main examples."""


def _compute_level_change_db(reference: Floats, enhanced: Floats) -> float:
    return float(20 * np.log10((compute_rms(enhanced) + 1e-6) / (compute_rms(reference) + 1e-6)))


_PROBES: dict[str, tuple[dict[str, Any], Callable[[Example, Floats], float]]] = {
    "reverberant_pesq": (
        {"p_room": 1, "p_synthetic_room": 1},
        lambda example, enhanced: compute_pesq(example.clean, enhanced),
    ),
    "noise_only_gain_db": (
        {"p_no_speech": 1},
        lambda example, enhanced: _compute_level_change_db(example.noisy, enhanced),
    ),
    "held_notes_gain_db": (
        {"p_held_notes": 1},
        lambda example, enhanced: _compute_level_change_db(example.clean, enhanced),
    ),
}
"""Conditions that mean scores hide: for each, its mixing options and its measure."""


@torch.no_grad()
def validate_model(
    training_step: TrainingStep, examples: ExampleSource, example_count: int
) -> tuple[dict[str, float], dict[str, Floats]]:
    """Return the mean scores, and the first example's signals by name.

    Raises:
        HushwaveError: If PESQ is undefined for every example.
    """
    device = training_step.stft.analysis.device
    for optimized_module in training_step.optimized_modules.values():
        optimized_module.module.eval()
    engine = Engine(TorchBackend(training_step.model, device))
    scores: dict[str, list[float]] = defaultdict(list)
    predicted_pesq: list[float] = []
    with torch.compiler.set_stance("force_eager"):  # Other shapes would cause recompilation.
        for index in range(example_count):
            noisy, clean, _ = examples.create_example(index, EXAMPLE_SAMPLES)
            enhanced = engine.enhance(noisy, MODEL_RATE)
            if index == 0:
                signals = {"noisy": noisy, "clean": clean, "enhanced": enhanced}
            estimate, target = (torch.from_numpy(x)[None].to(device) for x in (enhanced, clean))
            terms, *spectra = training_step.loss(training_step.stft(estimate), estimate, target)
            scores["loss"].append(float(sum(terms.values())))
            for name, score in compute_scores(clean, enhanced, ["pesq", "stoi", "si_sdr"]).items():
                if not isinstance(score, UndefinedMetricError):
                    scores[name].append(score)
            if training_step.discriminator and len(scores["pesq"]) > len(predicted_pesq):
                discriminator = training_step.discriminator.module
                predicted_pesq.append(
                    float(discriminator(spectra[1].magnitude, spectra[0].magnitude))
                )
        if isinstance(examples, Mixer):
            for name, score in _run_probes(engine, examples, example_count // _EXAMPLES_PER_PROBE):
                scores[name].append(score)
    for optimized_module in training_step.optimized_modules.values():
        optimized_module.module.train()
    if not scores["pesq"]:
        raise HushwaveError("no validation example contains speech that PESQ can score")
    means = {name: float(np.mean(values)) for name, values in scores.items()}
    if len(predicted_pesq) > 2:
        means["discriminator_correlation"] = float(
            np.corrcoef(predicted_pesq, scores["pesq"])[0, 1]
        )
    return means, signals


def _run_probes(engine: Engine, mixer: Mixer, example_count: int) -> Iterator[tuple[str, float]]:
    for name, (options, measure) in _PROBES.items():
        probe_mixer = replace(mixer, config=replace(mixer.config, **options))
        for index in range(example_count):
            example = probe_mixer.create_example(index, EXAMPLE_SAMPLES)
            with suppress(UndefinedMetricError):
                yield name, measure(example, engine.enhance(example.noisy, MODEL_RATE))
