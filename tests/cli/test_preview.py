import stat
import subprocess
import sys

import numpy as np
import pytest
from support import make_noisy_speech, write_audio


@pytest.fixture(autouse=True)
def input_path(tmp_path):
    return write_audio(tmp_path / "talk.wav", make_noisy_speech(seconds=1))


def test_page_is_as_private_as_the_input_and_needs_overwrite(command, input_path, tmp_path):
    input_path.chmod(0o600)
    arguments = ["preview", "talk.wav", "-m", "stream"]
    assert command(*arguments).status == 0
    assert stat.S_IMODE((tmp_path / "talk.preview.html").stat().st_mode) == 0o600
    result = command(*arguments)
    assert result.status == 1
    assert "--overwrite" in result.err
    assert command(*arguments, "--overwrite").status == 0


def test_plain_install_is_sufficient(tmp_path):
    extras = ["jinja2", "matplotlib", "onnx", "scipy", "soxr", "torch"]
    script = f"import sys; sys.modules.update(dict.fromkeys({extras}))\n"
    script += "from hushwave.cli import main; main()"
    arguments = ["preview", "talk.wav", "-m", "stream", "-o", "pages/a.html"]
    subprocess.run([sys.executable, "-c", script, *arguments], cwd=tmp_path, check=True)
    assert "hushwave enhance talk.wav --model stream" in (tmp_path / "pages/a.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["talk.wav", "--seconds", "121"], "--seconds is 121"),
        (["talk.wav", "--seconds", "nan"], "--seconds is nan"),
        (["talk.wav", "--start", "soon"], "soon"),
        (["talk.wav", "--start", "2"], "lasts 1.00 s"),
        (["talk.wav", "--start", "1:00"], "starts at 60 s, but the audio lasts 1.00 s"),
        (["talk.wav", "-o", "talk.wav", "--overwrite"], "ends in .html"),
        (["missing.wav", "-o", "pages/a.html"], "missing.wav"),
        (["text.wav"], "text.wav"),
        (["nan.wav"], "nan.wav"),
        (["."], "is a directory"),
    ],
)
def test_invalid_input_gets_one_line_and_no_output(command, tmp_path, arguments, message):
    (tmp_path / "text.wav").write_text("not audio")
    write_audio(tmp_path / "nan.wav", np.full(8_000, np.nan), subtype="FLOAT")
    contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = command("preview", *arguments, "-m", "stream")
    assert result.status == 1
    assert message in result.err
    assert len(result.err.splitlines()) == 1
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == contents
