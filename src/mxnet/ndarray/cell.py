"""Storage. A cell holds the current value, and a view is a run of its elements in row-major order."""

import functools
import math
from typing import TypeAlias

import numpy as np

from tensorkiln.core.dtypes import DType
from tensorkiln.core.primitive import overwrite
from tensorkiln.core.values import Array, Handle, Shape, Value, concrete
from tensorkiln.ops.host import from_host, to_host
from tensorkiln.prims.shape import reshape
from tensorkiln.prims.slicing import Region, Slice, UpdateSlice

from ..context import Context

# The offset of a view's first element, and its shape. None stands for the whole cell as it is.
Window: TypeAlias = tuple[int, Shape] | None


class Cell(Handle):
    """Writes rebind the value, but never change its shape or dtype."""

    # Only a pinned cell has a buffer. The slot is here so that a cell can become one.
    __slots__ = ("buffer", "ctx")

    buffer: Array

    def __init__(self, value: Value, ctx: Context) -> None:
        self.value, self.ctx = value, ctx

    @property
    def shape(self) -> Shape:
        return self.value.shape

    @property
    def dtype(self) -> DType:
        return self.value.dtype

    def read(self, offset: int, shape: Shape) -> Value:
        if (size := math.prod(shape)) == math.prod(self.shape):
            return reshape(self.value, shape)
        frame, region, _ = _locate(self.shape, offset, size)
        return reshape(Slice(region)(reshape(self.value, frame)), shape)

    def write(self, offset: int, new: Value) -> None:
        shape = self.shape
        if new.size == math.prod(shape):
            self.value = reshape(new, shape)
            return
        frame, region, lengths = _locate(shape, offset, new.size)
        self.value = reshape(self.value, frame)
        try:
            overwrite(UpdateSlice(region), (self,), reshape(new, lengths))
        finally:
            self.value = reshape(self.value, shape)

    def pin(self) -> None:
        self.buffer = to_host(self.value)
        del self.value
        self.__class__ = PinnedCell


class PinnedCell(Cell):
    """Memory that others see too. Writes go into it, and reads copy it, since values must not change."""

    __slots__ = ()

    def __init__(self, buffer: Array, ctx: Context) -> None:
        self.buffer, self.ctx = buffer, ctx

    @property
    def shape(self) -> Shape:
        return self.buffer.shape  # type: ignore[no-any-return]

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype  # type: ignore[no-any-return]

    @property
    def value(self) -> Value:
        return from_host(self.buffer, self.buffer.dtype)

    @value.setter
    def value(self, new: Value) -> None:
        np.copyto(self.buffer, concrete(new))

    def part(self, offset: int, shape: Shape) -> Array:
        return self.buffer.reshape(-1)[offset : offset + math.prod(shape)].reshape(shape)

    def read(self, offset: int, shape: Shape) -> Value:
        return from_host(self.part(offset, shape), self.buffer.dtype)

    def write(self, offset: int, new: Value) -> None:
        np.copyto(self.part(offset, new.shape), concrete(new))


@functools.lru_cache(maxsize=4096)
def _locate(shape: Shape, offset: int, size: int) -> tuple[Shape, Region, Shape]:
    """A run of elements as (the shape to see the cell in, a region of that, the region's lengths).

    The cell's own shape serves where it can, since flattening a channels-last value copies all of it.
    """
    region: list[range] = []
    start = offset
    for axis, length in enumerate(shape if size else ()):
        stride = math.prod(shape[axis + 1 :])
        first, start = divmod(start, stride)
        if not start and not size % stride and first + size // stride <= length:
            region += range(first, first + size // stride), *map(range, shape[axis + 1 :])
            return shape, tuple(region), tuple(map(len, region))
        if start + size > stride:
            break
        region.append(range(first, first + 1))
    return (math.prod(shape),), (range(offset, offset + size) if size else range(0),), (size,)
