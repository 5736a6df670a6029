"""Numba and Triton kernels behind the layers of `hushwave.nn`."""
