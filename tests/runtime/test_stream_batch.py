"""`StreamBatch` against single streams."""

import copy

import numpy as np
import pytest
from support import LOW_LATENCY, SEGMENTED, GainBackend, make_hum, make_noisy_speech

import hushwave
from hushwave.runtime.engine import Engine


def make_inputs(rate, seconds, stream_count):
    """Speech in different noises; row 1 also has hum, and row 2 a gap of digital silence."""
    inputs = np.stack([make_noisy_speech(rate, seconds, seed) for seed in range(stream_count)])
    inputs[1] += make_hum(inputs.shape[1], rate, 50.1) * inputs.std()
    inputs[2, rate // 3 : rate // 2] = 0
    return inputs


@pytest.mark.parametrize(
    ("rate", "block_samples", "limit"),
    [(8_000, 160, None), (16_000, 1_000, 12), (48_000, 480, None)],
)
@pytest.mark.parametrize(
    ("model", "stream_count"), [("stream", 4), ("stream", 5), ("stream-low-latency", 5)]
)
def test_each_row_matches_a_stream_across_resets(model, stream_count, rate, block_samples, limit):
    enhancer = hushwave.Enhancer(model, max_attenuation_db=limit)
    inputs, batch = make_inputs(rate, 3, stream_count), enhancer.stream_batch(rate, stream_count)
    streams = [enhancer.stream(rate) for _ in inputs]
    for index, blocks in enumerate(np.split(inputs, inputs.shape[1] // block_samples, axis=1)):
        if index in (7, 30):  # Not at a multiple of the hop.
            batch.reset(3)
            streams[3].reset()
        expected = [stream.process(block) for stream, block in zip(streams, blocks, strict=True)]
        np.testing.assert_allclose(batch.process(blocks), expected, rtol=0, atol=1e-5)
        np.testing.assert_allclose(
            batch.speech_probability, [stream.speech_probability for stream in streams], atol=1e-3
        )


def test_int16_streams_in_several_groups_match_a_stream(enhancer):
    audio = (make_noisy_speech(8_000, 1)[4_000:] * 32_768).astype(np.int16)
    inputs = np.array([np.roll(audio, 7 * row) for row in range(260)])
    batch, streams = enhancer.stream_batch(8_000, 260), {}
    for row in (0, 129, 130, 259):  # The edges of two groups.
        streams[row] = enhancer.stream(8_000)
    for index, blocks in enumerate(np.split(inputs, 25, axis=1)):
        if index == 9:
            for row in (130, 259):
                batch.reset(row)
                streams[row].reset()
        output = batch.process(blocks)
        assert output.dtype == np.int16
        for row, stream in streams.items():
            np.testing.assert_allclose(output[row], stream.process(blocks[row]), rtol=0, atol=1)


def test_backend_without_a_batch_axis_runs_each_stream():
    inputs = make_inputs(16_000, 1, 6)
    engine = Engine(GainBackend(LOW_LATENCY, [0.5]))
    expected = [engine.stream(16_000).process(row) for row in inputs]
    np.testing.assert_array_equal(engine.stream_batch(16_000, 6).process(inputs), expected)


@pytest.mark.parametrize("stream_count", [3, 5])
@pytest.mark.parametrize("invalid_value", [np.nan, np.inf, 1e300])
def test_non_finite_row_becomes_silence(enhancer, invalid_value, stream_count):
    inputs = make_inputs(16_000, 1, stream_count).astype(np.float64)
    batch = enhancer.stream_batch(16_000, stream_count)
    batch.process(inputs[:, :8_000])
    reference = copy.deepcopy(batch)
    inputs[1, 9_000] = invalid_value
    actual = batch.process(inputs[:, 8_000:])
    assert batch.invalid_rows == [1]
    inputs[1] = 0
    np.testing.assert_array_equal(actual, reference.process(inputs[:, 8_000:]))
    assert reference.invalid_rows == []


def test_invalid_arguments_raise_and_change_nothing(enhancer):
    inputs, batch = make_inputs(16_000, 1, 3), enhancer.stream_batch(16_000, 3)
    batch.process(inputs[:, :5_000])
    reference = copy.deepcopy(batch)
    for blocks in (inputs[0], inputs[:2], inputs.T):
        with pytest.raises(hushwave.HushwaveError, match=r"expected \(stream_count, samples\)"):
            batch.process(blocks)
    with pytest.raises(hushwave.HushwaveError, match="uint8"):
        batch.process(inputs.astype(np.uint8))
    for index in (-1, 3, 1.0, None):
        with pytest.raises(hushwave.HushwaveError, match="expected 0 to 2"):
            batch.reset(index)
    assert batch.process(inputs[:, :0]).shape == (3, 0)
    np.testing.assert_array_equal(batch.process(inputs), reference.process(inputs))


def test_invalid_batch_settings_raise(enhancer):
    for stream_count in (0, 10**9, 2.0):
        with pytest.raises(hushwave.HushwaveError, match="expected 1 to 4096"):
            enhancer.stream_batch(8_000, stream_count)
    with pytest.raises(hushwave.HushwaveError, match="causal"):
        Engine(GainBackend(SEGMENTED)).stream_batch(8_000, 2)
