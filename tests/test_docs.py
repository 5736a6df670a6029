"""The figures and links in the documentation match the package."""

import json
import re

import pytest
from support import ROOT

from hushwave.runtime.model_file import WEIGHTS_DIRECTORY, list_bundled_models

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", ["README.md", "docs/models.md"])
def test_score_table_matches_scores_json(page):
    scores = json.loads((WEIGHTS_DIRECTORY / "scores.json").read_text())["models"]
    row_pattern = r"^\| `([\w-]+)`[^|]* \| (\d\.\d\d) \| (0\.\d{3}) \| (\d+\.\d) dB \|"

    rows = re.findall(row_pattern, (ROOT / page).read_text(), re.MULTILINE)

    assert sorted(scores) == sorted(list_bundled_models())
    assert sorted(rows) == sorted(
        (name, f"{row['pesq']:.2f}", f"{row['stoi']:.3f}", f"{row['si_sdr']:.1f}")
        for name, row in scores.items()
    )


def list_anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_relative_links_resolve():
    links = [
        (page, page.parent / path if path else page, anchor)
        for page in PAGES
        for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text())
    ]
    broken = [
        (page.name, target.name, anchor)
        for page, target, anchor in links
        if not target.exists() or (anchor and anchor not in list_anchors(target))
    ]
    assert links
    assert broken == []
