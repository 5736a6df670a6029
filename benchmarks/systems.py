"""Jobs that run hushwave or a peer on `seconds` of audio, each through its usual interface.

Each library is imported by the function that needs it, so that it adds nothing to the peak memory
of the others.
"""

import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.inputs import add_hum, make_audio
from benchmarks.measure import Job, Measurement

BLOCK_MS = 16
_MAX_LIVE_LATENCY_SAMPLES = 1_600  # 100 ms at 16 kHz.


def list_models() -> list[str]:
    from hushwave.runtime.model_file import list_bundled_models

    return list_bundled_models()


def list_live_models() -> list[str]:
    """Return the bundled models whose latency suits live audio."""
    import hushwave

    return [
        model
        for model in list_models()
        if hushwave.Enhancer(model).stream(16_000).latency_samples <= _MAX_LIVE_LATENCY_SAMPLES
    ]


def split_blocks(audio: np.ndarray, sample_rate: int) -> list[np.ndarray]:
    block_samples = sample_rate * BLOCK_MS // 1_000
    return np.split(audio, range(block_samples, audio.shape[-1], block_samples), axis=-1)


def create_array_job(model: str | None, seconds: float, sample_rate: int = 16_000) -> Job:
    """Enhance a whole array with `model`, or with the default model if it is None."""
    import hushwave

    enhancer = hushwave.Enhancer(model) if model else hushwave.Enhancer()
    enhancer.enhance(make_audio(1, sample_rate), sample_rate)  # Loads the model.
    return partial(enhancer.enhance, make_audio(seconds, sample_rate), sample_rate)


def create_stream_job(
    model: str, seconds: float, *, hum: bool = False
) -> Callable[[], list[float]]:
    """Push blocks of `BLOCK_MS`. The job returns a timestamp for each push."""
    import hushwave

    push = hushwave.Enhancer(model).stream(16_000).push
    audio = make_audio(seconds)
    blocks = split_blocks(add_hum(audio, 16_000) if hum else audio, 16_000)

    def push_blocks() -> list[float]:
        timestamps = []
        for block in blocks:
            push(block)
            timestamps.append(time.perf_counter())
        return timestamps

    return push_blocks


def create_stream_batch_job(model: str, seconds: float, stream_count: int) -> Job:
    """Process `stream_count` streams of `seconds` each, in blocks of `BLOCK_MS`."""
    import hushwave

    process = hushwave.Enhancer(model).stream_batch(16_000, stream_count).process
    audio = make_audio(seconds, 16_000, stream_count).reshape(stream_count, -1)
    blocks = split_blocks(audio, 16_000)

    def process_blocks() -> None:
        for block in blocks:
            process(block)

    return process_blocks


def create_fastenhancer_job(seconds: float) -> Job:
    """The job includes loading the model, so `seconds` should be about 120."""
    import decibri

    audio = make_audio(seconds)

    def enhance() -> None:
        for _ in decibri.File.buffer(
            audio, input_rate=16_000, dtype="float32", as_ndarray=True, denoise="fastenhancer-t"
        ):
            pass

    return enhance


def create_rnnoise_job(seconds: float) -> Job:
    from pyrnnoise import rnnoise

    frames = (make_audio(seconds, 48_000) * 32_767).astype(np.int16).reshape(-1, rnnoise.FRAME_SIZE)

    def enhance() -> None:
        state = rnnoise.create()
        for frame in frames:
            rnnoise.process_mono_frame(state, frame)
        rnnoise.destroy(state)

    return enhance


def create_noisereduce_job(seconds: float) -> Job:
    import noisereduce

    return partial(noisereduce.reduce_noise, make_audio(seconds), 16_000)


@contextmanager
def open_deepfilternet_job(seconds: float) -> Iterator[Callable[[], Measurement]]:
    """Start the DeepFilterNet3 worker on the caller's cores, and yield a job that runs it once."""
    script = Path(__file__).with_name("deepfilternet_worker.py")
    with tempfile.NamedTemporaryFile(suffix=".npy") as file:
        np.save(file.name, make_audio(seconds, 48_000))
        # `uv run`, which `make bench` uses, sets UV to its own path.
        command = [os.environ.get("UV", "uv"), "run", "--quiet", "--script", script, file.name]
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as worker:

            def enhance() -> Measurement:
                print(file=worker.stdin, flush=True)
                if not (line := worker.stdout.readline()):
                    raise subprocess.CalledProcessError(worker.wait(), command)
                return Measurement(*map(float, line.split()))

            yield enhance
