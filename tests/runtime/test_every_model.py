"""Edge-case inputs for the bundled models in `FAST_MODELS`."""

import numpy as np
import pytest
import soxr
from support import (
    FAST_MODELS,
    add_noise,
    apply_bandpass,
    estimate_delay_samples,
    load_speech,
    make_noisy_speech,
    make_pink_noise,
    measure_level_db,
    measure_snr_db,
)

import hushwave
from hushwave.metrics.intrusive import compute_pesq


def get_segment_samples(enhancer):
    return enhancer.framing.hop_samples * (enhancer.framing.segment_frames or 64)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16])
def test_enhance_preserves_shape_and_dtype(any_enhancer, dtype):
    hop = any_enhancer.framing.hop_samples
    for shape in [(0,), (2, 0), (1,), (1, 1), (hop - 1,), (hop,), (2, hop + 1)]:
        audio = (1_000 * make_pink_noise(int(np.prod(shape)))).reshape(shape).astype(dtype)
        output = any_enhancer.enhance(audio, 16_000)
        assert (output.shape, output.dtype) == (shape, dtype)
        assert np.isfinite(output).all()


@pytest.mark.parametrize(("segments", "extra"), [(1, -1), (1, 1), (2.5, 0)])
def test_enhance_preserves_final_samples_and_alignment(any_enhancer, segments, extra):
    loudest = int(np.convolve(load_speech() ** 2, np.ones(1_600), "valid").argmax()) + 1_600
    clean = np.tile(load_speech(), 3)[: 2 * len(load_speech()) + loudest][
        -int(segments * get_segment_samples(any_enhancer)) - extra :
    ]
    output = any_enhancer.enhance(add_noise(clean, snr_db=15), 16_000)
    assert len(output) == len(clean)
    assert estimate_delay_samples(clean, output) == 0
    assert measure_snr_db(clean[-800:], output[-800:]) > 10


def test_segment_boundaries_have_no_click_or_level_dip(any_enhancer):
    framing = any_enhancer.framing
    if framing.causal:
        pytest.skip("a causal model has no segments")
    clean = load_speech()[
        np.convolve(np.abs(load_speech()), np.ones(800) / 800, "same") > 0.01
    ]  # No pauses.
    clean = np.resize(clean, 8 * 16_000)
    output = any_enhancer.enhance(add_noise(clean, snr_db=15), 16_000)
    overlap = framing.overlap_frames * framing.hop_samples
    in_overlap = np.arange(len(clean)) % (get_segment_samples(any_enhancer) - overlap) < overlap
    gains = [
        measure_level_db(output[part]) - measure_level_db(clean[part])
        for part in (in_overlap, ~in_overlap)
    ]
    assert gains[0] == pytest.approx(gains[1], abs=1)
    clicks = np.abs(np.diff(output - clean, 2, prepend=0, append=0))
    assert clicks[in_overlap].max() < 1.5 * clicks[~in_overlap].max()


@pytest.mark.parametrize(
    ("any_enhancer", "rate"),
    [(model, rate) for model in FAST_MODELS for rate in (8_000, 44_100)]
    + [("stream", rate) for rate in (11_025, 22_050, 32_000, 48_000, 96_000, 192_000)],
    indirect=["any_enhancer"],
)
def test_quality_is_independent_of_sample_rate(any_enhancer, rate):
    clean = load_speech(rate, 3.5)
    audio = add_noise(clean, rate)
    clean, narrow, output = (
        soxr.resample(x, rate, 16_000) for x in (clean, audio, any_enhancer.enhance(audio, rate))
    )
    expected = any_enhancer.enhance(narrow, 16_000)
    assert measure_snr_db(clean, output) == pytest.approx(measure_snr_db(clean, expected), abs=0.5)
    assert measure_snr_db(clean, output) > measure_snr_db(clean, narrow) + 3
    # The hop is rounded at 44.1 kHz, and a frame offset of 2 ms can move one clip's PESQ by 0.3.
    # At this rate, the reference has the same frames as the output.
    framing = any_enhancer.framing
    aligned_rate = rate * framing.hop_samples / framing.compute_hop_samples(rate)
    aligned = any_enhancer.enhance(soxr.resample(narrow, 16_000, aligned_rate), 16_000)
    aligned = np.resize(soxr.resample(aligned, aligned_rate, 16_000), len(clean))
    assert compute_pesq(clean, output) == pytest.approx(compute_pesq(clean, aligned), abs=0.15)


