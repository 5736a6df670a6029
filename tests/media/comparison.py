"""Comparing two files with readers that the product does not use: ffprobe and mutagen."""

import json
import re
import subprocess

import mutagen
from mutagen.apev2 import APENoHeaderError, APEv2
from mutagen.id3 import ID3, ID3NoHeaderError

STREAM_FIELDS = (
    *("codec_type", "codec_name", "codec_tag_string", "sample_rate", "channels", "channel_layout"),
    *("bits_per_sample", "width", "height", "display_aspect_ratio", "disposition", "field_order"),
    *("color_space", "side_data_list"),
)
CODEC_FIELDS = ("codec_name", "codec_tag_string", "bits_per_sample", "channel_layout")
VARIABLE_TAGS = re.compile("encoder|software|duration|replaygain|r128_|itunnorm|rva2", re.I)


def filter_tags(tags):
    return {key.lower(): value for key, value in tags.items() if not VARIABLE_TAGS.search(key)}


def read_tags(path):
    """Every ID3 frame, APE item, Vorbis comment, MP4 atom and picture, as mutagen parses them."""
    tags = {}
    try:
        file = mutagen.File(path)
    except mutagen.MutagenError:
        file = None
    if file is not None and file.tags is not None:
        tags |= {key: repr(value) for key, value in file.tags.items()}
    tags["pictures"] = [picture.write() for picture in getattr(file, "pictures", [])]
    for reader, error in ((ID3, ID3NoHeaderError), (APEv2, APENoHeaderError)):
        try:
            tag = reader(path)
            tags |= {f"{reader.__name__} {key}": repr(value) for key, value in tag.items()}
            tags[reader.__name__] = getattr(tag, "version", None)
        except error:
            pass
        except mutagen.MutagenError as failure:
            tags[reader.__name__] = type(failure).__name__
    return filter_tags(tags)


def describe_file(path, ignored_audio_fields=()):
    """Return the properties that must be equal, and the times that must be close."""
    options = "-v quiet -of json -show_format -show_streams -show_chapters -show_data_hash md5"
    entries = "-show_entries packet=stream_index,data_hash,pts_time"
    command = ["ffprobe", *options.split(), *entries.split(), path]
    output = subprocess.run(command, capture_output=True, check=True).stdout
    info = json.loads(output.decode(errors="replace"))
    properties = {
        "format": info["format"]["format_name"],
        "stream count": len(info["streams"]),
        "tags": filter_tags(info["format"].get("tags", {})),
        "native tags": read_tags(path),
        "chapters": [(each["start_time"], each.get("tags")) for each in info["chapters"]],
    }
    times = {}
    for index, stream in enumerate(info["streams"]):
        is_audio = stream.get("codec_type") == "audio"
        for field in STREAM_FIELDS:
            if not (is_audio and field in (*ignored_audio_fields, "side_data_list")):
                properties[f"{index} {field}"] = stream.get(field)
        if stream.get("codec_name") == "ffv1" and "matroska" in properties["format"]:
            # FFmpeg 5 stores it with a FourCC, and FFmpeg 9 with the standard codec ID V_FFV1.
            del properties[f"{index} codec_tag_string"]
        properties[f"{index} tags"] = filter_tags(stream.get("tags", {}))
        times[f"{index} start"] = float(stream.get("start_time", 0))
        if not is_audio:
            packets = [each for each in info.get("packets", []) if each["stream_index"] == index]
            properties[f"{index} packets"] = [each.get("data_hash") for each in packets]
    return properties, times


def find_differences(source, output, ignored_audio_fields=()):
    """Return {property: (input value, output value)}."""
    (expected, expected_times), (actual, actual_times) = (
        describe_file(path, ignored_audio_fields) for path in (source, output)
    )
    differences = {
        key: (value, actual.get(key)) for key, value in expected.items() if actual.get(key) != value
    }
    for key, time in expected_times.items():
        if abs(actual_times.get(key, time) - time) > 0.03:
            differences[key] = time, actual_times[key]
    return differences
