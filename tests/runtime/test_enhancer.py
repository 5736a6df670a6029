"""Model selection, dereverberation, pickling and forking."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from support import SEGMENTED, make_noisy_speech

import hushwave
from hushwave import enhancer as enhancer_module
from hushwave.runtime.engine import Engine


class DereverbBackend:
    """A fake model whose gain is one minus its `dereverb` state."""

    framing = SEGMENTED
    min_concurrent_calls = 1

    def __init__(self):
        self.state_shapes = {"dereverb": (1, 1)}

    def create_runner(self, noisy, enhanced, *, live, state=None):
        def run_model(frame_count):
            enhanced[:frame_count] = noisy[:frame_count] * (1 - state.get("dereverb", 0))

        run_model.get_state = lambda: state
        return run_model


def test_default_models_are_selected_and_loaded_per_call(monkeypatch):
    loaded_models, load_backend = [], enhancer_module._load_backend

    def record_load(model, device):
        loaded_models.append(model)
        return load_backend("stream", device)

    monkeypatch.setattr(enhancer_module, "_load_backend", record_load)
    monkeypatch.setattr(enhancer_module, "DEFAULT_FILE_MODEL", "file-model")
    default = hushwave.Enhancer()
    assert loaded_models == []
    default.stream(16_000)
    assert loaded_models == ["stream"]
    for enhancer in (default, default, hushwave.Enhancer("named-model")):
        enhancer.enhance(np.ones(100), 16_000)
        enhancer.stream(16_000)
    assert loaded_models == ["stream", "named-model", "file-model"]


@pytest.mark.parametrize("amount", [0, 0.25])
def test_dereverb_sets_the_model_state_in_every_segment(amount):
    audio = make_noisy_speech(seconds=1)
    output = Engine(DereverbBackend(), dereverb=amount).enhance(audio, 16_000)
    np.testing.assert_allclose(output, (1 - amount) * audio, atol=1e-5)


def test_dereverb_is_rejected_by_models_without_it():
    with pytest.raises(hushwave.HushwaveError, match="no dereverberation output"):
        hushwave.Enhancer("stream", dereverb=0.5)
    with pytest.raises(hushwave.HushwaveError, match="no dereverberation output"):
        hushwave.Enhancer(dereverb=0.5).stream(16_000)


@pytest.mark.parametrize("amount", [-0.1, 1.1, np.nan, "1", None])
def test_dereverb_out_of_range_is_rejected(amount):
    with pytest.raises(hushwave.HushwaveError, match="expected 0 to 1"):
        hushwave.Enhancer(dereverb=amount)


@pytest.mark.parametrize("model", [None, "stream"])
def test_pickled_enhancer_keeps_its_settings(model):
    enhancer, audio = hushwave.Enhancer(model, max_attenuation_db=9), make_noisy_speech(seconds=0.5)
    expected = enhancer.enhance(audio, 16_000)
    data = pickle.dumps(enhancer)
    assert len(data) < 1_000
    np.testing.assert_array_equal(pickle.loads(data).enhance(audio, 16_000), expected)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_child_enhances_and_exits():
    script = """
import os, signal, numpy as np, hushwave
enhancer = hushwave.Enhancer("qcgan-tiny", threads=2)
stream = hushwave.Enhancer("stream", threads=2).stream(16_000, 2)
audio = np.random.default_rng(0).normal(size=(2, 40_000))
expected = enhancer.enhance(audio[0], 16_000)
stream.push(audio)
if pid := os.fork():
    raise SystemExit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
signal.alarm(60)
assert stream.push(audio).any() and np.array_equal(enhancer.enhance(audio[0], 16_000), expected)
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
