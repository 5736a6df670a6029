"""Files of format 1 load, resume and give the output that they gave in release 0.1.0.

Release 0.1.0 wrote everything in `fixtures/format1`; never regenerate it. `run/` is `recipe.toml`
interrupted at step 20 of 40, with its data paths made relative. `model.safetensors` is that run
resumed for one step, and the ONNX files are exports of it. These tests use only public interfaces.
"""

import json
import lzma
import shutil
import tomllib
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import soundfile
from safetensors.numpy import load_file

import hushwave

FIXTURES = Path(__file__).parent / "fixtures" / "format1"
SAMPLE_RATE = 16_000
TOLERANCE = 1e-5  # Float32 rounding: a third of one 16-bit step.


@pytest.fixture
def directory(tmp_path):
    """A writable copy of the fixtures."""
    return Path(shutil.copytree(FIXTURES, tmp_path / "format1"))


def read_input():
    return soundfile.read(FIXTURES / "noisy.flac", dtype="float32")[0]


def read_expected(name):
    with np.load(FIXTURES / "expected.npz") as outputs:
        return outputs[name]


def assert_output_matches(model_path, expected_name):
    actual = hushwave.Enhancer(model_path).enhance(read_input(), SAMPLE_RATE)
    np.testing.assert_allclose(actual, read_expected(expected_name), rtol=0, atol=TOLERANCE)


def read_parameters(path):
    """The weight matrices, concatenated. Running statistics depend on the batch."""
    tensors = load_file(path)
    return np.concatenate(
        [tensors[name].ravel() for name in sorted(tensors) if tensors[name].ndim > 1]
    )


def read_validation_steps(run_directory):
    return [entry["step"] for entry in json.loads((run_directory / "validation.json").read_text())]


@pytest.mark.parametrize(
    ("name", "expected_name"),
    [("model.onnx", "model"), ("model.safetensors", "model"), ("run/best.safetensors", "run")],
)
def test_model_file_gives_the_recorded_output(name, expected_name):
    assert_output_matches(FIXTURES / name, expected_name)


@pytest.mark.slow
def test_run_directory_exports_and_gives_the_recorded_output(command, directory):
    assert command("export", directory / "run").status == 0
    assert_output_matches(directory / "run", "run")


def test_waveform_graph_matches_the_model_file():
    graph = lzma.decompress((FIXTURES / "model.waveform.onnx.xz").read_bytes())
    session = onnxruntime.InferenceSession(graph)
    metadata = json.loads(session.get_modelmeta().custom_metadata_map["hushwave.waveform"])
    state, blocks = np.zeros(metadata["state_size"], np.float32), []
    for block in read_input().reshape(-1, 1, metadata["hop_samples"]):
        clean, state = session.run(["clean", "next_state"], {"samples": block, "state": state})
        blocks.append(clean.ravel())

    delay = metadata["delay_samples"]
    expected = hushwave.Enhancer(FIXTURES / "model.onnx").enhance(read_input(), SAMPLE_RATE)
    np.testing.assert_allclose(
        np.concatenate(blocks)[delay:], expected[:-delay], rtol=0, atol=TOLERANCE
    )


@pytest.mark.parametrize("recipe", ["recipe.toml", "run/recipe.toml"])
def test_run_resumes_with_its_optimizer_state(command, directory, recipe):
    run_directory = directory / "run"
    initial = read_parameters(run_directory / "last.safetensors")

    result = command("train", directory / recipe, "--out", run_directory, "--steps", 21)

    assert result.status == 0, result.err
    assert read_validation_steps(run_directory) == [0, 20, 21]
    # The batch may differ between releases, but the stored momentum dominates the update.
    actual = read_parameters(run_directory / "last.safetensors") - initial
    expected = read_parameters(FIXTURES / "model.safetensors") - initial
    actual_norm, expected_norm = np.linalg.norm(actual), np.linalg.norm(expected)
    assert actual @ expected / (actual_norm * expected_norm) > 0.75
    assert actual_norm == pytest.approx(expected_norm, rel=0.25)


def test_recipe_starts_a_new_run_with_its_settings(command, directory):
    run_directory = directory / "new"

    result = command("train", directory / "recipe.toml", "--out", run_directory, "--steps", 2)

    assert result.status == 0, result.err
    assert read_validation_steps(run_directory) == [0, 2]
    actual = tomllib.loads((run_directory / "recipe.toml").read_text())
    expected = tomllib.loads((FIXTURES / "recipe.toml").read_text())
    expected["run"]["steps"] = 2
    for section in ("model", "run", "optimisation", "mixing"):
        assert expected[section].items() <= actual[section].items()
