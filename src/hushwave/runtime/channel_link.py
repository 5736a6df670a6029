"""Common gains for channels that carry the same voice, which preserves the stereo image."""

from typing import Any

import numpy as np

from hushwave.audio import Floats
from hushwave.runtime.stft import Spectra, Stft, integrate_frames

MAX_LINKED_CHANNELS = 8
"""The number of pairs grows quadratically, and wider layouts are multitrack recordings."""

_COHERENCE_BINS = slice(4, 68)  # About 125 Hz to 2 kHz, where speech has most of its energy.
_MEMORY_SECONDS = 1.0
_UNLINKED_COHERENCE, _COHERENCE_RANGE = 0.12, 0.13
"""Above the first value, the strength of a link rises from 0 to 1 over the second."""
_MAX_GAIN = 2.0  # A model that filters across bins can output more than a bin's input.
_EPSILON = np.float32(1e-15)


class ChannelLink:
    """Tracks the coherence of each pair of channels, and averages the coherent gains."""

    def __init__(self, stft: Stft, channel_count: int) -> None:
        self._decay = 1 - stft.hop_samples / stft.rate / _MEMORY_SECONDS
        self._pairs = np.array(np.triu_indices(channel_count, 1))
        self._identity = np.eye(channel_count, dtype=np.float32)
        first, second = self._identity[self._pairs]
        entries = first[:, :, None] * second[:, None]
        self._pair_entries = (entries + entries.mT).reshape(len(entries), -1)
        """For each pair, a flattened matrix with ones in its two entries."""
        pair_count, bin_count = len(entries), len(range(stft.model_bin_count)[_COHERENCE_BINS])
        self._cross_sums = np.zeros((pair_count, 1, 2 * bin_count), np.float32)
        self._power_sums = np.zeros((2, pair_count, 1, bin_count), np.float32)
        self._bias_sums = np.zeros((pair_count, 1, 1), np.float32)

    def process(
        self, noisy_rows: list[Spectra], enhanced_rows: list[Spectra], high_gains: list[Any]
    ) -> tuple[list[Spectra], list[Any]]:
        """Return `enhanced_rows` and `high_gains`, with the gains of coherent channels shared.

        Args:
            noisy_rows: For each channel, (frames, bins).
            enhanced_rows: For each channel, the model's output: (frames, model bins).
            high_gains: For each channel, (frames, high bins), or None without a high band.
        """
        spectra = _stack_spectra(noisy_rows, enhanced_rows)
        magnitudes = np.abs(spectra) + _EPSILON
        strength = self._measure_link_strength(spectra[0], magnitudes)
        if not strength.any():
            return enhanced_rows, high_gains
        if strength.min() == 1:
            linked, high_gains = _link_all_channels(spectra, magnitudes, high_gains)
        else:
            linked, high_gains = self._link_pairs(spectra, magnitudes, high_gains, strength)
        return list(linked), high_gains

    def process_frame(
        self, noisy_rows: list[Spectra], enhanced_rows: list[Spectra], high_gains: list[Any]
    ) -> list[Any]:
        """A faster equivalent of `process` for one frame, in which each row is (bins,).

        It overwrites `enhanced_rows`, and returns the new `high_gains`.
        """
        spectra = _stack_spectra(noisy_rows, enhanced_rows)
        magnitudes = np.abs(spectra) + _EPSILON
        if len(noisy_rows) == 2:
            strength = [self._measure_stereo_strength(spectra[0], magnitudes)]
        else:
            frames = spectra[0, :, None], magnitudes[:, :, None]
            strength = self._measure_link_strength(*frames)[:, 0].tolist()
        if not any(strength):
            return high_gains
        if min(strength) == 1:
            linked, high_gains = _link_all_channels(spectra, magnitudes, high_gains)
        else:
            linked, high_gains = self._link_pairs(
                spectra[:, :, None],
                magnitudes[:, :, None],
                high_gains,
                np.array(strength, np.float32)[:, None],
            )
            high_gains = [gain if gain is None else gain[0] for gain in high_gains]
        for index, row in enumerate(enhanced_rows):
            row[...] = linked[index]
        return high_gains

    def _measure_link_strength(self, noisy: Spectra, magnitudes: Floats) -> Floats:
        """Return (pairs, frames), from 0 for independent signals to 1 for the same voice."""
        cross, power = _compute_coherence_terms(
            noisy[self._pairs, :, _COHERENCE_BINS], magnitudes[..., _COHERENCE_BINS][:, self._pairs]
        )
        bias = np.vecdot(cross, cross)[..., None]
        cross = integrate_frames(cross, self._cross_sums, self._decay)
        power = integrate_frames(power, self._power_sums, self._decay)
        bias = integrate_frames(bias, self._bias_sums, self._decay**2)
        self._cross_sums, self._power_sums, self._bias_sums = (
            sums[..., -1:, :] for sums in (cross, power, bias)
        )
        # Magnitude-squared coherence, pooled over bins. `bias` is the product of each frame with
        # itself, without which independent signals have an expected value of zero at any time.
        coherence = (np.vecdot(cross, cross) - bias[..., 0]) / np.vecdot(power[0], power[1])
        return np.clip((coherence - _UNLINKED_COHERENCE) / _COHERENCE_RANGE, 0, 1)

    def _measure_stereo_strength(self, noisy: Spectra, magnitudes: Floats) -> float:
        """`_measure_link_strength` for one frame of one pair, with scalar arithmetic."""
        cross, power = _compute_coherence_terms(
            noisy[:, _COHERENCE_BINS], magnitudes[..., _COHERENCE_BINS]
        )
        bias = self._bias_sums.item() * self._decay**2 + float(cross.dot(cross))
        self._bias_sums[0, 0, 0] = bias
        cross_sums, power_sums = self._cross_sums[0, 0], self._power_sums[:, 0, 0]
        cross_sums *= self._decay
        cross_sums += cross
        power_sums *= self._decay
        power_sums += power
        power_product = float(power_sums[0].dot(power_sums[1]))
        coherence = (float(cross_sums.dot(cross_sums)) - bias) / power_product
        return min(max((coherence - _UNLINKED_COHERENCE) / _COHERENCE_RANGE, 0), 1)

    def _link_pairs(
        self, spectra: Spectra, magnitudes: Floats, high_gains: list[Any], strength: Floats
    ) -> tuple[Spectra, list[Any]]:
        """Give each channel the mean gain of all channels, weighted by (pairs, frames)."""
        links = (strength.T @ self._pair_entries).reshape(-1, *self._identity.shape)
        links += self._identity
        gain, weight = _compute_weighted_gains(spectra, magnitudes)
        linked = _mix_channels(links, gain.view(np.float32)).view(np.complex64)
        linked *= 1 / _mix_channels(links, weight)
        linked *= spectra[0]
        np.copyto(linked, spectra[1], where=(links.sum(2) == 1).T[:, :, None])
        if high_gains[0] is not None:
            links *= weight.sum(2).T[:, None]
            links /= links.sum(2, keepdims=True)
            gains = np.reshape(high_gains, (*weight.shape[:2], -1))
            high_gains = list(_mix_channels(links, gains))
        return linked, high_gains


