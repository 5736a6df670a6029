"""A failed write, as on a full disk, is one line on stderr."""

import pytest
from support import run_hushwave

resource = pytest.importorskip("resource")


@pytest.mark.parametrize(
    "arguments", [["mix"], pytest.param(["train", "recipe.toml"], marks=pytest.mark.slow)]
)
def test_file_size_limit_gives_no_traceback(command, corpus, tmp_path, arguments):
    (tmp_path / "recipe.toml").write_text(
        'extends = "stream"\n[run]\nsteps = 1\nbatch = 1\nvalidation_examples = 1\n'
    )
    arguments = [*arguments, "--speech", corpus / "speech/s3", "--noise", corpus / "noise"]
    assert command(*arguments, "--out", "unlimited").status == 0  # Fills the corpus cache.

    result = run_hushwave(
        *arguments,
        "--out",
        "limited",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)),
    )

    assert result.returncode == 1
    assert result.stderr.endswith("File too large\n")
    assert "Traceback" not in result.stderr
