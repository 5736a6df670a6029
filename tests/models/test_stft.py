import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import add_noise, load_speech, make_pink_noise
from torch.testing import assert_close

from hushwave.models.serialization import load_weights
from hushwave.models.stft import Stft
from hushwave.models.torch_backend import TorchBackend
from hushwave.runtime.engine import Engine
from hushwave.runtime.framing import Framing

PAPER_FRAMING = Framing(400, 100, "hann", 201)


@given(
    sample_count=st.integers(1, 3_000),
    framing=st.sampled_from(
        [
            PAPER_FRAMING,
            Framing(512, 256, "sqrt-hann", 257),
            Framing(512, 128, "sqrt-hann", 257, synthesis_samples=256),
        ]
    ),
)
def test_stft_inverse_restores_audio(sample_count, framing):
    audio, stft = torch.from_numpy(make_pink_noise(sample_count))[None], Stft(framing)
    assert_close(stft.inverse(stft(audio), sample_count), audio)


@torch.no_grad()
def test_stft_matches_runtime_framing():
    model, audio = load_weights("stream")[0], add_noise(load_speech(seconds=2.01))
    stft = Stft(model.framing)
    spectrum = stft(torch.from_numpy(audio)[None])
    output = stft.inverse(model(spectrum, *model.create_initial_state(spectrum))[0], len(audio))[0]
    np.testing.assert_allclose(
        output, Engine(TorchBackend(model)).enhance(audio, 16_000), atol=1e-5
    )