@pytest.mark.slow
def test_qcgan_base_improves_speech_across_segment_boundary():
    enhancer = hushwave.Enhancer("qcgan-base")
    clean = load_speech()[: get_segment_samples(enhancer) + 4_000]
    audio = add_noise(clean)
    output = enhancer.enhance(audio, 16_000)
    assert measure_snr_db(clean, output) > measure_snr_db(clean, audio) + 3
    assert compute_pesq(clean, output) > compute_pesq(clean, audio) + 0.3


def test_high_band_keeps_sibilants_and_suppresses_hiss(any_enhancer):
    clean = load_speech(48_000, 3.5)
    hiss = np.random.default_rng(0).normal(0, 0.002, len(clean)).astype(np.float32)
    output = any_enhancer.enhance(clean + hiss, 48_000)
    expected, after = (apply_bandpass(x, 48_000, 8_200, 24_000) for x in (clean, output))
    sibilant = np.convolve(expected**2, np.ones(960) / 960, "same") > 10 * hiss.var()
    assert sibilant.sum() > 4_800
    assert measure_level_db(after[sibilant]) > measure_level_db(expected[sibilant]) - 3
    # The pause is cut out first, because the filter would ring speech into it.
    hiss_before, hiss_after = (
        apply_bandpass(x[9_600:24_000] * np.hanning(14_400), 48_000, 8_200, 24_000)
        for x in (hiss, output)
    )
    assert measure_level_db(hiss_after) < measure_level_db(hiss_before) - 16


def test_enhance_is_invariant_to_input_level(any_enhancer):
    audio = make_noisy_speech(seconds=1.5)
    audio /= audio.std()
    loud, *others = (
        any_enhancer.enhance(audio * np.float32(gain), 16_000) / gain
        for gain in 10 ** (np.array([-10, -30, -60]) / 20)
    )
    # In an int8 graph, a change of the input by one rounding step changes the quantization.
    is_int8 = any_enhancer.load_backend(live=False).metadata.facts.get("precision") == "int8"
    for other in others:
        assert measure_snr_db(loud, other) > (35 if is_int8 else 70)


def test_max_attenuation_bounds_level_reduction(any_enhancer):
    audio, stream = make_noisy_speech(48_000, 2), any_enhancer.stream(48_000)
    for limit in (0, 6, 12):
        stream.max_attenuation_db = limit
        output = np.concatenate([stream.push(audio), stream.flush()])
        reductions = [
            measure_level_db(x) - measure_level_db(y)
            for x, y in zip(np.split(audio, 20), np.split(output, 20), strict=True)
        ]
        assert 0.7 * limit <= max(reductions) <= limit + 0.01
        assert limit or np.array_equal(output, audio)


def test_channels_with_different_voices_do_not_leak(any_enhancer):
    first, second = make_noisy_speech(seconds=1.5), add_noise(load_speech()[-24_000:], seed=1)
    output = any_enhancer.enhance(np.stack([first, second, 0 * first]), 16_000)
    assert measure_snr_db(any_enhancer.enhance(second, 16_000), output[1]) > 40
    assert not output[2].any()


def test_stream_matches_whole(any_enhancer):
    audio = make_noisy_speech()[: get_segment_samples(any_enhancer) + 4_000]
    stream = any_enhancer.stream(16_000)
    actual = np.concatenate([*map(stream.push, np.array_split(audio, 101)), stream.flush()])
    np.testing.assert_allclose(actual, any_enhancer.enhance(audio, 16_000), rtol=0, atol=1e-5)


@pytest.mark.slow
def test_quality_is_constant_over_time(any_enhancer):
    clean = load_speech()
    repeat_count = 100 if any_enhancer.framing.causal else 3  # Ten minutes, or twenty seconds.
    output = any_enhancer.enhance(np.tile(add_noise(clean), repeat_count), 16_000)
    first, *_, last = (measure_snr_db(clean, part) for part in np.split(output, repeat_count))
    assert last > first - 0.7
