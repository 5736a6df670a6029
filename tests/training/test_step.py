from copy import deepcopy

import pytest
import torch
from torch.testing import assert_close

from hushwave.models.registry import build_model
from hushwave.training.batches import Batch
from hushwave.training.launcher import launch_fabric
from hushwave.training.recipe import load_recipe
from hushwave.training.step import TrainingStep

require_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


def create_step(device, name="stream", **options):
    recipe = load_recipe(name, {"optimisation": {"warmup_steps": 0}})
    torch.manual_seed(0)
    model = build_model(recipe.architecture, recipe.model)
    return TrainingStep(launch_fabric(device, "float32", None), recipe, model, 0, **options)


def create_batch(seed, sample_count=4_000, gain=1):
    clean, noise = torch.randn(2, 2, sample_count, generator=torch.Generator().manual_seed(seed))
    return Batch(
        gain * (clean + noise), clean, torch.zeros(2), torch.full([2], 8e3), torch.ones(2, 2)
    )


def copy_state(step):
    state = step.generator.state_dict()
    return deepcopy([state["weights"], *(optimizer["state"] for optimizer in state["optimizers"])])


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=require_cuda)])
def test_non_finite_step_changes_no_state(device):
    step = create_step(device)
    for index in range(3):  # On CUDA, the third step captures the graph.
        assert step.read_terms(step.run([create_batch(index)], index, 0))
    expected = copy_state(step)

    assert step.read_terms(step.run([create_batch(3, gain=torch.nan)], 3, 0)) is None

    assert_close(copy_state(step), expected, rtol=0, atol=0)
    assert step.read_terms(step.run([create_batch(4)], 4, 0))


@pytest.mark.parametrize("name", ["stream", "studio", "qcgan-tiny-fast"])
def test_step_reads_no_tensor_values_on_the_host(name):
    step, batch = create_step("cpu", name), create_batch(0, 1_600)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        step.run([batch], 0, 0)
    reads = [event for event in profile.events() if event.name in ("aten::item", "aten::nonzero")]
    # Inside the CPU's fused AdamW and batch norm, reading a value is not a synchronization.
    assert [event.name for event in reads if not is_inside_operator(event)] == []
    assert len(profile.events()) > 100


def is_inside_operator(event):
    while event := event.cpu_parent:
        if event.name.startswith(("aten::", "Optimizer.step#AdamW")):
            return True
    return False


@require_cuda
def test_cuda_graphs_match_eager_steps():
    """Two shapes, a decaying learning rate and freezing norms: four graphs in one memory pool."""
    losses = []
    for eager in (True, False):
        step = create_step("cuda", eager=eager)
        results = [
            step.run([create_batch(index, 4_000 + 2_000 * (index % 2))], index, 0.6 + index / 50)
            for index in range(20)
        ]
        losses.append([step.read_terms(result)["magnitude"] for result in results])
    assert losses[1] == pytest.approx(losses[0], rel=0.02)  # TF32 rounding accumulates.
