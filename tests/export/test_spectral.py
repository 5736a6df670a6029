"""Exported graphs against their PyTorch modules."""

import numpy as np
import onnxruntime as ort
import pytest
import torch
from support import ROOT, make_noisy_speech, measure_snr_db
from torch.testing import assert_close

import hushwave
from hushwave.export import spectral
from hushwave.export.tracing import trace_graph
from hushwave.models.registry import ARCHITECTURES, build_model
from hushwave.models.torch_backend import TorchBackend
from hushwave.nn.recurrent import convert_recurrent_layers
from hushwave.runtime.engine import Engine
from hushwave.runtime.onnx_backend import OnnxBackend

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]  # Tracing dphnet takes minutes.


@pytest.fixture
def traced_stream(monkeypatch):
    """Make export trace the `stream` architecture, as it does any custom model."""
    monkeypatch.setattr(spectral, "build_stream_graph", spectral.trace_model)


def build_perturbed_model(architecture, **options):
    """At initialization, residual branches are so small that their errors would go unnoticed."""
    torch.manual_seed(0)
    model = build_model(architecture, ARCHITECTURES[architecture][1](**options))
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.02 * torch.randn_like(weight)
        for _ in range(3):  # This updates the batch norms' running statistics.
            spectrum = torch.randn(20, 1, 2, model.framing.bins)
            model(spectrum, *model.create_initial_state(spectrum))
    return model.eval()


def measure_export_snr_db(model, path):
    audio = make_noisy_speech(22_050)[15_000:22_000]
    expected = Engine(TorchBackend(model)).enhance(audio, 22_050)
    return measure_snr_db(expected, hushwave.enhance(audio, 22_050, model=path))


@pytest.mark.parametrize(
    ("architecture", "options"),
    [
        ("qcgan", {"shared_scores": True}),
        ("qcgan", {"width": 16, "heads": 2}),  # Two quaternions per head.
        ("qcgan", {"quaternion": False, "width": 8, "dense_width": 28}),
        ("dphnet", {"bottleneck_blocks": 1}),
        (
            "dphnet",
            {
                "output": "complex-mask",
                "bottleneck_blocks": 1,
                "interaction": "attention",
                "msfe": False,
                "tf_mamba": False,
            },
        ),
    ],
)
def test_float32_graph_matches_pytorch(tmp_path, architecture, options):
    model = build_perturbed_model(architecture, **options)
    spectral.export_model(model, tmp_path / "model.onnx", {})
    assert measure_export_snr_db(model, tmp_path / "model.onnx") > 70


@pytest.mark.parametrize(
    ("architecture", "options"),
    [
        ("studio", {"blocks": 1}),
        ("studio", {"blocks": 1, "key_frames": 4, "key_bands": 2}),
        ("qcgan", {"width": 64}),
    ],
)
def test_int8_graph_approximates_pytorch(tmp_path, architecture, options):
    model, path = build_perturbed_model(architecture, **options), tmp_path / "model.onnx"
    spectral.export_model(model, path, {})
    assert OnnxBackend(path).metadata.facts["precision"] == "int8"
    assert 25 < measure_export_snr_db(model, path) < 70


@pytest.mark.parametrize("key_bands", [1, 3])
def test_studio_exports_in_float32_with_its_dereverb_input(tmp_path, key_bands):
    model = build_perturbed_model("studio", blocks=1, key_bands=key_bands)
    path = tmp_path / "model.onnx"
    spectral.export_model(model, path, {}, allow_int8=False)
    inputs = torch.randn(9, 2, 256), torch.zeros(1, 2), torch.full((1, 1), 0.7)
    feed = dict(zip(("spectrum", "level", "dereverb"), (x.numpy() for x in inputs), strict=True))
    actual, _, next_dereverb = ort.InferenceSession(path).run(None, feed)
    expected = model(inputs[0].unsqueeze(1), *inputs[1:])[0].squeeze(1)
    assert_close(torch.from_numpy(actual), expected, rtol=0, atol=1e-4)
    assert next_dereverb == np.float32(0.7)


