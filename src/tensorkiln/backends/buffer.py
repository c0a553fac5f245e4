"""Symbolic views of the memory that a program will use."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..core.dtypes import DType
from ..core.values import Array, Shape
from ..kernels.space import Axis
from ..prims.slicing import Region


@dataclass(eq=False, slots=True)
class Block:
    """One piece of memory: the input at `position`, a `constant`, or `size` bytes that the program makes."""

    size: int = 0
    position: int | None = None
    constant: Array | None = None


@dataclass(frozen=True, slots=True)
class Buffer:
    """A strided view of a block. Offset and strides count elements."""

    block: Block
    offset: int
    shape: Shape
    strides: tuple[int, ...]
    dtype: DType

    @staticmethod
    def over(block: Block, array: Array) -> Buffer:
        """The layout of `array`, where `block` starts at its first element."""
        return Buffer(
            block, 0, array.shape, tuple([step // array.itemsize for step in array.strides]), array.dtype
        )

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def view(self, shape: Sequence[int], strides: Sequence[int], shift: int = 0) -> Buffer:
        return Buffer(self.block, self.offset + shift, tuple(shape), tuple(strides), self.dtype)

    def permuted(self, order: Sequence[int]) -> Buffer:
        return self.view([self.shape[axis] for axis in order], [self.strides[axis] for axis in order])

    def sliced(self, region: Region) -> Buffer:
        pairs = list(zip(region, self.strides, strict=True))
        shift = sum(part.start * stride for part, stride in pairs if part)
        return self.view(
            [len(part) for part in region], [part.step * stride for part, stride in pairs], shift
        )

    def flipped(self, count: int) -> Buffer:
        """With the last `count` axes running backwards."""
        first = self.ndim - count
        return self.sliced((*map(range, self.shape[:first]), *[range(n)[::-1] for n in self.shape[first:]]))

    def broadcast(self, shape: Shape) -> Buffer:
        strides = [
            0 if length == 1 else stride for length, stride in zip(self.shape, self.strides, strict=True)
        ]
        return self.view(shape, [0] * (len(shape) - self.ndim) + strides)

    def split(self, axis: int, outer: int) -> Buffer:
        """With `axis` cut into `outer` parts."""
        inner, stride = self.shape[axis] // outer, self.strides[axis]
        shape = (*self.shape[:axis], outer, inner, *self.shape[axis + 1 :])
        return self.view(shape, (*self.strides[:axis], stride * inner, stride, *self.strides[axis + 1 :]))

    def reshaped(self, shape: Shape) -> Buffer | None:
        """The same elements in row-major order under `shape`, if strides can express that."""
        if self.size == 0:
            return replace(self, shape=shape, strides=(0,) * len(shape))
        runs, strides = joint_axes([self], range(self.ndim)), []
        remaining = stride = 1
        for length in reversed(shape):
            if remaining == 1 and length > 1:
                remaining, (stride,) = runs.pop()
            if remaining % length:
                return None
            strides.append(stride)
            remaining, stride = remaining // length, stride * length
        return self.view(shape, strides[::-1])

    def is_dense(self, order: Sequence[int]) -> bool:
        """Whether the elements are adjacent, with the axes in `order`, outermost first."""
        runs = joint_axes([self], order)
        return self.size == 0 or not runs or (len(runs) == 1 and runs[0].strides == (1,))

    def has_dense_axis(self, axis: int) -> bool:
        return self.shape[axis] == 1 or self.strides[axis] == 1

    def same_layout(self, other: Buffer) -> bool:
        axes = joint_axes([self, other], range(self.ndim)) if self.shape == other.shape else None
        return axes is not None and all(axis.strides[0] == axis.strides[1] for axis in axes)

    @property
    def distinct(self) -> int:
        """How many elements there are, not counting repeats by broadcasting."""
        return math.prod(length for length, stride in zip(self.shape, self.strides, strict=True) if stride)

    def order(self) -> tuple[int, ...]:
        """The axes from outermost to innermost. Those with no say in it keep their place."""
        moving = [axis for axis in range(self.ndim) if self.shape[axis] > 1 and self.strides[axis]]
        ranked = iter(sorted(moving, key=lambda axis: -abs(self.strides[axis])))
        return tuple(next(ranked) if axis in moving else axis for axis in range(self.ndim))


def dense_strides(shape: Shape, order: Sequence[int]) -> tuple[int, ...]:
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis], step = step, step * max(shape[axis], 1)
    return tuple(strides)


def channels_last(ndim: int) -> tuple[int, ...]:
    return (0, *range(2, ndim), 1)


def merged(axes: Sequence[Axis]) -> list[Axis]:
    """The same walk in as few axes as the strides allow."""
    result: list[Axis] = []
    for length, strides in axes:
        if length == 1:
            continue
        if result and result[-1].strides == tuple([stride * length for stride in strides]):
            length *= result.pop().length
        result.append(Axis(length, strides))
    return result


def joint_axes(buffers: Sequence[Buffer], order: Sequence[int]) -> list[Axis]:
    """A walk over the given axes of buffers with one shape."""
    shape = buffers[0].shape
    return merged([Axis(shape[axis], tuple([buffer.strides[axis] for buffer in buffers])) for axis in order])


def leading_order(buffers: Sequence[Buffer]) -> tuple[int, ...]:
    """The layout for a result computed from `buffers`: that of the first of the largest.

    Channels-last wins a tie, since the next convolution would want it.
    """

    def claim(buffer: Buffer) -> tuple[int, bool]:
        return buffer.distinct, buffer.ndim > 3 and buffer.shape[1] > 1 and buffer.strides[1] == 1

    return max(buffers, key=claim).order()
