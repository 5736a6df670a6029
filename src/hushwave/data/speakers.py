"""Speaker identification by the conventions of public corpora."""

import csv
import re
from pathlib import Path, PurePath

_SPEAKER_PATTERN = re.compile(
    r"(p\d{3})_\d{3}"  # VCTK and VoiceBank: p232_001
    r"|(\d+)-\d+-\d{4}$"  # LibriSpeech: speaker-chapter-utterance
    r"|book_.*_(reader_\d+)"  # DNS read speech
)


class SpeakerResolver:
    """Resolves a file's speaker from Common Voice's table, its file name or its directory.

    Any other top-level file counts as a separate speaker.
    """

    def __init__(self, directory: Path) -> None:
        self._speakers_by_file: dict[str, str] = {}
        for pattern in (
            "validated.tsv",
            "*/validated.tsv",
            "*/*/validated.tsv",
            "../validated.tsv",
        ):
            for table in directory.glob(pattern):
                with table.open(encoding="utf-8-sig", newline="") as lines:
                    rows = csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE)
                    if {"path", "client_id"} <= set(rows.fieldnames or ()):
                        self._speakers_by_file |= {row["path"]: row["client_id"] for row in rows}

    def __call__(self, relative_path: PurePath) -> str:
        if relative_path.name in self._speakers_by_file:
            return self._speakers_by_file[relative_path.name]
        if match := _SPEAKER_PATTERN.match(relative_path.stem):
            return match[match.lastindex or 0]
        return relative_path.parent.as_posix() if relative_path.parent.name else relative_path.name
