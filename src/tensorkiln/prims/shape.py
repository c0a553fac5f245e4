"""Primitives that rearrange the axes of one value."""

import math
from dataclasses import dataclass

import numpy as np

from ..core.errors import ShapeError
from ..core.shapes import inverse_order, shifted
from ..core.values import Array, Shape, Spec, Value
from .linear import Linear, NonDifferentiable

MAX_RANK = 32


@dataclass(frozen=True)
class Reshape(Linear):
    """The same elements in row-major order, under another shape."""

    is_view = True
    shape: Shape

    def infer(self, x: Spec) -> Spec:
        if math.prod(self.shape) != x.size or min(self.shape, default=0) < 0:
            raise ShapeError(f"reshape: shape {x.shape} has {x.size} elements and cannot become {self.shape}")
        if len(self.shape) > MAX_RANK:
            raise ShapeError(f"reshape: {len(self.shape)} axes are more than the limit of {MAX_RANK}")
        return Spec(self.shape, x.dtype)

    def reference(self, x: Array) -> Array:
        return x.reshape(self.shape)

    def transpose(self, grad: Value, x: Value) -> Value:
        return Reshape(x.shape)(grad)

    def batch(self, size: int, x: Value) -> Value:
        return Reshape((size, *self.shape))(x)


@dataclass(frozen=True)
class Permute(Linear):
    """Axis i of the result is axis `order[i]` of the operand."""

    is_view = True
    order: tuple[int, ...]

    def infer(self, x: Spec) -> Spec:
        if sorted(self.order) != list(range(x.ndim)):
            raise ShapeError(f"transpose: {self.order} is not an order of the axes of shape {x.shape}")
        return Spec(tuple(x.shape[axis] for axis in self.order), x.dtype)

    def reference(self, x: Array) -> Array:
        return x.transpose(self.order)

    def transpose(self, grad: Value, x: Value) -> Value:
        return Permute(inverse_order(self.order))(grad)

    def batch(self, size: int, x: Value) -> Value:
        return Permute((0, *shifted(self.order)))(x)


@dataclass(frozen=True)
class Arrange(Linear):
    """The same value in dense memory of its own, with axes stored in `order`, outermost first."""

    order: tuple[int, ...]

    def infer(self, x: Spec) -> Spec:
        Permute(self.order).infer(x)
        return x

    def reference(self, x: Array) -> Array:
        return np.array(x.transpose(self.order), order="C").transpose(inverse_order(self.order))

    def transpose(self, grad: Value, x: Value) -> Value:
        return grad

    def batch(self, size: int, x: Value) -> Value:
        return Arrange((0, *shifted(self.order)))(x)


@dataclass(frozen=True)
class StopGradient(NonDifferentiable):
    """The operand, as a constant to every derivative."""

    is_view = True

    def infer(self, x: Spec) -> Spec:
        return x

    def reference(self, x: Array) -> Array:
        return x

    def batch(self, size: int, x: Value) -> Value:
        return self(x)


stop_gradient = StopGradient()


def reshape(x: Value, shape: Shape) -> Value:
    return x if x.shape == shape else Reshape(shape)(x)


def permute(x: Value, order: tuple[int, ...]) -> Value:
    return x if order == tuple(range(x.ndim)) else Permute(order)(x)


def move_axis(x: Value, source: int, destination: int) -> Value:
    """Move one axis. Both positions count from the front."""
    order = [axis for axis in range(x.ndim) if axis != source]
    order.insert(destination, source)
    return permute(x, tuple(order))


def align_batched(x: Value, ndim: int) -> Value:
    """Raise the rank of `x` to `ndim` for broadcasting, keeping its mapped axis first."""
    return reshape(x, (x.shape[0], *[1] * (ndim - x.ndim), *x.shape[1:]))
