"""Cancellation of 50 or 60 Hz mains hum, whose harmonics are too close for a model's bins."""

from collections import deque
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hushwave.audio import Floats
from hushwave.runtime.hum_estimation import Hum, compute_shrinkage, get_hum_estimator
from hushwave.runtime.hum_tracking import HumTracker
from hushwave.runtime.stft import Spectra, Stft

_UPDATE_SECONDS = 0.24
# The following durations are multiples of that interval.
_FIRST_SEARCH_UPDATES, _SEARCH_UPDATES, _WINDOW_UPDATES, _LEVEL_UPDATES = 3, 4, 8, 36
_BACKOFF_WINDOWS = 8
"""After this many windows without hum, a causal canceller searches every second window."""
_MAX_RISE_ABOVE_FLOOR = 6.0
"""A harmonic whose amplitude exceeds its bin's recent minimum by this factor is a held note."""
_DETECTION_SNR = 50.0
"""Fits to noise and speech practically never reach this SNR."""
_MIN_FLOOR_FRACTION = 0.2
"""Hum with less of the noise floor's power than this is left to the model."""
_MIN_LEVEL = 10 ** (-45 / 20)
"""Hum below this fraction of the recent peak level is inaudible under speech, and is ignored."""


class _LevelRange(NamedTuple):
    """The extremes of the short-term magnitudes in the frames that precede `end_index`."""

    end_index: int
    floor: Floats  # The minimum of each bin.
    peak: float  # The maximum of the norm over all bins.


