"""Convolution and pooling."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

from ....core import dtypes
from ....core.errors import ShapeError
from ....core.values import Shape, Value
from ....ops.arithmetic import constant_power
from ....ops.ceil_pooling import average_pool_rounding_up, max_pool_rounding_up, rounded_up
from ....ops.convolution import convolve
from ....ops.norms import per_channel
from ....ops.pooling import average_pool, max_pool
from ....ops.reductions import position_of_max, vector_norm
from ....ops.varying_conv import deformable_conv
from ....prims.bilinear import WithBias
from ....prims.broadcast import full
from ....prims.conv import ConvTranspose
from ....prims.elementwise import absolute, add, bitwise_and, equal, less, sub
from ....prims.gather import Iota, scatter_set
from ....prims.reduce import Max, Mean
from ....prims.shape import permute, reshape
from ....prims.slicing import pad
from ....prims.window import Fold, SumPool, Unfold, Window
from .indexing import gather_elements
from .table import OPERATORS, Operator, choose, integers, operator

_PLACEMENT = frozenset({"auto_pad", "dilations", "kernel_shape", "pads", "strides"})


def sliding(name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register an operator that passes the attributes which place its windows on to `window_over`."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        operator(name)(function)
        OPERATORS[name] = Operator(function, OPERATORS[name].keywords | _PLACEMENT, True)
        return function

    return register


def _halves(total: int, auto_pad: str) -> tuple[int, int]:
    half = total // 2
    return (half, total - half) if auto_pad == "SAME_UPPER" else (total - half, half)


def window_over(
    spatial: Shape,
    size: Shape = (),
    *,
    auto_pad: str = "NOTSET",
    dilations: Shape = (),
    kernel_shape: Shape = (),
    pads: Shape = (),
    strides: Shape = (),
) -> Window:
    if size and kernel_shape and size != kernel_shape:
        raise ShapeError(f"kernel_shape is {kernel_shape}, but the weights have {size}")
    size, rank = size or kernel_shape, len(spatial)
    strides, dilations, pads = strides or (1,) * rank, dilations or (1,) * rank, pads or (0, 0) * rank
    if not 0 < rank == len(size) == len(strides) == len(dilations) == len(pads) / 2:
        raise ShapeError(f"the kernel {size}, strides, dilations and pads must all be for {rank} axes")
    padding = tuple(zip(pads[:rank], pads[rank:], strict=True))
    if choose("auto_pad", auto_pad or "NOTSET", {"NOTSET": 0, "VALID": 0, "SAME_UPPER": 1, "SAME_LOWER": 1}):
        padding = tuple(
            _halves(max(0, (-(-n // stride) - 1) * stride + (taps - 1) * dilation + 1 - n), auto_pad)
            for n, taps, stride, dilation in zip(spatial, size, strides, dilations, strict=True)
        )
    return Window(size, strides, dilations, padding)


def _bias(bias: Value | None, channels: int, rank: int) -> Value | None:
    return None if bias is None else per_channel("conv", "the bias", bias, (1, channels) + (1,) * rank)


@sliding("Conv")
def conv(x: Value, weight: Value, bias: Value | None = None, *, group: int = 1, **placement: Any) -> Value:
    window = window_over(x.shape[2:], weight.shape[2:], **placement)
    return convolve(x, weight, _bias(bias, weight.shape[0], window.rank), window, group)


@sliding("ConvTranspose")
def _conv_transpose(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    group: int = 1,
    output_padding: Shape = (),
    output_shape: Shape = (),
    auto_pad: str = "NOTSET",
    **placement: Any,
) -> Value:
    counts = x.shape[2:]
    window = window_over(counts, weight.shape[2:], **placement)
    axes = zip(counts, window.size, window.stride, window.dilation, strict=True)
    covered = [(count - 1) * stride + (taps - 1) * dilation + 1 for count, taps, stride, dilation in axes]
    whole = [n + extra for n, extra in zip(covered, output_padding or (0,) * window.rank, strict=True)]
    if not output_shape and auto_pad.startswith("SAME"):
        output_shape = tuple(count * stride for count, stride in zip(counts, window.stride, strict=True))
    if output_shape:
        spatial = output_shape[-window.rank :]
        befores = [_halves(max(0, n - m), auto_pad)[0] for n, m in zip(whole, spatial, strict=True)]
    else:
        spatial = tuple(n - sum(pair) for n, pair in zip(whole, window.padding, strict=True))
        befores = [before for before, _ in window.padding]
    # Past the last window's stride, the primitive would count one window more; only the bias lands there.
    limits = [
        n - before + stride - 1 for n, before, stride in zip(covered, befores, window.stride, strict=True)
    ]
    reached = tuple(map(min, spatial, limits))
    padding = tuple(
        (before, max(0, n - before - m)) for n, before, m in zip(covered, befores, reached, strict=True)
    )
    product = ConvTranspose(dataclasses.replace(window, padding=padding), group, reached)
    bias = _bias(bias, weight.shape[1] * group, window.rank)
    if reached == spatial:
        return product(x, weight) if bias is None else WithBias(product)(x, weight, bias)
    out = pad(product(x, weight), [(0, n - m) for n, m in zip(spatial, reached, strict=True)])
    return out if bias is None else add(out, bias)


@sliding("DeformConv")
def _deformable_conv(
    x: Value,
    weight: Value,
    offset: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    **placement: Any,
) -> Value:
    window = window_over(x.shape[2:], weight.shape[2:], **placement)
    if offset.shape[1] != 2 * offset_group * math.prod(window.size):
        raise ShapeError(f"the offsets do not fit {offset_group} groups and a kernel of {window.size}")
    if mask is None:
        mask = full((offset.shape[0], offset.shape[1] // 2, *offset.shape[2:]), 1, x.dtype)
    out = deformable_conv(x, weight, offset, mask, window, group)
    return out if bias is None else add(out, per_channel("conv", "the bias", bias, out.shape))


@sliding("AveragePool")
def _average_pool(x: Value, *, ceil_mode: int = 0, count_include_pad: int = 0, **placement: Any) -> Value:
    pool = average_pool_rounding_up if ceil_mode else average_pool
    return pool(x, window_over(x.shape[2:], **placement), bool(count_include_pad))


def _pooling_window(x: Value, ceil_mode: int, placement: dict[str, Any]) -> Window:
    window = window_over(x.shape[2:], **placement)
    return rounded_up(window, x.shape[2:]) if ceil_mode else window


@sliding("MaxPool")
def _max_pool(
    x: Value, *, ceil_mode: int = 0, storage_order: int = 0, outputs: int, **placement: Any
) -> tuple[Value, ...]:
    peaks = (max_pool_rounding_up if ceil_mode else max_pool)(x, window_over(x.shape[2:], **placement))
    if outputs == 1:
        return (peaks,)
    window = _pooling_window(x, ceil_mode, placement)
    order = (0, 1, *reversed(range(2, x.ndim))) if storage_order else tuple(range(x.ndim))
    # Counted from 1, so that padding reads as 0.
    numbers = permute(
        reshape(add(Iota(x.size, dtypes.int64)(), 1), tuple(x.shape[axis] for axis in order)), order
    )
    flat = (*peaks.shape, math.prod(window.size))
    places, taps = (reshape(Unfold(window)(value), flat) for value in (numbers, x))
    won = bitwise_and(equal(taps, reshape(peaks, (*peaks.shape, 1))), less(0, places))
    found = gather_elements(places, position_of_max((x.ndim,))(won), axis=-1)
    return peaks, sub(reshape(found, peaks.shape), 1)


@sliding("LpPool")
def _norm_pool(x: Value, *, ceil_mode: int = 0, p: float = 2, **placement: Any) -> Value:
    sums = SumPool(_pooling_window(x, ceil_mode, placement))(constant_power(absolute(x), p))
    return constant_power(sums, 1 / p)


@sliding("MaxUnpool")
def _max_unpool(x: Value, indices: Value, output_shape: Value | None = None, **placement: Any) -> Value:
    window = window_over(x.shape[2:], **placement)
    axes = zip(x.shape[2:], window.size, window.stride, window.padding, strict=True)
    natural = (*x.shape[:2], *[(n - 1) * stride + taps - sum(pair) for n, taps, stride, pair in axes])
    shape = integers(output_shape) or natural
    return reshape(scatter_set(full((math.prod(shape),), 0, x.dtype), x, indices), shape)


@sliding("Col2Im")
def _columns_to_image(x: Value, image_shape: Value, block_shape: Value, **placement: Any) -> Value:
    spatial = integers(image_shape)
    window = window_over(spatial, integers(block_shape), **placement)
    batch, taps = x.shape[0], math.prod(window.size)
    blocks = permute(reshape(x, (batch, x.shape[1] // taps, taps, x.shape[2])), (0, 1, 3, 2))
    shape = (*blocks.shape[:2], *window.output("col2im", spatial), *window.size)
    return Fold(window, spatial)(reshape(blocks, shape))


operator("GlobalAveragePool")(lambda x: Mean(tuple(range(2, x.ndim)))(x))
operator("GlobalMaxPool")(lambda x: Max(tuple(range(2, x.ndim)))(x))
operator("GlobalLpPool")(lambda x, *, p=2: vector_norm(p)(tuple(range(2, x.ndim)))(x))
