"""A Pipecat audio filter: `TransportParams(audio_in_filter=HushwaveFilter())`."""

from os import PathLike

from hushwave.errors import require_extra
from hushwave.integrations.pcm_filter import PcmFilter

with require_extra("pipecat"):
    from pipecat.audio.filters.base_audio_filter import BaseAudioFilter
    from pipecat.frames.frames import (
        FilterControlFrame,
        FilterEnableFrame,
        FilterUpdateSettingsFrame,
    )


class HushwaveFilter(PcmFilter, BaseAudioFilter):
    """Removes noise from one transport's audio. Every frame keeps its length.

    `FilterEnableFrame` fades between the enhanced and the original audio, at a constant latency.
    `FilterUpdateSettingsFrame` accepts the key `max_attenuation_db`.

    Args:
        model: A causal model: a bundled name, an .onnx file or a run directory.
        max_attenuation_db: The upper limit of the attenuation, or None for no limit.
        channels: The transport's `audio_in_channels`, which Pipecat does not pass to filters.

    Raises:
        HushwaveError: If an argument is invalid, or `model` is not causal.
    """

    def __init__(
        self,
        model: str | PathLike[str] = "stream",
        *,
        max_attenuation_db: float | None = None,
        channels: int = 1,
    ) -> None:
        super().__init__(model, max_attenuation_db=max_attenuation_db)
        self._prepare_stream(self._stream.rate, channels)
        self._enabled = True

    async def start(self, sample_rate: int) -> None:
        """Prepare for audio at `sample_rate` Hz."""
        self._prepare_stream(sample_rate, self._stream.channels)

    async def stop(self) -> None:
        """Discard the buffered audio and the model's state."""
        self._stream.reset()

    async def process_frame(self, frame: FilterControlFrame) -> None:
        """Apply a control frame. Settings that belong to other filters are ignored."""
        if isinstance(frame, FilterEnableFrame):
            self._enabled = frame.enable
        elif isinstance(frame, FilterUpdateSettingsFrame):
            self.max_attenuation_db = frame.settings.get(
                "max_attenuation_db", self.max_attenuation_db
            )

    async def filter(self, audio: bytes) -> bytes:
        """Return as many bytes of interleaved 16-bit PCM, delayed by the model's latency."""
        self._stream.max_attenuation_db = self.max_attenuation_db if self._enabled else 0
        return self._stream.process(audio)
