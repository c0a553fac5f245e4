"""Broadcasting and summation, which are each other's transpose, and the constants made by broadcasting."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..core import dtypes
from ..core.dtypes import DType
from ..core.errors import ShapeError
from ..core.primitive import Primitive
from ..core.shapes import check_counted_axes, common_dtype, reduced_shape, shifted
from ..core.values import Array, Shape, Spec, Value, scalar
from .linear import Linear
from .shape import MAX_RANK, align_batched, reshape

MAX_ELEMENTS = 1 << 56


@dataclass(frozen=True)
class Broadcast(Linear):
    """Repeat along new leading axes and along axes of length 1."""

    is_view = True
    shape: Shape

    def infer(self, x: Spec) -> Spec:
        result = Spec(self.shape, x.dtype)
        if min(self.shape, default=0) < 0:
            raise ShapeError(f"shape {self.shape} has a negative length")
        if result.ndim > MAX_RANK or result.size > MAX_ELEMENTS:
            raise ShapeError(f"shape {self.shape} is past the limit of {MAX_RANK} axes and 2**56 elements")
        pairs = zip(x.shape[::-1], self.shape[::-1], strict=False)
        if x.ndim > result.ndim or any(old not in (1, new) for old, new in pairs):
            raise ShapeError(f"broadcast_to: shape {x.shape} does not broadcast to {self.shape}")
        return result

    def reference(self, x: Array) -> Array:
        return np.broadcast_to(x, self.shape)

    def transpose(self, grad: Value, x: Value) -> Value:
        return sum_to(grad, x.shape)

    def batch(self, size: int, x: Value) -> Value:
        return Broadcast((size, *self.shape))(align_batched(x, len(self.shape) + 1))


@dataclass(frozen=True)
class Reduction(Primitive[Value]):
    """Combine the elements along sorted `axes`, which stay with length 1."""

    accepts: ClassVar[frozenset[DType]] = dtypes.NUMBERS
    axes: tuple[int, ...]

    def infer(self, x: Spec) -> Spec:
        check_counted_axes(self.name, self.axes, x.shape)
        return Spec(reduced_shape(x.shape, self.axes), common_dtype(self.name, [x], self.accepts))

    def batch(self, size: int, x: Value) -> Value:
        return type(self)(shifted(self.axes))(x)


@dataclass(frozen=True)
class Sum(Reduction, Linear):
    def reference(self, x: Array) -> Array:
        total = dtypes.float64 if x.dtype in dtypes.FLOATS else x.dtype
        return np.asarray(np.sum(x, self.axes, total, keepdims=True)).astype(x.dtype)

    def transpose(self, grad: Value, x: Value) -> Value:
        return broadcast_to(grad, x.shape)


def broadcast_to(x: Value, shape: Shape) -> Value:
    return x if x.shape == shape else Broadcast(shape)(x)


def spread(size: int, x: Value) -> Value:
    """Give an operand of a batching rule the whole length of the mapped axis."""
    return broadcast_to(x, (size, *x.shape[1:]))


def sum_to(x: Value, shape: Shape) -> Value:
    """Undo a broadcast from `shape` by summing."""
    if x.shape == shape:
        return x
    padded = (1,) * (x.ndim - len(shape)) + shape
    axes = tuple([axis for axis, length in enumerate(x.shape) if length != padded[axis]])
    return reshape(Sum(axes)(x) if axes else x, shape)


def full(shape: Shape, number: float, dtype: DType) -> Value:
    """A constant, which takes no memory until something writes to it."""
    return broadcast_to(scalar(number, dtype), shape)


def zeros_like(x: Value | Spec) -> Value:
    return full(x.shape, 0, x.dtype)


def or_zeros(derivative: Value | None, like: Value | Spec) -> Value:
    return zeros_like(like) if derivative is None else derivative
