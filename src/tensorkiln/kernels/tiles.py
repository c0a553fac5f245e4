"""The register tile of a matrix product, shared by every kernel that multiplies."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence

from ..native.builder import Variable
from ..native.kernel import Kernel
from ..native.target import LINE_BYTES
from ..native.types import F32, I8
from ..native.values import Ptr, Val

_UNROLL = 4


class Lookahead:
    """Fetches the weights that come next, spread evenly over the work on the present ones."""

    def __init__(self, k: Kernel, start: Ptr, rows: Val, share: int = 1) -> None:
        """Covers 1 / `share` of the bytes of the panels that `rows` rows are multiplied by."""
        self.fetches = max(4 * k.target.panel // LINE_BYTES, 1)
        strips = (rows + (k.target.tile_rows - 1)) // k.target.tile_rows
        per_fetch = 4 * k.target.panel * _UNROLL // self.fetches
        self.pace = ((strips * share + (per_fetch - 1)) // (strips * share)).min(LINE_BYTES)
        self.cursor = Variable(start.cast(I8))

    def advance(self) -> None:
        at = self.cursor.get()
        for _ in range(self.fetches):
            at.prefetch(2)
            at += self.pace
        self.cursor.set(at)


class Tile:
    """`rows` by `vectors` accumulators."""

    def __init__(self, k: Kernel, rows: int, vectors: int) -> None:
        self.k, self.vectors = k, vectors
        zero = k.constant(0, F32.times(k.lanes))
        self.sums = [[k.variable(zero) for _ in range(vectors)] for _ in range(rows)]

    def multiply(
        self,
        left: Sequence[Ptr],
        left_step: Val | int,
        right: Ptr,
        depth: Val,
        ahead: Lookahead | None = None,
    ) -> None:
        """Add `depth` outer products. `right` is a packed panel, and `left` has the start of each row."""
        k, done = self.k, self.k.constant(0)
        # Edge tiles do little of the work, and unrolling them would only cost compile time.
        if self.vectors == k.target.tile_vectors and len(self.sums) != 2:
            # One row has too few sums to hide their latency, so each unrolled level gets its own.
            spares = [Tile(k, 1, self.vectors) for _ in range(_UNROLL - 1)] if len(self.sums) == 1 else []
            done = depth & -_UNROLL
            with k.loop(0, done, _UNROLL) as level:
                for step, tile in zip(range(_UNROLL), itertools.cycle([self, *spares])):
                    tile._add_level(left, (level + step) * left_step, right + (level + step) * k.target.panel)
                if ahead is not None:
                    ahead.advance()
            for spare in spares:
                for total, part in zip(self.sums[0], spare.sums[0], strict=True):
                    total.set(total.get() + part.get())
        with k.loop(done, depth) as level:
            self._add_level(left, level * left_step, right + level * k.target.panel)

    def _add_level(self, left: Sequence[Ptr], offset: Val, line: Ptr) -> None:
        k = self.k
        factors = [(line + vector * k.lanes).load(k.lanes) for vector in range(self.vectors)]
        for start, sums in zip(left, self.sums, strict=True):
            element = start[offset].splat(k.lanes)
            for factor, total in zip(factors, sums, strict=True):
                total.set(element.mul_add(factor, total.get()))

    def store(
        self,
        rows: Sequence[Ptr],
        accumulate: Val,
        last_lanes: Val | None = None,
        finish: tuple[Val, Callable[[Val, int, int, Val | None], Val]] | None = None,
    ) -> None:
        """Write, or add to, `rows`. Rows may repeat, since all are read before any is written.

        `finish` is a condition, under which sums pass through a function of (sum, row, column, mask).
        """
        k = self.k
        for edge in edge_masks(k, last_lanes):
            cells = [
                (row, vector * k.lanes, total, edge if vector == self.vectors - 1 else None)
                for row, sums in enumerate(self.sums)
                for vector, total in enumerate(sums)
            ]
            with k.when(accumulate):
                for row, column, total, mask in cells:
                    total.set(total.get() + (rows[row] + column).load(k.lanes, mask))
            for finishing in k.branches(finish[0]) if finish else [False]:
                for row, column, total, mask in cells:
                    value = finish[1](total.get(), row, column, mask) if finish and finishing else total.get()
                    (rows[row] + column).store(value, mask)


@contextlib.contextmanager
def strips(k: Kernel, start: Val | int, stop: Val) -> Iterator[tuple[Val, Val]]:
    """Cut rows into strips for tiles: (top, count). Two rows alone would leave the multipliers idle."""
    height, top = k.target.tile_rows, k.variable(start)
    with k.while_(lambda: top.get() < stop):
        first, left = top.get(), stop - top.get()
        count = ((left > height) & (left <= 2 * (height - 2))).select(height - 2, left.min(height))
        yield first, count
        top.set(first + count)


def edge_masks(k: Kernel, remaining: Val | None) -> Iterator[Val | None]:
    """Build the caller's body for a whole vector, and with a mask if fewer `remaining` lanes can occur."""
    if remaining is None:
        yield None
        return
    for whole in k.branches(remaining >= k.lanes):
        yield None if whole else k.first_lanes(remaining)


def tile_heights(k: Kernel, rows: Val, single: bool = False) -> Iterator[int]:
    """Build the caller's body for each even height, where that is the least which covers `rows`.

    If `single`, there is just one row, and one body.
    """
    if single:
        yield 1
        return
    for height in range(k.target.tile_rows, 0, -2):
        with k.when((rows + 1 & -2).eq(height)):
            yield height


def tile_widths(k: Kernel, columns: Val) -> Iterator[tuple[Val, int]]:
    """Cut `columns` into panels, building the caller's body for each number of vectors: (column, vectors)."""
    panel = k.target.panel
    whole = (columns + (k.lanes - 1) & -k.lanes) & -panel
    with k.loop(0, whole, panel) as column:
        yield column, k.target.tile_vectors
    for vectors in range(1, k.target.tile_vectors):
        with k.when((columns - whole + (k.lanes - 1) & -k.lanes).eq(vectors * k.lanes)):
            yield whole, vectors


def multiply_block(
    k: Kernel,
    left: Ptr,
    left_strides: tuple[Val | int, Val | int],
    right: Ptr,
    panel_stride: Val,
    out: Ptr,
    out_stride: Val,
    extents: tuple[Val, Val, Val],
    accumulate: Val,
    ahead: Lookahead | None = None,
) -> None:
    """A product of (rows, columns, depth) within scratch memory, whose rows are padded to whole vectors."""
    (rows, columns, depth), (row_stride, level_stride) = extents, left_strides
    with strips(k, 0, rows) as (top, count):
        for height in tile_heights(k, count):
            # An odd count computes its last row twice.
            lines = [top + line if line < height - 1 else top + count - 1 for line in range(height)]
            starts = [(left + line * row_stride).opaque() for line in lines]
            for column, vectors in tile_widths(k, columns):
                tile = Tile(k, height, vectors)
                panel = right + column // k.target.panel * panel_stride
                tile.multiply(starts, level_stride, panel, depth, ahead)
                tile.store([out + (line * out_stride + column) for line in lines], accumulate)
