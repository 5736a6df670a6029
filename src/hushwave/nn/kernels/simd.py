"""A Numba type for 16 float32 lanes, with which kernels are vectorized explicitly.

LLVM maps it to the available vector unit. Its auto-vectorizer rejects these kernels, because their
arrays might alias and their inner loops are short.
"""

import math
import operator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
import torch.nn.functional as F
from llvmlite import ir
from numba import extending, njit, types
from numba.core import cgutils
from numba.extending import models, overload, register_model
from torch import Tensor

LANES = 16
_FLOATS, _INTEGERS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)
_BFLOAT16S = ir.VectorType(ir.IntType(16), LANES)  # Bfloat16: the upper half of a float32.

intrinsic: Any = extending.intrinsic  # Its stubs count the typing context as an argument.
kernel: Any = njit(cache=True, nogil=True, error_model="numpy")
inline: Any = njit(forceinline=True, error_model="numpy")


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__("lanes")


_LANES = _Lanes()


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


def _build_integer_vector(number: int) -> Any:
    return _INTEGERS([number] * LANES)


def _build_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    numba_type, index_types = signature.args[:2]
    array = context.make_array(numba_type)(context, builder, arguments[0])
    indices = cgutils.unpack_tuple(builder, arguments[1])
    indices = [
        context.cast(builder, *pair, types.intp) for pair in zip(indices, index_types, strict=True)
    ]
    first_lane = cgutils.get_item_pointer(
        context, builder, numba_type, array, [*indices, cgutils.intp_t(0)]
    )
    return builder.bitcast(
        first_lane, (_FLOATS if numba_type.dtype == types.float32 else _BFLOAT16S).as_pointer()
    )


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Load array[*index, :] from a contiguous `as_array` result whose last axis is LANES."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = builder.load(_build_address(context, builder, signature, arguments), align=2)
        if value.type == _BFLOAT16S:
            value = builder.bitcast(
                builder.shl(builder.zext(value, _INTEGERS), _build_integer_vector(16)), _FLOATS
            )
        return value

    return _LANES(array, index), generate_code


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Store `value` to array[*index, :], rounding it if the array is bfloat16."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        lanes = arguments[2]
        if array.dtype != types.float32:
            rounded = builder.add(builder.bitcast(lanes, _INTEGERS), _build_integer_vector(0x8000))
            lanes = builder.trunc(builder.lshr(rounded, _build_integer_vector(16)), _BFLOAT16S)
        builder.store(lanes, _build_address(context, builder, signature, arguments), align=2)

    return types.none(array, index, value), generate_code


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """Broadcast a scalar to every lane."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        number = context.cast(builder, arguments[0], signature.args[0], types.float32)
        first_lane = builder.insert_element(_FLOATS(ir.Undefined), number, ir.IntType(32)(0))
        return builder.shuffle_vector(first_lane, first_lane, _build_integer_vector(0))

    return _LANES(value), generate_code


def _define_binary_intrinsic(build: Any) -> Any:
    @intrinsic
    def operation(_: Any, a: Any, b: Any) -> Any:
        return _LANES(a, b), lambda context, builder, signature, arguments: build(
            builder, *arguments
        )

    return operation


def _overload_operators(instruction: str, *operators: Any) -> None:
    operation = _define_binary_intrinsic(
        lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"])
    )
    for python_operator in operators:
        overload(python_operator, inline="always")(
            lambda a, b: (lambda a, b: operation(a, b)) if a == b == _LANES else None
        )


_overload_operators("fadd", operator.add, operator.iadd)
_overload_operators("fsub", operator.sub, operator.isub)
_overload_operators("fmul", operator.mul, operator.imul)
_overload_operators("fdiv", operator.truediv)

maximum = _define_binary_intrinsic(
    lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b)
)


@intrinsic
def select_positive(_: Any, condition: Any, true_value: Any, false_value: Any) -> Any:
    """Select `true_value` in the lanes where `condition` > 0, else `false_value`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        positive = builder.fcmp_ordered(">", arguments[0], _FLOATS([0.0] * LANES))
        return builder.select(positive, *arguments[1:])

    return _LANES(condition, true_value, false_value), generate_code


