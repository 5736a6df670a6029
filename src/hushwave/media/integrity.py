"""Detection of truncated files, which FFmpeg reads without an error."""

from typing import BinaryIO

from hushwave.errors import HushwaveError
from hushwave.media.byte_io import read_range

TAG_SIGNATURES = (b"ID3", b"TAG", b"APETAGEX", b"LYRICS")
"""The first bytes of the blocks that taggers append to a file of any format."""

_MP3_SAMPLE_RATES = (44_100, 48_000, 32_000)
MP3_KILOBITS = {
    "MPEG-1": (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0),
    "MPEG-2": (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0),
}


def make_corrupt_input_error(cause: str) -> HushwaveError:
    """Return an error with `cause` and the command that recovers the readable audio."""
    return HushwaveError(
        f"{cause}; to recover the readable audio, convert it first: ffmpeg -i FILE saved.wav"
    )


def check_not_truncated(declared_end: int, size: int) -> None:
    """Raise `HushwaveError` if a structure ends at an offset beyond the file's `size`."""
    if declared_end > size:
        raise make_corrupt_input_error(
            f"truncated: at least {declared_end - size} bytes are missing at the end"
        )


def find_matroska_end(file: BinaryIO) -> int:
    """Return the declared end offset of the Matroska segment, or 0 if it declares none."""
    head = read_range(file, 0, 256)
    start = head.find(b"\x18\x53\x80\x67") + 4
    if start < 4 or start == len(head) or not head[start]:
        return 0
    width = 9 - head[start].bit_length()  # The leading zeros give the byte count of the size.
    unknown_size = 2 ** (7 * width) - 1  # Written by browsers.
    size = int.from_bytes(head[start : start + width]) & unknown_size
    return 0 if size == unknown_size else start + width + size


def is_mp3_frame_truncated(frame: bytes) -> bool:
    """Return whether `frame` is shorter than its header declares. The decoder would pad it."""
    if len(frame) < 4 or frame[0] != 0xFF or frame[1] & 0xE6 != 0xE2 or frame[2] & 0x0C == 0x0C:
        return False
    version = frame[1] >> 3 & 3  # 3 is MPEG-1, 2 is MPEG-2, and 0 is MPEG-2.5.
    sample_rate = _MP3_SAMPLE_RATES[frame[2] >> 2 & 3] // {3: 1, 2: 2}.get(version, 4)
    sample_count, table = (1_152, "MPEG-1") if version == 3 else (576, "MPEG-2")
    bit_rate = 1_000 * MP3_KILOBITS[table][frame[2] >> 4]
    return len(frame) < sample_count * bit_rate // 8 // sample_rate
