"""Weighted sums of rows picked by an index, as three bilinear maps that are each other's transposes.

They are the derivatives of one sum over b, k, p and c:

    source[b, index[b, k, p], c] * weight[b, k, p] * points[b, p, c]

So every point has K taps, each of which names a row of the source. A tap whose index is not a row,
such as -1, is left out. `index` and `weight` may have length 1 along b, to serve the whole batch.
"""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..core import dtypes
from ..core.errors import DTypeError, ShapeError
from ..core.primitive import Derivatives, Kept, Primitive
from ..core.shapes import common_dtype
from ..core.values import Array, Shape, Spec, Value
from .broadcast import broadcast_to, sum_to
from .elementwise import add
from .shape import reshape

MAX_ROWS = (1 << 31) - 1


def _wide(x: Array) -> Array:
    return x.astype(dtypes.widened(x.dtype), copy=False)


def _taps(index: Array, batch: int, rows: int) -> Iterator[tuple[int, Array, Array, Array]]:
    """Per tap: its number, and the examples, points and source rows for which it counts."""
    for tap in range(index.shape[1]):
        picks = np.broadcast_to(index[:, tap], (batch, index.shape[2]))
        example, point = np.nonzero((picks >= 0) & (picks < rows))
        yield tap, example, point, picks[example, point]


@dataclass(frozen=True)
class _Tapped(Primitive[Value]):
    """`(left, right, index)`, linear in each of the first two."""

    def transposes(self, side: int, grad: Value, left: Value, right: Value, index: Value) -> Value:
        """The cotangent of operand `side`, of which only the shape may be read."""
        raise NotImplementedError

    def _check(self, left: Spec, right: Spec, index: Spec) -> None:
        if not left.ndim == right.ndim == index.ndim == 3:
            raise ShapeError(f"{self.name}: {left}, {right} and {index} must each have three axes")
        if index.dtype != dtypes.int32:
            raise DTypeError(f"{self.name}: the index must be int32, not {index}")
        common_dtype(self.name, [left, right], dtypes.FLOATS)

    def _check_shapes(self, source: Shape, weight: Shape, points: Shape, index: Shape) -> None:
        batch, rows, channels = source
        if (
            points != (batch, index[2], channels)
            or weight[1:] != index[1:]
            or not {weight[0], index[0]} <= {1, batch}
            or not 0 <= rows <= MAX_ROWS
        ):
            raise ShapeError(
                f"{self.name}: source {source}, weight {weight} and points {points} do not fit index {index}"
            )

    def keeps(self, needed: Sequence[bool]) -> Kept:
        return Kept([2, *[1 - side for side in (0, 1) if needed[side]]])

    def vjp(self, grad: Value, args: Sequence[Value], out: Value, needed: Sequence[bool]) -> Derivatives:
        return [*[self.transposes(side, grad, *args) if needed[side] else None for side in (0, 1)], None]

    def jvp(self, tangents: Derivatives, args: Sequence[Value], out: Value) -> Value | None:
        (by_left, by_right, _), (left, right, index) = tangents, args
        pairs = (by_left, right), (left, by_right)
        terms = [self(x, y, index) for x, y in pairs if x is not None and y is not None]
        return functools.reduce(add, terms) if terms else None

    def batch(self, size: int, *args: Value) -> Value:
        batch = args[0].shape[1]
        out = self(*[merge_examples(size, batch, arg) for arg in args])
        return reshape(out, (size, batch, *out.shape[1:]))


def merge_examples(size: int, batch: int, x: Value) -> Value:
    """Join the mapped axis of a batching rule's operand with its own batch axis."""
    return reshape(broadcast_to(x, (size, batch, *x.shape[2:])), (size * batch, *x.shape[2:]))


@dataclass(frozen=True)
class WeightedGather(_Tapped):
    """(source, weight, index) to points."""

    def infer(self, source: Spec, weight: Spec, index: Spec) -> Spec:
        self._check(source, weight, index)
        points = (source.shape[0], index.shape[2], source.shape[2])
        self._check_shapes(source.shape, weight.shape, points, index.shape)
        return Spec(points, source.dtype)

    def reference(self, source: Array, weight: Array, index: Array) -> Array:
        batch, rows, channels = source.shape
        weight = np.broadcast_to(_wide(weight), (batch, *weight.shape[1:]))
        points = np.zeros((batch, index.shape[2], channels), weight.dtype)
        for tap, example, point, row in _taps(index, batch, rows):
            points[example, point] += weight[example, tap, point, None] * _wide(source[example, row])
        return points.astype(source.dtype, copy=False)

    def transposes(self, side: int, grad: Value, left: Value, right: Value, index: Value) -> Value:
        if side == 0:
            return WeightedScatter(left.shape[1])(grad, right, index)
        return sum_to(gather_dot(left, grad, index), right.shape)


@dataclass(frozen=True)
class WeightedScatter(_Tapped):
    """(points, weight, index) to a source with that many `rows`."""

    rows: int

    def infer(self, points: Spec, weight: Spec, index: Spec) -> Spec:
        self._check(points, weight, index)
        source = (points.shape[0], self.rows, points.shape[2])
        self._check_shapes(source, weight.shape, points.shape, index.shape)
        return Spec(source, points.dtype)

    def reference(self, points: Array, weight: Array, index: Array) -> Array:
        batch, _, channels = points.shape
        weight = np.broadcast_to(_wide(weight), (batch, *weight.shape[1:]))
        source = np.zeros((batch, self.rows, channels), weight.dtype)
        for tap, example, point, row in _taps(index, batch, self.rows):
            terms = weight[example, tap, point, None] * _wide(points[example, point])
            np.add.at(source, (example, row), terms)
        return source.astype(points.dtype, copy=False)

    def transposes(self, side: int, grad: Value, left: Value, right: Value, index: Value) -> Value:
        if side == 0:
            return weighted_gather(grad, right, index)
        return sum_to(gather_dot(grad, left, index), right.shape)


@dataclass(frozen=True)
class GatherDot(_Tapped):
    """(source, points, index) to weights: the dot product of each point with the row of each tap."""

    def infer(self, source: Spec, points: Spec, index: Spec) -> Spec:
        self._check(source, points, index)
        weight = (source.shape[0], *index.shape[1:])
        self._check_shapes(source.shape, weight, points.shape, index.shape)
        return Spec(weight, source.dtype)

    def reference(self, source: Array, points: Array, index: Array) -> Array:
        weight = np.zeros((source.shape[0], *index.shape[1:]), source.dtype)
        for tap, example, point, row in _taps(index, *source.shape[:2]):
            products = _wide(source[example, row]) * _wide(points[example, point])
            weight[example, tap, point] = products.sum(-1)
        return weight

    def transposes(self, side: int, grad: Value, left: Value, right: Value, index: Value) -> Value:
        if side == 0:
            return WeightedScatter(left.shape[1])(right, grad, index)
        return weighted_gather(left, grad, index)


weighted_gather = WeightedGather()
gather_dot = GatherDot()
