"""Model weights as .safetensors files, which describe their model and contain no code."""

from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from hushwave.atomic import write_atomically
from hushwave.config import parse_config
from hushwave.errors import HushwaveError
from hushwave.models.base import SpectralModel
from hushwave.models.registry import ARCHITECTURES, build_model, get_architecture_name
from hushwave.runtime.model_file import ModelMetadata, find_model


def build_metadata(model: SpectralModel, facts: dict[str, Any]) -> ModelMetadata:
    """Describe `model` for a model file. `facts` holds informational fields, such as scores."""
    return ModelMetadata(get_architecture_name(model), asdict(model.options), model.framing, facts)


def save_weights(model: SpectralModel, path: Path, facts: dict[str, Any]) -> None:
    """Write the state dict and the metadata of `model` to `path`, atomically."""
    tensors = {
        name: tensor.detach().cpu().contiguous() for name, tensor in model.state_dict().items()
    }
    write_atomically(
        path, safetensors.torch.save(tensors, build_metadata(model, facts).to_metadata())
    )


def load_weights(source: str | PathLike[str]) -> tuple[SpectralModel, ModelMetadata]:
    """Load a model in evaluation mode, with its metadata.

    Args:
        source: A bundled model name, a run directory or a .safetensors file.

    Raises:
        HushwaveError: If the file is missing or invalid, or its architecture is not installed.
    """
    path = find_model(source, ".safetensors")
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = ModelMetadata.from_metadata(file.metadata(), path)
        tensors = safetensors.torch.load_file(path)
    except safetensors.SafetensorError as error:
        raise HushwaveError(f"{path}: not a .safetensors file ({error})") from error
    if metadata.architecture not in ARCHITECTURES:
        raise HushwaveError(
            f"{path}: unknown architecture {metadata.architecture!r}; install the package that "
            "provides it, or upgrade hushwave"
        )
    options = parse_config(
        ARCHITECTURES[metadata.architecture].options_type, metadata.options, f"{path}: model"
    )
    with torch.random.fork_rng(devices=[]):  # Loading must not advance the caller's generator.
        model = build_model(metadata.architecture, options)
    try:
        model.load_state_dict(tensors)
    except RuntimeError as error:
        raise HushwaveError(f"{path}: {' '.join(str(error).split())}") from error
    return model.eval(), metadata
