"""Plots of audio, of score distributions and of validation curves."""

import io
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from numpy.typing import NDArray

from hushwave.audio import MODEL_RATE, Floats
from hushwave.evaluate.inspection import INPUT_LABEL, Comparison, PhaseErrorMap
from hushwave.evaluate.results import Results
from hushwave.metrics.registry import METRICS
from hushwave.metrics.spectra import compute_stft

DYNAMIC_RANGE_DB = 80
_MAX_TIME_POINTS = 2_000
_FEATURE_MAPS_PER_ROW, _METRICS_PER_ROW = 3, 4

# Labels contain file names, so a dollar sign must not start math text.
_STYLE: Any = {"text.parse_math": False, "font.size": 9}
_apply_style = matplotlib.rc_context(_STYLE)


def _create_figure(width_inches: float, height_inches: float) -> Figure:
    return Figure((width_inches, height_inches), layout="constrained")


@_apply_style
def render_figure(figure: Figure, image_format: str = "png") -> bytes:
    """Encode `figure` in one of Matplotlib's image formats."""
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(file, format=image_format, dpi=100)
    return file.getvalue()


def compute_spectrogram_db(audio: Floats, sample_rate: int) -> NDArray[np.float64]:
    """Return the (frames, bins) levels in dBFS, with 32 ms windows and at most 2,000 frames."""
    window_samples = sample_rate // 125 * 4
    hop_samples = max(window_samples // 4, len(audio) // _MAX_TIME_POINTS)
    spectrum = compute_stft(audio, window_samples, hop_samples)
    return 20 * np.log10(np.abs(spectrum) * 4 / window_samples + 1e-10)


def _draw_image(
    axes: Axes, values: NDArray[Any], seconds: float, sample_rate: int, **style: Any
) -> AxesImage:
    """Draw (frames, bins) `values` that span `seconds`, and 0 Hz to the Nyquist frequency."""
    axes.set_ylabel("kHz")
    extent = 0, seconds, 0, sample_rate / 2_000
    return axes.imshow(values.T, origin="lower", aspect="auto", extent=extent, **style)


def _draw_spectrogram(axes: Axes, audio: Floats, sample_rate: int, max_db: float) -> AxesImage:
    levels_db = compute_spectrogram_db(audio, sample_rate)
    limits = {"vmin": max_db - DYNAMIC_RANGE_DB, "vmax": max_db}
    return _draw_image(
        axes, levels_db, len(audio) / sample_rate, sample_rate, cmap="magma", **limits
    )


def _draw_waveform(axes: Axes, audio: Floats, sample_rate: int) -> None:
    starts = np.arange(0, len(audio), max(len(audio) // _MAX_TIME_POINTS, 1))
    envelope = np.minimum.reduceat(audio, starts), np.maximum.reduceat(audio, starts)
    axes.fill_between(starts / sample_rate, *envelope, color="C0", linewidth=0.5)


def _draw_phase_errors(axes: Axes, error_map: PhaseErrorMap, seconds: float) -> AxesImage:
    axes.set_title(f"phase error, weighted by amplitude: mean {error_map.mean:.3f} rad")
    norm = matplotlib.colors.PowerNorm(0.5, 0, 0.1)
    return _draw_image(axes, error_map.errors, seconds, MODEL_RATE, cmap="Reds", norm=norm)


@_apply_style
def plot_borderless_spectrogram(audio: Floats, max_db: float) -> Figure:
    """Plot 16 kHz `audio` without margins, so that the x coordinate is proportional to time."""
    figure = Figure((9, 2.2))
    axes = figure.add_axes((0, 0, 1, 1))
    _draw_spectrogram(axes, audio, MODEL_RATE, max_db)
    axes.set_axis_off()
    return figure


@_apply_style
def plot_comparison(comparison: Comparison) -> Figure:
    """Plot a column for each signal, on shared scales, with any feature maps below."""
    signals, sample_rate = comparison.signals, comparison.sample_rate
    error_maps, feature_maps = comparison.phase_error_maps, comparison.feature_maps
    row_heights = [1.3, 2.8, 2.4] if error_maps else [1.3, 2.8]
    feature_row_count = math.ceil(len(feature_maps) / _FEATURE_MAPS_PER_ROW)
    section_heights = [sum(row_heights), 2.1 * feature_row_count]
    figure = _create_figure(max(5.0 * len(signals), 9), sum(section_heights))
    sections: Any = (
        figure.subfigures(2, height_ratios=section_heights) if feature_maps else [figure]
    )
    grid = sections[0].subplots(
        len(row_heights),
        len(signals),
        sharex=True,
        sharey="row",
        squeeze=False,
        height_ratios=row_heights,
    )
    seconds = len(signals[INPUT_LABEL]) / sample_rate
    max_db = compute_spectrogram_db(signals[INPUT_LABEL], sample_rate).max()
    for column, (label, audio) in zip(grid.T, signals.items(), strict=True):
        column[0].set_title(label)
        _draw_waveform(column[0], audio, sample_rate)
        spectrogram_image = _draw_spectrogram(column[1], audio, sample_rate, max_db)
        if label in error_maps:
            error_image = _draw_phase_errors(column[2], error_maps[label], seconds)
        elif error_maps:
            column[2].set_axis_off()
        column[-1].set_xlabel("seconds")
    sections[0].colorbar(spectrogram_image, ax=grid[1], label="dBFS", pad=0.01)
    if error_maps:
        sections[0].colorbar(error_image, ax=grid[2], label="rad × amplitude / peak", pad=0.01)
    for index, (label, values) in enumerate(feature_maps.items(), 1):
        axes = sections[1].add_subplot(feature_row_count, _FEATURE_MAPS_PER_ROW, index, title=label)
        _draw_image(axes, values, seconds, MODEL_RATE, cmap="viridis")
    return figure


@_apply_style
def plot_score_distributions(results: Results) -> Figure:
    """Plot a panel for each metric, with each system's per-file scores and their box plot."""
    systems = results.systems
    row_count = math.ceil(len(results.metrics) / _METRICS_PER_ROW)
    column_count = min(len(results.metrics), _METRICS_PER_ROW)
    figure = _create_figure(11, row_count * (1 + 0.45 * len(systems)))
    for index, metric in enumerate(results.metrics):
        axes = figure.add_subplot(row_count, column_count, index + 1, title=METRICS[metric].label)
        for position, system in enumerate(systems):
            scores = list(results.get_scores(system, metric).values())
            jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(scores))
            opacity = max(0.25, max(len(scores), 1) ** -0.2)
            axes.plot(scores, position + jitter, ".", markersize=3, alpha=opacity)
            axes.boxplot(
                scores,
                positions=[position],
                orientation="horizontal",
                widths=0.65,
                showfliers=False,
                medianprops={"color": "black"},
            )
        labels = [""] * len(systems) if index % column_count else systems
        axes.set_yticks(range(len(systems)), labels)
        axes.invert_yaxis()
    return figure


@_apply_style
def plot_validation_curves(histories: Mapping[str, Sequence[Mapping[str, float]]]) -> Figure:
    """Plot a panel for each validation score, with a line for each run in `histories`."""
    keys = dict.fromkeys(
        key for history in histories.values() for point in history for key in point
    )
    names = [key for key in keys if key not in ("step", "minutes")]
    figure = _create_figure(3.4 * len(names), 3.2)
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        for index, history in enumerate(histories.values()):
            steps = [point["step"] for point in history if name in point]
            scores = [point[name] for point in history if name in point]
            axes.plot(steps, scores, "o-", color=f"C{index}", markersize=3)
        title = METRICS[name].label if name in METRICS else name.replace("_", " ")
        axes.set(title=title, xlabel="step")
        axes.grid(alpha=0.3)
    figure.legend(figure.axes[0].lines, list(histories), loc="outside upper center", ncols=4)
    return figure
