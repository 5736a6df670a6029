"""Test signals, measurements and subprocess helpers."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr

from hushwave.runtime.framing import Framing
from hushwave.runtime.model_file import list_bundled_models

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared" / "data"
HUSHWAVE = [sys.executable, "-m", "hushwave"]

require_shared_data = pytest.mark.skipif(not SHARED.is_dir(), reason="needs ../shared/data")

# `qcgan-base` has the framing and the architecture of `qcgan-tiny`, at nine times the cost.
FAST_MODELS = [name for name in list_bundled_models() if name != "qcgan-base"]

CAUSAL = Framing(512, 256, "sqrt-hann", 256)
LOW_LATENCY = Framing(512, 128, "sqrt-hann", 256, synthesis_samples=256)
SEGMENTED = Framing(400, 100, "hann", 201, segment_frames=40, overlap_frames=8)


class GainBackend:
    """A fake model that multiplies the frames of each call by the next of `gains`."""

    min_concurrent_calls = 1

    def __init__(self, framing, gains=(1,)):
        self.framing, self.gains = framing, gains
        self.state_shapes = {"call_count": (1,)}
        self.frame_count = 0

    def __deepcopy__(self, memo):
        return self

    def create_runner(self, noisy, enhanced, *, live, state=None):
        call_count = np.array((state or {}).get("call_count", [0]), np.float32)

        def run_model(frame_count):
            gain = self.gains[int(call_count[0]) % len(self.gains)]
            enhanced[:frame_count] = noisy[:frame_count] * gain
            call_count[0] += 1
            self.frame_count += frame_count

        run_model.get_state = lambda: {"call_count": call_count.copy()}
        return run_model


def require_executable(program):
    """Skip unless `program` is on the PATH. In CI, the test fails instead."""
    return pytest.mark.skipif(
        not shutil.which(program) and not os.environ.get("CI"), reason=f"needs {program}"
    )


def require_node_modules(directory):
    """Skip unless `npm install` has run in `directory`. In CI, the test fails instead."""
    return pytest.mark.skipif(
        not (directory / "node_modules").exists() and not os.environ.get("CI"),
        reason=f"needs npm install in {directory.relative_to(ROOT)}",
    )


@cache
def _read_speech(rate):
    audio, file_rate = soundfile.read(ROOT / "examples" / "speech.flac", dtype="float32")
    return soxr.resample(audio, file_rate, rate)


def load_speech(rate=16_000, seconds=None):
    """0.6 s of silence, then two sentences, looped or cut to `seconds`."""
    return np.resize(
        _read_speech(rate), len(_read_speech(rate)) if seconds is None else round(seconds * rate)
    )


def make_pink_noise(sample_count, rate=16_000, seed=0):
    """Return pink noise at unit RMS."""
    white = np.fft.rfft(np.random.default_rng(seed).standard_normal(max(sample_count, 2)))
    pink = np.fft.irfft(
        white / np.sqrt(np.fft.rfftfreq(max(sample_count, 2), 1 / rate) + 50), max(sample_count, 2)
    )
    return (pink / pink.std()).astype(np.float32)[:sample_count]


def make_hum(samples, rate, frequency_hz, harmonics=range(1, 11)):
    """Harmonics with amplitudes 1/k, at unit RMS. `frequency_hz` may have one value per sample."""
    phase = 2 * np.pi * np.cumsum(np.broadcast_to(frequency_hz, samples), dtype=float) / rate
    hum = sum(np.cos(k * phase + k * k) / k for k in harmonics)
    return (hum / hum.std()).astype(np.float32)


def add_noise(clean, rate=16_000, snr_db=5, seed=0):
    return clean + make_pink_noise(len(clean), rate, seed) * np.float32(
        _read_speech(rate).std() * 10 ** (-snr_db / 20)
    )


def make_noisy_speech(rate=16_000, seconds=None, seed=0):
    return add_noise(load_speech(rate, seconds), rate, seed=seed)


def measure_level_db(audio):
    return 10 * np.log10(np.mean(np.square(audio, dtype=np.float64)) + 1e-30)


def measure_snr_db(reference, audio):
    return measure_level_db(reference) - measure_level_db(audio - reference)


def apply_bandpass(audio, rate, low_hz, high_hz):
    hz = np.fft.rfftfreq(len(audio), 1 / rate)
    return np.fft.irfft(np.fft.rfft(audio) * ((hz >= low_hz) & (hz <= high_hz)), len(audio)).astype(
        np.float32
    )


def estimate_delay_samples(reference, audio):
    """Return the delay of `audio` relative to `reference`, by cross-correlation."""
    size = 2 * max(len(reference), len(audio))
    peak_index = int(
        np.fft.irfft(np.fft.rfft(audio, size) * np.fft.rfft(reference, size).conj()).argmax()
    )
    return peak_index if peak_index < size // 2 else peak_index - size


def write_audio(path, audio, rate=16_000, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, np.asarray(audio).T, rate, **options)
    return path


def run_ffmpeg(*arguments):
    return subprocess.run(
        ["ffmpeg", "-v", "error", "-y", *map(str, arguments)], check=True, capture_output=True
    ).stdout


def run_ffprobe(path):
    command = [
        "ffprobe",
        "-v",
        "error",
        "-of",
        "json",
        "-show_format",
        "-show_streams",
        "-show_chapters",
        path,
    ]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def decode_audio(path, track=0):
    """Decode to (channels, samples) with the FFmpeg executable, independently of the product."""
    channels = [
        stream for stream in run_ffprobe(path)["streams"] if stream["codec_type"] == "audio"
    ][track]["channels"]
    data = run_ffmpeg("-i", path, "-map", f"0:a:{track}", "-f", "f32le", "-")
    return np.frombuffer(data, np.float32).reshape(-1, channels).T


def run_hushwave(*arguments, **options):
    """Run the CLI in a subprocess."""
    options = {"capture_output": True, "text": True, "timeout": 600} | options
    return subprocess.run([*HUSHWAVE, *map(str, arguments)], check=False, **options)


@contextmanager
def open_browser_page(*flags, **page_options):
    """Yield a Playwright page in headless Chromium, and fail on any uncaught script error."""
    playwright = pytest.importorskip("playwright.sync_api")
    offline_flags = [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--disable-quic",
    ]
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=shutil.which("chromium"), args=[*offline_flags, *flags]
        )
        page, page_errors = browser.new_page(**page_options), []
        page.on("pageerror", lambda error: page_errors.append(error))
        yield page
        assert not page_errors


def measure_loudness(path):
    """Return the integrated loudness in LUFS and the true peak in dBTP, as FFmpeg measures them."""
    command = ["ffmpeg", "-i", path, "-af", "ebur128=peak=true:framelog=verbose", "-f", "null", "-"]
    words = (
        subprocess.run(command, check=True, capture_output=True)
        .stderr.split(b"Summary:")[-1]
        .split()
    )
    return float(words[words.index(b"I:") + 1]), float(words[words.index(b"Peak:") + 1])
