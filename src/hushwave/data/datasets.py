"""Training and validation datasets from the directories that a recipe names."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from hushwave.data.corpus import Corpus
from hushwave.data.examples import ExampleSource
from hushwave.data.mixer import Mixer
from hushwave.data.mixing_config import MixingConfig
from hushwave.data.paired_dataset import PairedDataset, match_noisy_files
from hushwave.data.sampler import WeightedFileSampler
from hushwave.errors import HushwaveError

HELD_OUT_FRACTION = 0.08
"""The fraction of speakers and of noise files used for validation if it has no directories."""

_VALIDATION_SEED = 2**31

Directories = tuple[str, ...]


@dataclass(frozen=True)
class DataConfig:
    """The `[data]` table: either speech and noise to mix, or clean and noisy pairs."""

    speech: Directories = ()
    noise: Directories = ()
    rooms: Directories = ()
    clean: Directories = ()
    noisy: Directories = ()
    validation_speech: Directories = ()
    validation_noise: Directories = ()
    validation_clean: Directories = ()
    validation_noisy: Directories = ()


def open_datasets(
    data: DataConfig, mixing: MixingConfig, seed: int
) -> tuple[ExampleSource, ExampleSource]:
    """Return the training dataset and the validation dataset, which does not depend on `seed`.

    Raises:
        HushwaveError: If the directories are incomplete or mix both kinds of dataset.
    """
    mixed = (data.speech, data.noise, data.rooms, data.validation_speech, data.validation_noise)
    paired = (data.clean, data.noisy, data.validation_clean, data.validation_noisy)
    if data.speech and data.noise and not any(paired):
        return _open_mixers(data, mixing, seed)
    if data.clean and data.noisy and not any(mixed):
        return _open_paired_datasets(data, seed)
    raise HushwaveError(
        "training needs either speech and noise directories, or clean and noisy directories, "
        "and any validation directories must be of the same kind"
    )


def _open_sampler(
    directories: Directories, *, by_speaker: bool, shares: Mapping[str, float] = {}
) -> WeightedFileSampler:
    corpora = [Corpus(Path(directory)) for directory in directories]
    return WeightedFileSampler(corpora, by_speaker=by_speaker, shares=shares)


def _open_mixers(data: DataConfig, mixing: MixingConfig, seed: int) -> tuple[Mixer, Mixer]:
    def open_splits(
        training: Directories, validation: Directories, by_speaker: bool
    ) -> tuple[WeightedFileSampler, WeightedFileSampler]:
        shares = mixing.speech_shares if by_speaker else mixing.noise_shares
        sampler = _open_sampler(training, by_speaker=by_speaker, shares=shares)
        if validation:
            return sampler, _open_sampler(validation, by_speaker=by_speaker, shares=shares)
        return sampler.split_sources(HELD_OUT_FRACTION)

    speech, validation_speech = open_splits(data.speech, data.validation_speech, by_speaker=True)
    noise, validation_noise = open_splits(data.noise, data.validation_noise, by_speaker=False)
    rooms = _open_sampler(data.rooms, by_speaker=False) if data.rooms else None
    # Rumble is noise here as in training, or validation would favor a model that passes it.
    validation_mixing = MixingConfig(
        snr_range_db=(0, 20),
        snr_choices_db=mixing.snr_choices_db,
        speech_floor_hz=mixing.speech_floor_hz,
        p_rumble=mixing.p_rumble,
        p_lead_in=0.5,
    )
    return (
        Mixer(speech, noise, rooms, mixing, seed),
        Mixer(validation_speech, validation_noise, None, validation_mixing, _VALIDATION_SEED),
    )


def _open_paired_datasets(data: DataConfig, seed: int) -> tuple[PairedDataset, PairedDataset]:
    if bool(data.validation_clean) != bool(data.validation_noisy):
        raise HushwaveError("validation needs both a clean and a noisy directory, or neither")
    training = _open_pairs(data.clean, data.noisy, seed)
    if data.validation_clean:
        return training, _open_pairs(data.validation_clean, data.validation_noisy, _VALIDATION_SEED)
    kept, held_out = training.clean.split_sources(HELD_OUT_FRACTION)
    return replace(training, clean=kept), replace(training, clean=held_out, seed=_VALIDATION_SEED)


def _open_pairs(
    clean_directories: Directories, noisy_directories: Directories, seed: int
) -> PairedDataset:
    clean = _open_sampler(clean_directories, by_speaker=True)
    noisy = _open_sampler(noisy_directories, by_speaker=False)
    noisy_indices = match_noisy_files(clean, noisy, ", ".join(noisy_directories))
    return PairedDataset(clean, noisy, noisy_indices, seed)
