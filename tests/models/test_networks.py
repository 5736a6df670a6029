"""The architectures: sizes, gradients, compilation, and the bundled weights."""

from copy import deepcopy
from functools import partial

import numpy as np
import pytest
import torch
from support import load_speech, make_noisy_speech, measure_snr_db
from torch.testing import assert_close

import hushwave
from hushwave.models.analysis import extract_feature_maps, measure_complexity
from hushwave.models.qcgan.generator import compute_quaternion_features
from hushwave.models.registry import build_model
from hushwave.models.serialization import load_weights
from hushwave.models.stft import Stft
from hushwave.models.stream_net import compute_running_mean
from hushwave.models.torch_backend import TorchBackend
from hushwave.runtime.engine import Engine
from hushwave.runtime.model_file import find_model, list_bundled_models
from hushwave.runtime.onnx_backend import OnnxBackend
from hushwave.training.losses import EnhancementLoss
from hushwave.training.recipe import list_bundled_recipes, load_recipe

DISTINCT_RECIPES = list({load_recipe(name).model: name for name in list_bundled_recipes()}.values())


def build_network(recipe_name, **options):
    torch.manual_seed(0)
    recipe = load_recipe(recipe_name, {"model": options})
    return build_model(recipe.architecture, recipe.model)


def run_model(model, spectrum):
    return model(spectrum, *model.create_initial_state(spectrum))[0]


def count_parameters(recipe_name):
    return sum(weight.numel() for weight in build_network(recipe_name).parameters())


def compute_gradient_vector(model, output):
    gradients = torch.autograd.grad(output.square().mean(), list(model.parameters()))
    return torch.cat([gradient.flatten() for gradient in gradients])


@pytest.mark.parametrize(
    ("name", "published_count", "tolerance"),
    [
        ("qcgan-tiny", 35e3, 0.02),
        ("qcgan-base", 0.89e6, 0.02),
        ("real-nn-32k", 32e3, 0.03),
        ("real-nn-140k", 140e3, 0.03),
        ("dphnet", 1.4e6, 0.03),
    ],
)
def test_parameter_count_matches_paper(name, published_count, tolerance):
    assert count_parameters(name) == pytest.approx(published_count, rel=tolerance)


@pytest.mark.parametrize("name", ["qcgan-tiny", "qcgan-base", "dphnet"])
def test_bundled_weights_have_shapes_of_paper_recipe(name):
    actual, expected = (
        {key: tensor.shape for key, tensor in model.state_dict().items()}
        for model in (load_weights(name)[0], build_network(name))
    )
    assert actual == expected


def test_parameter_count_increases_with_each_ablation_step():
    for steps in (
        ["unet", "msfe", "mamba", "2-blocks", "3-blocks", "both", "5-blocks"],
        ["msfe", "dph-tfa", "both", "fc"],
    ):
        counts = [count_parameters(f"dphnet-{step}") for step in steps]
        assert counts == sorted(set(counts))
    assert count_parameters("dphnet") > count_parameters("dphnet-fc")


@pytest.mark.parametrize("name", DISTINCT_RECIPES)
def test_every_parameter_receives_gradient(name):
    model = build_network(name)
    if hasattr(model, "mask_slopes"):  # They apply only where the mask is negative.
        model.mask_decoder[-1].bias.data.zero_()
    spectrum = torch.randn(35, 1, 2, model.framing.bins)
    spectrum[:2] = 0
    state = dict(zip(model.get_state_shapes(1), model.create_initial_state(spectrum), strict=True))
    if "dereverb" in state:
        state["dereverb"] += 0.5
    output = model(spectrum, *state.values())[0]
    assert output.shape == spectrum.shape
    assert not output[:2].any()
    (output * torch.randn_like(output)).sum().backward()
    for parameter_name, weight in model.named_parameters():
        assert weight.grad.isfinite().all(), parameter_name
        assert weight.grad.any(), parameter_name


