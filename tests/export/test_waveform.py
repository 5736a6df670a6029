import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from support import ROOT, make_noisy_speech

import hushwave
from hushwave.export import waveform, waveform_graph
from hushwave.runtime.framing import Framing
from hushwave.runtime.model_file import ModelMetadata, list_bundled_models

CAUSAL_MODELS = [name for name in list_bundled_models() if name.startswith("stream")]
TOLERANCE = 1e-5  # Float32 rounding: a third of one 16-bit step.


def assert_graph_matches_runtime(model, path, rate):
    audio = make_noisy_speech(rate, 1.5)
    audio[: rate // 10] = audio[rate : rate + rate // 5] = 0  # Digital silence.
    expected = hushwave.Enhancer(model).enhance(audio, rate)
    assert np.abs(expected).max() > 0.01
    actual = waveform.run_waveform_model(path.read_bytes(), audio)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=TOLERANCE)


@pytest.mark.parametrize(
    ("model", "rate"),
    [(name, 48_000) for name in CAUSAL_MODELS]
    + [("stream", rate) for rate in (8_000, 16_000, 22_050, 44_100)],
)
def test_graph_matches_runtime(command, tmp_path, model, rate):
    result = command("export", model, "--waveform", "--rate", rate)
    assert result.status == 0, result.err
    assert_graph_matches_runtime(model, tmp_path / f"{model}.waveform.onnx", rate)


@pytest.mark.parametrize("rate", [8_000, 16_000, 44_100])
@pytest.mark.parametrize(
    "framing",
    [Framing(400, 100, "hann", 201), Framing(512, 128, "sqrt-hann", 256, synthesis_samples=256)],
    ids=["four-hops", "asymmetric"],
)
def test_graph_matches_runtime_for_other_framings(tmp_path, framing, rate):
    port = f"float[frames, 2, {framing.bins}]"
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 18]> model ({port} spectrum) => ({port} clean) '
        "{ clean = Tanh(spectrum) }"
    )
    onnx.helper.set_model_props(model, ModelMetadata("tanh", {}, framing).to_metadata())
    onnx.save(model, tmp_path / "model.onnx")
    waveform.export_waveform(tmp_path / "model.onnx", tmp_path / "waveform.onnx", rate)
    assert_graph_matches_runtime(tmp_path / "model.onnx", tmp_path / "waveform.onnx", rate)


def test_graph_has_format_1_and_accepts_any_hop_count(tmp_path):
    path = tmp_path / "waveform.onnx"
    waveform.export_waveform("stream", path, 48_000)
    onnx.checker.check_model(path, full_check=True)
    assert [(opset.domain, opset.version) for opset in onnx.load(path).opset_import] == [("", 18)]
    session = onnxruntime.InferenceSession(path)
    metadata = json.loads(session.get_modelmeta().custom_metadata_map["hushwave.waveform"])
    state = np.zeros(metadata.pop("state_size"), np.float32)
    assert metadata == {
        "format": 1,
        "sample_rate": 48_000,
        "hop_samples": 768,
        "delay_samples": 768,
    }
    assert [(port.name, port.shape) for port in session.get_inputs() + session.get_outputs()] == [
        ("samples", ["frames", 768]),
        ("state", [len(state)]),
        ("clean", ["frames", 768]),
        ("next_state", [len(state)]),
    ]

    samples, blocks = make_noisy_speech(48_000, 0.96).reshape(-1, 768), []
    expected, _ = session.run(None, {"samples": samples, "state": state})
    for block in np.split(samples, [1, 2, 9, 50]):
        output, state = session.run(None, {"samples": block, "state": state})
        blocks.append(output)
    np.testing.assert_array_equal(np.concatenate(blocks), expected)


def test_bundled_model_exports_without_the_train_extra(tmp_path):
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['torch', 'onnxscript', 'onnx_ir']));"
        "from hushwave.cli import main; main()"
    )
    arguments = ["export", "stream", "--waveform"]
    subprocess.run([sys.executable, "-c", script, *arguments], cwd=tmp_path, check=True)
    assert (tmp_path / "stream.waveform.onnx").is_file()


def test_weights_file_exports_through_its_spectral_graph(command, monkeypatch, tmp_path):
    fixtures = ROOT / "tests" / "fixtures" / "format1"
    monkeypatch.setattr(  # Tracing is slow and has its own tests, so use its stored result.
        "hushwave.cli.export._export_spectral",
        lambda run, output: shutil.copy(Path(run).with_suffix(".onnx"), output),
    )
    result = command("export", fixtures / "model.safetensors", "--waveform", "-o", "a.onnx")
    assert result.status == 0, result.err
    assert_graph_matches_runtime(fixtures / "model.onnx", tmp_path / "a.onnx", 16_000)


def test_graph_that_differs_from_runtime_is_not_written(monkeypatch, tmp_path):
    compute_factors = waveform_graph._compute_dft_factors
    monkeypatch.setattr(
        waveform_graph,
        "_compute_dft_factors",
        lambda *arguments: [1.01 * factor for factor in compute_factors(*arguments)],
    )
    with pytest.raises(hushwave.HushwaveError, match="differs from the runtime"):
        waveform.export_waveform("stream", tmp_path / "a.onnx", 16_000)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["qcgan-tiny"], "requires a causal model"),
        (["stream", "--rate", 48], "sample rate is 48"),
        (["missing"], "missing: no such model"),
    ],
)
def test_invalid_arguments_are_rejected(command, tmp_path, arguments, message):
    result = command("export", *arguments, "--waveform")
    assert result.status == 1
    assert message in result.err
    assert not list(tmp_path.iterdir())
