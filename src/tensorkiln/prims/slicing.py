"""Reading, writing, joining and splitting rectangular parts of values."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from ..core import dtypes
from ..core.errors import BoundsError, ShapeError
from ..core.primitive import Derivatives, Kept, Primitive
from ..core.shapes import check_counted_axes, common_dtype, replace_axis
from ..core.values import Array, Shape, Spec, Value
from .broadcast import full, or_zeros, spread, zeros_like
from .linear import Linear

# The positions taken along each axis.
Region: TypeAlias = tuple[range, ...]


def as_slices(region: Region) -> tuple[Any, ...]:
    """A NumPy index for `region`, which gives an array even at rank 0."""
    parts = [slice(r.start, r.stop if r.stop >= 0 else None, r.step) if r else slice(0, 0) for r in region]
    return (*parts, ...)


def _region_shape(op: str, region: Region, shape: Shape) -> Shape:
    if len(region) != len(shape) or any(
        r and not (0 <= r[0] < length and 0 <= r[-1] < length)
        for r, length in zip(region, shape, strict=True)
    ):
        raise BoundsError(f"{op}: {region} does not lie inside shape {shape}")
    return tuple(map(len, region))


@dataclass(frozen=True)
class Slice(Linear):
    is_view = True
    region: Region

    def infer(self, x: Spec) -> Spec:
        return Spec(_region_shape(self.name, self.region, x.shape), x.dtype)

    def reference(self, x: Array) -> Array:
        return x[as_slices(self.region)]  # type: ignore[no-any-return]

    def transpose(self, grad: Value, x: Value) -> Value:
        return UpdateSlice(self.region)(zeros_like(x), grad)

    def batch(self, size: int, x: Value) -> Value:
        return Slice((range(size), *self.region))(x)


@dataclass(frozen=True)
class Update(Primitive[Value]):
    """`(x, new, *indices)` gives a copy of `x` with a part changed. Linear in `x` and `new` together."""

    def write(self, *args: Any, **unused: Any) -> None:
        """Make the change in the array `x` itself."""
        raise NotImplementedError

    def reference(self, x: Array, *others: Array) -> Array:
        copy = x.copy(order="K")
        self.write(copy, *others)
        return copy

    def keeps(self, needed: Sequence[bool]) -> Kept:
        return Kept(range(2, len(needed)))

    def jvp(self, tangents: Derivatives, args: Sequence[Value], out: Value) -> Value:
        return self(or_zeros(tangents[0], args[0]), or_zeros(tangents[1], args[1]), *args[2:])


@dataclass(frozen=True)
class UpdateSlice(Update):
    region: Region

    def infer(self, x: Spec, new: Spec) -> Spec:
        if new.shape != (shape := _region_shape(self.name, self.region, x.shape)):
            raise ShapeError(f"{self.name}: shape {new.shape} cannot be stored in a part of shape {shape}")
        return Spec(x.shape, common_dtype(self.name, [x, new], dtypes.ALL))

    def write(self, x: Array, new: Array) -> None:
        x[as_slices(self.region)] = new

    def vjp(self, grad: Value, args: Sequence[Value], out: Value, needed: Sequence[bool]) -> Derivatives:
        return [
            self(grad, zeros_like(args[1])) if needed[0] else None,
            Slice(self.region)(grad) if needed[1] else None,
        ]

    def batch(self, size: int, x: Value, new: Value) -> Value:
        return UpdateSlice((range(size), *self.region))(spread(size, x), spread(size, new))


@dataclass(frozen=True)
class Concat(Primitive[Value]):
    axis: int

    def infer(self, *parts: Spec) -> Spec:
        if not parts:
            raise ShapeError("concat: needs at least one value")
        first = parts[0]
        check_counted_axes(self.name, (self.axis,), first.shape)
        rest = replace_axis(first.shape, self.axis)
        if any(part.ndim != first.ndim or replace_axis(part.shape, self.axis) != rest for part in parts):
            shapes = ", ".join(map(str, dict.fromkeys(part.shape for part in parts)))
            raise ShapeError(f"concat: shapes {shapes} must agree on every axis but {self.axis}")
        shape = replace_axis(first.shape, self.axis, sum(part.shape[self.axis] for part in parts))
        return Spec(shape, common_dtype(self.name, parts, dtypes.ALL))

    def reference(self, *parts: Array) -> Array:
        return np.concatenate(parts, self.axis)

    def keeps(self, needed: Sequence[bool]) -> Kept:
        return Kept()

    def vjp(self, grad: Value, args: Sequence[Value], out: Value, needed: Sequence[bool]) -> Derivatives:
        return Split(self.axis, tuple(arg.shape[self.axis] for arg in args))(grad)

    def jvp(self, tangents: Derivatives, args: Sequence[Value], out: Value) -> Value:
        return self(*map(or_zeros, tangents, args))

    def batch(self, size: int, *parts: Value) -> Value:
        return Concat(self.axis + 1)(*[spread(size, part) for part in parts])


@dataclass(frozen=True)
class Split(Primitive[tuple[Value, ...]]):
    """Cut into consecutive parts. Unlike many slices, its gradient costs one pass."""

    multiple_results = True
    is_view = True
    axis: int
    lengths: tuple[int, ...]

    def regions(self, shape: Shape) -> list[Region]:
        edges = itertools.pairwise(itertools.accumulate(self.lengths, initial=0))
        return [along(shape, self.axis, range(*edge)) for edge in edges]

    def infer(self, x: Spec) -> tuple[Spec, ...]:
        check_counted_axes(self.name, (self.axis,), x.shape)
        if sum(self.lengths) != x.shape[self.axis] or min(self.lengths, default=-1) < 0:
            raise ShapeError(f"split: lengths {self.lengths} do not make up axis {self.axis} of {x.shape}")
        return tuple(Spec(replace_axis(x.shape, self.axis, length), x.dtype) for length in self.lengths)

    def reference(self, x: Array) -> tuple[Array, ...]:
        return tuple(x[as_slices(region)] for region in self.regions(x.shape))

    def keeps(self, needed: Sequence[bool]) -> Kept:
        return Kept()

    def vjp(
        self, grad: Derivatives, args: Sequence[Value], out: tuple[Value, ...], needed: Sequence[bool]
    ) -> Derivatives:
        return [Concat(self.axis)(*map(or_zeros, grad, out))]

    def jvp(self, tangents: Derivatives, args: Sequence[Value], out: tuple[Value, ...]) -> Derivatives:
        return self(or_zeros(tangents[0], args[0]))

    def batch(self, size: int, x: Value) -> tuple[Value, ...]:
        return Split(self.axis + 1, self.lengths)(x)


def along(shape: Shape, axis: int, positions: range) -> Region:
    """The region of `positions` on one axis and everything on the others."""
    return tuple(positions if i == axis else range(length) for i, length in enumerate(shape))


def slice_axis(x: Value, axis: int, positions: range) -> Value:
    return Slice(along(x.shape, axis, positions))(x)


def pad(x: Value, widths: Sequence[tuple[int, int]], fill: float = 0) -> Value:
    """Surround the last `len(widths)` axes with (before, after) copies of `fill`."""
    if not any(before or after for before, after in widths):
        return x
    padded = list(zip(x.shape, [(0, 0)] * (x.ndim - len(widths)) + list(widths), strict=True))
    shape = tuple(before + length + after for length, (before, after) in padded)
    inside = tuple(range(before, before + length) for length, (before, _) in padded)
    return UpdateSlice(inside)(full(shape, fill, x.dtype), x)
