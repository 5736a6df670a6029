"""A network with its optimizers."""

from typing import Any

import torch
from lightning_fabric import Fabric
from torch import Tensor, nn

from hushwave.training.optimizers import OptimizationConfig, build_optimizers


class OptimizedModule:
    """Updates a module unless its gradients are not finite, with no host synchronization.

    Attributes:
        module: The plain module.
        distributed: The module under mixed precision, with gradients averaged over all ranks.
    """

    def __init__(
        self, fabric: Fabric, module: nn.Module, config: OptimizationConfig, learning_rate: float
    ) -> None:
        self.module, self.distributed = module, fabric.setup_module(module)
        self._peak_learning_rate, self._max_norm = learning_rate, config.clip_norm or torch.inf
        # A CUDA graph reads a tensor at each replay, but would freeze a number.
        self._learning_rate = torch.zeros((), device=fabric.device)
        self._optimizers = build_optimizers(module, config, self._learning_rate)
        self._bind_to_device()

    def _bind_to_device(self) -> None:
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                group.update(lr=self._learning_rate, capturable=self._learning_rate.is_cuda)
        self._finite_buffers = [buffer.clone() for buffer in self.module.buffers()]

    def set_lr_factor(self, lr_factor: float) -> None:
        self._learning_rate.fill_(self._peak_learning_rate * lr_factor)

    @torch.no_grad()
    def apply_gradients(self) -> Tensor:
        """Apply and clear the gradients, and return whether they were finite, as a tensor.

        Ranks share their gradients, so they all skip the same steps.
        """
        finite = nn.utils.clip_grad_norm_(self.module.parameters(), self._max_norm).isfinite()
        for optimizer in self._optimizers:
            optimizer.found_inf = (~finite).float()  # type: ignore[attr-defined]
            optimizer.step()
        self.module.zero_grad()
        # The forward pass of a skipped step has already updated the running statistics.
        for buffer, finite_buffer in zip(self.module.buffers(), self._finite_buffers, strict=True):
            buffer.copy_(torch.where(finite, buffer, finite_buffer, out=finite_buffer))
        return finite

    def state_dict(self) -> dict[str, Any]:
        return {
            "weights": self.module.state_dict(),
            "optimizers": [optimizer.state_dict() for optimizer in self._optimizers],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.module.load_state_dict(state["weights"])
        for optimizer, optimizer_state in zip(self._optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(optimizer_state)
        self._bind_to_device()
