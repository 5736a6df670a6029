"""Whole runs, plain and adversarial: resuming, non-finite steps, untrusted files, several nodes."""

import json
import logging
import os
import pickle
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from support import HUSHWAVE, ROOT, make_noisy_speech, measure_level_db, run_hushwave, write_audio
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.testing import assert_close

import hushwave
from hushwave.atomic import atomic_path
from hushwave.data.corpus import Corpus
from hushwave.data.examples import Example
from hushwave.data.mixer import Mixer
from hushwave.models.serialization import load_weights
from hushwave.training import loop
from hushwave.training.recipe import load_recipe
from hushwave.training.run_directory import RunDirectory

SMALL_RUN = "[run]\nbatch = 2\ncrop_seconds = 0.5\nvalidation_examples = 1\ncheckpoint_every = 2\n"
RECIPES = {
    "plain": f'extends = "stream"\n{SMALL_RUN}steps = 120\nvalidate_every = 50\n',
    "adversarial": f'extends = "qcgan-tiny"\n{SMALL_RUN}steps = 10\nvalidate_every = 6\n'
    "[model]\nconformer_layers = 0\n",
}


@pytest.fixture(params=RECIPES)
def recipe_file(request, corpus, tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text(
        f"{RECIPES[request.param]}[data]\nspeech = '{corpus}/speech'\nnoise = '{corpus}/noise'\n"
    )
    return path


@pytest.fixture(autouse=True)
def _propagate_logs(monkeypatch):
    monkeypatch.setattr(logging.getLogger("hushwave"), "propagate", True)


def run_training(recipe_file, name="run", **run_options):
    return loop.train(load_recipe(recipe_file, {"run": run_options}), recipe_file.parent / name)


def load_checkpoint(directory):
    return torch.load(directory / "resume.pt", weights_only=True)


def load_module_weights(directory):
    return {
        name: each["weights"]
        for name, each in load_checkpoint(directory).items()
        if name in ("generator", "discriminator")
    }


@pytest.mark.slow
def test_resumed_run_matches_uninterrupted_run(recipe_file, tmp_path):
    arguments = ["train", str(recipe_file), "--threads", "1", "--out"]
    assert run_hushwave(*arguments, tmp_path / "uninterrupted").returncode == 0
    directory, saved_step = tmp_path / "interrupted", 0
    for signal_number, worker_count in ((signal.SIGKILL, "0"), (signal.SIGTERM, "1")):
        with subprocess.Popen(
            [*HUSHWAVE, *arguments, directory, "--workers", worker_count],
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as process:
            while (
                not (directory / "resume.pt").exists()
                or load_checkpoint(directory)["progress"]["step"] <= saved_step
            ):
                assert process.poll() is None, process.stderr.read()
                time.sleep(0.02)
            os.killpg(process.pid, signal_number)  # The whole group, as torchrun does.
            stderr = process.stderr.read()  # It ends only when the label workers are gone too.
        assert process.returncode == (-9 if signal_number == signal.SIGKILL else 143)
        saved_step = load_checkpoint(directory)["progress"]["step"]
    assert f"saved at step {saved_step}" in stderr
    last = run_hushwave(*arguments, directory)
    assert f"resuming from step {saved_step}" in last.stderr
    assert_close(
        load_module_weights(directory),
        load_module_weights(tmp_path / "uninterrupted"),
        rtol=0,
        atol=0,
    )
    for name in ("last.safetensors", "best.safetensors"):
        assert_close(
            load_file(directory / name),
            load_file(tmp_path / "uninterrupted" / name),
            rtol=0,
            atol=0,
        )


@pytest.mark.parametrize("recipe_file", ["plain"], indirect=True)
def test_training_restores_subnormal_arithmetic(recipe_file):
    run_training(recipe_file, steps=1)
    assert sys.float_info.min / 2 > 0


def test_start_run_removes_only_its_own_partial_files(tmp_path):
    with (
        atomic_path(tmp_path / "resume.pt") as stale_partial,
        atomic_path(tmp_path / "model.onnx") as export,
    ):
        stale_partial.touch()
        export.touch()
        RunDirectory(tmp_path, load_recipe("stream")).start_run()
        assert (stale_partial.exists(), export.exists()) == (False, True)
        stale_partial.touch()


def scale_examples(monkeypatch, is_selected, factor):
    def create_example(self, index, sample_count):
        example = original(self, index, sample_count)
        training = sample_count < 64_000
        scaled = Example(example.noisy * factor, example.clean * factor)
        return scaled if training and is_selected(index) else example

    original = Mixer.create_example
    monkeypatch.setattr(Mixer, "create_example", create_example)


def are_tensors_finite(tensors):
    return all(each.isfinite().all() for group in tensors.values() for each in group.values())


def test_silent_crops_do_not_skip_steps(recipe_file, monkeypatch, caplog):
    scale_examples(
        monkeypatch, lambda index: index < 3, 0
    )  # One whole batch, and half of the next.
    run_training(recipe_file, steps=3)
    assert "skipped" not in caplog.text
    assert are_tensors_finite(load_module_weights(recipe_file.parent / "run"))


def test_non_finite_steps_are_skipped_until_the_limit(recipe_file, monkeypatch, caplog):
    monkeypatch.setattr(loop, "MAX_CONSECUTIVE_SKIPPED_STEPS", 3)
    scale_examples(monkeypatch, lambda index: index == 2 or index >= 8, float("nan"))
    with pytest.raises(hushwave.HushwaveError, match="3 consecutive steps"):
        run_training(recipe_file)
    assert [record.args[0] for record in caplog.records if "skipped" in record.message] == [
        2,
        5,
        6,
        7,
    ]
    assert load_checkpoint(recipe_file.parent / "run")["progress"]["step"] == 6
    assert are_tensors_finite(load_module_weights(recipe_file.parent / "run"))


@pytest.mark.parametrize("recipe_file", ["plain"], indirect=True)
class TestPlain:
    @pytest.mark.slow
    def test_fine_tuned_run_exports_and_enhances(self, command, recipe_file, tmp_path):
        assert (
            command(
                "train", recipe_file, "--out", "run", "--init", "stream", "--minutes", 0.02
            ).status
            == 0
        )
        assert (
            "hushwave export"
            in command("enhance", ROOT / "examples/noisy.flac", "--model", "run").err
        )
        assert command("export", "run").status == command("inspect", "run").status == 0
        assert (
            measure_level_db(
                hushwave.enhance(make_noisy_speech(), 16_000, model=tmp_path / "run")[:8_000]
            )
            < measure_level_db(make_noisy_speech()[:8_000]) - 10
        )
        history = json.loads((tmp_path / "run/validation.json").read_text())
        before, after = (
            load_weights(each)[1].facts["training"]["steps"]
            for each in ("stream", tmp_path / "run/last.safetensors")
        )
        assert after == before + history[-1]["step"]
        assert (history[0]["step"], history[-1]["minutes"] >= 0.02) == (0, True)
        assert load_weights(tmp_path / "run")[1].facts["validation"]["pesq"] == max(
            each["pesq"] for each in history
        )
        tags = EventAccumulator(str(tmp_path / "run/logs")).Reload().Tags()
        assert ("example/enhanced" in tags["audio"], "validation/stoi" in tags["scalars"]) == (
            True,
            True,
        )
        assert load_recipe(tmp_path / "run/recipe.toml").run.init == "stream"

    def test_training_improves_si_sdr(self, recipe_file, tmp_path):
        run_training(recipe_file, steps=60, validation_examples=3)
        first, *_, last = json.loads((tmp_path / "run/validation.json").read_text())
        assert last["si_sdr"] > first["si_sdr"] + 1

    def test_accumulation_equals_a_larger_batch(self, recipe_file):
        recipe_file.write_text(
            recipe_file.read_text()
            + "[optimisation]\nfreeze_norms_after = 0\noptimizer = 'adamw'\n"
        )
        common = {"steps": 1, "precision": "float32"}
        run_training(recipe_file, "one", batch=4, **common)
        run_training(recipe_file, "two", batch=2, accumulate=2, **common)
        moments = [
            [
                each["exp_avg"]
                for each in load_checkpoint(recipe_file.parent / name)["generator"]["optimizers"][
                    0
                ]["state"].values()
            ]
            for name in ("one", "two")
        ]
        assert_close(*moments, rtol=1e-3, atol=1e-7)

    def test_early_stopping_reports_that_step_0_is_best(self, recipe_file, tmp_path, caplog):
        recipe_file.write_text(
            recipe_file.read_text() + "[optimisation]\nfreeze_norms_after = 0\nlearning_rate = 0\n"
        )
        run_training(recipe_file, validate_every=1, patience=2, select_by="loss")
        assert load_checkpoint(tmp_path / "run")["progress"]["step"] == 2
        assert "best.safetensors holds the initial weights" in caplog.text

    def test_train_refuses_to_replace_weights_without_resume_state(self, recipe_file, tmp_path):
        run_training(recipe_file, steps=1)
        (tmp_path / "run/resume.pt").unlink()
        expected = (tmp_path / "run/last.safetensors").read_bytes()
        with pytest.raises(hushwave.HushwaveError, match=r"holds weights but no resume\.pt"):
            run_training(recipe_file, steps=2)
        assert (tmp_path / "run/last.safetensors").read_bytes() == expected

    def test_run_killed_before_its_first_checkpoint_resumes(self, recipe_file, monkeypatch):
        with monkeypatch.context() as patch:
            patch.setattr(RunDirectory, "save_checkpoint", lambda *_: sys.exit())
            with pytest.raises(SystemExit):
                run_training(recipe_file, steps=1)
        run_training(recipe_file, steps=1)
        assert load_checkpoint(recipe_file.parent / "run")["progress"]["step"] == 1

    def test_weights_record_their_recipe_without_paths(self, recipe_file, corpus, tmp_path):
        run_training(recipe_file, steps=1)
        path = tmp_path / "run/last.safetensors"
        assert load_weights(path)[1].facts["recipe"]["run"]["batch"] == 2
        assert os.fsencode(corpus) not in path.read_bytes()

    def test_validation_reports_probe_conditions(self, recipe_file, tmp_path):
        run_training(recipe_file, steps=1, init="stream", validation_examples=8)
        scores = json.loads((tmp_path / "run/validation.json").read_text())[0]
        assert scores["noise_only_gain_db"] < -20 < scores["held_notes_gain_db"]
        assert scores["reverberant_pesq"] > 1

    def test_dereverberation_needs_a_model_with_that_input(self, recipe_file, tmp_path):
        with pytest.raises(hushwave.HushwaveError, match="p_dereverb must be 0"):
            loop.train(load_recipe(recipe_file, {"mixing": {"p_dereverb": 0.1}}), tmp_path / "run")

    def test_train_refuses_directory_of_another_run(self, recipe_file, tmp_path):
        run_training(recipe_file, steps=1)
        with pytest.raises(hushwave.HushwaveError, match=r"other settings \(run.seed\)"):
            run_training(recipe_file, steps=2, seed=5)
        (tmp_path / "recipe.toml").write_text("# mine")
        with pytest.raises(hushwave.HushwaveError, match="would be overwritten"):
            run_training(recipe_file, ".")

    def test_checkpoint_loading_rejects_pickle_payloads(self, recipe_file, tmp_path):
        class Payload:
            def __reduce__(self):
                return Path.touch, (tmp_path / "executed",)

        (tmp_path / "run").mkdir()
        torch.save({"format": Payload()}, tmp_path / "run/resume.pt")
        (tmp_path / "a.safetensors").write_bytes(pickle.dumps(Payload()))
        with pytest.raises(hushwave.HushwaveError, match="not a hushwave checkpoint"):
            run_training(recipe_file)
        with pytest.raises(hushwave.HushwaveError, match=r"not a \.safetensors file"):
            run_training(recipe_file, "other", init=str(tmp_path / "a.safetensors"))
        assert not (tmp_path / "executed").exists()


def test_validation_runs_first_and_reads_only_crops(recipe_file, tmp_path, monkeypatch):
    read_lengths, original = [], Corpus.read

    def read_and_record(*arguments):
        audio = original(*arguments)
        read_lengths.append(len(audio))
        return audio

    monkeypatch.setattr(Corpus, "read", read_and_record)
    directories = {"validation_speech": [str(tmp_path / "validation")]}
    write_audio(tmp_path / "validation/long.flac", 0 * make_noisy_speech(seconds=10))
    with pytest.raises(hushwave.HushwaveError, match="no validation example contains speech"):
        loop.train(load_recipe(recipe_file, {"data": directories}), tmp_path / "run")
    assert not (tmp_path / "run/resume.pt").exists()
    assert 0 < max(read_lengths) <= 4 * 16_000


@pytest.mark.parametrize("recipe_file", ["adversarial"], indirect=True)
@pytest.mark.parametrize(("scheduler", "interrupted"), [("torchrun", True), ("slurm", False)])
@pytest.mark.slow
def test_two_nodes_train_identical_weights(recipe_file, tmp_path, capfd, scheduler, interrupted):
    recipe_file.write_text(recipe_file.read_text().replace("conformer_layers = 0", ""))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nnodes=2",
        "--nproc-per-node=1",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    node = [
        Path(__file__).with_name("distributed_node.py"),
        "train",
        recipe_file,
        "--out",
        "run",
        "--steps",
        "9" if interrupted else "3",
        "--threads",
        "1",
    ]
    environment = os.environ | {
        "GLOO_SOCKET_IFNAME": "lo",
        "LAST_STEP": "3" if interrupted else "0",
    }
    if scheduler == "torchrun":
        launches = [([*launcher, f"--node-rank={rank}"], {}) for rank in range(2)]
    else:  # The variables of `srun -n 2`, which sets no SLURM_NTASKS_PER_NODE.
        environment |= {"SLURM_NTASKS": "2", "SLURM_NNODES": "1", "SLURM_NODEID": "0"}
        environment |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
        launches = [
            ([sys.executable], dict.fromkeys(("SLURM_PROCID", "SLURM_LOCALID", "RANK"), str(rank)))
            for rank in range(2)
        ]
    nodes = [
        subprocess.Popen([*prefix, *node], cwd=tmp_path, env=environment | variables)
        for prefix, variables in launches
    ]
    try:
        assert [each.wait(300) != 0 for each in nodes] == [interrupted] * 2
    finally:
        for each in nodes:
            each.terminate()
    assert not re.search(r"(torch\.distributed|c10d).* is deprecated", capfd.readouterr().err)
    assert torch.load(tmp_path / "run/resume.pt")["progress"]["step"] == 3
    first, second = (torch.load(tmp_path / f"rank{rank}.pt") for rank in range(2))
    assert sorted(first["examples"] + second["examples"]) == list(range(12))
    assert first["steps"] == second["steps"] == [True] * 3
    assert_close(first["weights"], second["weights"], rtol=0, atol=0)
    assert not torch.equal(first["weights"][0], first["start"][0])
    assert not torch.equal(first["weights"][-1], first["start"][-1])
