"""Reference transcripts, in the formats that speech corpora use."""

import csv
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path, PurePath
from typing import Any

from hushwave.data.audio_io import SUFFIXES
from hushwave.data.name_matching import format_name_list
from hushwave.errors import HushwaveError

_DELIMITERS = "\t|;,"
_SEPARATOR_PATTERN = re.compile(rf"[\s{_DELIMITERS}]")
_EXTRA_COLUMN_PATTERN = re.compile(r'[\t|]|"[,;]\S')
_MAX_HEADER_LINE = 10
_TEXT_COLUMNS = ("text", "sentence", "transcript", "transcription", "wrd", "words")
"""The names of the text column, in order of preference."""
_NAME_COLUMN_PATTERN = re.compile(r"(?:(?:audio|file|wav|utt|utterance|id|name|path)[ _-]?)+")


@dataclass(frozen=True)
class _Header:
    line_number: int
    delimiter: str
    columns: list[str]


def _normalize_name(name: str) -> str:
    name = unicodedata.normalize("NFC", name).strip().strip('"').casefold().replace("\\", "/")
    return name.rsplit(".", 1)[0] if PurePath(name).suffix in SUFFIXES else name


def _read_lines(path: Path) -> list[str]:
    try:
        return path.read_text(encoding="utf-8-sig").splitlines(keepends=True)
    except UnicodeDecodeError as error:
        raise HushwaveError(f"{path}: not UTF-8 text; save it as UTF-8") from error


def _find_header(lines: list[str], names: set[str]) -> _Header | None:
    """Return the first line that has the name of a text or file column, and none of `names`."""
    numbered_lines = enumerate(lines[:_MAX_HEADER_LINE], 1)
    for (line_number, line), delimiter in product(numbered_lines, _DELIMITERS + " "):
        columns = [
            _normalize_name(cell) for cell in line.rstrip().rstrip(delimiter).split(delimiter)
        ]
        has_text = any(column in _TEXT_COLUMNS for column in columns)
        has_name = bool(_NAME_COLUMN_PATTERN.fullmatch(columns[0]))
        if delimiter == " ":  # Prose has spaces too, and two such columns parse as NAME TEXT.
            is_header = has_text and has_name and len(line.split()) > 2
        else:
            is_header = has_text or has_name
        if is_header and len(columns) > 1 and names.isdisjoint(columns):
            return _Header(line_number, delimiter, columns)
    return None


def _find_text_column(path: Path, header: _Header) -> int:
    if header.delimiter == " ":
        raise HushwaveError(
            f"{path}: the columns in line {header.line_number} are separated by spaces; "
            "expected tabs, commas, semicolons or |"
        )
    for name in _TEXT_COLUMNS:
        if name in header.columns:
            return header.columns.index(name)
    if len(header.columns) == 2:
        return 1
    raise HushwaveError(
        f"{path}: the header in line {header.line_number} has the columns "
        f"{', '.join(header.columns)}; rename the transcript's column to text"
    )


def _parse_table(
    path: Path, lines: list[str], header: _Header, names: set[str]
) -> list[tuple[str, str]]:
    """Return the (name, text) of each row that refers to one of `names`."""
    text_index, column_count = _find_text_column(path, header), len(header.columns)
    quoting: Any = csv.QUOTE_NONE if header.delimiter in "\t|" else csv.QUOTE_MINIMAL
    body = lines[header.line_number :]
    reader = csv.reader(body, delimiter=header.delimiter, quoting=quoting, skipinitialspace=True)
    matches_by_column = defaultdict(list)
    for row in reader:
        if len(row) <= text_index:
            continue
        text = row[text_index]
        if any(cell.strip() for cell in row[column_count:]):  # The text has unquoted delimiters.
            if text_index < column_count - 1:
                raise HushwaveError(
                    f"{path}: line {header.line_number + reader.line_num} has {len(row)} columns; "
                    f"expected {column_count}, so put its text in quotes"
                )
            text = body[reader.line_num - 1].split(header.delimiter, text_index)[-1]
        for index, cell in enumerate(row[:column_count]):
            if index != text_index and (name := _normalize_name(cell)) in names:
                matches_by_column[index].append((name, text.strip().strip('"')))

    # A duration or a speaker ID can equal a numeric file name, so only one column supplies names.
    def rank_column(index: int) -> tuple[int, bool]:
        name_count = len({name for name, _ in matches_by_column[index]})
        return name_count, bool(_NAME_COLUMN_PATTERN.fullmatch(header.columns[index]))

    return matches_by_column[max(sorted(matches_by_column), key=rank_column, default=0)]


