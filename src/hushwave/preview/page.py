"""Enhances an excerpt, and embeds the results in the preview page.

The output is linear in the attenuation limit's dry gain, and close to linear in `dereverb`. So the
page holds three tracks (original, `dereverb` 0 and 1), and its sliders only change their gains.
"""

import base64
import html
import io
import json
from pathlib import Path
from string import Template

import numpy as np
import soundfile

from hushwave.audio import Floats
from hushwave.enhancer import Enhancer
from hushwave.errors import HushwaveError, escape_unprintable
from hushwave.media.excerpt import read_channels
from hushwave.preview.command_line import format_enhance_command
from hushwave.runtime.model_file import DEFAULT_FILE_MODEL

CONTEXT_S = 4.0
"""Audio that is enhanced on each side of the excerpt, so that the model's estimates settle."""
MIN_DURATION_S = 0.1

_ASSET_DIRECTORY = Path(__file__).parent
_SCRIPT_NAMES = ("spectrogram.js", "player.js", "controls.js")


def _enhance_excerpt(
    input_path: Path, model: str | None, start_s: float, seconds: float, threads: int
) -> tuple[Floats, int]:
    """Return the tracks, as (tracks, channels, samples), and their sample rate."""
    enhancers = [Enhancer(model, threads=threads)]
    if "dereverb" in enhancers[0].load_backend(live=False).state_shapes:
        enhancers.append(Enhancer(model, threads=threads, dereverb=1.0))
    lead_s = min(start_s, CONTEXT_S)
    audio, rate = read_channels(input_path, start_s, seconds + CONTEXT_S, lead_s)
    start = round(lead_s * rate)
    if (duration_s := (audio.shape[1] - start) / rate) < MIN_DURATION_S:
        raise HushwaveError(
            f"{input_path}: the audio lasts {start_s + duration_s:.2f} s; expected at least "
            f"{MIN_DURATION_S} s after the start of the excerpt at {start_s:g} s"
        )
    try:
        tracks = np.stack([audio, *(enhancer.enhance(audio, rate) for enhancer in enhancers)])
    except HushwaveError as error:
        raise HushwaveError(f"{input_path}: {error}") from error
    return tracks[..., start : start + round(seconds * rate)], rate


def _encode_track(track: Floats, rate: int) -> str:
    """Encode (channels, samples) as base64 FLAC. A lossy codec would add to the removed signal."""
    file = io.BytesIO()
    soundfile.write(file, track.T, rate, "PCM_16", format="FLAC")
    return base64.b64encode(file.getbuffer()).decode()


def _read_asset(name: str) -> str:
    return (_ASSET_DIRECTORY / name).read_text("utf-8")


def render_page(
    input_path: Path, *, model: str | None, start_s: float, seconds: float, threads: int = 1
) -> str:
    """Return the HTML of the preview page for an excerpt of a file's first audio track.

    Args:
        input_path: An audio or video file.
        model: A bundled name, a model file or a run directory; None selects the default for files.
        start_s: The start of the excerpt, in seconds.
        seconds: The maximum duration of the excerpt.
        threads: The number of threads for enhancement.

    Raises:
        HushwaveError: If the file or `model` is invalid, or the audio ends before the excerpt.
    """
    tracks, rate = _enhance_excerpt(input_path, model, start_s, seconds, threads)
    channel_count = tracks.shape[1]
    layout = {1: "mono", 2: "stereo"}.get(channel_count, f"{channel_count} channels, mixed to mono")
    if channel_count > 2:
        tracks = tracks.mean(1, keepdims=True)
    # Peak normalization gives quiet recordings all 16 bits, and keeps loud ones from clipping.
    scale = float(np.abs(tracks).max()) / 0.99 or 1.0
    data = {
        "rate": rate,
        "start_s": start_s,
        "scale": scale,
        "command": format_enhance_command(str(input_path), model),
        "tracks": [_encode_track(track / scale, rate) for track in tracks],
    }
    summary = (
        f"{tracks.shape[2] / rate:.3g} s excerpt · {rate / 1000:g} kHz · {layout} · "
        f"model {Path(model or DEFAULT_FILE_MODEL).name}"
    )
    return Template(_read_asset("page.html")).substitute(
        name=html.escape(escape_unprintable(input_path.name)),
        summary=html.escape(escape_unprintable(summary)),
        style=_read_asset("page.css"),
        script="\n".join(map(_read_asset, _SCRIPT_NAMES)),
        data=json.dumps(data).replace("<", r"\u003c"),  # "</script>" would end the element.
    )
