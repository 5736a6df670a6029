import os
import shutil

import numpy as np
import pytest
import soundfile
from support import (
    apply_bandpass,
    load_speech,
    make_pink_noise,
    measure_snr_db,
    write_audio,
)

from hushwave.data import corpus as corpus_module
from hushwave.data.corpus import Corpus
from hushwave.data.evaluation_set import write_test_set


@pytest.mark.parametrize("decoded_hours", [30, 0], ids=["decoded", "lazy"])
@pytest.mark.parametrize("name", ["a.flac", "a.mp3"])
def test_corpus_reads_any_sample_rate_and_channel_count(
    tmp_path, monkeypatch, caplog, decoded_hours, name
):
    monkeypatch.setattr(corpus_module, "MAX_DECODED_HOURS", decoded_hours)
    write_audio(tmp_path / name, np.stack([load_speech(48_000)] * 2), 48_000)
    (tmp_path / "b.wav").write_text("not audio")
    (tmp_path / "._a.wav").write_text("hidden")
    corpus = Corpus(tmp_path)
    assert corpus.read_names() == [name]
    assert (
        measure_snr_db(
            *(
                apply_bandpass(x, 16_000, 0, 3_000)
                for x in (load_speech()[20_000:50_000], corpus.read(0, 20_000, 30_000))
            )
        )
        > 20
    )
    if not decoded_hours:
        (tmp_path / name).write_text("corrupted after indexing")
        assert not corpus.read(0, 0, 100).any()


def test_corpus_reuses_index_until_directory_changes(corpus, tmp_path, monkeypatch):
    directory = shutil.copytree(corpus / "noise", tmp_path / "noise")
    assert len(Corpus(directory)) == 3
    with monkeypatch.context() as patch:
        patch.setattr(soundfile, "SoundFile", None)
        assert Corpus(directory).read(1).any()
    os.remove(directory / "kind1/1.flac")
    assert len(Corpus(directory)) == 2


def test_corpus_accepts_non_utf8_file_names(tmp_path):
    name = os.fsdecode(b"caf\xe9.wav")
    write_audio(tmp_path / "in/a.wav", 0.1 * make_pink_noise(16_000)).rename(tmp_path / "in" / name)
    assert Corpus(tmp_path / "in").read_names() == [name]
    assert write_test_set(tmp_path / "in", tmp_path / "in", tmp_path / "out", [0], 1, 0) == 1
