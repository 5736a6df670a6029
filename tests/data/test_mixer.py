from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    apply_bandpass,
    make_pink_noise,
    measure_level_db,
    measure_snr_db,
    write_audio,
)

from hushwave.data import corpus as corpus_module
from hushwave.data.datasets import DataConfig, open_datasets
from hushwave.data.mixing_config import MixingConfig
from hushwave.training.recipe import load_recipe


@pytest.fixture(scope="module")
def mixer(corpus, tmp_path_factory):
    rooms = tmp_path_factory.mktemp("rooms")
    write_audio(
        rooms / "a.wav",
        np.append([0, 0, 0.9], 0.02 * make_pink_noise(4_000) * np.exp(-np.arange(4_000) / 900)),
    )
    data = DataConfig(
        speech=(str(corpus / "speech"),), noise=(str(corpus / "noise"),), rooms=(str(rooms),)
    )
    return open_datasets(data, load_recipe("studio").mixing, seed=3)[0]


@given(
    index=st.integers(0, 2**40),
    sample_count=st.integers(2_000, 30_000).map(lambda n: 2 * n),
    augmented=st.booleans(),
)
def test_mixer_example_is_a_function_of_seed_and_index(mixer, index, sample_count, augmented):
    if augmented:
        probabilities = {name: 0.6 for name in vars(mixer.config) if name.startswith("p_")}
        mixer = replace(
            mixer,
            config=replace(mixer.config, **probabilities | {"p_no_speech": 0.1, "p_no_noise": 0}),
        )
    first = np.stack(mixer.create_example(index, sample_count)[:2])
    assert not np.array_equal(first, mixer.create_example(index + 1, sample_count)[:2])
    assert not np.array_equal(first, replace(mixer, seed=4).create_example(index, sample_count)[:2])
    np.testing.assert_array_equal(first, mixer.create_example(index, sample_count)[:2])
    assert (first.shape, first.dtype) == ((2, sample_count), np.float32)
    assert np.abs(first).max() < 200


def create_pairs(mixer, **options):
    mixer = replace(mixer, config=MixingConfig(**options))
    return [
        pair
        for pair in (mixer.create_example(index, 64_000)[:2] for index in range(12))
        if pair[1].any()
    ]


def test_mixer_gives_requested_snr_at_unit_level(mixer):
    pairs = create_pairs(
        mixer,
        snr_choices_db=(-5, 10),
        speed_range=0.1,
        speech_eq_db=6,
        p_room=1,
        p_second_noise=1,
        p_rumble=1,
    )
    assert {round(measure_snr_db(clean, noisy), 1) for noisy, clean in pairs} == {-5, 10}
    assert {round(measure_level_db(noisy), 3) for noisy, _ in pairs} == {0}


def test_mixer_applies_edge_case_options(mixer):
    assert not create_pairs(mixer, p_no_speech=1)
    assert {np.array_equal(*pair) for pair in create_pairs(mixer, p_no_noise=1)} == {True}
    assert min((noisy == 0).sum() for noisy, _ in create_pairs(mixer, p_digital_silence=1)) > 1_000
    band_limited = [clean for _, clean in create_pairs(mixer, p_band_limit=1)]
    assert (
        max(measure_level_db(apply_bandpass(x, 16_000, 7_600, 8_000)) for x in band_limited) < -100
    )


def test_noise_only_target_is_the_noise_times_no_speech_gain(mixer):
    noisy, clean = np.stack(create_pairs(mixer, p_no_speech=1, no_speech_gain=0.005), axis=1)
    np.testing.assert_allclose(clean, 0.005 * noisy, rtol=1e-5)


def test_mixer_dereverberation_target_has_a_shorter_decay(tmp_path):
    burst = np.pad(0.1 * make_pink_noise(800), (8_000, 55_200))
    directories = (str(write_audio(tmp_path / "a.wav", burst).parent),)
    config = MixingConfig(p_room=1, p_synthetic_room=1, p_no_noise=1, p_dereverb=0.5)
    mixer = open_datasets(DataConfig(directories, directories), config, 0)[0]
    examples = [mixer.create_example(index, 64_000) for index in range(24)]

    assert {np.array_equal(x.noisy, x.clean) for x in examples if not x.dereverb} == {True}
    reverberant = [x for x in examples if x.dereverb and not np.array_equal(x.noisy, x.clean)]
    tail = slice(10_400, 12_000)  # 100 to 200 ms after the burst.
    assert (
        min(measure_level_db(x.noisy[tail]) - measure_level_db(x.clean[tail]) for x in reverberant)
        > 35
    )


def test_mixer_in_domain_examples_use_the_named_subdirectories(tmp_path):
    for name, hz in {"speech/a": 500, "speech/b": 2_000, "noise/c": 4_000}.items():
        write_audio(tmp_path / name / "0.wav", 0.1 * np.sin(np.arange(32_000) * hz * np.pi / 8_000))
    speech, noise = (str(tmp_path / "speech"),), (str(tmp_path / "noise"),)
    data = DataConfig(speech, noise, validation_speech=speech)

    def find_speech_frequencies_khz(in_domain_speech):
        config = MixingConfig(p_in_domain=1, in_domain_speech=in_domain_speech, in_domain_noise="c")
        mixer = open_datasets(data, config, 0)[0]
        spectra = [np.fft.rfft(mixer.create_example(index, 16_000).clean) for index in range(12)]
        return {round(np.abs(spectrum).argmax() / 500) / 2 for spectrum in spectra}

    assert find_speech_frequencies_khz("b") == {2}
    assert find_speech_frequencies_khz("absent") == {0.5, 2}


def test_mixer_tolerates_corrupt_files(tmp_path, monkeypatch):
    monkeypatch.setattr(corpus_module, "MAX_DECODED_HOURS", 0)
    path, directory = (
        write_audio(tmp_path / "a.wav", 0.1 * make_pink_noise(16_000)),
        (str(tmp_path),),
    )
    mixer = open_datasets(DataConfig(directory, directory, directory), MixingConfig(p_room=1), 0)[0]
    path.write_text("corrupted after indexing")
    np.testing.assert_array_equal(mixer.create_example(0, 8_000)[:2], np.zeros((2, 8_000)))
