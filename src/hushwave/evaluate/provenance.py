"""The record of what an evaluation ran on: the version, and hashes of the data and the models."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from hushwave import __version__
from hushwave.evaluate.systems import EvaluationInputs, Utterance
from hushwave.runtime.model_file import find_model


@dataclass(frozen=True)
class SourceRecord:
    """The identity of a model file, or of the files that were read from a directory."""

    source: str
    """The name or path that the user gave."""
    file_count: int
    sha256: str


@dataclass(frozen=True)
class Provenance:
    version: str
    data: dict[str, SourceRecord]
    """The inputs that all systems share: `noisy`, and `clean` and `transcripts` if used."""
    systems: dict[str, SourceRecord]
    """The model file or the enhanced files of each system other than the noisy input."""
    settings: dict[str, str]
    """The options that affect the scores, such as the Whisper model."""


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _hash_listing(source: Path, digests: Mapping[str, str]) -> SourceRecord:
    """Hash the lines "DIGEST  NAME", sorted by name, which `sha256sum` would print."""
    names = sorted(digests, key=os.fsencode)
    listing = os.fsencode("".join(f"{digests[name]}  {name}\n" for name in names))
    return SourceRecord(str(source), len(names), hashlib.sha256(listing).hexdigest())


def _hash_directory(directory: Path, paths: Iterable[Path | None]) -> SourceRecord:
    digests = {path.relative_to(directory).as_posix(): _hash_file(path) for path in paths if path}
    return _hash_listing(directory, digests)


def hash_transcripts(source: Path, transcripts: Mapping[str, str]) -> SourceRecord:
    """Hash the parsed `transcripts`, by stem, so that the layout of `source` has no effect."""
    digests = {
        stem: hashlib.sha256(text.encode()).hexdigest() for stem, text in transcripts.items()
    }
    return _hash_listing(source, digests)


def record_provenance(inputs: EvaluationInputs, utterances: list[Utterance]) -> Provenance:
    """Hash every model and audio file of an evaluation."""
    data = {"noisy": _hash_directory(inputs.noisy_directory, (u.noisy_path for u in utterances))}
    if inputs.clean_directory:
        data["clean"] = _hash_directory(inputs.clean_directory, (u.clean_path for u in utterances))
    systems = {
        system: SourceRecord(model, 1, _hash_file(find_model(model)))
        for system, model in inputs.models.items()
    }
    for system, directory in inputs.enhanced_directories.items():
        systems[system] = _hash_directory(directory, (u.enhanced_paths[system] for u in utterances))
    return Provenance(__version__, data, systems, {})
