"""A convolution with a long one-row kernel, as overlap-save with DFTs that are matrix products."""

import numpy as np
import onnx_ir as ir

from hushwave.audio import Floats
from hushwave.export.graph_rewriter import GraphRewriter

BLOCK_SIZE = 64
"""The DFT size. With 31 taps and 64 channels, it needs a quarter of the direct multiplications."""
TAP_COUNTS = range(24, 41)
"""The kernel lengths that suit `BLOCK_SIZE`."""


def build_dft_matrices(tap_count: int) -> tuple[Floats, Floats, Floats]:
    """Return real A, B and C such that C (A x ⊙ B w) is the valid correlation of x with w.

    x has `BLOCK_SIZE` samples and w has `tap_count`. The complex product of each bin takes three
    real ones: (a + ib)(c + id) = ac (1 - i) - bd (1 + i) + (a + b)(c + d) i.
    """
    dft = np.fft.rfft(np.eye(BLOCK_SIZE), axis=0)
    signal_matrix, kernel_matrix = (
        np.vstack([matrix.real, matrix.imag, matrix.real + matrix.imag])
        for matrix in (dft, dft[:, :tap_count].conj())
    )
    spectra = np.kron([1 - 1j, -1 - 1j, 1j], np.eye(len(dft)))
    output_matrix = np.fft.irfft(spectra, axis=0)[: BLOCK_SIZE - tap_count + 1]
    return signal_matrix.astype("f4"), kernel_matrix.astype("f4"), output_matrix.astype("f4")


def add_dft_convolution(
    rewriter: GraphRewriter, x: ir.Value, kernel: ir.Value, weight_shape: tuple[int, ...]
) -> ir.Value:
    """Add a convolution along the width that preserves the size of `x`.

    Args:
        rewriter: Appends the nodes.
        x: (batch, height, width, input channels).
        kernel: (taps × input channels, output channels).
        weight_shape: (output channels, input channels, 1, taps), with an odd number of taps.

    Returns:
        (batch, height, width, output channels).
    """
    add = rewriter.add_node
    output_count, input_count, _, tap_count = weight_shape
    signal_matrix, kernel_matrix, output_matrix = build_dft_matrices(tap_count)
    stride = len(output_matrix)

    padded = add("Pad", x, [tap_count // 2, tap_count // 2 + stride - 1], None, [2])
    indices, _ = rewriter.add_patch_indices(padded, (1, BLOCK_SIZE), (1, stride), (1, 1))
    indices = add("Reshape", indices, [-1, BLOCK_SIZE])
    blocks = add("Gather", add("Reshape", padded, [-1, input_count]), indices)
    spectra = add("Transpose", add("MatMul", signal_matrix, blocks), perm=[1, 0, 2])
    weights = add("MatMul", kernel_matrix, add("Reshape", kernel, [tap_count, -1]))
    products = add("MatMul", spectra, add("Reshape", weights, [-1, input_count, output_count]))
    rows = add("MatMul", output_matrix, add("Transpose", products, perm=[1, 0, 2]))
    shape = add("Concat", add("Shape", x, end=2), [-1, output_count], axis=0)
    return add("Slice", add("Reshape", rows, shape), [0], add("Shape", x, start=2, end=3), [2])