def test_traced_causal_graph_accepts_any_frame_count_and_batch_size(tmp_path, traced_stream):
    model, path = build_perturbed_model("stream", low_latency=True), tmp_path / "model.onnx"
    spectral.export_model(model, path, {})
    assert measure_export_snr_db(model, path) > 70
    assert str(ROOT).encode() not in path.read_bytes()
    session = ort.InferenceSession(path)
    for frame_count, batch_size in [(1, 1), (1, 4), (2, 1), (7, 2)]:
        inputs = {"spectrum": torch.randn(frame_count, batch_size, 2, 256)}
        inputs |= {name: torch.rand(s) for name, s in model.get_state_shapes(batch_size).items()}
        outputs = session.run(None, {name: x.numpy() for name, x in inputs.items()})
        actual = tuple(map(torch.from_numpy, outputs))
        assert_close(actual, model(*inputs.values()), rtol=1e-4, atol=1e-4)


def test_exported_attention_does_not_overflow_with_large_scales(tmp_path):
    """Its softmax subtracts no maximum, so it relies on the clamp of the scales."""
    model = build_perturbed_model("qcgan")
    for name, weight in model.named_parameters():
        if name.endswith(("query_scale", "key_scale")):
            weight.data.fill_(30)
    assert spectral.export_model(model, tmp_path / "model.onnx", {}) < 1e-4


def test_incorrect_graph_is_not_written(tmp_path, monkeypatch):
    def trace_without_cell_state(model):
        proto = spectral.trace_model(model)
        next(node for node in proto.graph.node if node.op_type == "LSTM").input[6] = ""
        return proto

    monkeypatch.setattr(spectral, "build_stream_graph", trace_without_cell_state)
    model = build_perturbed_model("stream", blocks=1)
    model.head.weight.data.normal_()
    with pytest.raises(hushwave.HushwaveError, match="differs from PyTorch"):
        spectral.export_model(model, tmp_path / "model.onnx", {})
    assert not list(tmp_path.iterdir())


def test_untraceable_model_raises_one_line_error(tmp_path, traced_stream):
    model = build_perturbed_model("stream", blocks=1)
    model.stem[2].register_forward_hook(lambda module, inputs, y: y if y.sum() > 0 else -y)
    with pytest.raises(hushwave.HushwaveError, match=r"^PyTorch cannot export the model[^\n]+$"):
        spectral.export_model(model, tmp_path / "model.onnx", {})


@pytest.mark.parametrize("layer_type", [torch.nn.GRU, torch.nn.LSTM])
@pytest.mark.parametrize(
    "options", [{"bias": False}, {"num_layers": 2, "bidirectional": True, "batch_first": True}]
)
def test_plain_recurrent_layers_export_for_any_length(layer_type, options):
    layer, is_lstm = layer_type(3, 5, **options), layer_type is torch.nn.LSTM
    time_axis, state_shape = (
        int(layer.batch_first),
        (layer.num_layers * (1 + layer.bidirectional), 2, 5),
    )
    state = torch.randn(2, *state_shape).unbind() if is_lstm else torch.randn(state_shape)

    class Wrapper(torch.nn.ModuleList):
        def forward(self, x):
            output, final_state = self[0](x, state)
            return output, torch.stack(final_state) if is_lstm else final_state

    module, x = Wrapper([layer]), torch.randn(4, 2, 3).movedim(0, time_axis)
    expected = module(x)
    convert_recurrent_layers(module)
    example = torch.ones(9, 2, 3).movedim(0, time_axis).contiguous()
    dynamic_shapes = ({time_axis: torch.export.Dim.DYNAMIC},)
    proto = trace_graph(module, (example,), dynamic_shapes, ["x"], ["y", "state"])
    outputs = ort.InferenceSession(proto.SerializeToString()).run(None, {"x": x.numpy()})
    assert_close(tuple(map(torch.from_numpy, outputs)), expected)
