"""Validation and conversion of audio arrays: limits, layouts and sample types."""

import math
import os
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hushwave.audio import Floats
from hushwave.errors import HushwaveError

Audio = NDArray[Any]
PcmBytes = bytes | bytearray | memoryview

MIN_RATE, MAX_RATE = 4_000, 384_000
MAX_CHANNELS = 64
FLOAT32 = np.dtype(np.float32)

MAX_ENERGY = 1e28  # Beyond this a frame's power spectrum would overflow float32.


def check_format(rate: float, channels: int) -> None:
    """Raise `HushwaveError` if the sample rate or the channel count is out of range."""
    if not isinstance(rate, Real) or not MIN_RATE <= rate <= MAX_RATE:
        raise HushwaveError(f"sample rate is {rate!r}; expected {MIN_RATE} to {MAX_RATE} Hz")
    if not isinstance(channels, int | np.integer) or not 1 <= channels <= MAX_CHANNELS:
        raise HushwaveError(f"audio has {channels!r} channels; expected 1 to {MAX_CHANNELS}")


def to_array(audio: Any) -> Audio:
    """Return `audio` as an array; raise `HushwaveError` if it is a path or bytes."""
    if isinstance(audio, str | os.PathLike):
        raise HushwaveError(
            f"audio is the path {os.fspath(audio)!r}; expected an array, so call enhance_file"
        )
    if isinstance(audio, bytes | bytearray):
        raise HushwaveError(
            "audio is bytes; expected an array: np.frombuffer(audio, np.int16) for raw PCM, "
            "or call enhance_file(io.BytesIO(audio), ...) for the content of a file"
        )
    return np.asarray(audio)


def count_channels(audio: Audio) -> int:
    """Return the channel count of (samples,) or (channels, samples), or raise `HushwaveError`."""
    if audio.ndim not in (1, 2):
        raise HushwaveError(
            f"audio has shape {audio.shape}; expected (samples,) or (channels, samples)"
        )
    channels = 1 if audio.ndim == 1 else len(audio)
    if channels > MAX_CHANNELS:
        hint = ", so pass audio.T" if audio.shape[1] <= MAX_CHANNELS else ""
        raise HushwaveError(
            f"audio has {channels} channels, and the limit is {MAX_CHANNELS}; "
            f"expected (channels, samples){hint}"
        )
    return channels


def convert_to_float32(audio: Audio) -> Floats:
    """Convert to float32 with full scale at 1.0; raise `HushwaveError` for an unsupported dtype."""
    if audio.dtype.kind == "i" and audio.itemsize in (2, 4):
        return np.multiply(audio, 2.0 ** (1 - 8 * audio.itemsize), dtype=np.float32)
    if audio.dtype.kind != "f":
        raise HushwaveError(f"audio is {audio.dtype}; expected float32, float64, int16 or int32")
    with np.errstate(over="ignore"):
        return audio.astype(np.float32, copy=False)


def to_float(audio: Audio) -> Floats:
    """Like `convert_to_float32`, but also raise `HushwaveError` for non-finite samples."""
    if audio.dtype is not FLOAT32:
        is_integer, audio = audio.dtype.kind == "i", convert_to_float32(audio)
        if is_integer:
            return audio
    flat = audio if audio.ndim == 1 else audio.ravel("K")  # Interleaved channels need no copy.
    if not float(np.vdot(flat, flat)) < MAX_ENERGY:
        raise HushwaveError("audio contains NaN, infinity or samples too large for float32 spectra")
    return audio


def from_float(audio: Floats, dtype: np.dtype[Any]) -> Audio:
    """Convert to `dtype`. Integer samples are rounded, and saturate instead of wrapping."""
    if dtype.kind == "f":
        return audio.astype(dtype, copy=False)
    full_scale = 2.0 ** (8 * dtype.itemsize - 1)
    # Float32 represents every integer only up to 2²⁴.
    scaled = np.multiply(audio, full_scale, dtype=np.float32 if dtype.itemsize == 2 else np.float64)
    np.rint(scaled, out=scaled).clip(-full_scale, full_scale - 1, out=scaled)
    return scaled.astype(dtype)


def decode_pcm16(data: PcmBytes, channels: int) -> Floats:
    """Convert interleaved 16-bit little-endian PCM to float32 (channels, samples).

    Raises:
        HushwaveError: If `data` is not a whole number of samples for each channel.
    """
    if isinstance(data, memoryview):
        if data.format not in ("B", "b", "c", "h"):
            raise HushwaveError(f"block is a memoryview of format {data.format!r}; expected PCM16")
        data = data.tobytes()
    if len(data) % (2 * channels):
        raise HushwaveError(
            f"block has {len(data)} bytes; expected a multiple of {2 * channels} for 16-bit PCM "
            f"with {channels} channel(s)"
        )
    return to_float(np.frombuffer(data, "<i2").reshape(-1, channels).T)


def encode_pcm16(audio: Floats) -> bytes:
    """Convert (samples,) or (channels, samples) to interleaved 16-bit little-endian PCM."""
    return from_float(audio, np.dtype("<i2")).T.tobytes()


def check_model_output(values: Audio) -> None:
    """Raise `HushwaveError` if a model's output contains NaN or infinity."""
    if not math.isfinite(np.vdot(values, values).real):
        raise HushwaveError("the model returned NaN or infinity; its weights are probably corrupt")