class HumCanceller:
    """Subtracts hum from the spectra of one channel, and returns them unchanged if it finds none.

    It searches every one to four seconds, and follows the hum that it finds with a `HumTracker`.
    For a non-causal model, both also use the frames that follow.

    Attributes:
        bin_count: The number of bins that it may change.
        update_frames: The shortest interval between two searches.
    """

    def __init__(self, stft: Stft) -> None:
        self._estimator = get_hum_estimator(stft)
        self._causal = stft.framing.causal
        self.bin_count = self._estimator.bin_count
        self.update_frames = round(_UPDATE_SECONDS / self._estimator.frame_seconds)
        self._window_frames = _WINDOW_UPDATES * self.update_frames
        self._history: list[bytes] = []  # Runs of frames; bytes are the fastest to copy and join.
        self._frame_count = 0
        self._next_update = _FIRST_SEARCH_UPDATES * self.update_frames if self._causal else 0
        self._search_start = 0  # The first frame that a search may use.
        self._candidate_hz: float | None = None
        self._tracker: HumTracker | None = None
        self._prediction: Spectra | None = None  # The hum in the frames before `_next_update`.
        self._min_powers: list[float] = []  # See `_subtract_hum`; one for each predicted frame.
        self._levels: deque[_LevelRange] = deque()

    def get_upcoming_hum(self) -> tuple[Spectra | None, int]:
        """Return the hum of the next frames or None, and how many of them no update can affect."""
        remaining_count = self._next_update - self._frame_count
        if self._prediction is not None:
            return self._prediction[len(self._prediction) - remaining_count :], remaining_count
        return None, remaining_count + (0 if self._candidate_hz else self.update_frames)

    def process(self, spectra: Spectra) -> Spectra:
        """Return (frames, bins) without hum. `spectra` is not modified."""
        self._history.append(spectra[:, : self.bin_count].tobytes())
        start = index = self._frame_count
        end = self._frame_count = start + len(spectra)
        output = spectra
        while index < end:
            if index == self._next_update:
                self._update(index)
            stop = min(end, self._next_update)
            if self._prediction is not None:
                output = spectra.copy() if output is spectra else output
                _subtract_hum(
                    output[index - start : stop - start, : self.bin_count],
                    self._prediction[index - self._next_update :][: stop - index],
                )
            index = stop
        return output

    def process_frame(self, spectrum: Spectra) -> None:
        """A faster equivalent of `process` for one frame of (bins,), in place."""
        low_band, index = spectrum[: self.bin_count], self._frame_count
        self._history.append(low_band.tobytes())
        self._frame_count += 1
        if index == self._next_update:
            self._update(index)
        if self._prediction is not None:
            index -= self._next_update
            if np.vdot(low_band, low_band).real >= self._min_powers[index]:
                low_band -= self._prediction[index]
            else:
                _subtract_hum(low_band[None], self._prediction[index][None])

    def _update(self, index: int) -> None:
        """Set the hum for the frames from `index` on, and schedule the next update."""
        self._prediction = None
        if not (self._tracker and self._track(self._tracker, index)):
            self._next_update = index + self._search(index) * self.update_frames
            if self._tracker and not self._track(self._tracker, index):
                self._next_update = index + self.update_frames

    def _get_window(self, index: int, end: int) -> Spectra:
        """Return the latest frames before `end`; discard those that no update at `index` needs."""
        retained_count = self._frame_count - index + self._window_frames
        history = np.frombuffer(b"".join(self._history), np.complex64).reshape(-1, self.bin_count)
        self._history = [history[-retained_count:].tobytes()]
        return history[: len(history) - self._frame_count + end][-self._window_frames :]

    def _track(self, tracker: HumTracker, index: int) -> bool:
        """Predict the hum from `index` on. If it has changed, drop `tracker` and return False."""
        end = index if self._causal else min(index + self.update_frames, self._frame_count)
        if end > tracker.index:
            window = self._get_window(index, end)
            if end > self._levels[-1].end_index + _SEARCH_UPDATES * self.update_frames:
                self._track_levels(window, end)
            if not tracker.update(window[tracker.index - end :]):
                self._tracker, self._candidate_hz = None, tracker.frequency_hz
                self._search_start = index - self._causal * self.update_frames
                return False
        frame_count = tracker.select_interval_frames() if self._causal else self.update_frames // 2
        self._next_update = index + frame_count
        self._prediction = tracker.synthesize(index, frame_count)
        self._min_powers = _compute_min_power(self._prediction).tolist()
        return True

    def _search(self, index: int) -> int:
        """Start a tracker if there is hum; return the number of intervals until the next search."""
        end = index if self._causal else min(index + self._window_frames, self._frame_count)
        window = self._get_window(index, end)
        window = window[max(self._search_start - end + len(window), 0) :]
        if len(window) < _FIRST_SEARCH_UPDATES * self.update_frames:
            return 1
        self._track_levels(window, end)
        peak = max(levels.peak for levels in self._levels)
        frequency_hz, self._candidate_hz = self._candidate_hz, None
        if not frequency_hz:
            frequency_hz = self._estimator.search_fundamental(window, _MIN_LEVEL * peak)
            if not frequency_hz:
                return self._select_search_interval(index)
            if self._causal:
                # Deferring the fit lets a batch spread the searches of its streams over time.
                self._candidate_hz = frequency_hz
                return 1
        fitted = self._estimator.fit(window, index - end + len(window), frequency_hz)
        if hum := fitted and self._select_harmonics(fitted, peak):
            self._tracker = HumTracker(self._estimator, hum, index)
        return self._select_search_interval(index) - self._causal

    def _select_search_interval(self, index: int) -> int:
        """Hum is usually present from the start, so later searches are less frequent."""
        window_count = (index - self._search_start) // self._window_frames
        if window_count < 2:
            return _SEARCH_UPDATES
        return _WINDOW_UPDATES * (2 if self._causal and window_count >= _BACKOFF_WINDOWS else 1)

    def _track_levels(self, window: Spectra, window_end: int) -> None:
        """Append the `_LevelRange` of the frames that are new, and drop the expired ones."""
        block_frames = max(self.update_frames // 3, 1)
        new_count = window_end - (self._levels[-1].end_index if self._levels else 0)
        if (block_count := min(new_count, len(window)) // block_frames) > 0:
            magnitudes = np.abs(window[-block_count * block_frames :])
            averaging = np.full(block_frames, 1 / block_frames, np.float32)
            blocks = averaging @ magnitudes.reshape(block_count, block_frames, -1)
            # Digital silence says nothing about the floor.
            silent = (magnitudes[:, 1] == 0).reshape(block_count, -1).any(1)
            floor = blocks[~silent].min(0, initial=np.inf)
            peak = float(np.vecdot(blocks, blocks).max()) ** 0.5
            self._levels.append(_LevelRange(window_end, floor, peak))
        while self._levels[0].end_index < window_end - _LEVEL_UPDATES * self.update_frames:
            self._levels.popleft()

    def _select_harmonics(self, hum: Hum, peak: float) -> Hum | None:
        """Drop the harmonics of a held note; return None if no audible hum remains."""
        harmonics = np.arange(1, len(hum.amplitudes) + 1)
        responses = np.abs(self._estimator.get_kernel(hum.frequency_hz)[0][::2].view(np.complex64))
        snr = np.square(np.abs(hum.amplitudes) / hum.standard_errors)
        magnitudes = np.abs(hum.amplitudes) * compute_shrinkage(snr)
        significant = (snr > _DETECTION_SNR) & (magnitudes > 0.02 * magnitudes.max())
        power = np.square(magnitudes) * np.vecdot(responses, responses)
        floor = np.array([levels.floor for levels in self._levels], np.float32).min(0)
        if power.sum() < _MIN_FLOOR_FRACTION * np.vdot(floor, floor) < np.inf:
            return None
        is_hum = np.ones(len(harmonics), bool)
        # The loudest sound of the recent past is a note if its fundamental is above the mains'.
        if power.sum() > 0.5 * peak**2:
            for step in range(2, 11):
                if power[step - 1 :: step].sum() > 0.85 * power.sum():
                    is_hum[step - 1 :: step] = False
        if is_hum.all() and np.gcd.reduce(harmonics[significant]) == 1:
            # No voice has a fundamental this low, so this is hum even if it has just started.
            self._levels = deque(old._replace(floor=old.floor + np.inf) for old in self._levels)
            floor += np.inf
        floor = floor[responses.argmax(1)]
        is_hum &= magnitudes * responses.max(1) <= _MAX_RISE_ABOVE_FLOOR * floor
        # A rectifier hums at the even harmonics. Any other common factor is the pitch of a note.
        common_factor = np.gcd.reduce(harmonics[significant & is_hum])
        if common_factor not in (1, 2) or power[is_hum].sum() < (_MIN_LEVEL * peak) ** 2:
            return None
        return replace(hum, amplitudes=hum.amplitudes * is_hum)


class BatchHumCanceller:
    """A `HumCanceller` for each stream of a batch, which is called only when it has work to do."""

    def __init__(self, stft: Stft, stream_count: int) -> None:
        self._stft = stft
        self._cancellers = [HumCanceller(stft) for _ in range(stream_count)]
        first = self._cancellers[0]
        shape = stream_count, (_WINDOW_UPDATES + 1) * first.update_frames + 1, first.bin_count
        self._deferred = np.zeros(shape, np.complex64)
        self._predictions = np.zeros(shape, np.complex64)  # Aligned with `_deferred`.
        self._has_hum = np.zeros(stream_count, bool)
        self._deferred_counts = np.zeros(stream_count, np.intp)
        self._max_deferred_counts = np.zeros(stream_count, np.intp)

    def reset(self, row: int) -> None:
        """Restore the initial state of one stream."""
        self._cancellers[row] = HumCanceller(self._stft)
        self._deferred_counts[row] = self._max_deferred_counts[row] = self._has_hum[row] = 0

    def process(self, spectra: Spectra, rows: NDArray[np.intp]) -> None:
        """Remove the hum, in place, from one frame of each of `rows`: (len(rows), bins)."""
        low_band, counts = spectra[:, : self._deferred.shape[2]], self._deferred_counts[rows]
        self._deferred[rows, counts] = low_band
        self._deferred_counts[rows] = counts + 1
        if len(humming := self._has_hum[rows].nonzero()[0]):
            cancelled = low_band[humming]
            _subtract_hum(cancelled, self._predictions[rows[humming], counts[humming]])
            low_band[humming] = cancelled
        for index in (counts >= self._max_deferred_counts[rows]).nonzero()[0].tolist():
            row = rows[index]
            canceller = self._cancellers[row]
            low_band[index] = canceller.process(self._deferred[row, : counts[index] + 1])[-1]
            hum, frame_count = canceller.get_upcoming_hum()
            if hum is None:
                # Streams that start together would otherwise all search in the same call.
                frame_count -= row % canceller.update_frames
                frame_count = min(frame_count, self._deferred.shape[1] - 1)
            else:
                self._predictions[row, :frame_count] = hum
            self._has_hum[row] = hum is not None
            self._deferred_counts[row], self._max_deferred_counts[row] = 0, frame_count


def _compute_min_power(hum: Spectra) -> Floats:
    """Return for each frame the input power below which `hum` cannot be present in full."""
    return np.vecdot(hum, hum).real / 4 + 1e-30


def _subtract_hum(spectra: Spectra, hum: Spectra) -> None:
    """Subtract in place, but less in frames that are quieter than `hum`, as after an edit."""
    min_power = _compute_min_power(hum)
    spectra -= hum * (np.minimum(np.vecdot(spectra, spectra).real, min_power) / min_power)[:, None]
