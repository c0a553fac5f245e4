"""Operators that reduce or order along axes."""

from collections.abc import Callable
from typing import Literal

from ..core import dtypes
from ..core.dtypes import FLOATS, DType, float32
from ..core.errors import ArgumentError
from ..core.shapes import check_axes, check_axis, replace_axis
from ..core.values import Shape, Value
from ..ops import reductions
from ..ops.arithmetic import square
from ..ops.indexing import along_axis
from ..ops.reductions import Reducer, Variance, reduce
from ..prims import elementwise as e
from ..prims.broadcast import Sum, full
from ..prims.gather import gather, scatter_set
from ..prims.pointwise import cast
from ..prims.ranking import TopK
from ..prims.reduce import ArgExtreme, ArgSort, CumSum, Max, Mean, Min, Prod
from ..prims.shape import move_axis, reshape
from ..prims.slicing import slice_axis
from .arithmetic import through_floats
from .rearranging import at_least_1d
from .table import define, numbered, operator


def _without_nan(reducer: Reducer, identity: int) -> Reducer:
    return lambda axes: lambda x: reducer(axes)(e.where(e.equal(x, x), x, identity))


def _mean(axes: Shape) -> Callable[[Value], Value]:
    return through_floats(Mean(axes))


def _define_reduction(names: str, reducer: Reducer) -> None:
    name = names.split()[0]

    def apply(
        data: Value, *, axis: Shape | None = None, keepdims: bool = False, exclude: bool = False
    ) -> Value:
        if axis and exclude:
            kept = check_axes(name, axis, data.shape)
            axis = tuple(other for other in range(data.ndim) if other not in kept)
            if not axis:
                return data
        return at_least_1d(reduce(name, reducer, data, axis or None, keepdims))

    define(names, apply)


_define_reduction("sum sum_axis _sparse_sum", Sum)
_define_reduction("mean _sparse_mean", _mean)
_define_reduction("prod", Prod)
_define_reduction("max max_axis", Max)
_define_reduction("min min_axis", Min)
_define_reduction("nansum", _without_nan(Sum, 0))
_define_reduction("nanprod", _without_nan(Prod, 1))
_define_reduction("_square_sum", lambda axes: lambda x: Sum(axes)(square(x)))


@operator("norm _sparse_norm")
def norm(
    data: Value,
    *,
    ord: int = 2,
    axis: Shape | None = None,
    out_dtype: DType | None = None,
    keepdims: bool = False,
) -> Value:
    if ord not in (1, 2):
        raise ArgumentError(f"ord must be 1 or 2, not {ord}")
    dtype = data.dtype if out_dtype is None else out_dtype
    wide = cast(data, dtypes.widened(dtype) if dtype in FLOATS else dtypes.float64)
    return cast(at_least_1d(reduce("norm", reductions.vector_norm(ord), wide, axis or None, keepdims)), dtype)


@operator("moments", outputs=2)
def moments(data: Value, *, axes: Shape | None = None, keepdims: bool = False) -> tuple[Value, ...]:
    return tuple(at_least_1d(reduce("moments", r, data, axes or None, keepdims)) for r in (Mean, Variance))


@operator("argmax")
def argmax(data: Value, *, axis: int | None = None, keepdims: bool = False) -> Value:
    return cast(at_least_1d(reduce("argmax", reductions.position_of_max, data, axis, keepdims)), data.dtype)


@operator("argmin")
def argmin(data: Value, *, axis: int | None = None, keepdims: bool = False) -> Value:
    return cast(at_least_1d(reduce("argmin", reductions.position_of_min, data, axis, keepdims)), data.dtype)


@operator("argmax_channel")
def argmax_channel(data: Value) -> Value:
    return argmax(data, axis=1)


def _lined_up(data: Value, axis: int | None) -> tuple[Value, int]:
    """With no axis, all elements form one line."""
    return (reshape(data, (data.size,)), 0) if axis is None else (data, check_axis("sort", axis, data.shape))


@operator("_np_cumsum cumsum")
def cumsum(a: Value, *, axis: int | None = None, dtype: DType | None = None) -> Value:
    a, axis = _lined_up(a, axis)
    return CumSum(axis)(
        cast(a, (dtypes.int64 if a.dtype == dtypes.bool_ else a.dtype) if dtype is None else dtype)
    )


def ranking(data: Value, axis: int, count: int, ascending: bool) -> Value:
    """The positions of the first `count` elements in sorted order. Of equal ones the earlier comes first."""
    if count == 1:
        return ArgExtreme(axis, not ascending)(data)
    if 4 * count > data.shape[axis]:
        return slice_axis(ArgSort(axis, not ascending)(data), axis, range(count))
    keys = data if ascending else e.neg(data) if data.dtype in FLOATS else e.bitwise_not(data)
    return move_axis(TopK(count, False)(move_axis(keys, axis, data.ndim - 1)), data.ndim - 1, axis)


@operator("argsort _npi_argsort")
def argsort(data: Value, *, axis: int | None = -1, is_ascend: bool = True, dtype: DType = float32) -> Value:
    data, axis = _lined_up(data, axis)
    return cast(ArgSort(axis, not is_ascend)(data), dtype)


@operator("sort _npi_sort", outputs=numbered(1))
def sort(data: Value, *, axis: int | None = -1, is_ascend: bool = True) -> Value:
    data, axis = _lined_up(data, axis)
    return gather(data, *along_axis(ArgSort(axis, not is_ascend)(data), axis))


@operator("topk _npx_topk", outputs=lambda a: numbered(1 + (a["ret_typ"] == "both")))
def topk(
    data: Value,
    *,
    axis: int | None = -1,
    k: int = 1,
    ret_typ: Literal["both", "indices", "mask", "value"] = "indices",
    is_ascend: bool = False,
    dtype: DType = float32,
) -> Value | tuple[Value, Value]:
    lines, axis = _lined_up(data, axis)
    if k > lines.shape[axis]:
        raise ArgumentError(f"k={k} exceeds the length of axis {axis} of shape {lines.shape}")
    count = k if k > 0 else lines.shape[axis]
    order = ranking(lines, axis, count, is_ascend)
    if ret_typ == "indices":
        return cast(order, dtype)
    if ret_typ == "mask":
        ones = full(replace_axis(lines.shape, axis, count), 1, data.dtype)
        return reshape(
            scatter_set(full(lines.shape, 0, data.dtype), ones, *along_axis(order, axis)), data.shape
        )
    values = gather(lines, *along_axis(order, axis))
    return values if ret_typ == "value" else (values, cast(order, dtype))
