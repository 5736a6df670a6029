import json

import matplotlib.image
import pytest
from support import ROOT

NOISY, CLEAN = ROOT / "examples" / "noisy.flac", ROOT / "examples" / "speech.flac"


@pytest.mark.slow
def test_inspect_adds_a_row_of_plots_for_each_option(command, tmp_path):
    heights = []
    for options in ([], ["--clean", CLEAN], ["--clean", CLEAN, "--features"]):
        result = command("inspect", NOISY, "-m", "stream", "--seconds", 2, "--overwrite", *options)
        assert result.status == 0
        image = matplotlib.image.imread(tmp_path / "noisy.png")
        assert image[-150:].std() > 0.1  # The last row is not blank.
        heights.append(len(image))
    assert heights[0] < heights[1] < heights[2]


def test_inspect_keeps_existing_output(command, tmp_path):
    (tmp_path / "noisy.png").write_text("existing")
    assert command("inspect", NOISY).status == 1
    assert (tmp_path / "noisy.png").read_text() == "existing"


def test_inspect_rejects_start_past_the_end(command, tmp_path):
    result = command("inspect", NOISY, "--start", 60)
    assert (result.status, result.err.count("\n")) == (1, 1)
    assert "noisy.flac" in result.err
    assert not (tmp_path / "noisy.png").exists()


def test_inspect_plots_validation_curves_of_each_run(command, tmp_path):
    for name in ("first-run", "second-run"):
        (tmp_path / name).mkdir()
        history = [{"step": step, "minutes": step / 10, "pesq": 2 + step / 100} for step in (0, 20)]
        (tmp_path / name / "validation.json").write_text(json.dumps(history))
    assert command("inspect", "first-run", "second-run", "-o", "curves.svg").status == 0
    svg = (tmp_path / "curves.svg").read_text()
    assert all(label in svg for label in ("first-run", "second-run", "PESQ"))
    assert "minutes" not in svg
