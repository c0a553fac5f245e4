"""Reductions, running totals and ranking."""

import functools
import math
from collections.abc import Callable

import numpy as np

from ....core import dtypes
from ....core.errors import ShapeError
from ....core.shapes import check_axis, reduced_shape
from ....core.values import Value, concrete
from ....ops.losses import LogSumExp
from ....ops.reductions import Reducer, position_of_max, position_of_min, reduce, vector_norm
from ....prims.broadcast import Sum, full
from ....prims.elementwise import absolute, div, equal, log, mul, sub, where
from ....prims.pointwise import cast, widen
from ....prims.ranking import TopK
from ....prims.reduce import CumSum, Max, Mean, Min, Prod
from ....prims.shape import move_axis
from ....prims.slicing import pad, slice_axis
from .indexing import gather_elements
from .table import Integers, integers, number, operator

_Axes = tuple[int, ...]


def _in_floats(reducer: Reducer) -> Callable[[_Axes, Value], Value]:
    def apply(axes: _Axes, x: Value) -> Value:
        return cast(reducer(axes)(x if x.dtype in dtypes.FLOATS else cast(x, dtypes.float64)), x.dtype)

    return apply


def _extreme(largest: bool, axes: _Axes, x: Value) -> Value:
    if not x.size:
        identity = dtypes.lowest(x.dtype) if largest else dtypes.highest(x.dtype)
        return full(reduced_shape(x.shape, axes), identity, x.dtype)
    return (Max if largest else Min)(axes)(x)


_REDUCTIONS: dict[str, Callable[[_Axes, Value], Value]] = {
    "ReduceSum": lambda axes, x: Sum(axes)(x),
    "ReduceProd": lambda axes, x: Prod(axes)(x),
    "ReduceMean": _in_floats(Mean),
    "ReduceMax": functools.partial(_extreme, True),
    "ReduceMin": functools.partial(_extreme, False),
    "ReduceL1": lambda axes, x: Sum(axes)(absolute(x)),
    "ReduceL2": _in_floats(vector_norm(2)),
    "ReduceSumSquare": lambda axes, x: cast(Sum(axes)(mul(widen(x), widen(x))), x.dtype),
    "ReduceLogSum": _in_floats(lambda axes: lambda x: log(Sum(axes)(x))),
    "ReduceLogSumExp": _in_floats(LogSumExp),
}


def _register_reduction(name: str, combine: Callable[[_Axes, Value], Value]) -> None:
    def reducer(axes: _Axes) -> Callable[[Value], Value]:
        return functools.partial(combine, axes)

    @operator(name)
    def apply(
        x: Value, axes: Integers | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Value:
        return reduce(
            name, reducer, x, integers(axes) or (() if noop_with_empty_axes else None), bool(keepdims)
        )


for _name, _combine in _REDUCTIONS.items():
    _register_reduction(_name, _combine)


def _flip(x: Value, axis: int) -> Value:
    return slice_axis(x, axis, range(x.shape[axis])[::-1])


def _register_position(name: str, reducer: Reducer) -> None:
    @operator(name)
    def apply(x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Value:
        axis = check_axis(name, axis, x.shape)
        found = reduce(name, reducer, _flip(x, axis) if select_last_index else x, axis, bool(keepdims))
        return cast(sub(x.shape[axis] - 1, found) if select_last_index else found, dtypes.int64)


_register_position("ArgMax", position_of_max)
_register_position("ArgMin", position_of_min)


@operator("Hardmax")
def _hardmax(x: Value, *, axis: int | None = None, opset: int) -> Value:
    axes = softmax_axes(x, axis, opset)
    inner = tuple(n if i in axes else 1 for i, n in enumerate(x.shape))
    numbers = np.arange(math.prod(inner), dtype=dtypes.int32).reshape(inner)
    return cast(equal(numbers, position_of_max(axes)(x)), x.dtype)


def softmax_axes(x: Value, axis: int | None, opset: int) -> _Axes:
    """Before opset 13, all axes from `axis` on were taken together."""
    first = check_axis("softmax", (1 if opset < 13 else -1) if axis is None else axis, x.shape)
    return tuple(range(first, x.ndim)) if opset < 13 else (first,)


def _shifted(x: Value, axis: int, reverse: int, fill: int) -> Value:
    """Each element moved one place on, for totals that leave out their own element."""
    widths = [(0, 1) if reverse else (1, 0)] + [(0, 0)] * (x.ndim - axis - 1)
    return slice_axis(pad(x, widths, fill), axis, range(bool(reverse), x.shape[axis] + bool(reverse)))


@operator("CumSum")
def _running_sum(x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
    along = check_axis("cumsum", number(axis), x.shape)
    return CumSum(along, bool(reverse))(_shifted(x, along, reverse, 0) if exclusive else x)


@operator("CumProd")
def _running_product(x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
    along = check_axis("cumprod", number(axis), x.shape)
    x = _shifted(x, along, reverse, 1) if exclusive else x
    with np.errstate(all="ignore"):
        products = np.cumprod(concrete(_flip(x, along) if reverse else x), along, x.dtype)
    return _flip(products, along) if reverse else products


@operator("TopK")
def _top(
    x: Value, k: Value | int, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Value, Value]:
    # Without `sorted` any order will do, this one too.
    axis, last, count = check_axis("topk", axis, x.shape), x.ndim - 1, number(k)
    if not 0 <= count <= x.shape[axis]:
        raise ShapeError(f"k must be from 0 to {x.shape[axis]}, not {count}")
    rows = move_axis(x, axis, last)
    # Of equal elements the first must win, but among the largest `TopK` prefers the last.
    found = (
        sub(x.shape[axis] - 1, TopK(count, True)(_flip(rows, last))) if largest else TopK(count, False)(rows)
    )
    indices = cast(move_axis(found, last, axis), dtypes.int64)
    return gather_elements(x, indices, axis=axis), indices


@operator("LpNormalization")
def _unit_norm(x: Value, *, axis: int = -1, p: int = 2) -> Value:
    norm = vector_norm(p)((check_axis("normalize", axis, x.shape),))(x)
    return div(x, where(equal(norm, 0), 1, norm))
