"""One training step, plain or adversarial."""

from concurrent.futures import Future
from typing import NamedTuple

import torch
from lightning_fabric import Fabric
from torch import Tensor, nn

from hushwave.models.base import SpectralModel
from hushwave.models.stft import Stft
from hushwave.nn import QBatchNorm
from hushwave.training.batches import Batch
from hushwave.training.cuda_graphs import CudaGraphRunner
from hushwave.training.discriminator import Discriminator, PesqLabelPool, compute_discriminator_loss
from hushwave.training.losses import EnhancementLoss
from hushwave.training.optimized_module import OptimizedModule
from hushwave.training.recipe import Recipe


class _DiscriminatorBatch(NamedTuple):
    clean_magnitude: Tensor
    enhanced_magnitude: Tensor
    labels: list[Future[float]]


class TrainingStep:
    """Trains the model, and the discriminator if the recipe has one, on one step's batches.

    Args:
        label_worker_count: The processes that compute the discriminator's PESQ labels.
        eager: On CUDA, disables `torch.compile` and CUDA graphs. Graphs are used with one process
            and no discriminator, whose labels come from the host.
    """

    def __init__(
        self,
        fabric: Fabric,
        recipe: Recipe,
        model: SpectralModel,
        label_worker_count: int,
        *,
        eager: bool = False,
    ) -> None:
        self.model, self._fabric, self._recipe = model, fabric, recipe
        self.stft = Stft(model.framing).to(fabric.device)
        self.loss = EnhancementLoss(recipe.loss, model.framing).to(fabric.device)
        config = recipe.optimisation
        self.generator = OptimizedModule(fabric, model, config, config.learning_rate)
        self.optimized_modules = {"generator": self.generator}
        self.discriminator: OptimizedModule | None = None
        if recipe.loss.adversarial:
            learning_rate = config.discriminator_learning_rate
            self.discriminator = OptimizedModule(fabric, Discriminator(), config, learning_rate)
            self.optimized_modules["discriminator"] = self.discriminator
            self._label_pool = PesqLabelPool(label_worker_count)
        self._term_names: list[str] = []
        self._norms_frozen = False
        self._graph_runner: CudaGraphRunner | None = None
        if fabric.device.type == "cuda" and not eager:
            model.compile_regions()
            if fabric.world_size == 1 and not self.discriminator:
                self._graph_runner = CudaGraphRunner(self._update_modules, fabric.device)

    def run(self, batches: list[Batch], step: int, progress_fraction: float) -> Tensor:
        """Queue one update on the device, and return a result for `read_terms`."""
        config = self._recipe.optimisation
        lr_scale = config.fine_tune_share if self._recipe.run.init else 1
        self._norms_frozen = lr_scale != 1 or progress_fraction >= config.freeze_norms_after
        for optimized_module in self.optimized_modules.values():
            optimized_module.set_lr_factor(
                lr_scale * config.compute_lr_factor(step, progress_fraction)
            )
        if self._graph_runner:
            return self._graph_runner.run(batches, self._norms_frozen)
        return self._update_modules(batches)

    def read_terms(self, result: Tensor) -> dict[str, float] | None:
        """Wait for a step. Return its mean loss terms, or None if it was skipped as not finite."""
        finite, *values = result.tolist()
        return dict(zip(self._term_names, values, strict=True)) if finite else None

    def close(self) -> None:
        if self.discriminator:
            self._label_pool.close()

    def _update_modules(self, batches: list[Batch]) -> Tensor:
        for module in self.model.modules():
            if isinstance(module, nn.BatchNorm2d | QBatchNorm):
                module.train(not self._norms_frozen)
        totals: dict[str, Tensor] = {}
        discriminator_batches = self._accumulate_generator_gradients(batches, totals)
        finite = self.generator.apply_gradients()
        if self.discriminator:
            self._accumulate_discriminator_gradients(
                self.discriminator, discriminator_batches, totals
            )
            finite &= self.discriminator.apply_gradients()
        self._term_names = list(totals)
        return torch.stack([finite.float(), *totals.values()])

    def _accumulate_generator_gradients(
        self, batches: list[Batch], totals: dict[str, Tensor]
    ) -> list[_DiscriminatorBatch]:
        discriminator_batches = []
        for index, host_batch in enumerate(batches):
            batch = host_batch.to(self._fabric.device)
            with self._fabric.no_backward_sync(
                self.generator.distributed, index < len(batches) - 1
            ):
                spectrum = self.stft(batch.noisy) * self.stft.compute_bandwidth_mask(
                    batch.bandwidth_hz
                )
                state = self._create_initial_state(spectrum, batch)
                spectrum = self.generator.distributed(spectrum, *state)[0]
                audio = self.stft.inverse(spectrum, batch.noisy.shape[1])
                terms, enhanced, clean = self.loss(spectrum, audio, batch.clean)
                if self.discriminator:
                    labels = self._label_pool.submit_batch(batch.clean, audio)
                    discriminator_batches.append(
                        _DiscriminatorBatch(clean.magnitude, enhanced.magnitude.detach(), labels)
                    )
                    terms["adversarial"] = self._compute_adversarial_loss(
                        self.discriminator.module, clean.magnitude, enhanced.magnitude
                    )
                self._backpropagate_terms(terms, totals)
        return discriminator_batches

    def _accumulate_discriminator_gradients(
        self,
        discriminator: OptimizedModule,
        batches: list[_DiscriminatorBatch],
        totals: dict[str, Tensor],
    ) -> None:
        for index, (clean, enhanced, pending_labels) in enumerate(batches):
            labels = self._label_pool.collect_labels(pending_labels).to(clean.device)
            with self._fabric.no_backward_sync(discriminator.distributed, index < len(batches) - 1):
                loss = compute_discriminator_loss(
                    discriminator.distributed, clean, enhanced, labels
                )
                self._backpropagate_terms({"discriminator": loss}, totals)

    def _create_initial_state(self, spectrum: Tensor, batch: Batch) -> list[Tensor]:
        names = self.model.get_state_shapes(1)
        state = dict(zip(names, self.model.create_initial_state(spectrum), strict=True))
        if "dereverb" in state:
            state["dereverb"] = batch.dereverb[:, None]
        if "level" in state:  # The sum of the frames' mean powers, and the number of frames.
            relative_power, relative_duration = batch.level_history.unbind(1)
            power = relative_power * spectrum.square().sum(2).mean((0, 2))
            frame_count = relative_duration * len(spectrum)
            state["level"] = torch.stack([power * frame_count, frame_count], 1)
        return list(state.values())

    def _compute_adversarial_loss(
        self, discriminator: nn.Module, clean: Tensor, enhanced: Tensor
    ) -> Tensor:
        """QC-GAN's equation 16. Only the generator receives its gradient."""
        discriminator.requires_grad_(False)
        with self._fabric.autocast():
            scores: Tensor = discriminator(clean, enhanced)
        discriminator.requires_grad_(True)
        return self._recipe.loss.adversarial * (scores - 1).square().mean()

    def _backpropagate_terms(self, terms: dict[str, Tensor], totals: dict[str, Tensor]) -> None:
        pass_count = self._recipe.run.accumulate
        loss = torch.stack(list(terms.values())).sum() / pass_count
        # A loss can overflow while its gradient is finite. ∞ × 0 is NaN, which reaches every rank.
        self._fabric.backward(loss * (loss.detach() * 0 + 1))
        for name, term in terms.items():
            totals[name] = totals.get(name, 0) + term.detach() / pass_count
