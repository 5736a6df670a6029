"""Tags travel as bytes, and only the values that depend on the samples change."""

import base64
import io
import struct

import av
import mutagen
import numpy as np
import pytest
from media.comparison import find_differences, read_tags
from mutagen import id3
from mutagen.apev2 import BINARY, APEv2, APEValue
from mutagen.flac import Picture
from mutagen.mp4 import MP4Cover, MP4FreeForm
from support import (
    decode_audio,
    make_noisy_speech,
    measure_loudness,
    require_executable,
    run_ffmpeg,
    write_audio,
)

pytestmark = require_executable("ffmpeg")


@pytest.fixture(scope="module")
def speech_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("source") / "speech.wav"
    return write_audio(path, make_noisy_speech(48_000, 2), 48_000)


@pytest.fixture(scope="module")
def png():
    return run_ffmpeg("-f", "lavfi", "-i", "testsrc=s=16x16", "-frames:v", 1, "-f", "apng", "-")


def enhance_beside(enhancer, source, **keywords):
    output = source.with_stem("output")
    enhancer.enhance_file(source, output, **keywords)
    return output


def build_id3_frames(png):
    return [
        id3.TPE1(encoding=1, text=["One", "Two"]),
        id3.POPM(email="a", rating=200, count=3),
        id3.UFID(owner="owner", data=b"\xff\xfb\0"),
        id3.WXXX(encoding=0, desc="feed", url="feed.xml"),
        id3.PCST(value=0),
        id3.GEOB(encoding=0, mime="x/y", filename="f", desc="d", data=bytes(range(256))),
        id3.SYLT(encoding=1, lang="eng", format=2, type=1, text=[("la", 100)]),
        id3.COMM(encoding=1, lang="fra", desc="note", text="é"),
        id3.USLT(encoding=1, lang="eng", text="words"),
        id3.APIC(encoding=0, mime="image/png", type=4, data=png),
    ]


def build_pictures(png):
    pictures = [Picture(), Picture()]
    for picture, picture_type in zip(pictures, (3, 4), strict=True):
        picture.type, picture.mime, picture.data = picture_type, "image/png", png
    return pictures


@pytest.mark.parametrize("version", [3, 4])
@pytest.mark.parametrize("name", ["a.mp3", "a.aac", "a.mp2", "a.ac3"])
def test_id3_and_ape_tags_are_copied(enhancer, encode, png, name, version):
    source, tag, ape_tag = encode(name), id3.ID3(), APEv2()
    ape_tag["Cover Art (Front)"] = APEValue(b"a.png\0" + png, BINARY)
    ape_tag.save(source)
    for frame in build_id3_frames(png):
        tag.add(frame)
    tag.save(source, v1=2, v2_version=version)
    output = enhance_beside(enhancer, source)
    size = id3.ID3(source).size
    assert output.read_bytes()[:size] == source.read_bytes()[:size]
    assert output.read_bytes()[-128 - len(png) :] == source.read_bytes()[-128 - len(png) :]
    assert read_tags(output) == read_tags(source)


@pytest.mark.parametrize("name", ["a.wv", "a.tta"])
def test_ape_cover_is_copied(enhancer, encode, png, name):
    source, tag = encode(name), APEv2()
    tag.update({"Artist": ["One", "Two"], "Cover Art (Front)": APEValue(b"a.png\0" + png, BINARY)})
    tag.save(source)
    assert find_differences(source, enhance_beside(enhancer, source)) == {}


@pytest.mark.parametrize("options", ["", "-c:a alac", "-movflags frag_keyframe+empty_moov"])
def test_mp4_atoms_are_copied(enhancer, encode, png, options):
    source = encode("a.m4a", options)
    file = mutagen.File(source)
    file.update({"----:com.apple.iTunes:ISRC": [MP4FreeForm(b"X1")], "pcst": True, "tmpo": [90]})
    file.update({"©nrt": ["Narrator"], "©ART": ["One", "Two"]})
    file["covr"] = [MP4Cover(png, MP4Cover.FORMAT_PNG)] * 2
    file.save()
    assert read_tags(enhance_beside(enhancer, source)) == read_tags(source)
    enhancer.enhance_file(source, source.with_suffix(".m4b"))
    assert read_tags(source.with_suffix(".m4b")) == read_tags(source)


@pytest.mark.parametrize("name", ["a.flac", "a.ogg", "a.opus", "a.oga"])
def test_vorbis_comments_and_pictures_are_copied(enhancer, encode, png, name):
    source = encode(name)
    file = mutagen.File(source)
    file.update({"COMMENT": "a", "DESCRIPTION": "b" * 70_000, "ARTIST": ["One", "Two"]})
    if name == "a.flac":
        for picture in build_pictures(png):
            file.add_picture(picture)
    else:
        blocks = [base64.b64encode(each.write()).decode() for each in build_pictures(png)]
        file["METADATA_BLOCK_PICTURE"] = blocks
    file.save()
    assert find_differences(source, enhance_beside(enhancer, source)) == {}
    converted = source.with_name("b.opus" if name == "a.flac" else "b.flac")
    enhancer.enhance_file(source, converted)
    actual = mutagen.File(converted)
    assert (actual["ARTIST"], actual["COMMENT"]) == (["One", "Two"], ["a"])
    assert len(actual.get("METADATA_BLOCK_PICTURE") or actual.pictures) == 2


