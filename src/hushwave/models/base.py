"""The interface that training and export require of a model."""

from typing import Any

from torch import Tensor, nn

from hushwave.runtime.framing import Framing


class SpectralModel(nn.Module):
    """Base class of the models: `forward(spectrum, *state)` returns `(spectrum, *state)`.

    A spectrum is (frames, batch, 2, bins): the real parts, then the imaginary parts. The
    constructor takes one argument, `options`.
    """

    framing: Framing
    options: Any
    """The frozen dataclass from which the model is built."""
    stages: tuple[str, ...] = ()
    """The submodules whose feature maps `hushwave inspect` plots, in order."""
    channel_axis = 1
    """The channel axis of those feature maps."""
    exports_int8 = False
    """Whether export quantizes the large products. Only for non-causal models: the scales depend
    on the whole input of a call, so a causal model's output would depend on the block size."""

    def get_state_shapes(self, batch_size: int) -> dict[str, tuple[int, ...]]:
        """Return the shape of each state tensor by name, in the order of `forward`'s arguments."""
        raise NotImplementedError

    def compile_regions(self) -> None:
        """Apply `torch.compile` in place to the submodules that gain from it in training.

        The state dict is unchanged, and calls without gradients stay uncompiled.
        """

    def create_initial_state(self, spectrum: Tensor) -> list[Tensor]:
        """Return zero states for the batch size, dtype and device of `spectrum`."""
        return [
            spectrum.new_zeros(shape) for shape in self.get_state_shapes(spectrum.shape[1]).values()
        ]
