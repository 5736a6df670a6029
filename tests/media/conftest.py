import pytest
from support import run_ffmpeg


@pytest.fixture
def encode(speech_file, tmp_path):
    """Convert the module's `speech_file` with FFmpeg, to a file in `tmp_path`."""

    def encode_file(name, options=""):
        run_ffmpeg("-i", speech_file, *options.split(), tmp_path / name)
        return tmp_path / name

    return encode_file