@intrinsic
def sum_lanes(_: Any, value: Any) -> Any:
    """Return the sum of the lanes as a scalar."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        numba_type = ir.FunctionType(ir.FloatType(), [ir.FloatType(), _FLOATS])
        name = f"llvm.vector.reduce.fadd.v{LANES}f32"
        reduce = cgutils.get_or_insert_function(builder.module, numba_type, name)
        return builder.call(reduce, [ir.FloatType()(-0.0), *arguments], fastmath=["reassoc"])

    return types.float32(value), generate_code


def _add_to_exponent(builder: Any, value: Any, shifted: Any) -> Any:
    bits = builder.shl(builder.bitcast(shifted, _INTEGERS), _build_integer_vector(23))
    return builder.bitcast(builder.add(builder.bitcast(value, _INTEGERS), bits), _FLOATS)


_multiply_by_power_of_two = _define_binary_intrinsic(_add_to_exponent)
_ROUNDING_BIAS = 1.5 * 2**23  # Adding it leaves the nearest integer in the low mantissa bits.
_LOG2_E = math.log2(math.e)
_POWER_SERIES = tuple(math.log(2) ** n / math.factorial(n) for n in range(7))


@inline
def exp(x: Any) -> Any:
    """eˣ for x ≤ 0, as 2ⁿ times a series in the fraction. The relative error near 0 is 2e-7."""
    power = maximum(splat(-100.0), x * splat(_LOG2_E))
    shifted = power + splat(_ROUNDING_BIAS)
    fraction = power - (shifted - splat(_ROUNDING_BIAS))
    series = splat(_POWER_SERIES[6])
    for n in range(5, -1, -1):
        series = series * fraction + splat(_POWER_SERIES[n])
    return _multiply_by_power_of_two(series, shifted)


@inline
def compute_sigmoid_and_softplus(x: Any) -> Any:
    """Both from t = exp(-|x|), which cannot overflow; log(1 + t) is 2 atanh(t / (2 + t))."""
    zero, one = splat(0.0), splat(1.0)
    t = exp(zero - maximum(x, zero - x))
    s = t / (splat(2.0) + t)
    series = splat(2 / 13)
    for n in range(11, 0, -2):
        series = series * (s * s) + splat(2 / n)
    return select_positive(x, one, t) / (one + t), maximum(x, zero) + s * series


@inline
def accumulate(array: Any, index: Any, value: Any) -> None:
    """Add `value` to array[*index, :]."""
    store(array, index, load(array, index) + value)


def to_tiles(x: Tensor) -> Tensor:
    """(n, ...) -> (⌈n / LANES⌉, ..., LANES) in float32: independent problems share a vector."""
    if padding := -len(x) % LANES:
        x = F.pad(x, (0, 0) * (x.ndim - 1) + (0, padding))
    tiles = x.detach().unflatten(0, (-1, LANES)).movedim(1, -1)
    return torch.empty(tiles.shape, dtype=torch.float32).copy_(tiles)


def from_tiles(tiles: Tensor, count: int) -> Tensor:
    """Invert `to_tiles` for an input whose first axis had length `count`."""
    return tiles.movedim(-1, 1).flatten(0, 1)[:count]


def supports_fused_kernel(x: Tensor) -> bool:
    """Whether `x` is a float32 or bfloat16 CPU tensor, outside compilation and export."""
    return (
        x.is_cpu
        and x.dtype in (torch.float32, torch.bfloat16)
        and not torch.compiler.is_compiling()
    )


def as_array(x: Tensor) -> Any:
    """Return a NumPy view of `x`. NumPy has no bfloat16, so that is viewed as int16."""
    return (x.detach().view(torch.int16) if x.dtype == torch.bfloat16 else x.detach()).numpy()


def run_tiles(function: Any, *tensors: Tensor) -> None:
    """Call a kernel on `tensors`, split along their first axis among PyTorch's thread count."""
    thread_count = torch.get_num_threads()
    chunks = [[as_array(part) for part in tensor.chunk(thread_count)] for tensor in tensors]
    if len(chunks[0]) == 1:
        function(*(chunk[0] for chunk in chunks))
    else:
        with ThreadPoolExecutor(thread_count) as pool:
            list(pool.map(function, *chunks))
