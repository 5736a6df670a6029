"""A PyTorch module behind the runtime's backend protocol: for validation, and for CUDA."""

import torch

from hushwave.audio import Floats
from hushwave.errors import HushwaveError
from hushwave.models.base import SpectralModel
from hushwave.runtime.backend import Runner, State, create_state


class TorchBackend:
    """Runs a PyTorch module for the runtime.

    Args:
        model: A module in evaluation mode. It is moved to `device`.
        device: A PyTorch device.

    Raises:
        HushwaveError: If `device` is not available.
    """

    min_concurrent_calls = 1

    def __init__(self, model: SpectralModel, device: str | torch.device = "cpu") -> None:
        try:
            self._device = torch.device(device)
            self._model = model.to(self._device)
        except (RuntimeError, AssertionError) as error:
            raise HushwaveError(
                f"device {device} is not available: {str(error).splitlines()[0]}"
            ) from error
        self.framing = model.framing
        self.state_shapes = model.get_state_shapes(1)

    def __deepcopy__(self, memo: dict[int, object]) -> "TorchBackend":
        return self  # Copies of a stream share the model.

    def create_runner(
        self, noisy: Floats, enhanced: Floats, *, live: bool, state: State | None = None
    ) -> Runner:
        """Implement `Backend.create_runner`."""
        return TorchRunner(self._model, self._device, noisy, enhanced, create_state(self, state))


class TorchRunner:
    """Runs a module on NumPy buffers, and keeps its state on the device."""

    def __init__(
        self,
        model: SpectralModel,
        device: torch.device,
        noisy: Floats,
        enhanced: Floats,
        state: State,
    ) -> None:
        self._model, self._device = model, device
        self._noisy, self._enhanced = (torch.from_numpy(x).unsqueeze(1) for x in (noisy, enhanced))
        self._state = {name: torch.tensor(value, device=device) for name, value in state.items()}

    @torch.no_grad()
    def __call__(self, frame_count: int) -> None:
        spectrum = self._noisy[:frame_count].to(self._device, copy=True)
        self._enhanced[:frame_count], *state = self._model(spectrum, *self._state.values())
        self._state = dict(zip(self._state, state, strict=True))

    def get_state(self) -> State:
        """Implement `Runner.get_state`."""
        return {name: value.cpu().numpy().copy() for name, value in self._state.items()}
