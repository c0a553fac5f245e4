"""A list of kernel launches and library calls on symbolic memory."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from ...core.dtypes import DType
from ...core.values import Array, Shape
from ..buffer import Block, Buffer, dense_strides
from .driver import Driver

# cuDNN's plans assume that operands start at such a boundary, in bytes.
ALIGNMENT = 16


class Address(NamedTuple):
    """A place in a block, in bytes. For a block that is passed by value, its bits."""

    block: Block
    offset: int

    @staticmethod
    def of(buffer: Buffer) -> "Address":
        return Address(buffer.block, buffer.offset * buffer.dtype.itemsize)


Word: TypeAlias = int | Address


class Launch(NamedTuple):
    """`source` is a kernel from its list of parameters on."""

    source: str
    blocks: int
    threads: int


@dataclass(slots=True)
class Step:
    action: Launch | Callable[[Sequence[int]], None]
    words: Sequence[Word]
    # For a step that computes each position from the same one of its operands: those, and its results.
    pointwise: tuple[Sequence[Buffer], Sequence[Buffer]] | None = None


class Program:
    def __init__(self, driver: Driver, tf32: bool) -> None:
        self.driver, self.tf32 = driver, tf32
        self.steps: list[Step] = []
        # The first and the last step that use each block.
        self.spans: dict[Block, tuple[int, int]] = {}
        # The bytes by which each input starts past a boundary that libraries like.
        self.misalignments: dict[Block, int] = {}
        # Blocks of one element from the host, which reach kernels as arguments.
        self.by_value: set[Block] = set()
        # Blocks that an update may change where they are.
        self.donated: set[Block] = set()
        # A check that fails sets this word, and every later kernel then does nothing.
        self.failed = Block()
        self.last_check = -1
        # Results that are computed in the memory of an input.
        self.aliases: dict[Block, Block] = {}

    def empty(self, shape: Shape, dtype: DType, order: Sequence[int] | None = None) -> Buffer:
        strides = dense_strides(shape, range(len(shape)) if order is None else order)
        return Buffer(Block(math.prod(shape) * dtype.itemsize), 0, shape, strides, dtype)

    def constant(self, array: Array) -> Buffer:
        data, strides = packed(array)
        block = Block(constant=data)
        if data.size == 1:
            self.by_value.add(block)
        return Buffer(block, 0, array.shape, strides, array.dtype)

    def is_aligned(self, x: Buffer, boundary: int) -> bool:
        """Whether `x` is in memory, and starts on a multiple of `boundary`, which divides `ALIGNMENT`."""
        start = x.offset * x.dtype.itemsize + self.misalignments.get(x.block, 0)
        return x.block not in self.by_value and not start % boundary

    def call(self, function: Callable[[Sequence[int]], None], *buffers: Buffer) -> None:
        self.append(Step(function, list(map(Address.of, buffers))))

    def append(self, step: Step) -> None:
        now = len(self.steps)
        self.steps.append(step)
        for word in step.words:
            if isinstance(word, Address):
                self.spans[word.block] = self.spans.get(word.block, (now,))[0], now


def packed(array: Array) -> tuple[Array, tuple[int, ...]]:
    """The distinct elements of `array` in a dense vector, and the strides that find them there."""
    distinct = array[(*[slice(None) if step else slice(1) for step in array.strides], ...)]
    order = Buffer.over(Block(), distinct).order()
    strides = dense_strides(distinct.shape, order)
    spread = [
        step * (length == kept)
        for step, length, kept in zip(strides, array.shape, distinct.shape, strict=True)
    ]
    return distinct.transpose(order).ravel(), tuple(spread)
