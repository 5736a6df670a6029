"""The architectures that recipes and model files can name: built in, or from other packages."""

from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass
from importlib.metadata import entry_points
from typing import Any, NamedTuple

from hushwave.errors import HushwaveError
from hushwave.models.base import SpectralModel
from hushwave.models.dphnet.network import Dphnet, DphnetOptions
from hushwave.models.qcgan.generator import QcganGenerator, QcganOptions
from hushwave.models.stream_net import StreamNet, StreamOptions
from hushwave.models.studio.network import StudioNet, StudioOptions

ENTRY_POINT_GROUP = "hushwave.architectures"


class Architecture(NamedTuple):
    """What an entry point of `ENTRY_POINT_GROUP` refers to."""

    model_type: type[SpectralModel]
    options_type: type[Any]
    """The dataclass of the recipe's `[model]` table, which is the constructor's one argument."""


_BUILT_IN = {
    "stream": Architecture(StreamNet, StreamOptions),
    "studio": Architecture(StudioNet, StudioOptions),
    "qcgan": Architecture(QcganGenerator, QcganOptions),
    "dphnet": Architecture(Dphnet, DphnetOptions),
}


class _Registry(Mapping[str, Architecture]):
    """Imports an entry point only when it is looked up. Built-in names take precedence."""

    def __init__(self) -> None:
        self.loaded = dict(_BUILT_IN)

    def __getitem__(self, name: str) -> Architecture:
        if name not in self.loaded:
            self.loaded[name] = _load_entry_point(name)
        return self.loaded[name]

    def __contains__(self, name: object) -> bool:
        return name in self.loaded or name in entry_points(group=ENTRY_POINT_GROUP).names

    def __iter__(self) -> Iterator[str]:
        return iter(sorted({*self.loaded, *entry_points(group=ENTRY_POINT_GROUP).names}))

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _load_entry_point(name: str) -> Architecture:
    entry_point = entry_points(group=ENTRY_POINT_GROUP)[name]
    prefix = f"architecture {name!r} ({entry_point.value})"
    try:
        architecture = entry_point.load()
    except (ImportError, AttributeError) as error:
        raise HushwaveError(f"{prefix} cannot be imported: {error}") from error
    if not (isinstance(architecture, Architecture) and is_dataclass(architecture.options_type)):
        raise HushwaveError(f"{prefix} is not an Architecture(model class, options dataclass)")
    return architecture


ARCHITECTURES = _Registry()
"""Every architecture by name. Looking up an invalid entry point raises `HushwaveError`."""


def build_model(architecture: str, options: Any) -> SpectralModel:
    """Return a newly initialized model, given an instance of the architecture's `options_type`."""
    return ARCHITECTURES[architecture].model_type(options)  # type: ignore[call-arg]


def get_architecture_name(model: SpectralModel) -> str:
    """Return the name of the architecture whose class is exactly that of `model`.

    Raises:
        HushwaveError: If the class is not registered.
    """
    for name in (*ARCHITECTURES.loaded, *ARCHITECTURES):  # Import entry points only if needed.
        if ARCHITECTURES[name].model_type is type(model):
            return name
    raise HushwaveError(
        f"{type(model).__name__} is not registered in the entry-point group {ENTRY_POINT_GROUP}"
    )
