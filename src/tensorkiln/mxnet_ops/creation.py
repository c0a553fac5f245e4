"""Operators that make constants. `ctx` says where an array lives, which is no concern of its numbers."""

import math

import numpy as np

from ..core import dtypes
from ..core.dtypes import DType, float32
from ..core.errors import ArgumentError
from ..core.shapes import check_axis
from ..core.values import Shape, Value, scalar
from ..ops.rearrange import repeat as repeated
from ..ops.rearrange import stack, with_diagonal
from ..prims.broadcast import broadcast_to, full
from ..prims.elementwise import add, floor_div, mul
from ..prims.gather import Iota, positions
from ..prims.pointwise import cast
from ..prims.shape import reshape
from .table import operator


@operator("_zeros _zeros_without_dtype _npi_zeros")
def zeros(*, shape: Shape = (), ctx: str = "", dtype: DType = float32) -> Value:
    return full(shape, 0, dtype)


@operator("_ones _npi_ones")
def ones(*, shape: Shape = (), ctx: str = "", dtype: DType = float32) -> Value:
    return full(shape, 1, dtype)


@operator("_full _npi_full")
def filled(*, shape: Shape = (), ctx: str = "", dtype: DType = float32, value: float) -> Value:
    return full(shape, value, dtype)


@operator("zeros_like _sparse_zeros_like")
def zeros_like(data: Value) -> Value:
    return full(data.shape, 0, data.dtype)


@operator("ones_like")
def ones_like(data: Value) -> Value:
    return full(data.shape, 1, data.dtype)


@operator("_eye _npi_eye")
def eye(*, N: int, M: int = 0, k: int = 0, ctx: str = "", dtype: DType = float32) -> Value:
    return with_diagonal(scalar(1, dtype), N, M or N, k)


def _progression(steps: Value, start: float, step: float, dtype: DType) -> Value:
    wide = dtypes.float64 if dtype in dtypes.FLOATS else dtypes.int64
    return cast(add(mul(cast(steps, wide), step), start), dtype)


@operator("_arange _npi_arange")
def arange(
    *,
    start: float,
    stop: float | None = None,
    step: float = 1.0,
    repeat: int = 1,
    infer_range: bool = False,
    ctx: str = "",
    dtype: DType = float32,
) -> Value:
    if stop is None:
        if infer_range:
            raise ArgumentError("infer_range is not supported; use contrib.arange_like")
        start, stop = 0, start
    if step == 0 or repeat < 1 or not math.isfinite(stop - start):
        raise ArgumentError(f"cannot count from {start} to {stop} with step {step} and repeat {repeat}")
    found = _progression(Iota(max(math.ceil((stop - start) / step), 0))(), start, step, dtype)
    return found if repeat == 1 else repeated(found, repeat, 0)


@operator("_linspace _npi_linspace")
def linspace(
    *, start: float, stop: float, num: int = 50, endpoint: bool = True, ctx: str = "", dtype: DType = float32
) -> Value:
    if num < 0:
        raise ArgumentError(f"the number of points cannot be {num}")
    return np.linspace(start, stop, num, endpoint).astype(dtype)


@operator("_contrib_arange_like _npx_arange_like")
def arange_like(
    data: Value,
    *,
    start: float = 0.0,
    step: float = 1.0,
    repeat: int = 1,
    ctx: str = "",
    axis: int | None = None,
) -> Value:
    shape = data.shape if axis is None else (data.shape[check_axis("arange_like", axis, data.shape)],)
    return reshape(_progression(floor_div(Iota(math.prod(shape))(), repeat), start, step, data.dtype), shape)


@operator("shape_array _npx_shape_array")
def shape_array(data: Value) -> Value:
    return np.array(data.shape, dtypes.int64)


@operator("size_array")
def size_array(data: Value) -> Value:
    return np.array([data.size], dtypes.int64)


@operator("_contrib_index_array")
def index_array(data: Value, *, axes: Shape | None = None) -> Value:
    shape = data.shape
    chosen = range(len(shape)) if axes is None else [check_axis("index_array", axis, shape) for axis in axes]
    return stack([broadcast_to(positions(shape, axis, dtypes.int64), shape) for axis in chosen], -1)
