"""Mapping the input files and directories of `hushwave enhance` to output paths."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hushwave.audio import OUTPUT_STEM_SUFFIX
from hushwave.errors import HushwaveError
from hushwave.media.demuxing import contains_audio
from hushwave.media.formats import MEDIA_SUFFIXES, RAW_SUFFIXES


@dataclass(frozen=True)
class Job:
    """One input and its output. `explicit` is false for a file found in a directory."""

    source: Path
    destination: Path
    explicit: bool


@dataclass
class Plan:
    """The jobs to run, and the inputs that need none.

    Attributes:
        done_count: The inputs whose output already exists.
        skipped_count: The hidden and non-media files found in directories.
        errors: The inputs that cannot be processed.
        is_batch: Whether there is a directory or more than one input.
    """

    jobs: list[Job] = field(default_factory=list)
    done_count: int = 0
    skipped_count: int = 0
    errors: list[Exception] = field(default_factory=list)
    is_batch: bool = False


def plan_jobs(
    inputs: Sequence[Path],
    output: Path | None,
    *,
    into_directory: bool,
    overwrite: bool,
    raw: bool = False,
) -> Plan:
    """Assign an output to every input file.

    Args:
        inputs: Files and directories.
        output: A file, or a directory in which to mirror the inputs. With None, each output is
            NAME.clean.EXT beside its input.
        into_directory: Whether `output` is a directory even for one input file.
        overwrite: Whether to include inputs of a batch whose output exists.
        raw: Whether the inputs are headerless PCM, which only a suffix can identify.

    Raises:
        HushwaveError: If `output` must be a directory but is a file.
    """
    plan = Plan(is_batch=len(inputs) > 1 or any(map(os.path.isdir, inputs)))
    into_directory = output is not None and (into_directory or plan.is_batch or output.is_dir())
    if into_directory and output and output.is_file():
        raise HushwaveError(f"{output}: is a file, but these inputs need an output directory")
    jobs_by_destination: dict[str, dict[str, Job]] = defaultdict(dict)
    for path in inputs:
        explicit = not path.is_dir()
        sources = [path] if explicit else list(_find_media_files(path, output, raw, plan))
        if not sources:
            plan.errors.append(HushwaveError(f"{path}: no audio or video files in this directory"))
        keeps_name = explicit or (len(inputs) > 1 and path.name not in ("", ".."))
        for source in sources:
            destination = output or source.with_name(
                source.stem + OUTPUT_STEM_SUFFIX + source.suffix
            )
            if output and into_directory:
                destination = output / source.relative_to(path.parent if keeps_name else path)
            job = Job(source, destination, explicit)
            jobs_by_destination[os.path.realpath(destination)][os.path.realpath(source)] = job

    real_sources = {path for jobs in jobs_by_destination.values() for path in jobs}
    for real_destination, jobs in jobs_by_destination.items():
        (real_source, job), *collisions = jobs.items()
        in_place = real_source == real_destination
        is_previous_output = (
            job.source.stem.endswith(OUTPUT_STEM_SUFFIX) and real_source in jobs_by_destination
        )
        if collisions:
            names = " and ".join(str(each.source) for each in jobs.values())
            plan.errors.append(HushwaveError(f"{names} would both become {job.destination}"))
        elif is_previous_output and not in_place:  # Matched by a pattern such as *.wav.
            continue
        elif real_destination in real_sources and not in_place and output:
            plan.errors.append(
                HushwaveError(f"{job.source} would replace the input {job.destination}")
            )
        elif plan.is_batch and not overwrite and not in_place and job.destination.exists():
            plan.done_count += 1
        else:
            plan.jobs.append(job)
    return plan


def _is_media_file(path: Path, raw: bool) -> bool:
    """Content decides. A media suffix also counts, so that a corrupt file is reported."""
    if path.exists() and not path.is_file():  # Reading a named pipe would block.
        return False
    suffix = path.suffix.lower()
    if raw and suffix in RAW_SUFFIXES:
        return True
    if suffix in MEDIA_SUFFIXES and suffix not in (".ts", ".mts"):  # Those are also TypeScript.
        return True
    try:
        with path.open("rb") as file:
            return not raw and contains_audio(file)
    except OSError:
        return path.exists()  # Its job reports why it cannot be read.


def _find_media_files(
    directory: Path, output: Path | None, raw: bool, plan: Plan
) -> Iterator[Path]:
    """Yield the media files below `directory`, following symbolic links without cycles."""
    visited = {os.path.realpath(path) for path in (directory, output) if path}
    for parent, subdirectories, names in os.walk(
        directory, onerror=plan.errors.append, followlinks=True
    ):
        # Real directories first: a link to one of them is then the duplicate.
        candidates = sorted(
            (os.path.islink(os.path.join(parent, name)), name) for name in subdirectories
        )
        subdirectories.clear()
        for _, name in candidates:
            real_path = os.path.realpath(os.path.join(parent, name))
            is_ancestor = Path(os.path.realpath(parent)).is_relative_to(real_path)
            if not (name.startswith(".") or real_path in visited or is_ancestor):
                visited.add(real_path)
                subdirectories.append(name)
        existing_names = set(names)
        for name in sorted(names):
            stem, suffix = os.path.splitext(name)
            if stem.endswith(OUTPUT_STEM_SUFFIX) or suffix == OUTPUT_STEM_SUFFIX:
                input_name = "".join(name.rsplit(OUTPUT_STEM_SUFFIX, 1))
                if input_name in existing_names:  # The output of a previous run.
                    continue
            if not name.startswith(".") and _is_media_file(Path(parent, name), raw):
                yield Path(parent, name)
            else:
                plan.skipped_count += 1
