"""Every branch of the `stream` graph against the PyTorch module."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
import torch

from hushwave.export.stream_graph import build_stream_graph
from hushwave.models.stream_net import StreamNet, StreamOptions
from hushwave.runtime.onnx_backend import get_size_per_stream


def build_random_model(**options):
    """Every parameter and batch norm statistic has an effect on the output."""
    torch.manual_seed(0)
    model = StreamNet(StreamOptions(**options))
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.05 * torch.randn_like(weight)
        model.head.weight.normal_(std=0.3)
        spectrum = torch.randn(20, 1, 2, 256)
        for _ in range(10):
            model(spectrum, *model.create_initial_state(spectrum))
    return model.eval()


@pytest.mark.parametrize(
    "options",
    [{}, {"low_latency": True, "blocks": 1}, {"channels": 10, "bands": 7, "width": 9, "blocks": 3}],
)
@pytest.mark.parametrize("batch_size", [1, 3])
def test_graph_matches_pytorch_across_calls(options, batch_size):
    model = build_random_model(**options)
    proto = build_stream_graph(model)
    onnx.checker.check_model(proto)
    session = ort.InferenceSession(proto.SerializeToString())
    state = {
        port.name: np.zeros(
            [
                get_size_per_stream(n) * (batch_size if isinstance(n, str) else 1)
                for n in port.shape
            ],
            np.float32,
        )
        for port in session.get_inputs()[1:]
    }
    torch_state = model.create_initial_state(torch.zeros(1, batch_size))
    # Zero bins are digital silence. With up to 129, a batch takes the narrowband branch.
    calls = [(1, 0), (1, 256), (5, 256), (1, 129), (1, 130), (2, 0), (1, 65), (70, 256), (1, 256)]
    for frame_count, bin_count in calls:
        spectrum = torch.randn(frame_count, batch_size, 2, 256)
        spectrum[..., bin_count:] = 0
        with torch.no_grad():
            expected, *torch_state = model(spectrum, *torch_state)
        actual, *values = session.run(None, state | {"spectrum": spectrum.numpy()})
        state = dict(zip(state, values, strict=True))
        np.testing.assert_allclose(actual, expected, rtol=0, atol=5e-5)  # Float32 rounding.
