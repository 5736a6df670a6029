"""ONNX Runtime's telemetry stays off."""

import os
import subprocess
import sys


def test_enhance_writes_no_telemetry_files(tmp_path):
    # A minimal environment: this process has ORT_DISABLE_TELEMETRY set, and CI may disable it too.
    environment = {"HOME": str(tmp_path), "PATH": os.environ["PATH"]}
    environment["PYTHONPATH"] = os.environ.get("PYTHONPATH", "")
    script = "import hushwave, numpy; hushwave.enhance(numpy.ones(9_000), 16_000)"
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
    assert list(tmp_path.rglob("*")) == []
