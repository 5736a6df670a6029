"""`hushwave live` through a real PulseAudio server, between two of its null sinks."""

import io
import os
import subprocess
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest
from support import (
    HUSHWAVE,
    load_speech,
    make_noisy_speech,
    measure_level_db,
    measure_snr_db,
    require_executable,
    run_hushwave,
    write_audio,
)

from hushwave import HushwaveError
from hushwave.cli.audio_callback import DuplexCallback
from hushwave.runtime.engine import Engine
from hushwave.runtime.framing import Framing


@pytest.fixture
def pulse_environment(tmp_path_factory):
    home = tmp_path_factory.mktemp("pulse")
    socket = home / "socket"
    environment = os.environ | {
        "HOME": str(home),
        "XDG_RUNTIME_DIR": str(home),
        "PULSE_SERVER": f"unix:{socket}",
        "PULSE_SOURCE": "room.monitor",
        "PULSE_SINK": "call",
    }
    modules = [
        f"module-null-sink sink_name={name} rate=48000 channels=1 norewinds=1"
        for name in ("room", "call")
    ]
    modules.append(f"module-native-protocol-unix socket={socket} auth-anonymous=1")
    arguments = [
        "pulseaudio",
        "-n",
        "--exit-idle-time=-1",
        *(f"--load={module}" for module in modules),
    ]
    with subprocess.Popen(arguments, env=environment, stderr=subprocess.DEVNULL) as daemon:
        deadline = time.monotonic() + 30
        while not socket.exists():
            assert time.monotonic() < deadline
            assert daemon.poll() is None
            time.sleep(0.05)
        yield environment
        daemon.terminate()


def compute_envelope(audio):
    return np.sqrt(np.square(audio[: len(audio) // 960 * 960]).reshape(-1, 960).mean(1))


@pytest.mark.slow
@require_executable("pulseaudio")
def test_live_enhances_input_device_into_output_device(pulse_environment, tmp_path):
    assert "pulse" in run_hushwave("live", "--list", env=pulse_environment).stdout
    write_audio(tmp_path / "noisy.wav", make_noisy_speech(48_000), 48_000)
    record = (
        "parec --device=call.monitor --format=float32le --rate=48000 --channels=1 --latency-msec=50"
    )
    arguments = [*HUSHWAVE, "live", "-i", "pulse", "-o", "pulse", "--buffer-ms", "200"]
    with (
        (tmp_path / "recording").open("wb") as file,
        subprocess.Popen(record.split(), env=pulse_environment, stdout=file) as recorder,
        subprocess.Popen(
            arguments, env=pulse_environment, stderr=subprocess.PIPE, text=True
        ) as live,
    ):
        try:
            assert "latency" in live.stderr.readline()
            subprocess.run(
                ["paplay", "--device=room", tmp_path / "noisy.wav"],
                env=pulse_environment,
                check=True,
                timeout=60,
            )
            time.sleep(1)
        finally:
            live.terminate()
            recorder.terminate()
        assert "dropouts" in live.stderr.read()
    assert live.returncode == 0

    recorded, clean = (
        compute_envelope(np.fromfile(tmp_path / "recording", np.float32)),
        compute_envelope(load_speech(48_000)),
    )
    start = int(np.correlate(recorded, clean, "valid").argmax())
    recorded = recorded[start : start + len(clean)]
    assert measure_snr_db(clean, recorded) > 8
    assert (
        measure_level_db(recorded[5:25])
        < measure_level_db(compute_envelope(make_noisy_speech(48_000))[5:25]) - 15
    )


def test_callback_rejects_non_causal_model():
    class SegmentedBackend:
        framing = Framing(400, 100, "hann", 201, 320, 32)

    with pytest.raises(HushwaveError, match="not causal"):
        DuplexCallback(Engine(SegmentedBackend()), 48_000, 1)


def test_callback_counts_nan_block_as_one_dropout(enhancer):
    callback, output_block = DuplexCallback(enhancer, 16_000, 1), np.empty((16_000, 1), np.float32)
    callback(np.full_like(output_block, np.nan), output_block, 16_000, None, None)
    callback(make_noisy_speech(seconds=1)[:, None], output_block, 16_000, None, None)
    assert (callback.dropout_count, callback.sample_count) == (1, 32_000)
    assert callback.pop_peaks_db()[1] == pytest.approx(20 * np.log10(np.abs(output_block).max()))


def test_list_escapes_device_names_that_stdout_cannot_encode(command, monkeypatch):
    stdout = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    monkeypatch.setitem(sys.modules, "sounddevice", SimpleNamespace(query_devices=lambda: "麦 é"))
    monkeypatch.setattr(sys, "stdout", stdout)
    assert command("live", "--list").status == 0
    assert stdout.buffer.getvalue().strip() == b"\\u9ea6 \xe9"
