import os

import numpy as np
import pytest
from support import estimate_delay_samples, load_speech, measure_snr_db, write_audio

from hushwave import HushwaveError, packer
from hushwave.data.corpus import Corpus


@pytest.fixture
def pack(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(packer, "SHARD_SAMPLES", 100_000)
    packer.write_pack(corpus / "speech", tmp_path / "pack", 64)
    return tmp_path / "pack"


def test_pack_reads_like_its_directory(corpus, pack):
    expected, actual = Corpus(corpus / "speech"), Corpus(pack)

    assert len(list(pack.glob("*.opus"))) > 1
    assert actual.read_names() == expected.read_names()
    for name in ("lengths", "speaker_ids", "subdirectory_ids"):
        np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name))
    for index in (0, len(expected) - 1):
        assert estimate_delay_samples(expected.read(index), actual.read(index)) == 0
        assert measure_snr_db(expected.read(index), actual.read(index)) > 15


@pytest.mark.parametrize(
    ("name", "kept_fraction", "message"),
    [
        ("00001.opus", None, "missing shard"),
        ("00001.opus", 0.7, "00001.opus"),
        ("hushwave-pack.json", 0.5, "not a pack index"),
    ],
)
def test_incomplete_pack_is_refused(pack, name, kept_fraction, message):
    if kept_fraction:
        os.truncate(pack / name, int((pack / name).stat().st_size * kept_fraction))
    else:
        (pack / name).unlink()
    with pytest.raises(HushwaveError, match=message):
        Corpus(pack)


def test_pack_command_writes_only_a_new_directory(command, tmp_path):
    write_audio(tmp_path / "in/a.wav", load_speech(seconds=1)).rename(
        tmp_path / "in" / os.fsdecode(b"caf\xe9.wav")
    )
    (tmp_path / "empty").mkdir()

    assert "packed 1 files" in command("pack", "in", "-o", "out").err
    assert Corpus(tmp_path / "out").lengths.tolist() == [16_000]
    assert "not empty" in command("pack", "in", "-o", "out").err
    assert "already a pack" in command("pack", "out", "-o", "other").err
    assert "no readable audio" in command("pack", "empty", "-o", "other").err
    assert not (tmp_path / "other").exists()
