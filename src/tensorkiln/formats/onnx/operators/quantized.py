"""Quantized operators: the engine's own where the parameters are constants, or else plain arithmetic."""

from typing import Any

import numpy as np

from ....core import dtypes
from ....core.dtypes import DType
from ....core.encoding import CARRIERS, Encoding
from ....core.errors import ArgumentError
from ....core.interpreter import top_level
from ....core.shapes import check_axis, replace_axis
from ....core.values import Value
from ....ops.arithmetic import clip
from ....ops.products import matmul
from ....ops.quantized import integer_product
from ....ops.rearrange import repeat
from ....prims.broadcast import Sum
from ....prims.conv import Conv
from ....prims.elementwise import add, div, equal, maximum, minimum, mul, neg, round_half_even, sub, where
from ....prims.matmul import MatMul
from ....prims.pointwise import cast, widen
from ....prims.quantized import BYTES, Dequantize, Quantize
from ....prims.reduce import Max, Min
from ....prims.shape import reshape
from ....prims.slicing import slice_axis
from ..tensors import dtype_of
from .table import operator
from .windows import conv, sliding, window_over

# Sums of products of bytes are exact in this, but soon leave the 24 bits of float32.
_EXACT = dtypes.float64


def _aligned(parameter: Value, x: Value, axis: int, block_size: int = 0) -> Value:
    """A scale or zero point for the whole tensor, an axis or blocks along it, so that it broadcasts."""
    if parameter.size == 1:
        return reshape(parameter, ())
    axis = check_axis("quantize", axis, x.shape)
    if block_size:
        return slice_axis(repeat(parameter, block_size, axis), axis, range(x.shape[axis]))
    return (
        reshape(parameter, replace_axis((1,) * x.ndim, axis, parameter.size))
        if parameter.ndim == 1
        else parameter
    )


def _rounded(steps: Value, zero: Value | None, dtype: DType) -> Value:
    steps = round_half_even(widen(steps))
    if zero is not None:
        steps = add(steps, cast(zero, steps.dtype))
    return cast(clip(steps, dtypes.lowest(dtype), dtypes.highest(dtype)), dtype)


def _centred(x: Value, zero: Value | None, dtype: DType, axis: int, block_size: int = 0) -> Value:
    return (
        cast(x, dtype)
        if zero is None
        else sub(cast(x, dtype), _aligned(cast(zero, dtype), x, axis, block_size))
    )


def _is_constant(*parameters: Value | None) -> bool:
    # Outside a trace every value is an array, and those that vary would each make new plans.
    return top_level() > 0 and all(each is None or isinstance(each, np.ndarray) for each in parameters)


def _encoding(x: Value, dtype: DType, scale: Any, zero: Any, axis: int) -> Encoding | None:
    """None for parameters that only plain arithmetic can follow."""
    if (
        not _is_constant(scale, zero)
        or dtype not in CARRIERS
        or scale.dtype != dtypes.float32
        or scale.ndim > 1
    ):
        return None
    try:
        return Encoding.of(dtype, scale, 0 if zero is None else zero, axis % max(x.ndim, 1))
    except ArgumentError:
        return None


def _one_zero_point(zero: Any) -> int | None:
    if zero is None:
        return 0
    return int(zero.min()) if _is_constant(zero) and zero.size and zero.min() == zero.max() else None


@operator("QuantizeLinear")
def _quantize(
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    # `saturate` concerns only 8-bit floats.
    dtype = zero.dtype if zero is not None else dtype_of(output_dtype) if output_dtype else dtypes.uint8
    plain = x.dtype == dtypes.float32 and dtype in BYTES and not (block_size or precision)
    if plain and (encoding := _encoding(x, dtype, scale, zero, axis)):
        return Quantize(encoding, "even")(x)
    working = dtype_of(precision) if precision else scale.dtype if scale.dtype in dtypes.FLOATS else _EXACT
    steps = div(cast(x, working), _aligned(cast(scale, working), x, axis, block_size))
    return _rounded(steps, None if zero is None else _aligned(zero, x, axis, block_size), dtype)


@operator("DequantizeLinear")
def _dequantize(
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    if not (block_size or output_dtype) and (encoding := _encoding(x, x.dtype, scale, zero, axis)):
        return Dequantize(encoding)(x)
    steps = _centred(x, zero, dtypes.float32, axis, block_size)
    real = mul(steps, _aligned(cast(scale, dtypes.float32), x, axis, block_size))
    return cast(real, dtype_of(output_dtype) if output_dtype else scale.dtype)


@operator("DynamicQuantizeLinear")
def _quantize_by_range(x: Value) -> tuple[Value, Value, Value]:
    axes = tuple(range(x.ndim))
    low, high = minimum(reshape(Min(axes)(x), ()), 0), maximum(reshape(Max(axes)(x), ()), 0)
    scale = where(equal(low, high), 1, div(sub(high, low), 255))
    zero = _rounded(div(neg(low), scale), None, dtypes.uint8)
    return _rounded(div(x, scale), zero, dtypes.uint8), scale, zero


@operator("MatMulInteger")
def _integer_matmul(a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None) -> Value:
    left, right = _one_zero_point(a_zero), _one_zero_point(b_zero)
    if right is not None and min(a.ndim, b.ndim) > 1 and {a.dtype, b.dtype} <= BYTES:
        sums = integer_product(MatMul(), a, b, left or 0, right)
        if left is not None or a_zero is None:
            return sums
        # A zero point that is known only at run time: (a - z) b = a b - z sum(b).
        columns = Sum((b.ndim - 2,))(sub(cast(b, dtypes.int32), right))
        return sub(sums, mul(_aligned(cast(a_zero, dtypes.int32), a, -2), columns))
    return cast(matmul(_centred(a, a_zero, _EXACT, -2), _centred(b, b_zero, _EXACT, -1)), dtypes.int32)


@sliding("ConvInteger")
def _integer_conv(
    x: Value,
    w: Value,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    *,
    group: int = 1,
    **placement: Any,
) -> Value:
    left, right = _one_zero_point(x_zero), _one_zero_point(w_zero)
    if left is not None and right is not None and {x.dtype, w.dtype} <= BYTES:
        return integer_product(
            Conv(window_over(x.shape[2:], w.shape[2:], **placement), group), x, w, left, right
        )
    sums = conv(_centred(x, x_zero, _EXACT, 1), _centred(w, w_zero, _EXACT, 0), group=group, **placement)
    return cast(sums, dtypes.int32)


def _requantized(sums: Value, left: Value, right: Value, scale: Value, zero: Value) -> Value:
    factor = div(mul(widen(left), widen(right)), widen(scale))
    return _rounded(mul(cast(sums, factor.dtype), factor), zero, zero.dtype)


@operator("QLinearMatMul")
def _quantized_matmul(*operands: Value) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = operands
    sums = _integer_matmul(a, b, a_zero, b_zero)
    scales = _aligned(a_scale, sums, -2), _aligned(b_scale, sums, -1), _aligned(scale, sums, -2)
    return _requantized(sums, *scales, _aligned(zero, sums, -2))


@sliding("QLinearConv")
def _quantized_conv(*operands: Value, group: int = 1, **placement: Any) -> Value:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, *bias = operands
    sums = _integer_conv(x, w, x_zero, w_zero, group=group, **placement)
    if bias and bias[0] is not None:
        sums = add(sums, _aligned(bias[0], sums, 1))
    return _requantized(sums, *[_aligned(value, sums, 1) for value in (x_scale, w_scale, scale, zero)])