def _parse_list(path: Path, lines: list[str], names: set[str]) -> Iterator[tuple[str, str]]:
    """Yield the (name, text) of each line of the form NAME TEXT that refers to one of `names`."""
    for line_number, line in enumerate(lines, 1):
        # The longest name matches: "take 1 hello" refers to "take 1", not to "take".
        ends = [match.start() for match in _SEPARATOR_PATTERN.finditer(line + " ")]
        if end := max((end for end in ends if _normalize_name(line[:end]) in names), default=0):
            text = line[end:].strip(f' \r\n{_DELIMITERS}"')
            delimiter = line[end:].lstrip(" ")[:1]
            # In prose a space follows a comma or a semicolon; between CSV fields it does not.
            has_csv_fields = (
                delimiter in (",", ";")
                and not line[end:].lstrip(" ,;").startswith('"')
                and re.search(rf"{delimiter}\S", text)
            )
            if has_csv_fields or _EXTRA_COLUMN_PATTERN.search(text):
                raise HushwaveError(
                    f"{path}: line {line_number} has several columns; add a header line that "
                    "names the transcript's column text"
                )
            yield _normalize_name(line[:end]), text


def _parse_file(path: Path, names: set[str]) -> list[tuple[str, str]]:
    lines = _read_lines(path)
    header = _find_header(lines, names)
    try:
        entries = _parse_table(path, lines, header, names) if header else []
    except csv.Error as error:
        raise HushwaveError(f"{path}: invalid CSV: {error}") from error
    return entries or list(_parse_list(path, lines, names))  # Prose can resemble a header.


def read_transcripts(source: Path, stems: Sequence[str]) -> dict[str, str]:
    """Return the reference text for each stem. Lines that refer to no stem are ignored.

    Args:
        source: A table with a header, a file with lines of NAME TEXT, or a directory. A directory
            contains NAME.txt files, or files of the other two kinds, as in LibriSpeech.
        stems: The paths of the audio files, relative and without extensions.

    Raises:
        HushwaveError: If the columns are ambiguous, or a stem has no transcript or several.
    """
    names = {_normalize_name(name) for stem in stems for name in (stem, PurePath(stem).name)}
    texts_by_name: dict[str, set[str]] = defaultdict(set)
    for path in sorted(source.rglob("[!.]*.txt")) if source.is_dir() else [source]:
        if source.is_dir() and _normalize_name(path.stem) in names:
            text = "".join(_read_lines(path))
            relative_stem = path.relative_to(source).with_suffix("").as_posix()
            entries = [(_normalize_name(name), text) for name in (path.stem, relative_stem)]
        else:
            entries = _parse_file(path, names)
        for name, text in entries:
            texts_by_name[name].add(" ".join(text.split()))

    candidates = {
        stem: texts_by_name[_normalize_name(stem)]
        or texts_by_name[_normalize_name(PurePath(stem).name)]
        for stem in stems
    }
    if missing := [stem for stem, texts in candidates.items() if not texts]:
        raise HushwaveError(
            f"{source}: no transcript for {format_name_list(missing)}; expected lines of NAME TEXT"
        )
    if conflicting := [stem for stem, texts in candidates.items() if len(texts) > 1]:
        raise HushwaveError(
            f"{source}: conflicting transcripts for {format_name_list(conflicting)}"
        )
    return {stem: next(iter(texts)) for stem, texts in candidates.items()}
