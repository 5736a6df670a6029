"""Optimizers and the learning-rate schedule. No update synchronizes with the host."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt
from torch import Tensor, nn

from hushwave.config import Fraction
from hushwave.nn.layers import QuaternionMap
from hushwave.nn.quaternion import extract_quaternion_weight, real_weight

_MIN_MUON_DIMENSION = 12
"""Thinner weights are input layers, output layers or depthwise kernels, which use AdamW."""

Beta = Annotated[float, Field(ge=0, lt=1)]


@dataclass(frozen=True)
class OptimizationConfig:
    """The `[optimisation]` table. docs/recipes.md describes each key."""

    optimizer: Literal["muon", "adamw"] = "muon"
    learning_rate: NonNegativeFloat = 4e-3
    discriminator_learning_rate: NonNegativeFloat = 1e-3
    betas: tuple[Beta, Beta] = (0.9, 0.99)
    weight_decay: NonNegativeFloat = 0.01
    clip_norm: NonNegativeFloat = 1.0
    warmup_steps: NonNegativeInt = 0
    hold: Fraction = 1.0
    halve_every: Fraction = 0.0
    freeze_norms_after: Fraction = 1.0
    fine_tune_share: Fraction = 0.25

    def compute_lr_factor(self, step: int, progress_fraction: float) -> float:
        """Return the schedule's multiplier of the learning rate."""
        factor = min((step + 1) / (self.warmup_steps + 1), 1.0)
        if progress_fraction > self.hold:
            factor *= (1 - progress_fraction) / (1 - self.hold)
        if self.halve_every:
            factor *= 0.5 ** int(progress_fraction / self.halve_every)
        return factor


def orthogonalize(matrices: Tensor) -> Tensor:
    """Move all singular values of (count, rows, columns) toward 1 by Newton-Schulz iteration.

    The quintic's coefficients are those of Jordan et al. (2024), chosen for their slope at zero.
    """
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT).mT
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = x @ x.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        x = torch.baddbmm(x, polynomial, x, beta=3.4445)
    return x


class Muon(torch.optim.Optimizer):
    """Orthogonalized momentum. Unlike PyTorch's, it accepts kernels and quaternion weights.

    A quaternion weight is orthogonalized as its real matrix; sums and products of such matrices
    keep the Hamilton structure. Weights of one shape are updated as one batch.

    Attributes:
        found_inf: As in PyTorch's fused optimizers, a nonzero value makes `step` change nothing.
    """

    def __init__(
        self,
        real: list[nn.Parameter],
        quaternion: list[nn.Parameter],
        lr: float | Tensor,
        weight_decay: float,
    ) -> None:
        groups = [{"params": real, "quaternion": False}, {"params": quaternion, "quaternion": True}]
        super().__init__(groups, {"lr": lr, "weight_decay": weight_decay, "momentum": 0.95})
        self.found_inf = (real + quaternion)[0].new_zeros(())

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            weights_by_shape = defaultdict(list)
            for weight in group["params"]:
                if "velocity" not in self.state[weight]:
                    self.state[weight]["velocity"] = torch.zeros_like(weight)
                weights_by_shape[weight.shape].append(weight)
            for weights in weights_by_shape.values():
                self._update_weights(weights, group)

    def _update_weights(self, weights: list[Any], group: dict[str, Any]) -> None:
        velocities = [self.state[weight]["velocity"] for weight in weights]
        velocity, gradient = torch.stack(velocities), torch.stack([w.grad for w in weights])
        finite = self.found_inf == 0
        gradient = gradient.where(finite, velocity)  # The velocity then stays the same.
        velocity.lerp_(gradient, 1 - group["momentum"])
        torch._foreach_copy_(velocities, list(velocity))

        direction = gradient.lerp(velocity, group["momentum"]).flatten(0, 1)  # Nesterov momentum.
        if group["quaternion"]:
            direction = real_weight(direction)
        update = orthogonalize(direction.reshape(len(weights), len(direction) // len(weights), -1))
        # This scale gives updates the RMS of AdamW's, so that both share one learning rate.
        update = update.reshape(direction.shape) * (0.2 * max(update.shape[1:]) ** 0.5)
        if group["quaternion"]:
            update = extract_quaternion_weight(update)
        update = update.reshape(gradient.shape).add(
            torch.stack(weights), alpha=group["weight_decay"]
        )
        torch._foreach_sub_(weights, list(update * (finite * group["lr"])))


def build_optimizers(
    model: nn.Module, config: OptimizationConfig, learning_rate: float | Tensor
) -> list[torch.optim.Optimizer]:
    """Return AdamW, followed by Muon for the weight matrices if `config` selects it."""
    real: list[nn.Parameter] = []
    quaternion: list[nn.Parameter] = []
    others = []
    for module in model.modules():
        is_quaternion = isinstance(module, QuaternionMap)
        for name, weight in module.named_parameters(recurse=False):
            if config.optimizer == "muon" and _is_matrix(name, weight, is_quaternion):
                (quaternion if is_quaternion else real).append(weight)
            else:
                others.append(weight)
    uses_muon = bool(real or quaternion)
    weight_decay = 0 if uses_muon else config.weight_decay
    adam = torch.optim.AdamW(
        others, learning_rate, config.betas, weight_decay=weight_decay, fused=True
    )
    return (
        [adam, Muon(real, quaternion, learning_rate, config.weight_decay)] if uses_muon else [adam]
    )


def _is_matrix(name: str, weight: Tensor, is_quaternion: bool) -> bool:
    if not name.startswith("weight") or weight.ndim < 2:
        return False
    row_count = len(weight) * (4 if is_quaternion else 1)
    return min(row_count, weight[0].numel()) >= _MIN_MUON_DIMENSION
