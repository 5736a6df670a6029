import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from support import ROOT

import hushwave
from hushwave.runtime.model_file import WEIGHTS_DIRECTORY, find_model, list_bundled_models


def test_enhance_does_not_import_torch(tmp_path):
    script = f"""
import sys, numpy, hushwave
hushwave.enhance(numpy.ones(1000), 16000)
assert "av" not in sys.modules
hushwave.enhance_file({str(WEIGHTS_DIRECTORY.parents[2] / "examples/noisy.flac")!r}, "out.wav")
print(sorted({{"torch", "scipy", "numba", "onnx"}} & set(sys.modules)))
"""
    assert (
        subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "[]\n"
    )


@pytest.mark.parametrize("name", list_bundled_models())
def test_bundled_models_contain_no_paths(name):
    assert b"site-packages" not in find_model(name).read_bytes()


def test_enhancer_reports_invalid_model_files(tmp_path):
    graph = onnx.load(find_model("stream"))
    stored = json.loads(graph.metadata_props[0].value)
    for name, metadata in {"newer": json.dumps(stored | {"format": 99}), "foreign": "[]"}.items():
        graph.metadata_props[0].value = metadata
        onnx.save(graph, tmp_path / name)
    (tmp_path / "text").write_text("hello")
    for model, message in {
        tmp_path / "newer": "format 99.*upgrade",
        tmp_path / "foreign": "not a hushwave model",
        tmp_path / "text": "not an ONNX model",
        "strem": "no such model; give one of .*stream",
    }.items():
        with pytest.raises(hushwave.HushwaveError, match=message):
            hushwave.Enhancer(model)


def test_enhancer_rejects_external_initializers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph = onnx.load(find_model("stream"))
    onnx.save(graph, "model.onnx", save_as_external_data=True, location="weights.bin")
    assert (tmp_path / "weights.bin").stat().st_size > 100_000
    with pytest.raises(hushwave.HushwaveError, match="weights are in other files"):
        hushwave.Enhancer("model.onnx")


def test_enhancer_rejects_oversized_model_without_reading_it(tmp_path):
    with (tmp_path / "model.onnx").open("wb") as file:
        file.truncate(6 << 30)  # A sparse file.
    with pytest.raises(hushwave.HushwaveError, match="the limit is 1 GiB"):
        hushwave.Enhancer(tmp_path / "model.onnx")


def test_enhance_file_writes_nothing_with_nan_weights(tmp_path):
    graph = onnx.load(find_model("stream"))
    branches = [attribute.g for node in graph.graph.node for attribute in node.attribute]
    for tensor in (tensor for scope in (graph.graph, *branches) for tensor in scope.initializer):
        if tensor.data_type == onnx.TensorProto.FLOAT and tensor.dims:
            values = np.full(tuple(tensor.dims), np.nan, np.float32)
            tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))
    onnx.save(graph, tmp_path / "model.onnx")
    with pytest.raises(hushwave.HushwaveError, match="model returned NaN"):
        hushwave.enhance_file(
            ROOT / "examples/noisy.flac", tmp_path / "out.wav", model=tmp_path / "model.onnx"
        )
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]
