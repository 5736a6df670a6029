"""Model file lookup and metadata."""

import json
from dataclasses import asdict, dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from hushwave.audio import MODEL_RATE
from hushwave.errors import HushwaveError
from hushwave.runtime.framing import Framing
from hushwave.runtime.run_files import BEST_WEIGHTS, EXPORTED_MODEL

FORMAT_VERSION = 1
METADATA_KEY = "hushwave"
WEIGHTS_DIRECTORY = Path(__file__).parent.parent / "weights"
DEFAULT_FILE_MODEL = "studio"
"""The model for arrays and files when none is named."""
DEFAULT_STREAM_MODEL = "stream"
"""The model for streams, pipes and live audio when none is named."""
MAX_MODEL_BYTES = 1 << 30

_RUN_FILE_NAMES = {".onnx": EXPORTED_MODEL, ".safetensors": BEST_WEIGHTS}


@dataclass(frozen=True)
class ModelMetadata:
    """The metadata of both kinds of model file: .onnx to run, .safetensors to train further."""

    architecture: str
    options: dict[str, Any]
    framing: Framing
    facts: dict[str, Any] = field(default_factory=dict)
    """Size, training budget and scores. Informational: inference does not read them."""

    def to_metadata(self) -> dict[str, str]:
        """Return the string mapping that ONNX and safetensors files store."""
        header = {
            "format": FORMAT_VERSION,
            "sample_rate": MODEL_RATE,
            "latency_samples": self.framing.compute_latency_samples(MODEL_RATE),
        }
        return {METADATA_KEY: json.dumps(header | asdict(self))}

    @classmethod
    def from_metadata(cls, metadata: dict[str, str] | None, path: Path) -> "ModelMetadata":
        """Parse the string mapping of the model file at `path`.

        Raises:
            HushwaveError: If the metadata is missing, malformed or of another format version.
        """
        try:
            stored = json.loads((metadata or {})[METADATA_KEY])
            if stored["format"] == FORMAT_VERSION:
                framing = Framing(**stored["framing"])
                return cls(stored["architecture"], stored["options"], framing, stored["facts"])
        except (KeyError, TypeError, ValueError) as error:
            raise HushwaveError(f"{path}: not a hushwave model file") from error
        raise HushwaveError(
            f"{path}: model format {stored['format']}, but this release reads format "
            f"{FORMAT_VERSION}; upgrade hushwave"
        )


def list_bundled_models() -> list[str]:
    """Return the names of the bundled models, starting with the default models."""
    names = (path.stem for path in WEIGHTS_DIRECTORY.glob("*.onnx"))
    return sorted(
        names,
        key=lambda name: (
            name != DEFAULT_FILE_MODEL,
            not name.startswith(DEFAULT_STREAM_MODEL),
            name,
        ),
    )


def find_model(model: str | PathLike[str], suffix: str = ".onnx") -> Path:
    """Return the file with `suffix` for a bundled model's name, a run directory or a path.

    Raises:
        HushwaveError: If there is no such file, it is larger than `MAX_MODEL_BYTES`, or a run's
            export is older than its best weights.
    """
    path = _resolve_model_path(model, suffix)
    if (size := path.stat().st_size) > MAX_MODEL_BYTES:
        raise HushwaveError(
            f"{path}: {size / 2**30:.1f} GiB is too large for a model file; "
            f"the limit is {MAX_MODEL_BYTES >> 30} GiB"
        )
    return path


def _resolve_model_path(model: str | PathLike[str], suffix: str) -> Path:
    if isinstance(model, str) and model in list_bundled_models():
        return WEIGHTS_DIRECTORY / f"{model}{suffix}"
    path = Path(model)
    if path.is_file():
        return path
    model_path, weights_path = (
        path / _RUN_FILE_NAMES[suffix],
        path / _RUN_FILE_NAMES[".safetensors"],
    )
    export_mtime, weights_mtime = (
        file.stat().st_mtime if file.is_file() else 0 for file in (model_path, weights_path)
    )
    if weights_mtime > export_mtime + 2:  # Copying a directory may slightly reorder its mtimes.
        raise HushwaveError(
            f"{path}: its best weights are not exported; run `hushwave export {path}`"
        )
    if model_path.is_file():
        return model_path
    raise HushwaveError(
        f"{model}: no such model; give one of {', '.join(list_bundled_models())}, "
        f"a {suffix} file or a run directory"
    )
