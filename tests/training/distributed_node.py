"""Runs the command as one rank, and saves the examples that it read and its weights.

Rank 1 gets silent examples, and receives SIGTERM during step LAST_STEP.
"""

import os
import signal

import torch

from hushwave.cli import main
from hushwave.data.examples import Example
from hushwave.data.mixer import Mixer
from hushwave.training.step import TrainingStep

if __name__ == "__main__":
    rank = int(os.environ["RANK"])
    record = {"examples": [], "steps": []}
    original_create_example, original_run = Mixer.create_example, TrainingStep.run

    def create_example(self, index, sample_count):
        example = original_create_example(self, index, sample_count)
        if sample_count < 64_000:  # Not validation.
            record["examples"].append(index)
        silent = Example(0 * example.noisy, 0 * example.clean)
        return silent if rank == 1 and index < 7 else example

    def copy_weights(step):
        modules = [optimized.module for optimized in step.optimized_modules.values()]
        return [weight.detach().clone() for module in modules for weight in module.parameters()]

    def run_step(self, *arguments):
        record.setdefault("start", copy_weights(self))
        result = original_run(self, *arguments)
        record["steps"].append(self.read_terms(result) is not None)
        torch.save(record | {"weights": copy_weights(self)}, f"rank{rank}.pt")
        if rank == 1 and len(record["steps"]) == int(os.environ["LAST_STEP"]):
            signal.raise_signal(signal.SIGTERM)
        return result

    Mixer.create_example, TrainingStep.run = create_example, run_step
    main()
