import asyncio
import subprocess
import sys

import numpy as np
import pytest
from livekit import rtc
from support import make_noisy_speech

import hushwave
from hushwave.integrations.livekit import HushwaveFilter


def make_frame(rate, channels=1, seconds=1.2):
    audio = np.stack([make_noisy_speech(rate, seconds, seed) for seed in range(channels)], 1)
    return rtc.AudioFrame((audio * 2**15).astype(np.int16).tobytes(), rate, channels, len(audio))


def get_samples(frame):
    return np.asarray(frame.data).reshape(-1, frame.num_channels).T


def assert_matches_new_stream(actual, frame, **options):
    stream = hushwave.Enhancer("stream", **options).stream(frame.sample_rate, frame.num_channels)
    expected = stream.process(get_samples(frame))
    assert np.abs(expected).max() > 300
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1)


@pytest.mark.parametrize(("rate", "channels"), [(24_000, 1), (48_000, 2)])
def test_audio_stream_of_a_local_track_emits_enhanced_frames(rate, channels):
    frame = make_frame(rate, channels)

    async def receive_samples():
        source = rtc.AudioSource(rate, channels, queue_size_ms=0)  # Unpaced 10 ms frames.
        track = rtc.LocalAudioTrack.create_audio_track("microphone", source)
        stream = rtc.AudioStream(
            track, sample_rate=rate, num_channels=channels, noise_cancellation=HushwaveFilter()
        )
        blocks = []
        for block in np.split(get_samples(frame).T, 120):
            await source.capture_frame(rtc.AudioFrame(block.tobytes(), rate, channels, len(block)))
            blocks.append(get_samples((await anext(stream)).frame))
        await stream.aclose()
        await source.aclose()
        return np.concatenate(blocks, 1)

    assert_matches_new_stream(asyncio.run(asyncio.wait_for(receive_samples(), 30)), frame)


def test_change_of_format_keeps_the_settings_and_the_userdata():
    audio_filter = HushwaveFilter(max_attenuation_db=6)
    for frame in make_frame(48_000), make_frame(8_000, 2):
        frame.userdata["key"] = "value"
        output = audio_filter._process(frame)
        assert (output.sample_rate, output.userdata) == (frame.sample_rate, {"key": "value"})
        assert_matches_new_stream(get_samples(output), frame, max_attenuation_db=6)


def test_speech_probability_is_that_of_the_stream():
    audio_filter, frame = HushwaveFilter(), make_frame(24_000)
    stream = hushwave.Enhancer("stream").stream(24_000)
    stream.process(get_samples(frame))
    audio_filter._process(frame)
    assert audio_filter.speech_probability == pytest.approx(stream.speech_probability, abs=1e-4)
    assert stream.speech_probability > 0.1


def test_buffered_audio_is_discarded_after_a_bypass_and_for_a_new_track():
    audio_filter, frame = HushwaveFilter(), make_frame(16_000)
    for publication_sid in "first", "second":
        audio_filter._on_stream_info_updated(
            room_name="room", participant_identity="caller", publication_sid=publication_sid
        )
        assert_matches_new_stream(get_samples(audio_filter._process(frame)), frame)
    audio_filter.enabled = False
    assert audio_filter._process(frame) is frame
    audio_filter.enabled = True
    assert_matches_new_stream(get_samples(audio_filter._process(frame)), frame)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"model": "qcgan-tiny"}, "not causal"), ({"max_attenuation_db": -3}, "-3")],
)
def test_invalid_options_are_rejected_by_the_constructor(options, message):
    with pytest.raises(hushwave.HushwaveError, match=message):
        HushwaveFilter(**options)


@pytest.mark.parametrize("framework", ["livekit", "pipecat"])
def test_missing_framework_names_the_extra(framework):
    script = f"import sys; sys.modules['{framework}'] = None; import hushwave.integrations."
    result = subprocess.run([sys.executable, "-c", script + framework], capture_output=True)
    assert f"hushwave[{framework}]" in result.stderr.decode()
