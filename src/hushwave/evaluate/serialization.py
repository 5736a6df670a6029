"""The JSON and CSV outputs of an evaluation. docs/evaluation.md describes their layout."""

import csv
import io
import json
from dataclasses import asdict
from typing import Any

from hushwave.evaluate.provenance import Provenance
from hushwave.evaluate.results import Results


def _summarize_system(results: Results, system: str, baseline: str | None = None) -> dict[str, Any]:
    means = {
        metric: score
        for metric in results.metrics
        if (score := results.compute_mean(system, metric, baseline=baseline))
    }
    return {
        "mean": {metric: score.mean for metric, score in means.items()},
        "ci95": {
            metric: [score.mean - score.margin, score.mean + score.margin]
            for metric, score in means.items()
            if score.margin is not None
        },
    }


def _format_provenance(provenance: Provenance, system: str) -> dict[str, Any]:
    record = asdict(provenance)
    record["system"] = record.pop("systems").get(system)
    return record


def format_json(results: Results, provenance: Provenance) -> str:
    """Return each system's means, differences, per-file scores and provenance as JSON."""
    document = {
        system: _summarize_system(results, system)
        | {
            "provenance": _format_provenance(provenance, system),
            "minus": {},
            "files": results.scores[system],
            "skipped": results.skip_reasons[system],
        }
        for system in results.systems
    }
    for system, baseline in results.list_comparisons():
        document[system]["minus"][baseline] = _summarize_system(results, system, baseline)
    return json.dumps(document, indent=1, allow_nan=False)


def _escape_formula(cell: str) -> str:
    """Prefix an apostrophe to a cell that a spreadsheet would evaluate as a formula."""
    is_formula = cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r"))
    return f"'{cell}" if is_formula else cell


def format_csv(results: Results) -> str:
    """Return a CSV table with one row for each system and file."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["system", "file", *results.metrics])
    for system, by_stem in results.scores.items():
        for stem, scores in by_stem.items():
            cells = (scores.get(metric, "") for metric in results.metrics)
            writer.writerow([_escape_formula(system), _escape_formula(stem), *cells])
    return text.getvalue()
