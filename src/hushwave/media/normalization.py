"""The step between the two passes: storing the enhanced tracks and setting their level."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from hushwave.media import loudness
from hushwave.media.decoding import Block
from hushwave.media.encoding import TrackEncoder
from hushwave.media.losses import LossPolicy
from hushwave.media.tags import Levels


class SpoolReader:
    """Replaces the samples of decoded blocks with those of the first pass."""

    def __init__(self, blocks: Iterator[Block]) -> None:
        self._blocks, self._remainder = blocks, np.empty((0, 0), np.float32)

    def replace_samples(self, block: Block) -> Block:
        parts, missing_count = [], block.sample_count
        while missing_count:
            samples = self._remainder if self._remainder.size else next(self._blocks).samples
            parts.append(samples[:, :missing_count])
            self._remainder = samples[:, missing_count:]
            missing_count -= parts[-1].shape[1]
        return replace(block, samples=np.concatenate(parts, axis=1))


def _normalize_track(
    spool: loudness.BlockSpool, encoder: TrackEncoder, target_lufs: float | None, policy: LossPolicy
) -> tuple[SpoolReader, Levels | None]:
    """Return a reader of the final samples of one track, and their levels."""
    if target_lufs is None:
        settings = loudness.Normalization()
        measurement = loudness.measure_loudness(spool.iterate_blocks(), true_peak=False)
    else:
        settings, measurement = loudness.find_normalization(spool, target_lufs, encoder)
    reader, actual_lufs = (
        SpoolReader(settings.apply(spool.iterate_blocks())),
        measurement.loudness_lufs,
    )
    if actual_lufs is None:
        if target_lufs is not None:
            policy.notify("the audio is silent or shorter than 0.4 s, so its loudness is unchanged")
        return reader, None
    if target_lufs is not None and abs(actual_lufs - target_lufs) > loudness.LOUDNESS_TOLERANCE_LU:
        policy.notify(
            f"the loudness is {actual_lufs:.1f} LUFS instead of {target_lufs:g}, "
            f"to keep the true peak below {loudness.MAX_TRUE_PEAK_DB:g} dBTP"
        )
    return reader, Levels(actual_lufs, measurement.sample_peak, settings.gain_db)


def spool_and_normalize(
    blocks: Iterable[tuple[int, Block]],
    encoders: dict[int, TrackEncoder],
    target_lufs: float | None,
    policy: LossPolicy,
    directory: str | None,
    resources: ExitStack,
) -> tuple[dict[int, SpoolReader], dict[int, Levels]]:
    """Store (stream index, block) pairs in temporary files, which `resources` closes.

    Returns:
        By stream index, a reader of the samples at `target_lufs` (unchanged if it is None), and
        the levels of those tracks that are not silent.
    """
    spools = {
        index: loudness.BlockSpool(resources.enter_context(tempfile.TemporaryFile(dir=directory)))  # noqa: SIM115
        for index in encoders
    }
    for index, block in blocks:
        spools[index].append(block)
    readers, levels = {}, {}
    for index, spool in spools.items():
        readers[index], track_levels = _normalize_track(spool, encoders[index], target_lufs, policy)
        if track_levels:
            levels[index] = track_levels
    return readers, levels
