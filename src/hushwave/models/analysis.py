"""Model inspection: feature maps, parameter count and arithmetic cost."""

from copy import deepcopy
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from hushwave.audio import MODEL_RATE, Floats
from hushwave.models.base import SpectralModel
from hushwave.models.dphnet.mamba import Mamba
from hushwave.models.serialization import load_weights
from hushwave.models.stft import Stft
from hushwave.nn.attention import SelfAttention


@torch.no_grad()
def extract_feature_maps(source: str, audio: Floats) -> dict[str, Floats]:
    """Return the RMS over channels after each of a model's `stages`, as (time, frequency).

    Args:
        source: A bundled model name, a run directory or a .safetensors file.
        audio: Mono samples at 16 kHz.
    """
    model, _ = load_weights(source)
    feature_maps = {}

    def record_map(name: str, module: nn.Module, inputs: Any, output: Tensor) -> None:
        feature_maps[name] = output.square().mean(model.channel_axis).sqrt().flatten(0, 1).numpy()

    for name in model.stages:
        model.get_submodule(name).register_forward_hook(partial(record_map, name))
    spectrum = Stft(model.framing)(torch.from_numpy(audio)[None])
    model(spectrum, *model.create_initial_state(spectrum))
    return feature_maps


@torch.no_grad()
def measure_complexity(model: SpectralModel) -> dict[str, int]:
    """Return the parameter count, and the multiply-accumulates per second of audio.

    The latter covers convolutions, matrix products, attention and scans as executed on one segment,
    without the overlap between segments.
    """
    fused_macs = []

    def count_fused_macs(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if isinstance(module, Mamba):  # The products with A, B and C.
            fused_macs.append(3 * output[..., 0].numel() * module.log_rates.numel())
        elif isinstance(module, SelfAttention):
            score_count = 1 if getattr(module, "shared_scores", False) else module.components
            fused_macs.append(output.numel() * output.shape[-2] * (score_count + 1))

    probe = deepcopy(model).eval().double()  # In float64, recurrent layers use countable products.
    for module in probe.modules():
        module.register_forward_hook(count_fused_macs)
    frame_count = model.framing.segment_frames or 1
    spectrum = torch.ones(frame_count, 1, 2, model.framing.bins, dtype=torch.float64)
    excluded_operators = {
        torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: lambda *_, **__: 0
    }
    with FlopCounterMode(display=False, custom_mapping=excluded_operators) as counter:
        probe(spectrum, *probe.create_initial_state(spectrum))
    seconds = frame_count * model.framing.hop_samples / MODEL_RATE
    return {
        "parameters": sum(weight.numel() for weight in model.parameters()),
        "macs_a_second": round((counter.get_total_flops() / 2 + sum(fused_macs)) / seconds),
    }
