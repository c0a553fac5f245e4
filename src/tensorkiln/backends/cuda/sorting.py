"""Stable sorting. Each element finds its own place: in a short run by counting, then in merged runs."""

from typing import NamedTuple

from ...core import dtypes
from ...prims.ranking import TopK
from ...prims.reduce import ArgSort
from ..buffer import Buffer
from .kernel import Kernel, with_place
from .program import Program
from .rules import lowers, result_of

# Counting takes time in proportion to this for each element, and every doubling beyond it takes a launch.
FIRST_RUN = 128


class Order(NamedTuple):
    axis: int
    descending: bool = False
    later_first: bool = False

    def precedes(self, first: str, second: str, is_earlier: str) -> str:
        """Whether `first` goes before `second`, given the condition that it stood before it."""
        low, high = (second, first) if self.descending else (first, second)
        wins_ties = f"{'!' * self.later_first}({is_earlier})"
        return f"(sorts_before({low}, {high}) || (!sorts_before({high}, {low}) && {wins_ties}))"


class _Runs(NamedTuple):
    """Sorted runs, and where their elements came from. The last step has no use for the keys."""

    keys: Buffer | None
    positions: Buffer

    def store(self, k: Kernel, at: list[str], key: str, position: str) -> None:
        if self.keys is not None:
            k.store(self.keys, at, key)
        k.store(self.positions, at, position)


def sort_into(program: Program, x: Buffer, order: Order, out: Buffer) -> Buffer:
    """Fill `out` with the positions of the first elements of `x` in `order`. Runs keep only that many."""
    length, kept = x.shape[order.axis], out.shape[order.axis]

    def runs_of(size: int) -> _Runs:
        if size >= length:
            return _Runs(None, out)
        return _Runs(program.empty(x.shape, x.dtype, x.order()), program.empty(x.shape, out.dtype, x.order()))

    size = FIRST_RUN
    _count(program, x, order, kept, runs := runs_of(size))
    while runs.keys is not None:
        _merge(program, runs.keys, runs.positions, order, kept, size, runs := runs_of(2 * size))
        size *= 2
    return out


def _count(program: Program, x: Buffer, order: Order, kept: int, out: _Runs) -> None:
    k, axis = Kernel(program), order.axis
    with k.each(x.shape, x.order()) as at:
        own, rank = k.load(x, at), k.let("index", "0")
        start = k.let("index", f"{at[axis]} / {FIRST_RUN} * {FIRST_RUN}")
        with k.loop(
            k.let("index", f"minimum({start} + {FIRST_RUN}, {k.size(x.shape[axis])})"), start
        ) as step:
            other = k.load(x, with_place(at, axis, step))
            k.line(f"{rank} += {step} != {at[axis]} && {order.precedes(other, own, f'{step} < {at[axis]}')};")
        with k.block(f"if ({rank} < {k.size(kept)})"):
            out.store(k, with_place(at, axis, f"{start} + {rank}"), own, at[axis])
    k.launch()


def _merge(
    program: Program, keys: Buffer, positions: Buffer, order: Order, kept: int, size: int, out: _Runs
) -> None:
    """Merge pairs of runs. An element moves on by as many as go before it in the other run."""
    k, axis = Kernel(program), order.axis
    with k.each(keys.shape, keys.order()) as at:
        span, most, length = k.size(size), k.size(kept), k.size(keys.shape[axis])
        run, rank = k.let("index", f"{at[axis]} / {span}"), k.let("index", f"{at[axis]} % {span}")
        k.line(f"if ({rank} >= {most}) continue;")
        own, start = k.load(keys, at), k.let("index", f"minimum(({run} ^ 1) * {span}, {length})")
        passed = k.bisect(
            start,
            f"{start} + minimum(minimum({span}, {most}), {length} - {start})",
            lambda step: order.precedes(k.load(keys, with_place(at, axis, step)), own, f"{run} & 1"),
        )
        k.line(f"{rank} += {passed} - {start};")
        with k.block(f"if ({rank} < {most})"):
            out.store(k, with_place(at, axis, f"({run} & ~1) * {span} + {rank}"), own, k.load(positions, at))
    k.launch()


def sorted_positions(program: Program, keys: Buffer) -> Buffer:
    """The order that sorts a vector."""
    dtype = dtypes.int32 if keys.size < 1 << 31 else dtypes.int64
    return sort_into(program, keys, Order(0), program.empty(keys.shape, dtype))


@lowers(ArgSort)
def _arg_sort(program: Program, prim: ArgSort, x: Buffer) -> Buffer:
    return sort_into(program, x, Order(prim.axis, prim.descending), program.empty(*result_of(prim, x)))


@lowers(TopK)
def _top_k(program: Program, prim: TopK, x: Buffer) -> Buffer:
    order = Order(x.ndim - 1, prim.largest, prim.largest)
    return sort_into(program, x, order, program.empty(*result_of(prim, x)))
