"""The containers that are read and written, and the audio codecs of each."""

from dataclasses import dataclass, replace

from hushwave.errors import HushwaveError

TIMESTAMPED_DEMUXERS = ("mov", "matroska", "mpegts", "mpeg", "flv", "asf", "nut", "wtv", "rm")
"""Containers that store packet timestamps. In the others, time is the sample count."""


@dataclass(frozen=True)
class Format:
    """An output container.

    Attributes:
        muxer: FFmpeg's muxer name.
        demuxer: FFmpeg's demuxer name, which identifies the container family.
        codecs: The audio codecs in order of preference. A track keeps a codec that is listed.
        video: Whether it stores video, subtitle and data tracks.
        cover: Whether it stores cover art.
        variant: The MP4 major brand, or "m2ts" for 192-byte transport stream packets.
    """

    muxer: str
    demuxer: str
    codecs: tuple[str, ...]
    video: bool = False
    cover: bool = False
    variant: str = ""

    @property
    def timestamped(self) -> bool:
        return self.demuxer in TIMESTAMPED_DEMUXERS

    @property
    def single_track(self) -> bool:
        return not (self.timestamped or self.video)


def _make_format(name: str, *codecs: str, video: bool = False, cover: bool = False) -> Format:
    return Format(name, name, codecs, video, cover)


_LOSSY = ("aac", "mp3", "opus", "ac3", "eac3")
_PCM_BE = ("pcm_s16be", "pcm_s24be", "pcm_s32be")
_PCM_LE = ("pcm_s16le", "pcm_s24le", "pcm_s32le", "pcm_f32le", "pcm_f64le", "pcm_u8")
_G711 = ("pcm_mulaw", "pcm_alaw")
_WAV = _make_format("wav", *_PCM_LE, *_G711)
_AIFF = _make_format("aiff", *_PCM_BE)
_OGG = _make_format("ogg", "vorbis", "opus", "flac", cover=True)
_MP4 = Format("mp4", "mov", (*_LOSSY, "alac", "flac"), video=True, cover=True)
_M4A = Format("mp4", "mov", ("aac", "alac"), cover=True, variant="M4A ")
_3GP = Format("3gp", "mov", ("aac",), video=True)
_MKV = _make_format(
    "matroska", *_LOSSY, "vorbis", "flac", *_PCM_LE, *_PCM_BE, video=True, cover=True
)
_WEBM = Format("webm", "matroska", ("opus", "vorbis"), video=True)
_TS = _make_format("mpegts", *_LOSSY, "mp2", video=True)
_M2TS = replace(_TS, codecs=("ac3", "eac3", "pcm_bluray"), variant="m2ts")
_MPEG = Format("vob", "mpeg", ("mp2", "ac3", "mp3", "pcm_dvd"), video=True)
_ASF = _make_format("asf", "wmav2", "wmav1", *_PCM_LE[:2], video=True)

FORMATS = {
    **dict.fromkeys((".wav", ".bwf", ".rf64"), _WAV),
    ".w64": _make_format("w64", *_WAV.codecs),
    ".flac": _make_format("flac", "flac", cover=True),
    **dict.fromkeys((".aiff", ".aif", ".aifc"), _AIFF),
    ".caf": _make_format("caf", "pcm_s16le", "pcm_s24le", "pcm_f32le", "alac"),
    ".au": _make_format("au", *_PCM_BE, *_G711),
    ".wv": _make_format("wv", "wavpack"),
    ".tta": _make_format("tta", "tta"),
    ".mp3": _make_format("mp3", "mp3", cover=True),
    ".mp2": Format("mp2", "mp3", ("mp2",)),
    ".aac": Format("adts", "aac", ("aac",)),
    ".ac3": _make_format("ac3", "ac3"),
    **dict.fromkeys((".eac3", ".ec3"), _make_format("eac3", "eac3")),
    **dict.fromkeys((".ogg", ".oga"), _OGG),
    ".opus": replace(_OGG, codecs=("opus",)),
    ".ogv": replace(_OGG, video=True),
    **dict.fromkeys((".mp4", ".m4v"), _MP4),
    **dict.fromkeys((".m4a", ".m4r"), _M4A),
    ".m4b": replace(_M4A, variant="M4B "),
    ".3gp": _3GP,
    ".3ga": replace(_3GP, video=False),
    ".3g2": replace(_3GP, muxer="3g2"),
    ".mov": _make_format("mov", "aac", "alac", "ac3", *_PCM_LE[:4], *_PCM_BE, video=True),
    ".mkv": _MKV,
    ".mka": replace(_MKV, codecs=("flac", *_MKV.codecs), video=False),
    ".webm": _WEBM,
    ".weba": replace(_WEBM, video=False),
    ".avi": _make_format("avi", "mp3", "aac", "ac3", *_PCM_LE[:2], video=True),
    ".ts": _TS,
    **dict.fromkeys((".m2ts", ".mts"), _M2TS),
    **dict.fromkeys((".mpg", ".mpeg", ".vob"), _MPEG),
    ".mxf": _make_format("mxf", *_PCM_LE[:2], video=True),
    ".flv": _make_format("flv", "aac", "mp3", video=True),
    **dict.fromkeys((".wmv", ".asf"), _ASF),
    ".wma": replace(_ASF, video=False),
    ".nut": _make_format("nut", *_LOSSY, "flac", *_PCM_LE, video=True),
}
"""The output formats by file name suffix."""

