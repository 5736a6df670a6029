"""The HTML report of an evaluation: one page with embedded plots and audio."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path

import jinja2
import numpy as np
import soundfile

from hushwave.audio import MODEL_RATE, Floats
from hushwave.evaluate import plots
from hushwave.evaluate.provenance import Provenance
from hushwave.evaluate.results import Results
from hushwave.evaluate.systems import Utterance
from hushwave.evaluate.tables import build_tables
from hushwave.metrics.registry import METRICS

MAX_EXAMPLE_SECONDS = 15


def _encode_data_url(media_type: str, data: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def _encode_audio_url(audio: Floats) -> str:
    file = io.BytesIO()
    soundfile.write(file, audio, MODEL_RATE, "PCM_16", format="WAV")
    return _encode_data_url("audio/wav", file.getvalue())


def _encode_spectrogram_url(audio: Floats, max_db: float) -> str:
    figure = plots.plot_borderless_spectrogram(audio, max_db)
    return _encode_data_url("image/jpeg", plots.render_figure(figure, "jpeg"))


def _render_example(utterance: Utterance, results: Results, metric: str) -> list[dict[str, str]]:
    """Return the label, audio and spectrogram of each system's estimate and of the reference."""
    clean, estimates = utterance.load_signals()
    signals = {}
    for system, estimate in estimates.items():
        score = f"{results.scores[system][utterance.stem][metric]:.{METRICS[metric].decimals}f}"
        signals[f"{system} ({METRICS[metric].label} {score})"] = estimate
    if clean is not None:
        signals["clean reference"] = clean
    peak = max(1, *(np.abs(audio).max(initial=0) for audio in signals.values()))
    signals = {
        label: audio[: MAX_EXAMPLE_SECONDS * MODEL_RATE] / peak for label, audio in signals.items()
    }
    max_db = plots.compute_spectrogram_db(next(iter(signals.values())), MODEL_RATE).max()
    return [
        {
            "label": label,
            "audio": _encode_audio_url(audio),
            "spectrogram": _encode_spectrogram_url(audio, max_db),
        }
        for label, audio in signals.items()
    ]


def render_report(results: Results, utterances: Sequence[Utterance], provenance: Provenance) -> str:
    """Return the report as HTML.

    Its examples are the best, median and worst utterances by the first metric, for the first
    system after the noisy input.
    """
    system, metric = results.systems[:2][-1], results.metrics[0]
    scores = results.get_scores(system, metric)
    ranked = [utterance for utterance in utterances if utterance.stem in scores]
    ranked.sort(key=lambda item: scores[item.stem], reverse=not METRICS[metric].lower_is_better)
    ranks = {len(ranked) // 2: "Median", len(ranked) - 1: "Worst", 0: "Best"} if ranked else {}
    examples = [
        {
            "rank": rank,
            "stem": ranked[index].stem,
            "versions": _render_example(ranked[index], results, metric),
        }
        for index, rank in sorted(ranks.items())
    ]
    distributions = plots.render_figure(plots.plot_score_distributions(results))
    template = Path(__file__).with_suffix(".html").read_text(encoding="utf-8")
    return jinja2.Template(template, autoescape=True).render(
        tables=build_tables(results),
        distributions=_encode_data_url("image/png", distributions),
        examples=examples,
        provenance=provenance,
        ranking=f"the {METRICS[metric].label} of {system}",
        range_db=plots.DYNAMIC_RANGE_DB,
        seconds=MAX_EXAMPLE_SECONDS,
    )
