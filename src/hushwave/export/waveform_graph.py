"""The ONNX graph from samples to samples that wraps a causal model's .onnx file.

The graph restates the runtime's signal path for one hop in ONNX operators, and scans it over the
hops of a call. It omits hum cancellation, which is a search over seconds of audio and leaves audio
without hum unchanged. It needs `onnx`, but not PyTorch.
"""

import json
import math
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike

from hushwave.export.graph_builder import add_name_prefix
from hushwave.runtime import high_band
from hushwave.runtime.framing import Framing
from hushwave.runtime.onnx_backend import get_size_per_stream
from hushwave.runtime.stft import get_stft

FORMAT_VERSION = 1
METADATA_KEY = "hushwave.waveform"


class _HopGraph:
    """Collects the nodes, constants and state variables of the graph for one hop."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self.state_sizes: dict[str, int] = {}
        """The size of each state variable NAME. Some node must compute `next_NAME`."""

    def add_nodes(self, text: str, **constants: ArrayLike) -> None:
        """Append nodes in ONNX's text syntax, and the named constants that they read."""
        self.nodes += onnx.parser.parse_graph(f"nodes () => () {{ {text} }}").node
        for name, value in constants.items():
            array = np.asarray(value)
            array = array.astype(np.int64 if array.dtype.kind == "i" else np.float32)
            self.initializers.append(onnx.numpy_helper.from_array(array, name))

    def build_scan_body(self, hop_samples: int) -> onnx.GraphProto:
        """Return the graph from (`hop_state`, `hop_input`) to (`next_hop_state`, `hop_output`)."""
        hop_nodes, self.nodes = self.nodes, []
        names, sizes = list(self.state_sizes), list(self.state_sizes.values())
        self.add_nodes(f"{', '.join(names)} = Split(hop_state, state_sizes)", state_sizes=sizes)
        self.nodes += hop_nodes
        self.add_nodes(f"next_hop_state = Concat<axis=0>({', '.join(f'next_{n}' for n in names)})")
        state, hop = f"float[{sum(sizes)}]", f"float[{hop_samples}]"
        body = onnx.parser.parse_graph(
            f"hop ({state} hop_state, {hop} hop_input) => "
            f"({state} next_hop_state, {hop} hop_output) {{}}"
        )
        body.node.extend(self.nodes)
        body.initializer.extend(self.initializers)
        return body


