"""Reductions over any axes, which may be dropped or kept."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from ..core import dtypes
from ..core.primitive import Composite
from ..core.shapes import check_axes
from ..core.values import Shape, Value
from ..prims.broadcast import Sum
from ..prims.elementwise import absolute, div, equal, less, mul, not_equal, power, sqrt, sub, where
from ..prims.pointwise import cast, fused, widen
from ..prims.reduce import ArgExtreme, Max, Mean, Min
from ..prims.shape import Reshape, permute, reshape

# None stands for every axis.
Axes: TypeAlias = int | tuple[int, ...] | None
# Maps sorted axes to a function that reduces them to length 1.
Reducer: TypeAlias = Callable[[tuple[int, ...]], Callable[[Value], Value]]


def reduce(op: str, reducer: Reducer, x: Value, axes: Axes, keepdims: bool) -> Value:
    """Apply `reducer` along `axes`. Errors call it `op`."""
    combine, drop = _reduction(op, reducer, x.shape, axes)
    return combine(x) if keepdims else drop(combine(x))


@functools.lru_cache(maxsize=1024)
def _reduction(op: str, reducer: Reducer, shape: Shape, axes: Axes) -> tuple[Callable[..., Value], Reshape]:
    found = check_axes(op, axes, shape)
    return reducer(found), Reshape(tuple(n for axis, n in enumerate(shape) if axis not in found))


@dataclass(frozen=True)
class Variance(Composite[Value]):
    """The mean squared deviation along sorted `axes`, which stay with length 1."""

    axes: tuple[int, ...]

    def decompose(self, x: Value) -> Value:
        wide = widen(x)
        deviation = sub(wide, Mean(self.axes)(wide))
        return cast(Mean(self.axes)(mul(deviation, deviation)), x.dtype)


@fused(lambda g, out: where(less(0, out), div(mul(g, 0.5), out), 0))
def _root_of_squares(x: Value) -> Value:
    """A square root with slope 0 at 0, so that a zero vector's norm has a finite gradient."""
    return sqrt(x)


def _norm(order: float, axes: tuple[int, ...], x: Value) -> Value:
    wide = widen(x)
    if order == 2:
        result = _root_of_squares(Sum(axes)(mul(wide, wide)))
    elif order == 1:
        result = Sum(axes)(absolute(wide))
    elif order == 0:
        return Sum(axes)(cast(not_equal(x, 0), dtypes.int32))
    elif math.isinf(order):
        result = (Max if order > 0 else Min)(axes)(absolute(wide))
    else:
        total = Sum(axes)(power(absolute(wide), order))
        zero = equal(total, 0)
        result = where(zero, 0 if order > 0 else math.inf, power(where(zero, 1, total), 1 / order))
    return cast(result, x.dtype)


@functools.lru_cache(maxsize=64)
def vector_norm(order: float) -> Reducer:
    """The reducer for the norm of that `order`. Order 0 counts the elements that are not zero."""
    return lambda axes: functools.partial(_norm, order, axes)


def _position(largest: bool, axes: tuple[int, ...], x: Value) -> Value:
    if x.dtype == dtypes.bool_:
        x = cast(x, dtypes.uint8)
    if len(axes) == 1:
        return ArgExtreme(axes[0], largest)(x)
    others = tuple(axis for axis in range(x.ndim) if axis not in axes)
    rows = (*[x.shape[axis] for axis in others], math.prod(x.shape[axis] for axis in axes))
    found = ArgExtreme(len(others), largest)(reshape(permute(x, others + axes), rows))
    return reshape(found, tuple(1 if axis in axes else n for axis, n in enumerate(x.shape)))


def position_of_max(axes: tuple[int, ...]) -> Callable[[Value], Value]:
    """A reducer. Over several axes, positions count through them in row-major order."""
    return functools.partial(_position, True, axes)


def position_of_min(axes: tuple[int, ...]) -> Callable[[Value], Value]:
    """Like `position_of_max`."""
    return functools.partial(_position, False, axes)
