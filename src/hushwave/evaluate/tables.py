"""The tables of an evaluation as text cells, for both the terminal and the report."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from hushwave.evaluate.results import MeanScore, Results
from hushwave.metrics.registry import METRICS

_CONDITION_PATTERN = re.compile(r"(?:^|/)([^/]+)/([-+]?\d+(?:\.\d+)?)dB/[^/]+$")
"""Matches the noise type and the SNR in the paths that `hushwave mix` writes: NOISE/SNRdB/FILE."""


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    text_column_count: int = 1
    """The number of leading columns that are text, and so are left-aligned."""


def _format_mean(
    score: MeanScore | None, metric: str, *, signed: bool = False, with_margin: bool = True
) -> str:
    if score is None:
        return "n/a"
    decimals = METRICS[metric].decimals
    margin = f" ±{score.margin:.{decimals}f}" if with_margin and score.margin is not None else ""
    return f"{score.mean:{'+' if signed else ''}.{decimals}f}{margin}"


def _build_mean_table(results: Results, title: str, columns: list[tuple[str, str | None]]) -> Table:
    """Build a table with a row for each metric, and a column for each (system, baseline)."""
    header = [f"{system} - {baseline}" if baseline else system for system, baseline in columns]
    rows = []
    for metric in results.metrics:
        row = [METRICS[metric].label]
        for system, baseline in columns:
            score = results.compute_mean(system, metric, baseline=baseline)
            row.append(_format_mean(score, metric, signed=baseline is not None))
        rows.append(row)
    return Table(f"{title}, with 95 % intervals", ["metric", *header], rows)


def _build_condition_tables(results: Results) -> Iterator[Table]:
    """Yield a table of noise type by SNR for each metric, if every stem names its condition."""
    stems_by_condition: dict[tuple[str, float | None], set[str]] = defaultdict(set)
    for stem in results.scores[results.systems[0]]:
        if not (match := _CONDITION_PATTERN.search(stem)):
            return
        for noise in (match[1], ""):  # "" and None collect all noise types and all SNRs.
            for snr_db in (float(match[2]), None):
                stems_by_condition[noise, snr_db].add(stem)
    noises = sorted({noise for noise, _ in stems_by_condition if noise})
    snrs_db = sorted({snr_db for _, snr_db in stems_by_condition if snr_db is not None})
    header = ["noise", "system", *(f"{snr_db:g} dB" for snr_db in snrs_db), "all"]
    for metric in results.metrics:
        rows = []
        for noise in [*noises, ""]:
            for system in results.systems:
                scores = (
                    results.compute_mean(system, metric, stems=stems_by_condition[noise, snr_db])
                    for snr_db in [*snrs_db, None]
                )
                cells = (_format_mean(score, metric, with_margin=False) for score in scores)
                rows.append([noise or "all", system, *cells])
        yield Table(f"{METRICS[metric].label} by noise and SNR", header, rows, 2)


def build_tables(results: Results) -> list[Table]:
    """Return the tables of means, paired differences, conditions and skipped files that apply."""
    file_count = len(results.scores[results.systems[0]])
    title = f"Means over {file_count} file{'s' * (file_count != 1)}"
    tables = [_build_mean_table(results, title, [(system, None) for system in results.systems])]
    if comparisons := results.list_comparisons():
        tables.append(_build_mean_table(results, "Paired differences", [*comparisons]))
    tables += _build_condition_tables(results)
    if skip_counts := results.count_skipped_files():
        rows = [
            [METRICS[metric].label, reason, str(count)]
            for (metric, reason), count in skip_counts.items()
        ]
        tables.append(Table("Excluded from the means", ["metric", "reason", "files"], rows, 2))
    return tables