def test_flac_seek_table_points_to_frames(enhancer, encode):
    source = encode("a.flac")
    data = source.read_bytes()
    table = b"".join(struct.pack(">QQH", sample, 1, 1) for sample in (0, 48_000, 90_000))
    source.write_bytes(data[:42] + b"\3" + len(table).to_bytes(3) + table + data[42:])
    output = enhance_beside(enhancer, source)
    data, points = output.read_bytes(), mutagen.File(output).seektable.seekpoints
    first_frame = data.index(b"\xff\xf8")
    assert len(points) == 3
    for sample, offset, sample_count in points:
        header = data[first_frame + offset :][:5]
        assert (header[:2], header[4] * sample_count) == (b"\xff\xf8", sample)


@pytest.mark.parametrize("name", ["a.flac", "a.ogg", "a.mp3", "a.wav", "a.m4a", "a.wv", "a.mka"])
def test_replaygain_is_measured_again(enhancer, encode, name):
    values = {"REPLAYGAIN_TRACK_GAIN": "9 dB", "REPLAYGAIN_TRACK_PEAK": "1"}
    source = encode(name, "-c:a flac" if name == "a.mka" else "")
    if name == "a.mka":
        tags = [f"-metadata {key}={value[0]}" for key, value in values.items()]
        source = encode(name, f"-c:a flac {' '.join(tags)}")
    else:
        file = mutagen.File(source)
        if file.tags is None:
            file.add_tags()
        for key, value in values.items():
            if isinstance(file.tags, id3.ID3):
                file.tags.add(id3.TXXX(encoding=1, desc=key, text=value))
            elif name == "a.m4a":
                file[f"----:com.apple.iTunes:{key}"] = [MP4FreeForm(value.encode())]
            else:
                file[key] = value
        file.save()
    output = enhance_beside(enhancer, source)
    with av.open(output) as container:
        tags = container.metadata | container.streams[0].metadata
    gain, peak = (float(tags[key].split()[0]) for key in values)
    assert gain == pytest.approx(-18 - measure_loudness(output)[0], abs=0.6)  # LAME loses 0.45 dB.
    assert peak == pytest.approx(np.abs(decode_audio(output)).max(), rel=0.15)
    assert find_differences(source, output) == {}


@pytest.mark.parametrize("name", ["a.wav", "a.aiff"])
def test_peak_chunk_is_updated(enhancer, tmp_path, name):
    audio = np.stack([make_noisy_speech(seconds=2), 0.5 * make_noisy_speech(seconds=2, seed=1)])
    output = enhance_beside(enhancer, write_audio(tmp_path / name, audio, subtype="FLOAT"))
    data, magnitudes = output.read_bytes(), np.abs(decode_audio(output))
    entries = struct.iter_unpack(
        "<fI" if name == "a.wav" else ">fI", data[data.index(b"PEAK") + 16 :][:16]
    )
    assert list(entries) == list(zip(magnitudes.max(1), magnitudes.argmax(1), strict=True))


class Pipe(io.BytesIO):
    def seekable(self):
        return False


@pytest.mark.parametrize(
    ("options", "output_name", "piped"),
    [
        ("-c:a adpcm_ima_wav", "b.wav", False),
        ("-c:a libmp3lame", "b.wav", False),
        ("-c:a libgsm_ms -ar 8000", "b.wav", False),
        ("", "b.bwf", False),
        ("", "b.wav", True),
    ],
)
def test_ixml_chunk_is_copied(enhancer, encode, options, output_name, piped):
    source, chunk = encode("a.wav", options), b"iXML" + struct.pack("<I", 8) + b"<a>b</a>"
    data = source.read_bytes()
    data += bytes(len(data) % 2) + chunk
    source.write_bytes(data[:4] + struct.pack("<I", len(data) - 8) + data[8:])
    output = source.with_name(output_name)
    enhancer.enhance_file(Pipe(source.read_bytes()) if piped else source, output)
    data = output.read_bytes()
    assert data.endswith(chunk)
    assert struct.unpack_from("<I", data, 4) == (len(data) - 8,)


def test_broadcast_wave_loudness_is_measured_again(enhancer, encode):
    source = encode("a.wav", "-write_bext 1")
    data = bytearray(source.read_bytes())
    start = data.index(b"bext") + 8
    struct.pack_into("<H", data, start + 346, 2)
    struct.pack_into("<5h", data, start + 412, -2_300, 500, -100, -2_000, -2_100)
    source.write_bytes(data)
    output = enhance_beside(enhancer, source, loudness_lufs=-18)
    value, *others = struct.unpack_from("<5h", output.read_bytes(), start + 412)
    assert (value, others) == (pytest.approx(-1_800, abs=20), [0x7FFF] * 4)
