"""A LiveKit frame processor: `AudioInputOptions(noise_cancellation=HushwaveFilter())`."""

from hushwave.errors import require_extra
from hushwave.integrations.pcm_filter import PcmFilter

with require_extra("livekit"):
    from livekit import rtc


class HushwaveFilter(PcmFilter, rtc.FrameProcessor[rtc.AudioFrame]):
    """Removes noise from one audio track at a time. Every frame keeps its format and length.

    Args:
        model: A causal model: a bundled name, an .onnx file or a run directory.
        max_attenuation_db: The upper limit of the attenuation, or None for no limit.

    Raises:
        HushwaveError: If an argument is invalid, or `model` is not causal.
    """

    _enabled = True
    _publication_sid: str | None = None

    @property
    def enabled(self) -> bool:
        """Whether frames are enhanced. If not, LiveKit bypasses the filter and its latency."""
        return self._enabled

    @enabled.setter
    def enabled(self, value: bool) -> None:
        if value != self._enabled:
            self._stream.reset()  # Otherwise the buffered audio would play after the bypass.
        self._enabled = value

    def _on_stream_info_updated(
        self, *, room_name: str, participant_identity: str, publication_sid: str
    ) -> None:
        # An agent reuses its processor for the next track, which must not get this one's audio.
        if self._publication_sid not in (None, publication_sid):
            self._stream.reset()
        self._publication_sid = publication_sid

    def _process(self, frame: rtc.AudioFrame) -> rtc.AudioFrame:
        if not self._enabled:  # LiveKit does not check `enabled` for pre-connect audio.
            return frame
        stream = self._prepare_stream(frame.sample_rate, frame.num_channels)
        return rtc.AudioFrame(
            stream.process(frame.data.tobytes()),
            frame.sample_rate,
            frame.num_channels,
            frame.samples_per_channel,
            userdata=frame.userdata,
        )

    def _close(self) -> None:
        self._stream.reset()