def _stack_spectra(noisy_rows: list[Spectra], enhanced_rows: list[Spectra]) -> Spectra:
    """Return the model's inputs and outputs as (2, channels, ..., model bins)."""
    bin_count = enhanced_rows[0].shape[-1]
    return np.array([[row[..., :bin_count] for row in noisy_rows], enhanced_rows])


def _compute_coherence_terms(noisy: Spectra, magnitudes: Floats) -> tuple[Floats, Floats]:
    """Return a pair's weighted cross spectrum, (..., 2 × bins), and power spectra, (2, ..., bins).

    Args:
        noisy: (2 channels, ..., bins).
        magnitudes: (noisy and enhanced, 2 channels, ..., bins).
    """
    noisy_magnitude = magnitudes[0]
    gains = (magnitudes[1] - _EPSILON) / noisy_magnitude
    # The inputs are compared in the bins where either channel has speech. The outputs would not
    # do: the model may have removed the voice from the noisier channel.
    weight = np.square(np.square(np.minimum(np.maximum(gains[0], gains[1]), 1)))
    # Square-root compression keeps a few loud frames from dominating the sums.
    scale = weight / np.sqrt(noisy_magnitude[0] * noisy_magnitude[1])
    cross = noisy[0] * noisy[1].conj() * scale
    return cross.view(np.float32), noisy_magnitude * weight + _EPSILON


def _compute_weighted_gains(spectra: Spectra, magnitudes: Floats) -> tuple[Spectra, Floats]:
    """Return each channel's complex gain times its weight, and that weight."""
    noisy_magnitude, enhanced_magnitude = magnitudes[0], magnitudes[1]
    # In each bin, the channel with more speech, whose gain is more reliable, has more weight.
    weight = np.square(enhanced_magnitude)
    gain = spectra[0].conj()
    gain *= spectra[1]
    gain *= weight / (noisy_magnitude * np.maximum(noisy_magnitude, enhanced_magnitude / _MAX_GAIN))
    return gain, weight


def _link_all_channels(
    spectra: Spectra, magnitudes: Floats, high_gains: list[Any]
) -> tuple[Spectra, list[Any]]:
    """A faster equivalent of `_link_pairs` where every strength is 1, with or without frames."""
    gain, weight = _compute_weighted_gains(spectra, magnitudes)
    linked = spectra[0] * (np.add.reduce(gain) * np.reciprocal(np.add.reduce(weight)))
    if high_gains[0] is not None:
        shares = np.add.reduce(weight, -1, keepdims=True)
        high_gain = np.add.reduce(np.multiply(high_gains, shares / np.add.reduce(shares)))
        high_gains = [high_gain] * len(shares)
    return linked, high_gains


def _mix_channels(matrices: Floats, values: Floats) -> Floats:
    """Multiply (channels, frames, n) by a (channels, channels) matrix for each frame."""
    return (matrices @ values.transpose(1, 0, 2)).transpose(1, 0, 2)
