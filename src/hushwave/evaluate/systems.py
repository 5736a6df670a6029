"""The systems under evaluation, matched file by file: noisy input, models and enhanced files."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath

import numpy as np

from hushwave.audio import MODEL_RATE, Floats
from hushwave.data.audio_io import list_audio_files, read_audio, read_mono, resample_to_model_rate
from hushwave.data.name_matching import format_name_list, match_names
from hushwave.enhancer import Enhancer
from hushwave.errors import HushwaveError

NOISY = "noisy"
"""The name of the system that leaves its input unprocessed."""

_LENGTH_TOLERANCE_SECONDS, _LENGTH_TOLERANCE_FRACTION = 0.5, 0.05
"""Codec delay and framing stay within one of these. A larger difference means another recording."""


@dataclass(frozen=True)
class Utterance:
    """One noisy file, with its reference and the source of each system's estimate."""

    stem: str
    """The path relative to the noisy directory, without the extension."""
    clean_path: Path | None
    noisy_path: Path
    models: dict[str, str]
    """The model to run, by system."""
    enhanced_paths: dict[str, Path]
    """The file to read, by system."""

    def load_signals(self) -> tuple[Floats | None, dict[str, Floats]]:
        """Return the reference and each system's estimate: (samples,) at 16 kHz, of equal length.

        Raises:
            HushwaveError: If a file is unreadable, or its duration differs from the reference's.
        """
        clean = read_mono(self.clean_path) if self.clean_path else None
        noisy, sample_rate = read_audio(self.noisy_path)
        estimates = {NOISY: resample_to_model_rate(noisy, sample_rate)}
        for system, model in self.models.items():
            enhanced = Enhancer(model).enhance(noisy, sample_rate)
            estimates[system] = resample_to_model_rate(enhanced, sample_rate)
        estimates |= {system: read_mono(path) for system, path in self.enhanced_paths.items()}

        length = len(estimates[NOISY] if clean is None else clean)
        tolerance = max(_LENGTH_TOLERANCE_SECONDS * MODEL_RATE, _LENGTH_TOLERANCE_FRACTION * length)
        for system, estimate in estimates.items():
            if abs(len(estimate) - length) > tolerance:
                raise HushwaveError(
                    f"{self.enhanced_paths.get(system, self.noisy_path)}: the duration is "
                    f"{len(estimate) / MODEL_RATE:.2f} s; expected {length / MODEL_RATE:.2f} s, "
                    f"as in {self.clean_path or self.noisy_path}"
                )
            estimates[system] = np.pad(estimate[:length], (0, max(length - len(estimate), 0)))
        return clean, estimates


def _list_relative_paths(directory: Path) -> list[str]:
    names = [Path(path).relative_to(directory).as_posix() for path in list_audio_files(directory)]
    if not names:
        raise HushwaveError(f"{directory}: no audio files in this directory")
    return names


def _match_files(names: list[str], candidates: list[str], directory: Path) -> list[Path]:
    return [directory / candidates[index] for index in match_names(names, candidates, directory)]


def _assign_system_names(sources: Sequence[str]) -> list[str]:
    """Name each model or directory by its last path component, or in full if that is not unique."""
    short_names = [PurePath(source).name.removesuffix(".onnx") or source for source in sources]
    counts = Counter([NOISY, *short_names])
    names: list[str] = []
    for source, short_name in zip(sources, short_names, strict=True):
        name = short_name if counts[short_name] == 1 else source
        while name in (NOISY, *names):
            name += "'"
        names.append(name)
    return names


@dataclass(frozen=True)
class EvaluationInputs:
    """The directories and the models of an evaluation."""

    clean_directory: Path | None
    noisy_directory: Path
    models: dict[str, str]
    """A bundled name, model file or run directory, by system."""
    enhanced_directories: dict[str, Path]
    """By system."""

    @classmethod
    def from_sources(
        cls,
        clean_directory: Path | None,
        noisy_directory: Path,
        models: Sequence[str],
        enhanced_directories: Sequence[Path],
    ) -> "EvaluationInputs":
        """Give each model and each enhanced directory a unique system name."""
        systems = _assign_system_names([*models, *map(str, enhanced_directories)])
        return cls(
            clean_directory,
            noisy_directory,
            dict(zip(systems[: len(models)], models, strict=True)),
            dict(zip(systems[len(models) :], enhanced_directories, strict=True)),
        )

    def resolve_baseline(self, name: str) -> str:
        """Return the system that `name` refers to, by its system name or its path.

        Raises:
            HushwaveError: If no system has that name or path.
        """
        sources = {NOISY: self.noisy_directory, **self.models, **self.enhanced_directories}
        if name in sources:
            return name
        for system, source in sources.items():
            if PurePath(source) == PurePath(name):
                return system
        raise HushwaveError(f"baseline is {name}; expected one of {', '.join(sources)}")

    def find_utterances(self) -> list[Utterance]:
        """Return one utterance for each noisy file.

        Raises:
            HushwaveError: If a model cannot be loaded, or a file has no unambiguous match.
        """
        names = _list_relative_paths(self.noisy_directory)
        stems = [PurePath(name).with_suffix("").as_posix() for name in names]
        counts = Counter(stems)
        if duplicates := [n for n, stem in zip(names, stems, strict=True) if counts[stem] > 1]:
            raise HushwaveError(
                f"{self.noisy_directory}: {format_name_list(duplicates)} differ only in extension; "
                "keep one of each"
            )
        for model in self.models.values():
            Enhancer(model)  # Report an invalid model now, not from a worker.
        clean_paths = self._match_references(names)
        enhanced_paths = {
            system: _match_files(names, _list_relative_paths(directory), directory)
            for system, directory in self.enhanced_directories.items()
        }
        return [
            Utterance(
                stem,
                clean_paths[index],
                self.noisy_directory / names[index],
                self.models,
                {system: paths[index] for system, paths in enhanced_paths.items()},
            )
            for index, stem in enumerate(stems)
        ]

    def _match_references(self, names: list[str]) -> Sequence[Path | None]:
        if self.clean_directory is None:
            return [None] * len(names)
        candidates = _list_relative_paths(self.clean_directory)
        paths = _match_files(names, candidates, self.clean_directory)
        if unmatched := {self.clean_directory / name for name in candidates} - set(paths):
            raise HushwaveError(
                f"{self.noisy_directory}: no match for {format_name_list(map(str, unmatched))}"
            )
        return paths
