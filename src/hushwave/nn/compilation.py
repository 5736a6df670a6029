"""Regional `torch.compile` for training."""

from collections.abc import Callable
from types import MethodType
from typing import Any

import torch
from torch import nn

_RECOMPILE_LIMIT = 64
"""One function serves many instances, and each distinct input shape is one compilation."""


def compile_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` for static shapes. Calls without gradients run it uncompiled.

    Validation therefore triggers no compilation, whatever the lengths of its inputs.
    """
    torch._dynamo.config.recompile_limit = _RECOMPILE_LIMIT
    compiled = torch.compile(function, dynamic=False)

    def dispatch_call(*arguments: Any) -> Any:
        return (compiled if torch.is_grad_enabled() else function)(*arguments)

    return dispatch_call


def compile_method(module: nn.Module, name: str = "forward") -> None:
    """Apply `compile_function` to one method of `module`, in place.

    Instances of one class share a compilation if their shapes are equal. The state dict is
    unchanged, and a deep copy of the module uses its own parameters.
    """
    setattr(module, name, MethodType(compile_function(getattr(type(module), name)), module))
