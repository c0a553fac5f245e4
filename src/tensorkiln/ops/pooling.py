"""Averages and maxima over sliding windows on the last axes."""

import functools
import math

import numpy as np

from ..core.dtypes import DType
from ..core.errors import ShapeError
from ..core.values import Array, Shape, Value
from ..prims.elementwise import div
from ..prims.pointwise import cast, widen
from ..prims.reduce import Mean
from ..prims.window import MaxPool, SumPool, Window
from .convolution import symmetric_window
from .whole import exported_whole


def max_pool(x: Value, window: Window) -> Value:
    """The largest element of each window."""
    return MaxPool(window)(x)


@exported_whole
def average_pool(x: Value, window: Window, count_padding: bool) -> Value:
    """The mean of each window. Padding counts as zeros if `count_padding`, and otherwise not at all."""
    spatial = x.shape[-window.rank :]
    padded = any(map(any, window.padding))
    if not padded and window.size == spatial and min(window.stride) > 0 and max(window.dilation) == 1:
        return Mean(tuple(range(x.ndim - window.rank, x.ndim)))(x)
    sums = SumPool(window)(widen(x))
    if count_padding or not padded:
        return cast(div(sums, math.prod(window.size)), x.dtype)
    return cast(div(sums, _taps_inside(window, spatial, sums.dtype)), x.dtype)


@functools.lru_cache(maxsize=64)
def _taps_inside(window: Window, spatial: Shape, dtype: DType) -> Array:
    """How many taps of each window are not padding; 1 for a window that has none."""
    counts = np.zeros(window.output("average pooling", spatial), dtype)
    for _, windows, _ in window.taps(spatial):
        counts[windows] += 1
    counts[counts == 0] = 1
    counts.flags.writeable = False
    return counts


def covering_window(op: str, spatial: Shape, counts: Shape) -> Window:
    """Equal windows, `counts` of them, at the largest whole stride that lets them span `spatial`."""
    if not all(0 < count <= length for count, length in zip(counts, spatial, strict=True)):
        raise ShapeError(f"{op}: the output size {counts} must be from 1 to the input size {spatial}")
    stride = tuple(length // count for length, count in zip(spatial, counts, strict=True))
    size = tuple(
        length - (count - 1) * step for length, count, step in zip(spatial, counts, stride, strict=True)
    )
    return symmetric_window(size, stride, (0,) * len(size))


@exported_whole
def adaptive_pool(op: str, x: Value, counts: Shape, average: bool) -> Value:
    """The mean or the largest element of each window of the `covering_window`."""
    window = covering_window(op, x.shape[2:], counts)
    return average_pool(x, window, count_padding=True) if average else max_pool(x, window)
