"""Pipecat's version pins conflict with the development environment: run `make test-pipecat`."""

import asyncio

import numpy as np
import pytest
from support import make_noisy_speech

import hushwave

pytest.importorskip("pipecat", reason="needs its own environment: make test-pipecat")

from pipecat.frames.frames import FilterEnableFrame, FilterUpdateSettingsFrame, InputAudioRawFrame
from pipecat.processors.frame_processor import FrameDirection
from pipecat.tests.utils import run_test
from pipecat.transports.base_input import BaseInputTransport
from pipecat.transports.base_transport import TransportParams

from hushwave.integrations.pipecat import HushwaveFilter


class MemoryInputTransport(BaseInputTransport):
    """Receives its audio from the frames that the test sends, instead of from a network."""

    async def start(self, frame):
        await super().start(frame)
        await self.set_transport_ready(frame)

    async def process_frame(self, frame, direction):
        if isinstance(frame, InputAudioRawFrame) and direction == FrameDirection.DOWNSTREAM:
            await self.push_audio_frame(frame)
            await asyncio.wait_for(self._audio_in_queue.join(), 5)
        else:
            await super().process_frame(frame, direction)


def make_pcm(rate, channels=1):
    """Return 1.2 s of noisy speech as int16 of shape (channels, samples)."""
    audio = np.stack([make_noisy_speech(rate, 1.2, seed) for seed in range(channels)])
    return (audio * 2**15).astype(np.int16)


@pytest.mark.parametrize(("rate", "channels"), [(8_000, 1), (16_000, 1), (48_000, 2)])
def test_input_transport_emits_enhanced_frames(rate, channels):
    pcm = make_pcm(rate, channels)
    packets = [block.tobytes() for block in np.split(pcm.T, 60)]
    params = TransportParams(
        audio_in_enabled=True,
        audio_in_sample_rate=rate,
        audio_in_channels=channels,
        audio_in_filter=HushwaveFilter(channels=channels),
    )
    frames, upstream_frames = asyncio.run(
        run_test(
            MemoryInputTransport(params),
            frames_to_send=[InputAudioRawFrame(packet, rate, channels) for packet in packets],
        )
    )
    assert not upstream_frames
    output = [frame.audio for frame in frames if isinstance(frame, InputAudioRawFrame)]
    assert list(map(len, output)) == list(map(len, packets))
    expected = hushwave.Enhancer("stream").stream(rate, channels).process(pcm)
    assert np.abs(expected).max() > 300
    actual = np.frombuffer(b"".join(output), np.int16).reshape(-1, channels).T
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1)


@pytest.mark.parametrize(
    ("control_frames", "expected_limit_db"),
    [
        ([FilterEnableFrame(False)], 0),
        ([FilterEnableFrame(False), FilterEnableFrame(True)], 20),
        ([FilterUpdateSettingsFrame({"max_attenuation_db": 6})], 6),
        ([FilterUpdateSettingsFrame({"max_attenuation_db": None})], None),
        ([FilterUpdateSettingsFrame({"other_setting": 1})], 20),
        ([FilterEnableFrame(False), FilterUpdateSettingsFrame({"max_attenuation_db": 6})], 0),
    ],
)
def test_control_frames_set_the_attenuation_limit(control_frames, expected_limit_db):
    pcm = make_pcm(8_000)[0]
    audio_filter = HushwaveFilter(max_attenuation_db=20)

    async def run_filter():
        await audio_filter.start(8_000)
        await audio_filter.filter(pcm.tobytes())
        await audio_filter.stop()  # The next session must not receive this one's audio.
        await audio_filter.start(8_000)
        for frame in control_frames:
            await audio_filter.process_frame(frame)
        return await audio_filter.filter(pcm.tobytes())

    actual = np.frombuffer(asyncio.run(run_filter()), np.int16)
    enhancer = hushwave.Enhancer("stream", max_attenuation_db=expected_limit_db)
    np.testing.assert_allclose(actual, enhancer.stream(8_000).process(pcm), rtol=0, atol=1)
