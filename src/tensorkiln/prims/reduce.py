"""Reductions other than the sum, running sums, and orderings along an axis."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..core import dtypes
from ..core.errors import ShapeError
from ..core.primitive import Composite, Derivatives, Kept
from ..core.shapes import check_counted_axes, common_dtype, reduced_shape
from ..core.values import Array, Spec, Value
from .broadcast import Reduction, Sum, or_zeros
from .elementwise import div, equal, mul, sub, where
from .linear import Linear, NonDifferentiable
from .pointwise import cast, widen


@dataclass(frozen=True)
class Mean(Composite[Value]):
    """The average along sorted `axes`, which stay with length 1."""

    axes: tuple[int, ...]

    def decompose(self, x: Value) -> Value:
        total = Sum(self.axes)(widen(x))
        return cast(div(total, math.prod(x.shape[axis] for axis in self.axes)), x.dtype)


@dataclass(frozen=True)
class _Extreme(Reduction):
    """NaN wins. Every element that ties for the result gets the whole gradient, as in the originals."""

    accepts = dtypes.ALL

    def infer(self, x: Spec) -> Spec:
        result = super().infer(x)
        if any(x.shape[axis] == 0 for axis in self.axes):
            raise ShapeError(f"{self.name}: shape {x.shape} has no elements along axes {self.axes}")
        return result

    def keeps(self, needed: Sequence[bool]) -> Kept:
        return Kept((0,), (0,))

    def vjp(self, grad: Value, args: Sequence[Value], out: Value, needed: Sequence[bool]) -> Derivatives:
        return [where(equal(args[0], out), grad, 0)]

    def jvp(self, tangents: Derivatives, args: Sequence[Value], out: Value) -> Value:
        return Sum(self.axes)(where(equal(args[0], out), or_zeros(tangents[0], args[0]), 0))


@dataclass(frozen=True)
class Max(_Extreme):
    def reference(self, x: Array) -> Array:
        return np.asarray(np.max(x, self.axes, keepdims=True))


@dataclass(frozen=True)
class Min(_Extreme):
    def reference(self, x: Array) -> Array:
        return np.asarray(np.min(x, self.axes, keepdims=True))


@dataclass(frozen=True)
class Prod(Reduction):
    def reference(self, x: Array) -> Array:
        return np.asarray(np.prod(x, self.axes, dtypes.widened(x.dtype), keepdims=True)).astype(x.dtype)

    def _product_of_others(self, x: Value) -> Value:
        # Dividing the product by x fails at a zero, so zeros are kept apart. The product of the other
        # zeros is 1 if there are none, and their sum if there is one, which keeps second derivatives exact.
        zero = equal(x, 0)
        nonzeros, zeros, counts = where(zero, 1, x), where(zero, x, 0), cast(zero, dtypes.int32)
        count, total = (sub(Sum(self.axes)(part), part) for part in (counts, zeros))
        other_zeros = where(equal(count, 0), 1, where(equal(count, 1), total, 0))
        return mul(div(self(nonzeros), nonzeros), other_zeros)

    def vjp(self, grad: Value, args: Sequence[Value], out: Value, needed: Sequence[bool]) -> Derivatives:
        return [mul(grad, self._product_of_others(args[0]))]

    def jvp(self, tangents: Derivatives, args: Sequence[Value], out: Value) -> Value:
        return Sum(self.axes)(mul(or_zeros(tangents[0], args[0]), self._product_of_others(args[0])))


@dataclass(frozen=True)
class CumSum(Linear):
    """Running sum along a non-negative `axis`, from the far end if `reverse`."""

    axis: int
    reverse: bool = False

    def infer(self, x: Spec) -> Spec:
        check_counted_axes("cumsum", (self.axis,), x.shape)
        return Spec(x.shape, common_dtype("cumsum", [x], dtypes.NUMBERS))

    def reference(self, x: Array) -> Array:
        total = dtypes.float64 if x.dtype in dtypes.FLOATS else x.dtype
        if not self.reverse:
            return np.cumsum(x, self.axis, total).astype(x.dtype, copy=False)
        return np.flip(np.cumsum(np.flip(x, self.axis), self.axis, total), self.axis).astype(x.dtype)

    def transpose(self, grad: Value, x: Value) -> Value:
        # Input i feeds every output from i onwards, so gradients add up the other way.
        return CumSum(self.axis, not self.reverse)(grad)

    def batch(self, size: int, x: Value) -> Value:
        return CumSum(self.axis + 1, self.reverse)(x)


@dataclass(frozen=True)
class ArgExtreme(NonDifferentiable):
    """The first position of the largest or smallest element along `axis`, which stays with length 1."""

    axis: int
    largest: bool

    @property
    def name(self) -> str:
        return "argmax" if self.largest else "argmin"

    def infer(self, x: Spec) -> Spec:
        check_counted_axes(self.name, (self.axis,), x.shape)
        if x.shape[self.axis] == 0:
            raise ShapeError(f"{self.name}: shape {x.shape} has no elements along axis {self.axis}")
        return Spec(reduced_shape(x.shape, (self.axis,)), dtypes.int32)

    def reference(self, x: Array) -> Array:
        find = np.argmax if self.largest else np.argmin
        return np.asarray(
            find(x.astype(dtypes.widened(x.dtype), copy=False), self.axis, keepdims=True), np.int32
        )

    def batch(self, size: int, x: Value) -> Value:
        return ArgExtreme(self.axis + 1, self.largest)(x)


@dataclass(frozen=True)
class ArgSort(NonDifferentiable):
    """The stable order that sorts `axis`. NaN counts as larger than any number."""

    axis: int
    descending: bool = False

    def infer(self, x: Spec) -> Spec:
        check_counted_axes("argsort", (self.axis,), x.shape)
        return Spec(x.shape, dtypes.int32)

    def reference(self, x: Array) -> Array:
        x = x.astype(dtypes.widened(x.dtype), copy=False)
        if not self.descending:
            return np.argsort(x, self.axis, kind="stable").astype(np.int32)
        backwards = np.argsort(np.flip(x, self.axis), self.axis, kind="stable")
        return np.asarray(x.shape[self.axis] - 1 - np.flip(backwards, self.axis), np.int32)

    def batch(self, size: int, x: Value) -> Value:
        return ArgSort(self.axis + 1, self.descending)(x)
