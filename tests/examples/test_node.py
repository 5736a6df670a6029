import subprocess

import numpy as np
import pytest
from support import ROOT, make_noisy_speech, require_node_modules

import hushwave
from hushwave.export.waveform import export_waveform

EXAMPLE = ROOT / "examples" / "node"
RATE = 44_100

pytestmark = require_node_modules(EXAMPLE)


@pytest.fixture(scope="module")
def run_example(tmp_path_factory):
    path = tmp_path_factory.mktemp("node") / "waveform.onnx"
    export_waveform("stream", path, RATE)
    command = ["node", EXAMPLE / "denoise.js", path]
    return lambda data: subprocess.run(command, input=data, capture_output=True, check=False)


@pytest.mark.parametrize("sample_count", [100, 50_001])
def test_output_matches_runtime_to_the_last_sample(run_example, sample_count):
    audio = make_noisy_speech(RATE)[RATE : RATE + sample_count]
    result = run_example(audio.tobytes())
    assert result.returncode == 0, result.stderr
    expected = hushwave.Enhancer("stream").enhance(audio, RATE)
    assert np.abs(expected[-100:]).max() > 1e-4
    actual = np.frombuffer(result.stdout, np.float32)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5)


def test_incomplete_sample_is_an_error(run_example):
    result = run_example(bytes(6))
    assert (result.returncode, result.stderr) == (1, b"the input ends within a float32 sample\n")
