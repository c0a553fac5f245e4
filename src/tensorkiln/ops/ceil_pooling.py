"""Pooling whose last window may hang over the end, as Caffe's does and ONNX's may."""

import dataclasses
import functools

import numpy as np

from ..core.values import Array, Shape, Value
from ..prims.elementwise import div
from ..prims.pointwise import cast, widen
from ..prims.window import SumPool, Window
from .pooling import average_pool, max_pool
from .whole import exported_whole


def rounded_up(window: Window, spatial: Shape) -> Window:
    """`window` with padding enough for one more, partly filled, unless that would start in the padding."""
    dataclasses.replace(window, size=(1,) * window.rank).output("pooling", spatial)
    padding = []
    for length, size, stride, dilation, (before, after) in zip(
        spatial, window.size, window.stride, window.dilation, window.padding, strict=True
    ):
        span = (size - 1) * dilation + 1
        last = max(0, -((span - before - length - after) // stride)) * stride
        if last and last >= before + length:
            last -= stride
        # The original padding stays where it yields no further window.
        padding.append(
            (
                before,
                min(max(after, last + span - before - length), last + stride + span - 1 - before - length),
            )
        )
    return dataclasses.replace(window, padding=tuple((before, max(after, 0)) for before, after in padding))


@exported_whole
def max_pool_rounding_up(x: Value, window: Window) -> Value:
    """The largest element of each window of `rounded_up`."""
    return max_pool(x, rounded_up(window, x.shape[-window.rank :]))


@exported_whole
def average_pool_rounding_up(x: Value, window: Window, count_padding: bool) -> Value:
    """The mean of each window of `rounded_up`. What hangs over the padding never counts."""
    spatial = x.shape[-window.rank :]
    longer = rounded_up(window, spatial)
    if longer == window or not count_padding or not any(map(any, window.padding)):
        return average_pool(x, longer, count_padding and longer == window)
    counts: list[Array] = []
    for axis, count in enumerate(longer.output("pooling", spatial)):
        taps = (
            np.arange(count)[:, None] * window.stride[axis]
            + np.arange(window.size[axis]) * window.dilation[axis]
        )
        counts.append((taps < spatial[axis] + sum(window.padding[axis])).sum(1))
    sums = SumPool(longer)(widen(x))
    return cast(div(sums, functools.reduce(np.multiply.outer, counts).astype(sums.dtype)), x.dtype)
