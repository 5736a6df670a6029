"""Streams against whole arrays, and the signal path with fake backends."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    CAUSAL,
    LOW_LATENCY,
    SEGMENTED,
    GainBackend,
    add_noise,
    apply_bandpass,
    load_speech,
    make_noisy_speech,
    make_pink_noise,
    measure_level_db,
)

import hushwave
from hushwave.runtime.engine import Engine

TOLERANCE = 1e-5  # Float32 rounding: a third of one 16-bit step.


def push_and_flush(stream, audio, split_indices):
    outputs = [stream.push(block) for block in np.split(audio, split_indices, axis=-1)]
    return np.concatenate([*outputs, stream.flush()], axis=-1)


@pytest.mark.parametrize("block_samples", [1, 160, 255, 256, 257, 960])
@pytest.mark.parametrize("model", ["stream", "qcgan-tiny"])
def test_stream_matches_whole(model, block_samples):
    enhancer = hushwave.Enhancer(model)
    audio = make_noisy_speech(seconds=2.3)
    expected = enhancer.enhance(audio, 16_000)
    actual = push_and_flush(
        enhancer.stream(16_000), audio, range(block_samples, len(audio), block_samples)
    )
    assert np.abs(expected).max() > 0.1
    np.testing.assert_allclose(actual, expected, rtol=0, atol=TOLERANCE)


@pytest.mark.parametrize("model", ["stream", "stream-low-latency"])
@pytest.mark.parametrize("rate", [8_000, 16_000, 48_000, 96_000])
def test_single_hops_mix_with_other_blocks_and_copies(model, rate):
    """A tone leaves most bands empty, where the model amplifies any difference in rounding."""
    enhancer = hushwave.Enhancer(model)
    hop = enhancer.framing.compute_hop_samples(rate)
    audio = (0.5 * np.sin(2 * np.pi * 440 * np.arange(90 * hop) / rate)).astype(np.float32)
    audio[60 * hop : 70 * hop] = 0
    sizes = [*[hop] * 5, 7, hop, hop, hop - 7, hop, hop, 9 * hop, 3 * hop, *[hop, 2 * hop] * 22]
    stream, outputs = enhancer.stream(rate), []
    for index, block in enumerate(np.split(audio, np.cumsum(sizes))):
        stream = copy.copy(stream) if index == 20 else stream
        outputs.append(stream.push(block))
    actual = np.concatenate([*outputs, stream.flush()])
    np.testing.assert_allclose(actual, enhancer.enhance(audio, rate), rtol=0, atol=TOLERANCE)


@pytest.mark.parametrize(("rate", "limit"), [(16_000, None), (48_000, 9)])
@pytest.mark.parametrize("channel_count", [2, 3])
def test_small_blocks_of_diverging_channels_match_whole(rate, limit, channel_count):
    enhancer = hushwave.Enhancer("stream", max_attenuation_db=limit)
    audio = np.stack([make_noisy_speech(rate, 2, seed) for seed in range(channel_count)])
    audio[0, : rate // 3] = audio[1, : rate // 3]
    split_indices = range(rate // 100, 2 * rate, rate // 100)
    actual = push_and_flush(enhancer.stream(rate, channel_count), audio, split_indices)
    np.testing.assert_allclose(actual, enhancer.enhance(audio, rate), rtol=0, atol=TOLERANCE)


@given(
    split_indices=st.lists(st.integers(0, 30_000), max_size=12).map(sorted),
    rate=st.sampled_from([8_000, 11_025, 16_000, 44_100, 48_000]),
    limit=st.sampled_from([None, 9]),
)
def test_stereo_stream_is_invariant_to_block_size(split_indices, rate, limit):
    enhancer = hushwave.Enhancer("stream", max_attenuation_db=limit)
    audio = np.stack(
        [make_noisy_speech(rate, seed=seed)[rate // 2 :][:30_000] for seed in range(2)]
    )
    actual = push_and_flush(enhancer.stream(rate, 2), audio, split_indices)
    np.testing.assert_allclose(actual, enhancer.enhance(audio, rate), rtol=0, atol=TOLERANCE)


@given(
    length=st.integers(0, 12_000),
    rate=st.integers(4_000, 200_000),
    framing=st.sampled_from([CAUSAL, LOW_LATENCY, SEGMENTED]),
)
def test_identity_model_returns_input(length, rate, framing):
    """The windows sum to one and nothing is shifted, at any rate and length."""
    time = np.arange(length) / rate
    tones = sum(
        np.sin(2 * np.pi * fraction * min(rate, 16_000) * time) for fraction in (0.03, 0.37)
    )
    audio = (tones * np.hanning(length)).astype(np.float32)
    output = Engine(GainBackend(framing)).enhance(audio, rate)
    assert output.shape == audio.shape
    if length > rate / 50:  # Shorter bursts have energy above the model's bins.
        np.testing.assert_allclose(output, audio, atol=2e-3)


def test_segments_are_cross_faded():
    output = Engine(GainBackend(SEGMENTED, [1, 0.5])).enhance(np.ones(16_000, np.float32), 16_000)
    assert output.min() == pytest.approx(0.5, abs=1e-4)
    assert output.max() == pytest.approx(1, abs=1e-4)
    assert np.abs(np.diff(output)).max() < 1.5 * 0.5 / 800  # Spread over the eight hops of overlap.


def test_push_returns_all_completed_samples(enhancer):
    stream, received = enhancer.stream(16_000), 0
    for pushes, block in enumerate(np.split(make_noisy_speech(seconds=0.32), 40), 1):
        received += len(stream.push(block))
        assert received == max(pushes * 128 // 256 - 1, 0) * 256
    assert stream.latency_samples == 511


@pytest.mark.parametrize("rate", [16_000, 44_100])
@pytest.mark.parametrize("model", ["stream", "qcgan-tiny"])
def test_process_matches_whole_at_fixed_latency(model, rate):
    enhancer = hushwave.Enhancer(model)
    audio, stream = make_noisy_speech(rate, 2.5), enhancer.stream(rate)
    blocks = np.split(audio, np.sort(np.random.default_rng(0).integers(0, len(audio), 300)))
    outputs = [stream.process(block) for block in blocks]
    assert list(map(len, outputs)) == list(map(len, blocks))
    expected = np.pad(enhancer.enhance(audio, rate), (stream.latency_samples, 0))
    np.testing.assert_allclose(
        np.concatenate([*outputs, stream.flush()]), expected, rtol=0, atol=TOLERANCE
    )


def test_reset_restores_initial_state(enhancer):
    stream, audio = enhancer.stream(16_000), make_noisy_speech(seconds=1)
    stream.process(make_pink_noise(5_000))
    with pytest.raises(hushwave.HushwaveError, match="reset"):
        stream.push(audio)
    stream.reset()
    np.testing.assert_allclose(
        push_and_flush(stream, audio, []), enhancer.enhance(audio, 16_000), rtol=0, atol=TOLERANCE
    )


def test_max_attenuation_change_is_ramped():
    stream = Engine(GainBackend(CAUSAL, [0])).stream(16_000)
    outputs = []
    for limit in (None, 0, 20, None):
        stream.max_attenuation_db = limit
        outputs += [stream.process(np.ones(100, np.float32)) for _ in range(20)]
    assert [float(block[-1]) for block in outputs[19::20]] == pytest.approx([0, 1, 0.1, 0])
    assert np.abs(np.diff(np.concatenate(outputs))).max() <= 1.01 / 256


def test_int16_output_is_rounded_float_output(enhancer):
    audio = (make_noisy_speech(seconds=1.5) * 32_768).astype(np.int16)
    actual = push_and_flush(enhancer.stream(16_000), audio, range(960, len(audio), 960))
    assert actual.dtype == np.int16
    np.testing.assert_allclose(
        actual, enhancer.enhance(audio / 32_768, 16_000) * 32_768, rtol=0, atol=0.6
    )


@pytest.mark.parametrize("dtype", [np.int16, np.int32])
def test_integer_output_saturates(dtype):
    maximum = np.iinfo(dtype).max
    square = np.repeat(np.resize([maximum, -maximum], 20), 400).astype(dtype)
    output = Engine(GainBackend(CAUSAL, [2])).enhance(square, 16_000)
    np.testing.assert_array_equal(output, np.where(square > 0, maximum, -maximum - 1))


@pytest.mark.parametrize("model", ["stream", "qcgan-tiny"])
def test_enhancer_is_thread_safe(model):
    enhancer = hushwave.Enhancer(model)
    inputs = [make_noisy_speech(seconds=1.2, seed=seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        outputs = pool.map(
            lambda x: push_and_flush(enhancer.stream(16_000), x, range(200, len(x), 200)),
            inputs,
        )
    for audio, output in zip(inputs, outputs, strict=True):
        np.testing.assert_allclose(output, enhancer.enhance(audio, 16_000), rtol=0, atol=TOLERANCE)


@pytest.mark.parametrize("invalid_value", [np.nan, np.inf, 1e300])
def test_stream_stays_usable_after_non_finite_block(enhancer, invalid_value):
    audio, stream = make_noisy_speech(seconds=1), enhancer.stream(16_000)
    first = stream.push(audio[:7_000])
    with pytest.raises(hushwave.HushwaveError, match="NaN, infinity"):
        stream.push(np.array([0, invalid_value]))
    output = np.concatenate([first, push_and_flush(stream, audio[7_000:], [])])
    np.testing.assert_allclose(output, enhancer.enhance(audio, 16_000), rtol=0, atol=TOLERANCE)


@pytest.mark.parametrize(
    ("audio", "rate", "message"),
    [
        (np.zeros((48_000, 2)), 48_000, r"\(channels, samples\), so pass audio.T"),
        (np.zeros((1_000, 500)), 48_000, "1000 channels, and the limit is 64"),
        (np.zeros((2, 2, 2)), 48_000, r"\(channels, samples\)"),
        (np.zeros(100), 0, "4000 to 384000 Hz"),
        (np.zeros(100), 10**9, "4000 to 384000 Hz"),
        (np.zeros(100), "48000", "4000 to 384000 Hz"),
        (np.zeros(100, np.uint8), 48_000, "uint8; expected float32"),
        (np.zeros((0, 100)), 48_000, "1 to 64"),
        ("talk.wav", 48_000, "the path 'talk.wav'.*enhance_file"),
        (bytes(100), 48_000, "audio is bytes"),
    ],
)
def test_enhance_rejects_invalid_arrays(audio, rate, message):
    with pytest.raises(hushwave.HushwaveError, match=message):
        hushwave.enhance(audio, rate)


def test_invalid_settings_raise(enhancer):
    with pytest.raises(hushwave.HushwaveError, match="0 or more"):
        hushwave.Enhancer(max_attenuation_db=-12)
    with pytest.raises(hushwave.HushwaveError, match="2 channel"):
        enhancer.stream(16_000, channels=2).push(np.zeros(100))


@pytest.mark.parametrize("rate", [8_000, 11_025, 16_000, 22_050, 44_100, 47_000, 48_000])
def test_asymmetric_framing_has_at_most_16_ms_latency(rate):
    stream = Engine(GainBackend(LOW_LATENCY), max_attenuation_db=6).stream(rate)
    audio = apply_bandpass(make_pink_noise(rate // 4, rate), rate, 300, 3_000)
    audio *= np.hanning(len(audio))
    output = np.concatenate([stream.process(block) for block in np.array_split(audio, 97)])
    assert stream.latency_samples <= 0.016 * rate
    np.testing.assert_allclose(
        output[stream.latency_samples :], audio[: -stream.latency_samples], atol=2e-3
    )


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize("method", ["push", "process"])
def test_bytes_match_interleaved_int16(enhancer, method, channels):
    audio = np.stack([make_noisy_speech(seconds=1, seed=seed) for seed in range(channels)])
    blocks = np.split((audio * 32_768).astype(np.int16), 50, axis=1)
    array_stream, byte_stream = (enhancer.stream(16_000, channels) for _ in range(2))
    for index, block in enumerate(blocks):
        with pytest.raises(hushwave.HushwaveError, match=f"3 bytes.*multiple of {2 * channels}"):
            getattr(byte_stream, method)(bytes(3))
        data = (bytes, bytearray, memoryview)[index % 3](block.T.tobytes())
        assert (
            getattr(byte_stream, method)(data) == getattr(array_stream, method)(block).T.tobytes()
        )
    assert byte_stream.flush() == array_stream.flush().T.tobytes() != b""


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
@pytest.mark.parametrize(("model", "channels"), [("stream", 1), ("stream", 2), ("qcgan-tiny", 1)])
def test_copied_stream_continues_independently(clone, model, channels):
    audio = np.stack([make_noisy_speech(48_000, 2.3, seed) for seed in range(channels)])
    stream = hushwave.Enhancer(model, max_attenuation_db=30).stream(48_000, channels)
    stream.push(audio[:, :100_000])
    duplicate = clone(stream)
    expected, actual = (
        push_and_flush(instance, audio[:, 100_000:], [500, 1_000, 1_500])
        for instance in (stream, duplicate)
    )
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("rate", [8_000, 48_000])
def test_speech_probability_separates_speech_from_noise(enhancer, rate):
    stream, clean = enhancer.stream(rate), load_speech(rate, 4)
    assert stream.speech_probability == 0
    probabilities = []
    for block in np.split(add_noise(clean, rate, snr_db=10), 250):
        stream.push(block)
        probabilities.append(stream.speech_probability)
    low_band = apply_bandpass(clean, rate, 0, 3_400)
    levels = np.array([measure_level_db(block) for block in np.split(low_band, 250)])
    assert 0 <= min(probabilities) <= max(probabilities) <= 1
    assert np.mean(np.array(probabilities)[levels > measure_level_db(clean)] > 0.5) > 0.95
    assert max(probabilities[10:30]) < 0.5  # The speech starts after 0.6 s.
    stream.push(np.zeros(rate // 10))
    assert stream.speech_probability == 0


@pytest.mark.parametrize("framing", [CAUSAL, SEGMENTED])
@pytest.mark.parametrize("rate", [16_000, 48_000])
def test_non_finite_model_output_raises(framing, rate):
    engine, audio = Engine(GainBackend(framing, [np.nan])), make_pink_noise(rate, rate)
    with pytest.raises(hushwave.HushwaveError, match="model returned NaN"):
        engine.enhance(audio, rate)
    with pytest.raises(hushwave.HushwaveError, match="model returned NaN"):
        push_and_flush(engine.stream(rate), audio, range(0, rate, 100))