@pytest.mark.skipif(not torch.cpu._is_avx512_bf16_supported(), reason="needs a CPU with bfloat16")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("stream", {}),
        ("real-nn-32k", {}),
        ("qcgan-tiny", {"dense_width": 24}),
        ("dphnet-msfe", {"widths": [24, 24, 24, 24]}),
    ],
)
def test_bfloat16_gradients_approximate_float32(name, options):
    """These widths are not multiples of 16, which triggers the bug in `nn.convolution`."""
    model = build_network(name, **options)
    spectrum, gradients = torch.randn(131, 2, 2, model.framing.bins), []
    for use_bfloat16 in (True, False):
        with torch.autocast("cpu", enabled=use_bfloat16):
            output = run_model(model, spectrum)
        gradients.append(compute_gradient_vector(model, output))
    assert torch.cosine_similarity(*gradients, dim=0) > 0.98


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("stream", {}),
        ("stream-low-latency", {"blocks": 1}),
        ("studio", {"blocks": 1, "key_frames": 1, "key_bands": 1}),
        ("studio", {"blocks": 1, "key_frames": 4, "key_bands": 2}),
        pytest.param("qcgan-tiny", {}, marks=pytest.mark.slow),
        pytest.param("real-nn-32k", {}, marks=pytest.mark.slow),
        pytest.param("dphnet", {"bottleneck_blocks": 1, "tf_mamba": False}, marks=pytest.mark.slow),
    ],
)
def test_model_compiles_without_graph_break(name, options):
    model = build_network(name, **options)
    spectrum = torch.randn(6, 2, 2, model.framing.bins)
    torch.compiler.reset()
    with torch._dynamo.config.patch(allow_rnn=True):
        compiled = torch.compile(model, backend="eager", fullgraph=True)
        actual = compiled(spectrum, *model.create_initial_state(spectrum))[0]
    assert_close(actual, run_model(model, spectrum), rtol=1e-3, atol=1e-3)


def test_mamba_compiles_without_graph_break():
    """The scan unrolls under compilation, so this is separate from `dphnet`, on a short input."""
    block, x = build_network("dphnet").encoder[0][1], torch.randn(1, 3, 2, 16)
    assert_close(torch.compile(block, backend="eager", fullgraph=True)(x), block(x))


def test_compile_regions_shares_graphs_and_preserves_results(monkeypatch):
    graphs = []

    def record_graph(graph, example_inputs):
        graphs.append(graph)
        return graph.forward

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=record_graph))
    model, reference = (build_network("studio", blocks=3, width=32) for _ in range(2))
    model.compile_regions()
    assert list(model.state_dict()) == list(reference.state_dict())
    spectrum = torch.randn(6, 1, 2, 256)
    assert_close(*(compute_gradient_vector(m, run_model(m, spectrum)) for m in (model, reference)))
    with torch.no_grad():
        copied = deepcopy(model)
        model.encoder.band_embedding.zero_()
        assert_close(run_model(copied, spectrum[:4]), run_model(reference, spectrum[:4]))
    assert len(graphs) == 5  # Encoder, decoder, filter, and one layer for each axis.


def test_quaternion_features_match_equations_19_and_20():
    spectrum = torch.randn(1, 2, 5, 7)
    y = torch.complex(*spectrum[0])
    log_magnitude = y.abs().log()
    difference = log_magnitude.diff(dim=0, prepend=log_magnitude[:1])
    expected = torch.stack([difference, log_magnitude, y.angle().cos(), y.angle().sin()])
    assert_close(compute_quaternion_features(spectrum, y.abs()[None, None])[0], expected)


def test_untrained_qcgan_approximates_identity():
    audio = make_noisy_speech(seconds=1.5)
    engine = Engine(TorchBackend(build_network("qcgan-tiny").eval()))
    assert measure_snr_db(audio, engine.enhance(audio, 16_000)) > 15


@pytest.mark.slow
def test_qcgan_base_overfits_one_batch():
    recipe, model = load_recipe("qcgan-base"), build_network("qcgan-base")
    stft, loss_function = Stft(model.framing), EnhancementLoss(recipe.loss, model.framing)
    noisy, clean = (
        torch.from_numpy(audio[None, 20_000:21_600] / make_noisy_speech().std())
        for audio in (make_noisy_speech(), load_speech())
    )
    settings, losses = recipe.optimisation, []
    optimizer = torch.optim.AdamW(model.parameters(), settings.learning_rate, settings.betas)
    for _ in range(8):
        spectrum = run_model(model, stft(noisy))
        loss = sum(loss_function(spectrum, stft.inverse(spectrum, 1_600), clean)[0].values())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    assert losses[-1] < 0.7 * losses[0]


