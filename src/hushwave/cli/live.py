"""`hushwave live`."""

import signal
import sys
import time
from contextlib import suppress
from typing import Any

import click

from hushwave import Enhancer
from hushwave.cli import options
from hushwave.cli.audio_callback import DuplexCallback
from hushwave.errors import HushwaveError, require_extra

_DEVICE_HELP = "A number or part of a name from --list. Default: the system's."


@click.command()
@click.option("-i", "--input", metavar="DEVICE", help=_DEVICE_HELP)
@click.option("-o", "--output", metavar="DEVICE", help=_DEVICE_HELP)
@click.option("--list", "list_devices", is_flag=True, help="List the devices, and exit.")
@options.max_attenuation
@options.model
@click.option("--rate", default=48_000, metavar="HZ", show_default=True)
@click.option("--channels", default=1, show_default=True)
@click.option(
    "--buffer-ms",
    default=32,
    type=click.FloatRange(1, 2_000),
    show_default=True,
    metavar="MS",
    help="The device buffer duration. Increase it if there are dropouts.",
)
@click.option("--seconds", type=float, help="Stop after this duration. Default: at Ctrl-C.")
def live(
    input: str | None,
    output: str | None,
    list_devices: bool,
    max_attenuation: float | None,
    model: str | None,
    rate: int,
    channels: int,
    buffer_ms: float,
    seconds: float | None,
) -> None:
    """Enhance a microphone's signal into an output device. Loudspeakers cause feedback."""
    callback = DuplexCallback(Enhancer(model, max_attenuation_db=max_attenuation), rate, channels)
    try:
        with require_extra("live"):
            import sounddevice
    except OSError as error:
        raise HushwaveError(
            "PortAudio is missing; on Debian or Ubuntu, apt install libportaudio2"
        ) from error
    if list_devices:
        listing = str(sounddevice.query_devices() or "no audio devices")
        encoding = sys.stdout.encoding  # It may lack characters of a device's name.
        print(listing.encode(encoding, "backslashreplace").decode(encoding))
        return

    devices = [int(name) if name and name.isdigit() else name for name in (input, output)]
    try:
        duplex = sounddevice.Stream(
            rate,
            device=devices,
            channels=channels,
            dtype="float32",
            latency=buffer_ms / 1000,
            callback=callback,
        )
    except (sounddevice.PortAudioError, ValueError) as error:
        raise HushwaveError(
            f"cannot open the audio devices: {' '.join(str(error).split())}; see --list"
        ) from error
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with duplex, suppress(KeyboardInterrupt):
        _monitor_stream(duplex, callback, seconds)
    print(
        "\r\x1b[K" * sys.stderr.isatty()
        + f"{callback.sample_count / rate:.1f} s enhanced, {callback.dropout_count} dropouts",
        file=sys.stderr,
    )


def _monitor_stream(duplex: Any, callback: DuplexCallback, seconds: float | None) -> None:
    rate = callback.stream.rate
    model_ms, devices_ms = 1000 * callback.stream.latency_samples / rate, 1000 * sum(duplex.latency)
    print(
        f"latency {model_ms + devices_ms:.0f} ms ({model_ms:.0f} model, {devices_ms:.0f} devices)",
        file=sys.stderr,
    )
    while seconds is None or callback.sample_count < seconds * rate:
        if not duplex.active:
            raise HushwaveError("the audio device stopped; was it unplugged?")
        time.sleep(0.1)
        if sys.stderr.isatty():
            meters = [
                f"{'█' * round(min(max(db + 70, 0), 70) / 5):·<14} {db:4.0f} dB"
                for db in callback.pop_peaks_db()
            ]
            print(
                f"\rin {meters[0]}   out {meters[1]}   dropouts {callback.dropout_count}",
                end="",
                file=sys.stderr,
                flush=True,
            )