def _compute_dft_factors(size: int, bin_count: int) -> tuple[Any, Any]:
    """Factor the real DFT of `size` = P × Q samples into two matrix products (Cooley-Tukey).

    With n = Q p + q and k = r + P s, X[k] = Σ_q exp(-2πi q k / size) Σ_p exp(-2πi p r / P) x[n].
    ONNX Runtime's DFT operator is slow and has errors of 3e-4 unless `size` is a power of two.

    Returns:
        The sum over p, as (P × 2, P), and the sum over q, as (P, 2 × Q, 2 × S), where the axes of
        length 2 are (real, imaginary) and P × S ≥ `bin_count`. Bins above Nyquist are zero.
    """
    q_count = max(n for n in range(1, math.isqrt(size // 2) + 1) if size % n == 0)
    p_count = size // q_count
    p, q, s = np.arange(p_count), np.arange(q_count), np.arange(math.ceil(bin_count / p_count))
    first = np.exp(-2j * np.pi * np.outer(p, p) / p_count)
    k = p[:, None, None] + p_count * s
    second = np.exp(-2j * np.pi * q[:, None] * k / size) * (k <= size // 2)
    return (
        np.stack([first.real, first.imag], 1).reshape(-1, p_count),
        np.block([[second.real, second.imag], [-second.imag, second.real]]),
    )


def _get_single_stream_size(axis: onnx.TensorShapeProto.Dimension) -> int:
    """Return the size of `axis` for one frame of one stream."""
    return (
        1 if axis.dim_param == "frames" else get_size_per_stream(axis.dim_param or axis.dim_value)
    )


def _add_model(graph: _HopGraph, model: onnx.GraphProto) -> None:
    """Map `noisy` to `enhanced`, both (2, bins). Digital silence leaves the state unchanged."""
    model = add_name_prefix(model, "model/")
    shapes = [
        [_get_single_stream_size(axis) for axis in port.type.tensor_type.shape.dim]
        for port in model.input
    ]
    sizes = [math.prod(shape) for shape in shapes[1:]]
    graph.add_nodes(
        f'"{model.input[0].name}" = Reshape(noisy, model_input_shape)', model_input_shape=shapes[0]
    )
    for index, (port, size) in enumerate(zip(model.input[1:], sizes, strict=True)):
        graph.state_sizes[f"state_{index}"] = size
        graph.add_nodes(
            f'"{port.name}" = Reshape(state_{index}, state_shape_{index})',
            **{f"state_shape_{index}": shapes[index + 1]},
        )
    graph.nodes += model.node
    graph.initializers += model.initializer
    graph.add_nodes(
        f"""
        noisy_norm = ReduceL1<keepdims=0>(noisy)
        has_signal = Greater(noisy_norm, zero)
        model_output = Reshape("{model.output[0].name}", planar_shape)
        enhanced = Where(has_signal, model_output, zero)
        """
    )
    for index, port in enumerate(model.output[1:]):
        graph.add_nodes(
            f"""
            updated_state_{index} = Reshape("{port.name}", flat_shape)
            next_state_{index} = Where(has_signal, updated_state_{index}, state_{index})
            """
        )


def _add_high_band(graph: _HopGraph, estimator: high_band.HighBand, padded_bin_count: int) -> None:
    """Compute `output_spectrum` from `spectrum` and `enhanced`, as `HighBand` does."""
    crossover, high_bin_count = estimator.guide_bins.stop, estimator.state_size - 3
    graph.state_sizes |= {
        "noise_sums": high_bin_count,
        "absence_sum": 1,
        "high_sum": 1,
        "low_sum": 1,
    }
    graph.add_nodes(
        """
        low_output = Slice(enhanced, first_bin, guide_start, bin_axis)
        guide_input = Slice(noisy, guide_start, crossover, bin_axis)
        guide_output = Slice(enhanced, guide_start, crossover, bin_axis)
        guide_residual = Sub(guide_input, guide_output)
        high_input = Slice(spectrum, crossover, high_end, bin_axis)
        high_squares = Mul(high_input, high_input)
        power = ReduceSum<keepdims=0>(high_squares, first_bin)
        magnitude = Sqrt(power)
        output_power = ReduceSumSquare<keepdims=0>(guide_output)
        residual_power = ReduceSumSquare<keepdims=0>(guide_residual)
        high_power = ReduceSum<keepdims=0>(power)
        weighted_high_power = Mul(high_power, high_band_weight)
        removable_power = Add(residual_power, weighted_high_power)
        total_power = Sum(removable_power, output_power, silence_power)
        removable_fraction = Div(removable_power, total_power)
        absence = Pow(removable_fraction, absence_exponent)

        weight = Add(absence, epsilon)
        noise_terms = Mul(magnitude, weight)
        decayed_noise_sums = Mul(noise_sums, decay)
        decayed_absence_sum = Mul(absence_sum, decay)
        next_noise_sums = Add(noise_terms, decayed_noise_sums)
        next_absence_sum = Add(weight, decayed_absence_sum)
        total_weight = Add(next_absence_sum, prior_weight)
        guarded_noise_sums = Add(next_noise_sums, epsilon)
        inverse_magnitude = Div(total_weight, guarded_noise_sums)
        inverse_noise = Mul(inverse_magnitude, inverse_magnitude)

        posterior_snr = Mul(power, inverse_noise)
        limited_snr = Min(posterior_snr, max_snr)
        band_snr = MatMul(limited_snr, band_means)
        excess = Sub(band_snr, oversubtraction)
        band_inverse_noise = MatMul(inverse_noise, band_means)
        band_noise = Reciprocal(band_inverse_noise)
        excess_power = Mul(excess, band_noise)
        low_power = ReduceSumSquare<keepdims=0>(low_output)
        unlimited_masking = Mul(low_power, masking_ratio)
        decayed_low_sum = Mul(low_sum, decay)
        next_low_sum = Add(low_power, decayed_low_sum)
        audible_noise = Mul(next_low_sum, audible_noise_ratio)
        reference_noise = Max(band_noise, audible_noise)
        noise_fraction = Div(band_noise, reference_noise)
        audibility = Mul(noise_fraction, noise_fraction)
        max_masking_ratio = Mul(audibility, max_masking)
        masking_limit = Mul(band_noise, max_masking_ratio)
        decayed_high_sum = Mul(high_sum, decay)
        next_high_sum = Add(high_power, decayed_high_sum)
        high_masking_limit = Mul(next_high_sum, high_masking_ratio)
        masking = Min(unlimited_masking, masking_limit, high_masking_limit)
        masked_noise = Add(band_noise, masking)
        signed_odds = Div(excess_power, masked_noise)
        guide_gate_power = Mul(output_power, gate_slope)
        high_gate_power = Mul(high_power, gate_high_band_slope)
        gate_power = Add(guide_gate_power, high_gate_power)
        upper_power = Add(output_power, high_power)
        min_residual_power = Mul(upper_power, min_residual_ratio)
        guarded_residual_power = Sum(residual_power, min_residual_power, silence_power)
        gate = Div(gate_power, guarded_residual_power)
        gated_odds = Min(signed_odds, gate)
        output_fraction = Div(output_power, total_power)
        guide_gain = Sqrt(output_fraction)
        relative_floor = Mul(guide_gain, floor_ratio)
        odds_floor = Add(relative_floor, min_odds)
        odds = Max(gated_odds, odds_floor)

        edge_output = Slice(guide_output, edge_offset, crossover, bin_axis)
        edge_residual = Slice(guide_residual, edge_offset, crossover, bin_axis)
        edge_power = ReduceSumSquare<keepdims=0>(edge_output)
        edge_residual_power = ReduceSumSquare<keepdims=0>(edge_residual)
        min_edge_power = Mul(edge_power, min_residual_ratio)
        guarded_edge_power = Sum(edge_residual_power, min_edge_power, silence_power)
        edge_power_ratio = Div(edge_power, guarded_edge_power)
        edge_odds = Sqrt(edge_power_ratio)
        odds_ratio = Div(edge_odds, odds)
        edge_correction = Pow(odds_ratio, edge_weights)
        band_odds = Mul(odds, edge_correction)
        band_speech_power = Mul(band_odds, band_noise)
        speech_power = MatMul(band_speech_power, band_weights)
        bin_odds = Mul(speech_power, inverse_noise)
        odds_plus_one = Add(bin_odds, one)
        high_gain = Div(bin_odds, odds_plus_one)

        high_output = Mul(high_input, high_gain)
        output_spectrum = Concat<axis=1>(low_output, guide_output, high_output, zero_bins)
        """,
        guide_start=[estimator.guide_bins.start],
        crossover=[crossover],
        high_end=[crossover + high_bin_count],
        zero_bins=np.zeros((2, padded_bin_count - crossover - high_bin_count)),
        one=1.0,
        epsilon=high_band.EPSILON,
        edge_offset=[estimator.edge_bins.start - estimator.guide_bins.start],
        silence_power=high_band.SILENCE_POWER,
        min_residual_ratio=high_band.MIN_RESIDUAL_RATIO,
        max_snr=high_band.MAX_MAGNITUDE_RATIO**2,
        high_band_weight=high_band.HIGH_BAND_WEIGHT,
        absence_exponent=float(high_band.ABSENCE_EXPONENT),
        prior_weight=high_band.PRIOR_WEIGHT,
        oversubtraction=high_band.OVERSUBTRACTION,
        masking_ratio=high_band.MASKING_RATIO,
        max_masking=high_band.MAX_MASKING,
        high_masking_ratio=high_band.MAX_MASKING_HIGH_BAND_RATIO * (1 - estimator.decay),
        audible_noise_ratio=high_band.AUDIBLE_NOISE_RATIO * (1 - estimator.decay),
        min_odds=high_band.MIN_ODDS,
        gate_slope=high_band.GATE_SLOPE,
        gate_high_band_slope=high_band.GATE_HIGH_BAND_SLOPE,
        floor_ratio=high_band.FLOOR_RATIO,
        edge_weights=estimator.edge_weights,
        decay=estimator.decay,
        band_weights=estimator.band_weights,
        band_means=estimator.band_means,
    )


def build_waveform_model(spectral: onnx.ModelProto, framing: Framing, rate: int) -> onnx.ModelProto:
    """Build the waveform graph, whose ports and metadata docs/integrations.md specifies.

    Args:
        spectral: The contents of a causal model's .onnx file.
        framing: That model's framing.
        rate: The sample rate in Hz.
    """
    hop = framing.compute_hop_samples(rate)
    size, delay = hop * framing.hops_per_window, hop * (framing.synthesis_hops - 1)
    analysis_window, synthesis_window = framing.compute_windows(hop)
    first_factor, second_factor = _compute_dft_factors(size, max(size // 2 + 1, framing.bins))
    p_count, s_count = len(second_factor), second_factor.shape[2] // 2
    bins = np.arange(p_count * s_count)

    graph = _HopGraph()
    graph.state_sizes |= {"history": size - hop, "overlap": delay}
    graph.add_nodes("", zero=0.0, flat_shape=[-1], planar_shape=[2, -1], bin_axis=[1])
    graph.add_nodes(
        """
        frame = Concat<axis=0>(history, hop_input)
        oldest_hop, next_history = Split(frame, history_split)
        windowed = Mul(frame, analysis_window)
        x_pq = Reshape(windowed, pq_shape)
        x_rq = MatMul(first_factor, x_pq)
        x_rq_rows = Reshape(x_rq, row_shape)
        x_rs_rows = MatMul(x_rq_rows, second_factor)
        x_rs = Reshape(x_rs_rows, pq_shape)
        x_sr = Transpose(x_rs)
        spectrum = Reshape(x_sr, planar_shape)
        noisy = Slice(spectrum, first_bin, model_bin_count, bin_axis)
        """,
        history_split=[hop, size - hop],
        # This scale gives the magnitudes of 16 kHz audio at any rate.
        analysis_window=analysis_window * framing.window_samples / size,
        pq_shape=[p_count, -1],
        row_shape=[p_count, 1, -1],
        first_factor=first_factor,
        second_factor=second_factor,
        first_bin=[0],
        model_bin_count=[framing.bins],
    )
    _add_model(graph, spectral.graph)
    if estimator := high_band.get_high_band(get_stft(framing, rate)):
        _add_high_band(graph, estimator, len(bins))
    else:
        graph.add_nodes(
            "output_spectrum = Pad(enhanced, bin_padding)",
            bin_padding=[0, 0, 0, len(bins) - framing.bins],
        )
    # The inverse DFT is the transpose of the forward DFT, with each bin weighted by the number of
    # times that it occurs in a conjugate-symmetric spectrum.
    graph.add_nodes(
        """
        weighted = Mul(output_spectrum, bin_weights)
        y_sr = Reshape(weighted, sr_shape)
        y_rs = Transpose(y_sr)
        y_rs_rows = Reshape(y_rs, row_shape)
        y_rq_rows = MatMul(y_rs_rows, second_transposed)
        y_rq = Reshape(y_rq_rows, rq_shape)
        y_pq = MatMul(first_transposed, y_rq)
        output_frame = Reshape(y_pq, flat_shape)
        synthesized = Mul(output_frame, synthesis_window)
        unused_head, synthesized_tail = Split(synthesized, synthesis_split)
        padded_overlap = Pad(overlap, overlap_padding)
        overlap_sum = Add(synthesized_tail, padded_overlap)
        hop_output, next_overlap = Split(overlap_sum, output_split)
        """,
        bin_weights=np.where((bins == 0) | (2 * bins == size), 1, 2) / framing.window_samples,
        sr_shape=[-1, p_count],
        rq_shape=[2 * p_count, -1],
        second_transposed=second_factor.transpose(0, 2, 1),
        first_transposed=first_factor.T,
        synthesis_window=synthesis_window,
        synthesis_split=[size - hop - delay, hop + delay],
        overlap_padding=[0, hop],
        output_split=[hop, delay],
    )

    state_size = sum(graph.state_sizes.values())
    samples, state = f"float[frames, {hop}]", f"float[{state_size}]"
    scan = onnx.parser.parse_graph(
        f"waveform ({samples} samples, {state} state) => ({samples} clean, {state} next_state) "
        "{ next_state, clean = Scan<num_scan_inputs=1>(state, samples) }"
    )
    scan.node[0].attribute.append(onnx.helper.make_attribute("body", graph.build_scan_body(hop)))
    model = onnx.helper.make_model(
        scan, ir_version=spectral.ir_version, opset_imports=spectral.opset_import
    )
    metadata = {
        "format": FORMAT_VERSION,
        "sample_rate": rate,
        "hop_samples": hop,
        "delay_samples": delay,
        "state_size": state_size,
    }
    onnx.helper.set_model_props(model, {METADATA_KEY: json.dumps(metadata)})
    return model
