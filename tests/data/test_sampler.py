import numpy as np
import pytest
from support import (
    make_pink_noise,
    write_audio,
)

from hushwave.data.corpus import Corpus
from hushwave.data.sampler import WeightedFileSampler


def test_sampler_weights_speakers_rather_than_files(tmp_path):
    for index in range(16):
        write_audio(tmp_path / f"frequent/{index}.wav", make_pink_noise(1_000))
    write_audio(tmp_path / "rare/0.wav", make_pink_noise(1_000))
    rng = np.random.default_rng(0)
    for shares, expected in (({}, 1 / (1 + 16**0.5)), ({"rare": 3, "frequent": 1}, 0.75)):
        sampler = WeightedFileSampler([Corpus(tmp_path)], by_speaker=True, shares=shares)
        assert np.mean([sampler.sample_index(rng) == 16 for _ in range(4_000)]) == pytest.approx(
            expected, abs=0.025
        )


def test_sampler_split_has_disjoint_speakers(corpus):
    sampler, rng = (
        WeightedFileSampler([Corpus(corpus / "speech")], by_speaker=True),
        np.random.default_rng(0),
    )
    kept, held = (
        {
            sampler.source_ids[part.sample_next_index(part.sample_index(rng), rng)]
            for _ in range(300)
        }
        for part in sampler.split_sources(0.08)
    )
    assert (len(kept), len(held), kept & held) == (3, 1, set())
