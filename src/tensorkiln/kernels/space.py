"""Walking an index space of any rank, described at run time by a table.

The table holds the rank, and then for each axis, innermost first, its length and each operand's stride.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..native.kernel import Kernel
from ..native.types import I64
from ..native.values import Val


class Axis(NamedTuple):
    length: int
    strides: tuple[int, ...]


def space_table(axes: Sequence[Axis], operands: int) -> list[int]:
    """The table for `axes`, which are listed outermost first."""
    listed = axes[::-1] or [Axis(1, (0,) * operands)]
    return [len(listed), *[word for axis in listed for word in (axis.length, *axis.strides)]]


class Space:
    """The space in the kernel's argument `name`."""

    def __init__(self, k: Kernel, name: str, operands: int) -> None:
        self.k, self.table, self.operands = k, k.pointer(name, I64), operands
        self.inner_length = self.table[1]
        self.inner_strides = [self.table[2 + operand] for operand in range(operands)]

    def offsets(self, index: Val) -> list[Val]:
        """Where each operand has the point with this row-major `index`."""
        k = self.k
        rest, totals = k.variable(index), [k.variable(0) for _ in range(self.operands)]
        with k.loop(0, self.table[0]) as axis:
            entry = self.table + (axis * (self.operands + 1) + 1)
            position = rest.get() % entry[0]
            rest.set(rest.get() // entry[0])
            for operand, total in enumerate(totals):
                total.set(total.get() + position * entry[operand + 1])
        return [total.get() for total in totals]

    @contextlib.contextmanager
    def runs(self, first: Val, count: Val) -> Iterator[tuple[Val, Val, list[Val]]]:
        """Cut `count` points into runs along the innermost axis: (points before it, length, offsets)."""
        done = self.k.variable(0)
        with self.k.while_(lambda: done.get() < count):
            before = done.get()
            length = (self.inner_length - (first + before) % self.inner_length).min(count - before)
            yield before, length, self.offsets(first + before)
            done.set(before + length)

    @contextlib.contextmanager
    def points(self, first: Val, count: Val) -> Iterator[tuple[Val, list[Val]]]:
        """Visit `count` points: (points before this one, its offsets)."""
        with self.runs(first, count) as (before, length, offsets), self.k.loop(0, length) as step:
            yield (
                before + step,
                [at + step * stride for at, stride in zip(offsets, self.inner_strides, strict=True)],
            )


def share(k: Kernel, index: Val, name: str) -> tuple[Val, Val]:
    """Start and length of block `index`, when the argument `name` is cut into blocks of `name`_block."""
    first = index * k.size(f"{name}_block")
    return first, (k.size(name) - first).min(k.size(f"{name}_block"))


def shares(k: Kernel, *names: str) -> list[tuple[Val, Val]]:
    """This job's block of each named extent. Consecutive jobs differ in the last."""
    found, rest = [], k.job
    for name in names[:0:-1]:
        block = k.size(f"{name}_block")
        count = (k.size(name) + block - 1) // block
        found.append(share(k, rest % count, name))
        rest = rest // count
    return [share(k, rest, names[0]), *found[::-1]]


def vector_steps(k: Kernel, length: Val, widths: Sequence[int]) -> Iterator[tuple[Val, int]]:
    """Cover `length` elements with vectors of falling `widths`, all powers of two: (position, width).

    The caller's body is built once for each width.
    """
    start = k.constant(0)
    for width in widths:
        stop = length & -width
        with k.loop(start, stop, width) as position:
            yield position, width
        start = stop