@pytest.mark.parametrize("frame_count", [1, 300])
def test_running_mean_matches_its_recurrence(frame_count):
    x, expected = torch.rand(frame_count, 2, 1, 3), [torch.rand(1, 2, 1, 3)]
    for frame in x:
        expected.append(0.98 * expected[-1] + 0.02 * frame)
    assert_close(compute_running_mean(x, expected[0], 0.98), torch.cat(expected[1:]))


@torch.no_grad()
@pytest.mark.parametrize("name", ["stream", "stream-low-latency"])
def test_stream_is_causal_and_independent_across_batch(name):
    model, spectrum = build_network(name).eval(), torch.randn(20, 3, 2, 256)
    changed, expected = spectrum.clone(), run_model(model, spectrum)
    changed[12:, 1] = torch.randn(8, 2, 256)
    output_differs = (run_model(model, changed) != expected).flatten(2).any(2)
    assert torch.equal(output_differs, (spectrum != changed).flatten(2).any(2))
    assert_close(run_model(model, spectrum[:, 1:2].contiguous()), expected[:, 1:2])

    state, outputs = model.create_initial_state(spectrum), []
    for block in spectrum.split([1, 1, 5, 1, 2, 10]):
        output, *state = model(block, *state)
        outputs.append(output)
    assert_close(torch.cat(outputs), expected)


@torch.no_grad()
@pytest.mark.parametrize("name", ["stream", "stream-low-latency"])
def test_running_mean_time_constant_is_one_second(name):
    model = build_network(name).eval()
    spectrum = torch.randn(2 * 16_000 // model.framing.hop_samples, 1, 2, 256)
    means = model(spectrum, *model.create_initial_state(spectrum))[1]
    assert 1 - means[..., -1].item() == pytest.approx(np.exp(-2), rel=0.02)


@torch.no_grad()
def test_unit_level_does_not_amplify_pause():
    level, loud = build_network("qcgan-tiny").level, torch.randn(50, 1, 2, 201)
    normalized, _, sums = level(loud, torch.zeros(1, 2))
    assert level(loud / 100, sums)[0].std() < normalized.std() / 50


def test_measure_complexity_matches_manual_count():
    model = build_network("stream", channels=8, bands=4, width=6, blocks=1)
    running_mean, stem, convolutions = 2 * 257, 64 * 8 * 4 * 8, 3 * 64 * 8 * 8 * 3
    band_projections, head = 2 * (4 * 64 * 8 + 4 * 8 * 6), 64 * 8 * 4
    block = 4 * (4 * 6 * 12) + 2 * 4 * 4 * 6 + 4 * 6 * 6
    frame_macs = running_mean + stem + convolutions + band_projections + block + head
    assert measure_complexity(model)["macs_a_second"] == round(62.5 * frame_macs)


@pytest.mark.parametrize("name", list_bundled_models())
def test_bundled_onnx_matches_bundled_safetensors(name):
    audio = make_noisy_speech(seconds=1.5)
    expected = hushwave.enhance(audio, 16_000, model=find_model(name, ".safetensors"))
    is_int8 = OnnxBackend(find_model(name)).metadata.facts.get("precision") == "int8"
    actual = hushwave.enhance(audio, 16_000, model=name)
    assert measure_snr_db(expected, actual) > (30 if is_int8 else 70)


@pytest.mark.parametrize("name", list_bundled_models())
def test_extract_feature_maps_returns_finite_images(name):
    feature_maps = extract_feature_maps(name, make_noisy_speech(seconds=0.3))
    assert len(feature_maps) >= 4
    assert all(image.ndim == 2 and np.isfinite(image).all() for image in feature_maps.values())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", list_bundled_models())
def test_cuda_enhancer_matches_cpu(name):
    audio = make_noisy_speech()
    actual = hushwave.Enhancer(name, device="cuda").enhance(audio, 16_000)
    # The CUDA path rounds to TF32, and some ONNX graphs to int8.
    assert measure_snr_db(hushwave.enhance(audio, 16_000, model=name), actual) > 30
