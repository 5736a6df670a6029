"""The framework-independent part of the audio filters."""

from os import PathLike

from hushwave.audio import MODEL_RATE
from hushwave.enhancer import Enhancer
from hushwave.errors import HushwaveError
from hushwave.runtime.stream import Stream


class PcmFilter:
    """Enhances the 16-bit PCM of one audio track, whose format is known only when it arrives.

    Args:
        model: A causal model: a bundled name, an .onnx file or a run directory.
        max_attenuation_db: The upper limit of the attenuation, or None for no limit.

    Raises:
        HushwaveError: If `model` is invalid or not causal, or `max_attenuation_db` is negative.
    """

    def __init__(
        self, model: str | PathLike[str] = "stream", *, max_attenuation_db: float | None = None
    ) -> None:
        self._enhancer = Enhancer(model)
        if not self._enhancer.framing.causal:
            raise HushwaveError(f"{model} is not causal; expected a causal model, such as stream")
        # Creating a stream now keeps the model's one-time setup out of the first audio frame.
        self._stream = self._enhancer.stream(MODEL_RATE)
        self.max_attenuation_db = max_attenuation_db

    @property
    def max_attenuation_db(self) -> float | None:
        """The upper limit of the attenuation, or None. It may change at any time."""
        return self._max_attenuation_db

    @max_attenuation_db.setter
    def max_attenuation_db(self, limit_db: float | None) -> None:
        self._stream.max_attenuation_db = limit_db  # Raises if it is invalid.
        self._max_attenuation_db = limit_db

    @property
    def speech_probability(self) -> float:
        """From 0 to 1: the probability of speech in the latest enhanced frame."""
        return self._stream.speech_probability

    def _prepare_stream(self, rate: int, channels: int) -> Stream:
        """Return the stream for this format. A change of format starts a new stream."""
        if (rate, channels) != (self._stream.rate, self._stream.channels):
            self._stream = self._enhancer.stream(rate, channels)
            self._stream.max_attenuation_db = self._max_attenuation_db
        return self._stream
