"""Matching the files of two directories by name."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import PurePath

from hushwave.audio import OUTPUT_STEM_SUFFIX
from hushwave.errors import HushwaveError


def _normalize_name(name: str) -> str:
    stem = PurePath(name).with_suffix("").as_posix().removesuffix(OUTPUT_STEM_SUFFIX)
    return unicodedata.normalize("NFC", stem).casefold()


def _extract_dns_file_id(name: str) -> str:
    match = re.search(r"fileid_\d+$", _normalize_name(name))
    return match[0] if match else name


# From the strictest to the loosest: the first that finds exactly one candidate decides.
_KEY_FUNCTIONS: tuple[Callable[[str], str], ...] = (
    lambda name: name,
    lambda name: str(PurePath(name).with_suffix("")),
    _normalize_name,
    lambda name: _normalize_name(PurePath(name).name),
    _extract_dns_file_id,
)


def format_name_list(names: Iterable[str], max_count: int = 5) -> str:
    """Join the first `max_count` sorted names, for a one-line message."""
    sorted_names = sorted(names)
    remainder = (
        f" and {len(sorted_names) - max_count} remainder" if len(sorted_names) > max_count else ""
    )
    return ", ".join(sorted_names[:max_count]) + remainder


def match_names(names: Sequence[str], candidates: Sequence[str], directory: object) -> list[int]:
    """Return the index of each name's match in `candidates`, the relative paths in `directory`.

    Extension, letter case, a `.clean` suffix and subdirectories may differ, if unambiguous.
    """
    matches: dict[str, int] = {}
    for key in _KEY_FUNCTIONS:
        if len(matches) == len(names):
            break
        matched_indices, names_by_key, indices_by_key = (
            set(matches.values()),
            defaultdict(list),
            defaultdict(list),
        )
        for name in names:
            if name not in matches:
                names_by_key[key(name)].append(name)
        for index, candidate in enumerate(candidates):
            if index not in matched_indices:
                indices_by_key[key(candidate)].append(index)
        for common_key in names_by_key.keys() & indices_by_key.keys():
            if len(names_by_key[common_key]) > 1 or len(indices_by_key[common_key]) > 1:
                listed = format_name_list(candidates[index] for index in indices_by_key[common_key])
                raise HushwaveError(
                    f"{directory}: ambiguous match for "
                    f"{format_name_list(names_by_key[common_key])}; candidates: {listed}"
                )
            matches[names_by_key[common_key][0]] = indices_by_key[common_key][0]
    if missing := [name for name in names if name not in matches]:
        raise HushwaveError(f"{directory}: no match for {format_name_list(missing)}")
    return [matches[name] for name in names]
