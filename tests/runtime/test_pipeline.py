"""Model calls on a thread pool."""

import subprocess
import sys
import threading

import numpy as np
import pytest
from support import ROOT, SEGMENTED, GainBackend, make_noisy_speech

import hushwave
from hushwave.runtime.channel_model import SequentialModel, create_channel_model
from hushwave.runtime.engine import Engine


@pytest.mark.parametrize(("model", "channels"), [("stream", 1), ("stream", 3), ("qcgan-tiny", 1)])
def test_output_is_independent_of_thread_count(model, channels):
    audio = np.stack([make_noisy_speech(48_000, 8, seed) for seed in range(channels)])
    single, threaded = (hushwave.Enhancer(model, threads=threads) for threads in (1, 3))
    np.testing.assert_array_equal(threaded.enhance(audio, 48_000), single.enhance(audio, 48_000))
    np.testing.assert_array_equal(
        *(each.stream(48_000, channels).push(audio[:, :100_000]) for each in (threaded, single))
    )


def test_segments_with_unknown_state_run_in_order():
    audio = make_noisy_speech(seconds=3)
    expected, actual = (
        Engine(GainBackend(SEGMENTED, [1, 0.5, 0.2]), threads).enhance(audio, 16_000)
        for threads in (1, 3)
    )
    np.testing.assert_array_equal(actual, expected)


def test_independent_segments_run_concurrently_with_bounded_read_ahead():
    barrier = threading.Barrier(2, timeout=30)

    class PairedBackend:
        """An identity model whose calls return only when two are in progress."""

        framing = SEGMENTED
        min_concurrent_calls = 1

        def __init__(self):
            self.state_shapes = {"level": (1, 2)}

        def create_runner(self, noisy, enhanced, *, live, state=None):
            enhanced[...] = noisy
            return lambda frame_count: barrier.wait()

    pipeline = Engine(PairedBackend(), threads=2).create_pipeline(16_000)
    step_samples = (SEGMENTED.segment_frames - SEGMENTED.overlap_frames) * SEGMENTED.hop_samples
    audio = make_noisy_speech(seconds=(20 * step_samples + 800) / 16_000)[None]  # 20 segments.
    assert 16 * step_samples < pipeline.push(audio).shape[1] < 18 * step_samples


def test_precomputed_level_state_matches_the_model():
    backend = hushwave.Enhancer("qcgan-tiny").load_backend(live=False)
    independent = create_channel_model(backend, 150, False, {})
    sequential = SequentialModel(backend, 150, False, {})
    assert not isinstance(independent, SequentialModel)
    rng = np.random.default_rng(0)
    for scale in (1, 30, 0, 0.1):
        noisy = scale * rng.standard_normal((20, 300), np.float32).view(np.complex64)
        noisy[:3] = 0
        np.testing.assert_allclose(
            independent.enhance(noisy), sequential.enhance(noisy), atol=1e-4 * scale
        )


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads ru_maxrss in KiB")
@pytest.mark.parametrize(("model", "repeat_count"), [("stream", 100), ("qcgan-tiny", 12)])
def test_resident_memory_is_constant_over_time(model, repeat_count):
    script = f"""
import resource, soundfile, hushwave
audio, rate = soundfile.read({str(ROOT / "examples/noisy.flac")!r}, dtype="float32")
pipeline = hushwave.Enhancer({model!r}, threads=2).create_pipeline(rate)
for count in (3, {repeat_count}):
    for _ in range(count):
        pipeline.push(audio[None])
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""
    # A shell in between keeps the child from inheriting the peak of this process.
    command = ["sh", "-c", '"$0" -c "$1"; exit', sys.executable, script]
    early_kib, late_kib = map(int, subprocess.check_output(command).split())
    assert late_kib - early_kib < 15_000


@pytest.mark.parametrize("sample_count", [150, 5_000])
def test_interleaved_memory_layout_gives_the_same_output(sample_count):
    audio = np.stack([make_noisy_speech(seed=seed)[:sample_count] for seed in range(2)])
    engine = Engine(GainBackend(SEGMENTED))
    np.testing.assert_array_equal(
        engine.enhance(np.asfortranarray(audio), 16_000), engine.enhance(audio, 16_000)
    )