_UNLISTED_FORMATS = (
    _make_format("dv", "pcm_s16le", video=True),
    _make_format("gxf", "pcm_s16le", video=True),
    _make_format("wtv", "ac3", "mp2", video=True),
    _make_format("voc", "pcm_s16le"),
    _make_format("sox", "pcm_s32le"),
    _make_format("ircam", "pcm_s16le"),
    _make_format("nistsphere", "pcm_s16le"),
    Format("latm", "loas", ("aac",)),
)
"""Formats that are written only for an input of the same format."""

_READ_ONLY_DEMUXERS = (
    *("amr", "ape", "dsf", "dss", "dts", "dtshd", "iff", "mlp"),
    *("mpc", "mpc8", "oma", "qcp", "rm", "shn", "tak", "truehd"),
)

MEDIA_SUFFIXES = frozenset((*FORMATS, ".amr", ".ape", ".dsf", ".dts", ".mpc", ".spx", ".tak"))
"""An unreadable file with one of these suffixes is an error, not an unrelated file to skip."""

RAW_CODECS = ("s16le", "s24le", "s32le", "f32le", "f64le", "u8", "mulaw", "alaw")
RAW_SUFFIXES = (".raw", ".pcm")

DEMUXERS = ",".join(
    {each.demuxer for each in (*FORMATS.values(), *_UNLISTED_FORMATS)}
    | {*_READ_ONLY_DEMUXERS, *RAW_CODECS, "s16be", "s24be", "s32be", "f32be", "f64be"}
)
"""Excludes playlists and scripts, with which an input could open other files or URLs."""

_MXF_D10_LABEL = bytes.fromhex("060e2b34040101010d0103010201")
_WEBM_CODECS = ("vp8", "vp9", "av1", "opus", "vorbis", "webvtt")


def get_conversion_format(suffix: str) -> Format:
    """Return the format of a lowercase file name suffix such as ".wav".

    Raises:
        HushwaveError: If `suffix` is not in `FORMATS`.
    """
    if suffix not in FORMATS:
        raise HushwaveError(
            f"cannot write files with suffix {suffix!r}; expected one of {' '.join(FORMATS)}"
        )
    return FORMATS[suffix]


def get_input_format(family: str, head: bytes, codecs: list[str]) -> Format:
    """Return the format that reproduces an input's container, whatever the input's suffix.

    Args:
        family: The name of the input's demuxer.
        head: The first bytes of the input.
        codecs: The codec names of its streams.

    Raises:
        HushwaveError: If the container cannot be written.
    """
    if family in RAW_CODECS:
        return _make_format(family, f"pcm_{family}")
    if family == "mov":
        is_quicktime = head[4:8] != b"ftyp" or head[8:12] == b"qt  "
        return FORMATS[".mov"] if is_quicktime else _MP4
    if family == "matroska":  # Browsers record H.264 and PCM in "WebM", which its muxer rejects.
        is_webm = b"webm" in head[:64] and all(codec in _WEBM_CODECS for codec in codecs)
        return _WEBM if is_webm else _MKV
    if family == "mpegts":
        return _M2TS if head[4::192][:3] == b"GGG" else _TS
    if family == "mpeg":
        is_mpeg1 = head[:4] == b"\0\0\1\xba" and head[4] >> 6 != 1
        muxer = "dvd" if "dvd_nav_packet" in codecs else "mpeg" if is_mpeg1 else "vob"
        return replace(_MPEG, muxer=muxer)
    if family == "mp3" and "mp3" not in codecs:
        return FORMATS[".mp2"]
    if family == "mxf" and _MXF_D10_LABEL in head:
        return replace(FORMATS[".mxf"], muxer="mxf_d10")
    if family == "ogg":
        return FORMATS[".ogv"]
    for each in (*FORMATS.values(), *_UNLISTED_FORMATS):
        if each.demuxer == family:
            return each
    raise HushwaveError(
        f"{family} files can be read but not written; name an output such as clean.flac"
    )
