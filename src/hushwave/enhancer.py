"""The public API: enhancement of arrays, streams and files with a named model."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from hushwave.errors import require_extra
from hushwave.runtime.backend import Backend
from hushwave.runtime.engine import Engine
from hushwave.runtime.model_file import (
    DEFAULT_FILE_MODEL,
    DEFAULT_STREAM_MODEL,
    find_model,
    list_bundled_models,
)
from hushwave.runtime.onnx_backend import load_onnx_backend
from hushwave.runtime.samples import Audio

if TYPE_CHECKING:
    from hushwave.media.demuxing import RawPcm
    from hushwave.media.options import OnProgress

Name = str | os.PathLike[str]


def _load_backend(model: Name, device: str) -> Backend:
    if device == "cpu" and Path(model).suffix != ".safetensors":
        return load_onnx_backend(find_model(model))
    with require_extra("train"):
        from hushwave.models.batching_backend import create_inference_backend
        from hushwave.models.serialization import load_weights

    return create_inference_backend(load_weights(model)[0], device)


class Enhancer(Engine):
    """Enhances arrays, files and streams. It is thread-safe, fork-safe and picklable.

    It inherits `enhance`, `stream` and `stream_batch` from `Engine`.

    Args:
        model: A bundled model's name, a model file or a run directory, which serves every call.
            With None, arrays and files use `studio`, streams use `stream`, and each of the two is
            loaded on first use.
        threads: The number of threads that one call may use. It does not affect the output.
        max_attenuation_db: The limit of attenuation, or None for no limit.
        dereverb: The amount of reverberation to remove, from 0 to 1.
        device: "cpu" runs the ONNX model; any other PyTorch device runs the PyTorch module.

    Raises:
        HushwaveError: If a setting is out of range, or `model` cannot be loaded or does not
            support `dereverb`.
    """

    def __init__(
        self,
        model: Name | None = None,
        *,
        threads: int = 1,
        max_attenuation_db: float | None = None,
        dereverb: float = 0.0,
        device: str = "cpu",
    ) -> None:
        super().__init__(None, threads, max_attenuation_db, dereverb)
        if model is not None and model not in list_bundled_models() and os.path.exists(model):
            model = Path(model).absolute()  # An unpickled copy may have another working directory.
        self._model, self._device = model, str(device)
        self._backends: dict[Name, Backend] = {}
        if model is not None:
            self.load_backend(live=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_backends": {}}

    def _select_backend(self, live: bool) -> Backend:
        default_model = DEFAULT_STREAM_MODEL if live else DEFAULT_FILE_MODEL
        model = default_model if self._model is None else self._model
        if model not in self._backends:
            self._backends[model] = _load_backend(model, self._device)
        return self._backends[model]

    def enhance_file(
        self,
        source: Name | BinaryIO,
        destination: Name | BinaryIO,
        *,
        overwrite: bool = False,
        format: str | None = None,
        loudness_lufs: float | None = None,
        residual_output: Name | BinaryIO | None = None,
        exclude: Sequence[tuple[float, float]] = (),
        tracks: Sequence[int] = (),
        allow_loss: bool = False,
        raw: "RawPcm | None" = None,
        on_progress: "OnProgress | None" = None,
    ) -> None:
        """Enhance the audio tracks of a file, and preserve everything else in it.

        An output path appears only after the file is complete and has been compared with the
        input. Notices, such as a change of codec, go to the `hushwave` logger.

        Args:
            source: A path or a binary file. A pipe is enhanced with the model for streams.
            destination: A path or a binary file. An extension other than the input's converts.
            overwrite: Whether to replace existing files.
            format: The container to convert to, such as "flac", instead of the extension's.
            loudness_lufs: The BS.1770 integrated loudness of each enhanced track, from -60 to -5.
                The true peak is limited to -1 dBTP.
            residual_output: A path or a binary file for the input minus the enhanced audio,
                before loudness normalization. Without an extension, it is WAV.
            exclude: The (start, end) ranges, in seconds, that are not enhanced.
            tracks: The audio tracks to enhance, counting from 1. By default, all of them.
            allow_loss: Whether to accept an output that lacks a track or a tag of the input.
            raw: The format of a headerless input.
            on_progress: Called with the seconds processed and the duration (zero if unknown).

        Raises:
            HushwaveError: If the input or a setting is invalid, or the output would lose part of
                the input.
            OSError: If a file cannot be read or written, or exists and `overwrite` is false.
        """
        from hushwave.media import files  # Arrays and streams never load FFmpeg.
        from hushwave.media.options import FileOptions

        options = FileOptions(
            raw, on_progress, loudness_lufs, tuple(exclude), tuple(tracks), allow_loss
        )
        files.enhance_file(
            self,
            source,
            destination,
            options,
            overwrite=overwrite,
            format=format,
            residual_output=residual_output,
        )


def enhance(
    audio: Audio,
    rate: int,
    *,
    model: Name | None = None,
    max_attenuation_db: float | None = None,
    threads: int = 1,
    dereverb: float = 0.0,
) -> Audio:
    """Enhance a whole signal; see `Enhancer` for the settings and `Enhancer.enhance` for the rest.

    Returns:
        An array with the shape, dtype and alignment of `audio`.
    """
    enhancer = Enhancer(
        model, threads=threads, max_attenuation_db=max_attenuation_db, dereverb=dereverb
    )
    return enhancer.enhance(audio, rate)


def enhance_file(
    source: Name | BinaryIO,
    destination: Name | BinaryIO,
    *,
    model: Name | None = None,
    max_attenuation_db: float | None = None,
    threads: int = 1,
    dereverb: float = 0.0,
    overwrite: bool = False,
    format: str | None = None,
    loudness_lufs: float | None = None,
    residual_output: Name | BinaryIO | None = None,
    exclude: Sequence[tuple[float, float]] = (),
    tracks: Sequence[int] = (),
    allow_loss: bool = False,
) -> None:
    """Enhance a file; see `Enhancer` for the settings and `Enhancer.enhance_file` for the rest."""
    enhancer = Enhancer(
        model, threads=threads, max_attenuation_db=max_attenuation_db, dereverb=dereverb
    )
    enhancer.enhance_file(
        source,
        destination,
        overwrite=overwrite,
        format=format,
        loudness_lufs=loudness_lufs,
        residual_output=residual_output,
        exclude=exclude,
        tracks=tracks,
        allow_loss=allow_loss,
    )
