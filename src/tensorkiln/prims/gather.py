"""Reading and writing at positions that are themselves values.

An index has one integer array for each of the first few axes. The arrays broadcast against each
other, negative entries count from the end, and entries out of range raise an error.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..core import dtypes
from ..core.dtypes import DType
from ..core.errors import BoundsError, DTypeError, ShapeError
from ..core.primitive import Derivatives
from ..core.shapes import broadcast_shapes, common_dtype
from ..core.values import Array, Spec, Value
from .broadcast import full, spread, zeros_like
from .elementwise import equal, where
from .linear import Linear, NonDifferentiable
from .shape import align_batched, reshape
from .slicing import Update


@dataclass(frozen=True)
class Iota(NonDifferentiable):
    """0, 1, ..., length - 1."""

    length: int
    dtype: DType = dtypes.int32

    def infer(self) -> Spec:
        if self.length < 0:
            raise ShapeError(f"a range cannot have {self.length} elements")
        return Spec((self.length,), self.dtype)

    def reference(self) -> Array:
        return np.arange(self.length).astype(self.dtype)


def positions(shape: tuple[int, ...], axis: int, dtype: DType = dtypes.int32) -> Value:
    """The position along `axis`, as a value that broadcasts against `shape`."""
    return reshape(Iota(shape[axis], dtype)(), tuple(n if i == axis else 1 for i, n in enumerate(shape)))


@dataclass(frozen=True)
class CheckRange(NonDifferentiable):
    """Pass integers through, or raise if one is outside [0, stop). `what` begins the message."""

    stop: int
    what: str

    def infer(self, x: Spec) -> Spec:
        if x.dtype not in dtypes.INTEGERS:
            raise DTypeError(f"{self.what} must be an integer, not {x}")
        return x

    def reference(self, x: Array) -> Array:
        if x.size and not (x.min() >= 0 and int(x.max()) < self.stop):
            wrong = x.min() if x.min() < 0 else x.max()
            raise BoundsError(f"{self.what} {wrong} is out of range; it must be from 0 to {self.stop - 1}")
        return x

    def batch(self, size: int, x: Value) -> Value:
        return self(x)


def _picked(op: str, x: Spec, indices: Sequence[Spec]) -> Spec:
    if not 0 < len(indices) <= x.ndim:
        raise BoundsError(f"{op}: {len(indices)} indices do not fit shape {x.shape}")
    for index in indices:
        if index.dtype not in dtypes.INTEGERS:
            raise DTypeError(f"{op}: indices must be integers, not {index}")
    return Spec(broadcast_shapes(op, *[index.shape for index in indices]) + x.shape[len(indices) :], x.dtype)


def _check_bounds(x: Array, indices: Sequence[Array]) -> None:
    if any(index.size == 0 for index in indices):
        return
    for index, length in zip(indices, x.shape, strict=False):
        for end in int(index.min()), int(index.max()):
            if not -length <= end < length:
                raise BoundsError(f"index {end} is out of range for an axis of length {length}")


def _batched_index(size: int, x: Value, indices: Sequence[Value]) -> list[Value]:
    """An index into the mapped `x` that picks from each example what `indices` picks."""
    ndim = max(index.ndim for index in indices)
    example = positions((size, *[1] * (ndim - 1)), 0)
    return [example, *[align_batched(index, ndim) for index in indices]]


@dataclass(frozen=True)
class Gather(Linear):
    """`x[indices]`."""

    def infer(self, x: Spec, *indices: Spec) -> Spec:
        return _picked(self.name, x, indices)

    def reference(self, x: Array, *indices: Array) -> Array:
        _check_bounds(x, indices)
        return np.asarray(x[indices])

    def transpose(self, grad: Value, x: Value, *indices: Value) -> Value:
        return scatter_add(zeros_like(x), grad, *indices)

    def batch(self, size: int, x: Value, *indices: Value) -> Value:
        example, *aligned = _batched_index(size, x, indices)
        if x.shape[0] != size:
            return self(reshape(x, x.shape[1:]), *aligned)
        return self(x, example, *aligned)


@dataclass(frozen=True)
class Scatter(Update):
    """`x[indices] = new`, where the last of repeated positions wins; with `accumulate`, all are added."""

    accumulate: bool

    def infer(self, x: Spec, new: Spec, *indices: Spec) -> Spec:
        if new.shape != (shape := _picked(self.name, x, indices).shape):
            raise ShapeError(f"scatter: shape {new.shape} cannot be stored at an index that picks {shape}")
        return Spec(
            x.shape, common_dtype(self.name, [x, new], dtypes.NUMBERS if self.accumulate else dtypes.ALL)
        )

    def write(self, x: Array, new: Array, *indices: Array) -> None:
        _check_bounds(x, indices)
        if self.accumulate:
            np.add.at(x, indices, new)
        else:
            # NumPy writes in memory order, which is row-major order only for row-major operands.
            x[tuple(np.asarray(index, order="C") for index in indices)] = np.asarray(new, order="C")

    def vjp(self, grad: Value, args: Sequence[Value], out: Value, needed: Sequence[bool]) -> Derivatives:
        x, new, *indices = args
        by_x = by_new = None
        if needed[0]:
            by_x = grad if self.accumulate else self(grad, zeros_like(new), *indices)
        if needed[1]:
            by_new = gather(grad, *indices)
            if not self.accumulate:
                by_new = where(self._survivors(x, new, indices), by_new, 0)
        return [by_x, by_new, *[None] * len(indices)]

    def _survivors(self, x: Value, new: Value, indices: Sequence[Value]) -> Value:
        """Which writes are not replaced by a later one, found by writing their serial numbers."""
        trailing = x.ndim - len(indices)
        writes = new.shape[: new.ndim - trailing]
        dtype = dtypes.int32 if math.prod(writes) < 1 << 31 else dtypes.int64
        serial = reshape(Iota(math.prod(writes), dtype)(), writes)
        last = self(full(x.shape[: len(indices)], 0, dtype), serial, *indices)
        return reshape(equal(gather(last, *indices), serial), writes + (1,) * trailing)

    def batch(self, size: int, x: Value, new: Value, *indices: Value) -> Value:
        return self(spread(size, x), spread(size, new), *_batched_index(size, x, indices))


gather = Gather()
scatter_add = Scatter(True)
scatter_set = Scatter(False)
