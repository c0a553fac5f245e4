"""Sliding windows over the last axes of a value, and the pooling defined by them."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core import dtypes
from ..core.errors import ArgumentError, ShapeError
from ..core.primitive import Composite, Derivatives, Kept
from ..core.shapes import common_dtype
from ..core.values import Array, Shape, Spec, Value
from .broadcast import Sum, broadcast_to, or_zeros, spread
from .elementwise import equal, where
from .linear import Linear
from .reduce import Max
from .shape import reshape


@dataclass(frozen=True, slots=True)
class Window:
    """Per spatial axis: the number of taps, the step between windows, the step between taps, and padding."""

    size: Shape
    stride: Shape
    dilation: Shape
    padding: tuple[tuple[int, int], ...]

    @property
    def rank(self) -> int:
        return len(self.size)

    def output(self, op: str, spatial: Shape) -> Shape:
        """How many windows fit along each axis of `spatial`."""
        if not len(spatial) == self.rank == len(self.stride) == len(self.dilation) == len(self.padding):
            raise ShapeError(f"{op}: {self} does not fit spatial shape {spatial}")
        for name, lengths in ("kernel size", self.size), ("stride", self.stride), ("dilation", self.dilation):
            if min(lengths, default=1) < 1:
                raise ArgumentError(f"{op}: the {name} must be positive, not {lengths}")
        if any(min(pair) < 0 for pair in self.padding):
            raise ArgumentError(f"{op}: the padding must not be negative, but is {self.padding}")
        room = [
            length + sum(pair) - (size - 1) * dilation - 1
            for length, pair, size, dilation in zip(
                spatial, self.padding, self.size, self.dilation, strict=True
            )
        ]
        if min(room, default=0) < 0:
            raise ShapeError(
                f"{op}: a kernel of size {self.size} with dilation {self.dilation} is larger than "
                f"the input of size {spatial} with padding {self.padding}"
            )
        return tuple(free // stride + 1 for free, stride in zip(room, self.stride, strict=True))

    def taps(self, spatial: Shape) -> Iterator[tuple[tuple[Any, ...], ...]]:
        """Each tap, with NumPy indices of the windows where it is not padding and of what it reads there."""
        counts = self.output("window", spatial)
        for tap in itertools.product(*map(range, self.size)):
            windows, elements = [], []
            for axis, stride in enumerate(self.stride):
                offset = tap[axis] * self.dilation[axis] - self.padding[axis][0]
                first = max(0, -(offset // stride))
                count = max(0, min(counts[axis], -((offset - spatial[axis]) // stride)) - first)
                start = first * stride + offset
                windows.append(slice(first, first + count))
                elements.append(slice(start, start + count * stride, stride))
            yield tap, (..., *windows), (..., *elements)


def _split(shape: Shape, count: int) -> tuple[Shape, Shape]:
    """The leading axes, and the last `count`."""
    cut = max(0, len(shape) - count)
    return shape[:cut], shape[cut:]


@dataclass(frozen=True)
class Unfold(Linear):
    """(..., *spatial) to (..., *windows, *taps), with zeros for padding."""

    window: Window

    def infer(self, x: Spec) -> Spec:
        leading, spatial = _split(x.shape, self.window.rank)
        return Spec(leading + self.window.output(self.name, spatial) + self.window.size, x.dtype)

    def reference(self, x: Array) -> Array:
        out = np.zeros(*self.infer(Spec(x.shape, x.dtype)))
        for tap, windows, elements in self.window.taps(_split(x.shape, self.window.rank)[1]):
            out[(*windows, *tap)] = x[elements]
        return out

    def transpose(self, grad: Value, x: Value) -> Value:
        return Fold(self.window, _split(x.shape, self.window.rank)[1])(grad)

    def batch(self, size: int, x: Value) -> Value:
        return self(x)


@dataclass(frozen=True)
class Fold(Linear):
    """The transpose of `Unfold`: add every tap to the element of `spatial` that it stands for."""

    window: Window
    spatial: Shape

    def infer(self, x: Spec) -> Spec:
        leading, found = _split(x.shape, 2 * self.window.rank)
        if found != (expected := self.window.output(self.name, self.spatial) + self.window.size):
            raise ShapeError(f"fold: shape {x.shape} must end in {expected} to give size {self.spatial}")
        return Spec(leading + self.spatial, common_dtype(self.name, [x], dtypes.NUMBERS))

    def reference(self, x: Array) -> Array:
        out = np.zeros(self.infer(Spec(x.shape, x.dtype)).shape, dtypes.widened(x.dtype))
        for tap, windows, elements in self.window.taps(self.spatial):
            out[elements] += x[(*windows, *tap)]
        return out.astype(x.dtype, copy=False)

    def transpose(self, grad: Value, x: Value) -> Value:
        return Unfold(self.window)(grad)

    def batch(self, size: int, x: Value) -> Value:
        return self(x)


def _with_tap_axes(pooled: Value, window: Window) -> Value:
    return reshape(pooled, pooled.shape + (1,) * window.rank)


@dataclass(frozen=True)
class _Pool(Composite[Value]):
    window: Window

    def infer(self, x: Spec) -> Spec:
        leading, spatial = _split(x.shape, self.window.rank)
        dtype = common_dtype(self.name, [x], dtypes.NUMBERS)
        return Spec(leading + self.window.output(self.name, spatial), dtype)

    def _tap_axes(self, x: Value) -> tuple[int, ...]:
        return tuple(range(x.ndim, x.ndim + self.window.rank))

    def batch(self, size: int, x: Value) -> Value:
        return self(x)


@dataclass(frozen=True)
class SumPool(_Pool):
    def decompose(self, x: Value) -> Value:
        sums = Sum(self._tap_axes(x))(Unfold(self.window)(x))
        return reshape(sums, sums.shape[: x.ndim])

    def keeps(self, needed: Sequence[bool]) -> Kept:
        return Kept()

    def vjp(self, grad: Value, args: Sequence[Value], out: Value, needed: Sequence[bool]) -> Derivatives:
        return [SumPoolGrad(self.window, _split(args[0].shape, self.window.rank)[1])(grad)]


@dataclass(frozen=True)
class SumPoolGrad(Composite[Value]):
    window: Window
    spatial: Shape

    def decompose(self, grad: Value) -> Value:
        taps = broadcast_to(_with_tap_axes(grad, self.window), grad.shape + self.window.size)
        return Fold(self.window, self.spatial)(taps)

    def batch(self, size: int, grad: Value) -> Value:
        return self(grad)


@dataclass(frozen=True)
class MaxPool(_Pool):
    """Padding never wins. Ties share the rule of `Max`."""

    def decompose(self, x: Value) -> Value:
        inside = Unfold(self.window)(np.ones(_split(x.shape, self.window.rank)[1], bool))
        peaks = Max(self._tap_axes(x))(where(inside, Unfold(self.window)(x), dtypes.lowest(x.dtype)))
        return reshape(peaks, peaks.shape[: x.ndim])

    def keeps(self, needed: Sequence[bool]) -> Kept:
        return Kept((0,), (0,))

    def vjp(self, grad: Value, args: Sequence[Value], out: Value, needed: Sequence[bool]) -> Derivatives:
        return [MaxPoolGrad(self.window)(grad, args[0], out)]

    def jvp(self, tangents: Derivatives, args: Sequence[Value], out: Value) -> Value:
        return MaxPoolTangent(self.window)(or_zeros(tangents[0], args[0]), args[0], out)


@dataclass(frozen=True)
class _AlongWinners(Composite[Value]):
    """`(v, x, out)`: a linear map of `v` between the peaks `out` of `MaxPool` and their places in `x`."""

    window: Window

    def transposed(self) -> "_AlongWinners":
        raise NotImplementedError

    def keeps(self, needed: Sequence[bool]) -> Kept:
        return Kept((1, 2))

    def vjp(self, grad: Value, args: Sequence[Value], out: Value, needed: Sequence[bool]) -> Derivatives:
        return [self.transposed()(grad, *args[1:]) if needed[0] else None, None, None]

    def jvp(self, tangents: Derivatives, args: Sequence[Value], out: Value) -> Value | None:
        return None if tangents[0] is None else self(tangents[0], *args[1:])

    def batch(self, size: int, *args: Value) -> Value:
        return self(*[spread(size, arg) for arg in args])


@dataclass(frozen=True)
class MaxPoolTangent(_AlongWinners):
    def transposed(self) -> _AlongWinners:
        return MaxPoolGrad(self.window)

    def decompose(self, tangent: Value, x: Value, out: Value) -> Value:
        won = equal(Unfold(self.window)(x), _with_tap_axes(out, self.window))
        taps = where(won, Unfold(self.window)(tangent), 0)
        return reshape(Sum(tuple(range(x.ndim, taps.ndim)))(taps), out.shape)


@dataclass(frozen=True)
class MaxPoolGrad(_AlongWinners):
    def transposed(self) -> _AlongWinners:
        return MaxPoolTangent(self.window)

    def decompose(self, grad: Value, x: Value, out: Value) -> Value:
        won = equal(Unfold(self.window)(x), _with_tap_axes(out, self.window))
        taps = where(won, _with_tap_axes(grad, self.window), 0)
        return Fold(self.window, _split(x.shape, self.window.rank)[1])(taps)
