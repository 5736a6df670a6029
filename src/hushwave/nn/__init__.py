"""Quaternion layers and Mamba's selective scan for PyTorch. See docs/nn.md."""

from hushwave.nn.attention import QuaternionSelfAttention, hamilton_attention
from hushwave.nn.batch_norm import QBatchNorm
from hushwave.nn.layers import QConv1d, QConv2d, QLinear, QSubPixelConv2d
from hushwave.nn.quaternion import conjugate, hamilton_product, quaternion_init_, real_weight
from hushwave.nn.scan import selective_scan

__all__ = [
    "QBatchNorm",
    "QConv1d",
    "QConv2d",
    "QLinear",
    "QSubPixelConv2d",
    "QuaternionSelfAttention",
    "conjugate",
    "hamilton_attention",
    "hamilton_product",
    "quaternion_init_",
    "real_weight",
    "selective_scan",
]
