"""The int8 rewrite against the float32 operators that it replaces."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from support import measure_snr_db

from hushwave.export.quantization import quantize_graph


def run_float32_and_int8(nodes, x, **constants):
    """Return the outputs of both graphs, and the operator types of the int8 graph."""
    proto = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : 18]> '
        f"graph (float{list(x.shape)} x) => (float[{','.join('?' * x.ndim)}] y) {{ {nodes} }}"
    )
    for name, value in constants.items():
        proto.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(value), name))
    quantized = quantize_graph(proto)
    expected, actual = (
        ort.InferenceSession(model.SerializeToString()).run(None, {"x": np.float32(x)})[0]
        for model in (proto, quantized)
    )
    assert actual.shape == expected.shape
    return expected, actual, [node.op_type for node in quantized.graph.node]


@pytest.mark.parametrize(
    ("kernel", "attributes"),
    [
        ((1, 1), "group = 1"),
        ((1, 1), "strides = [2, 1]"),
        ((3, 1), "pads = [1, 0, 1, 0]"),
        ((3, 3), "pads = [4, 1, 4, 1], dilations = [4, 1]"),
        ((3, 7), "pads = [1, 3, 1, 3]"),  # Above MAX_PATCH_SIZE.
        ((1, 31), "pads = [0, 30, 0, 0]"),  # Asymmetric padding excludes the DFT.
        ((3, 2), "pads = [1, 0, 0, 2], strides = [1, 2]"),
    ],
)
def test_int8_convolution_approximates_float32(kernel, attributes):
    normal = np.random.default_rng(0).standard_normal
    expected, actual, operators = run_float32_and_int8(
        f"y = Conv <{attributes}> (x, weight, bias)",
        normal((2, 64, 5, 7)) + 1,  # With an offset, padding with the wrong value would show.
        weight=normal((72, 64, *kernel)),
        bias=10 * normal(72),
    )
    assert "Conv" not in operators
    assert measure_snr_db(expected, actual) > 33  # 7-bit weights give about 37 dB.


@pytest.mark.parametrize(("tap_count", "width"), [(31, 1), (31, 34), (31, 35), (25, 101), (39, 7)])
def test_dft_convolution_matches_direct_convolution(tap_count, width):
    rng = np.random.default_rng(0)
    weight = rng.integers(-64, 64, (72, 64, 1, tap_count))
    weight[:, 0, 0, 0] = 64  # Quantization is exact with this maximum.
    expected, actual, operators = run_float32_and_int8(
        f"y = Conv <pads = {[0, tap_count // 2] * 2}> (x, weight, bias)",
        rng.standard_normal((2, 64, 3, width)) + 1,
        weight=weight / 64,
        bias=10 * rng.standard_normal(72),
    )
    assert "DequantizeLinear" in operators
    assert measure_snr_db(expected, actual) > 100


@pytest.mark.parametrize("factor", [0.5, np.linspace(-2, 2, 64)], ids=["scalar", "per channel"])
def test_constant_factor_is_folded_into_product(factor):
    normal = np.random.default_rng(0).standard_normal
    expected, actual, operators = run_float32_and_int8(
        "product = MatMul (x, weight)  biased = Add (product, bias)  y = Mul (biased, factor)",
        normal((2, 5, 64)),
        weight=normal((64, 64)),
        bias=10 * normal(64),
        factor=factor,
    )
    assert operators == ["DynamicQuantizeMatMul"]
    assert measure_snr_db(expected, actual) > 33


def test_split_product_becomes_one_product_per_part():
    normal = np.random.default_rng(0).standard_normal
    expected, actual, operators = run_float32_and_int8(
        """product = MatMul (x, weight)
        biased = Add (product, bias)
        first, second = Split <axis = 2, num_outputs = 2> (biased)
        y = Sub (first, second)""",
        normal((2, 5, 64)),
        weight=normal((64, 128)),
        bias=10 * normal(128),
    )
    assert operators == ["DynamicQuantizeLinear", *["MatMulIntegerToFloat"] * 2, "Sub"]
    assert measure_snr_db(expected, actual) > 33


def test_extreme_operands_do_not_saturate():
    """On x86 without VNNI, 8-bit weights would halve this result."""
    expected, actual, operators = run_float32_and_int8(
        "y = MatMul (x, weight)", np.ones((8, 64)), weight=np.ones((64, 64)) * np.arange(-32, 32)
    )
    assert "MatMul" not in operators
    np.testing.assert_allclose(actual, expected, rtol=1e-5)
