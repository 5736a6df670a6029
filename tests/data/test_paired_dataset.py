import numpy as np
import pytest
from support import (
    make_pink_noise,
    measure_snr_db,
    write_audio,
)

from hushwave import HushwaveError
from hushwave.data import corpus as corpus_module
from hushwave.data.datasets import DataConfig, open_datasets
from hushwave.data.mixing_config import MixingConfig


def test_paired_dataset_keeps_crops_aligned(tmp_path):
    for index, length in enumerate((3_000, 40_000, 40_000)):
        clean = 0.1 * make_pink_noise(length, seed=index)
        write_audio(tmp_path / f"clean/clean_fileid_{index}.wav", clean)
        write_audio(tmp_path / f"noisy/book_snr{9 - index}_fileid_{index}.flac", -clean)
    data = DataConfig(clean=(str(tmp_path / "clean"),), noisy=(str(tmp_path / "noisy"),))
    for pairs in open_datasets(data, MixingConfig(), 0):
        for index in range(8):
            noisy, clean = pairs.create_example(index, 16_000)[:2]
            assert measure_snr_db(clean, -noisy) > 50
    write_audio(tmp_path / "clean/clean_fileid_1.wav", make_pink_noise(9_000))
    with pytest.raises(HushwaveError, match="differ in length for clean_fileid_1"):
        open_datasets(data, MixingConfig(), 0)


@pytest.mark.parametrize("side", ["clean", "noisy"])
def test_paired_dataset_silences_pair_with_corrupt_file(tmp_path, monkeypatch, side):
    monkeypatch.setattr(corpus_module, "MAX_DECODED_HOURS", 0)
    for each in ("clean", "noisy"):
        write_audio(tmp_path / each / "a.wav", 0.1 * make_pink_noise(16_000))
    data = DataConfig(clean=(str(tmp_path / "clean"),), noisy=(str(tmp_path / "noisy"),))
    pairs = open_datasets(data, MixingConfig(), 0)[0]
    assert np.any(pairs.create_example(0, 8_000)[:2], axis=1).all()
    (tmp_path / side / "a.wav").write_text("corrupted after indexing")
    assert not np.any(pairs.create_example(0, 8_000)[:2])
