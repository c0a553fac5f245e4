"""One kernel for matrix products and direct convolutions in all their directions.

c[batch, row, column] = sum over level of a[batch, row, level] * b[batch, level, column], where batch,
row and level each run over a space of any rank. A convolution's windows are then just strides.

A job packs a block of b into panels that stay in the second-level cache, and streams tiles of a past
them. Nothing is shared between threads, so there is no barrier, and weights need no cached copy. Where b is
a constant, `pack_panels` does the packing once, in the order in which the jobs read.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Literal, TypeAlias

from ..native.kernel import Kernel, kernel
from ..native.types import I64, MASK
from ..native.values import Ptr, Val
from .epilogue import Epilogue, finish_channels, finished
from .packing import Panels
from .space import Space, shares
from .tiles import Lookahead, Tile, strips, tile_heights, tile_widths

# Floats per level in a packed tile of a.
PACKED_HEIGHT = 8
# Tiles of a that are packed in one go, so that each cache line is fetched once.
PACKED_TILES = 8
# Spare levels after each packed tile, so that the tiles fall into different cache sets.
PACKED_GAP = 2
_LEVELS_AHEAD = 12
_SEGMENT_WORDS = 3
# With fewer levels, a tile is done before a prefetch of its results could arrive.
_DEEP = 48

# The rows of a: with adjacent innermost levels, just one such row, or with any strides, and so to be packed.
Rows: TypeAlias = Literal["dense", "single", "strided"]
# What is adjacent in b: its columns, its innermost levels, neither, or the elements of finished panels.
Adjacent: TypeAlias = Literal["columns", "levels", "nothing", "panels"]


class _Job:
    def __init__(
        self, k: Kernel, in_a: Rows, in_b: Adjacent, ragged: bool, epilogue: Epilogue | None
    ) -> None:
        self.k, self.in_a, self.in_b, self.ragged, self.epilogue = k, in_a, in_b, ragged, epilogue
        self.ahead: Lookahead | None = None
        self.levels = Space(k, "level_space", 2)
        # Per run of levels along the innermost axis: where it starts in a and in b, and its length.
        self.segments, self.segment_count = k.scratch("segments", I64), k.variable(0)

    def run(self) -> None:
        k = self.k
        batches, levels, rows, columns = shares(k, "batches", "levels", "rows", "columns")
        (first_level, level_count), (_, self.row_count), (left, self.width) = levels, rows, columns
        self.a_rows, self.c_rows = k.scratch("a_rows", I64), k.scratch("c_rows", I64)
        with Space(k, "row_space", 2).points(*rows) as (row, offsets):
            self.a_rows[row], self.c_rows[row] = offsets
        with Space(k, "batch_space", 3).points(*batches) as (batch, (a_offset, b_offset, c_offset)):
            self.a = k.pointer("a") + a_offset
            self.c_offset = c_offset + left + first_level // k.size("levels_block") * k.size("partial_step")
            self.channel = self.c_offset % k.size("channels") if self.epilogue else left
            with k.blocks(0, level_count, k.size("depth")) as (done, self.depth):
                self._list_segments(first_level + done)
                if self.in_b == "panels":
                    self.panels = self._ready_panels(batches[0] + batch, left, first_level + done)
                    self.ahead = Lookahead(k, self.panels + self.depth * self._padded_width(), self.row_count)
                else:
                    self.panels = k.scratch("panels")
                    self._pack_b(k.pointer("b") + (b_offset + left * k.size("b_step")))
                self._multiply(done > 0, (done + self.depth).eq(level_count))

    def pack(self) -> None:
        k = self.k
        batches, (first_level, level_count), (left, self.width) = shares(k, "batches", "levels", "columns")
        with (
            Space(k, "batch_space", 3).points(*batches) as (batch, (_, b_offset, _)),
            k.blocks(first_level, first_level + level_count, k.size("depth")) as (level, self.depth),
        ):
            self._list_segments(level)
            self.panels = self._ready_panels(batches[0] + batch, left, level)
            self._pack_b(k.pointer("b") + (b_offset + left * k.size("b_step")))

    def _padded_width(self) -> Val:
        return self.width + (self.k.target.panel - 1) & -self.k.target.panel

    def _ready_panels(self, batch: Val, left: Val, level: Val) -> Ptr:
        k = self.k
        columns = k.size("columns") + (k.target.panel - 1) & -k.target.panel
        return k.pointer("panels") + (
            (batch * columns + left) * k.size("levels") + level * self._padded_width()
        )

    def _list_segments(self, first: Val) -> None:
        self.segment_count.set(self.k.constant(0))
        with self.levels.runs(first, self.depth) as (_, length, offsets):
            entry = self.segments + self.segment_count.get() * _SEGMENT_WORDS
            entry[0], entry[1], entry[2] = *offsets, length
            self.segment_count.set(self.segment_count.get() + 1)

    @contextlib.contextmanager
    def _each_segment(self) -> Iterator[tuple[Val, Val, Val, Val]]:
        """(levels before it in this block, offset in a, offset in b, length)."""
        done = self.k.variable(0)
        with self.k.loop(0, self.segment_count.get()) as index:
            entry, before = self.segments + index * _SEGMENT_WORDS, done.get()
            length = entry[2]
            yield before, entry[0], entry[1], length
            done.set(before + length)

    def _pack_b(self, b: Ptr) -> None:
        panels = Panels(self.k, self.panels, self.width, self.depth)
        with self._each_segment() as (before, _, offset, length):
            level_step = self.levels.inner_strides[1]
            if self.in_b == "columns":
                panels.pack_rows(b + offset, level_step, before, length, self.ragged)
            else:
                strided = level_step if self.in_b == "nothing" else None
                panels.pack_columns(b + offset, self.k.size("b_step"), before, length, strided)

    def _pack_a(self, top: Val, count: Val, target: Ptr) -> None:
        k = self.k
        offsets = [self.a_rows[top + (count - 1).min(line)] for line in range(k.target.tile_rows)]
        adjacent = count.eq(k.target.tile_rows)
        for line, offset in enumerate(offsets[1:], 1):
            adjacent = adjacent & offset.eq(offsets[0] + line)
        mask = k.vector([line < len(offsets) for line in range(PACKED_HEIGHT)], MASK)
        for together in k.branches(adjacent):
            with self._each_segment() as (before, offset, _, length), k.loop(0, length) as level:
                source = self.a + (offset + level * self.levels.inner_strides[0])
                line_start = target + (before + level) * PACKED_HEIGHT
                if together:
                    line_start.store((source + offsets[0]).load(PACKED_HEIGHT, mask))
                else:
                    for line, at in enumerate(offsets):
                        line_start[line] = source[at]

    def _are_adjacent(self, first: Val, count: Val) -> Val:
        gaps = self.k.variable(0)
        with self.k.loop(1, count) as row:
            gaps.set(gaps.get() | self.a_rows[first + row] - self.a_rows[first] - row)
        return gaps.get().eq(0)

    def _pack_adjacent_a(self, first: Val, target: Ptr, tile_step: Val) -> None:
        """All tiles a level at a time. With long strides, a line would be evicted between two tiles."""
        k, height, step = self.k, self.k.target.tile_rows, self.levels.inner_strides[0]
        mask = k.vector([line < height for line in range(PACKED_HEIGHT)], MASK)
        with self._each_segment() as (before, offset, _, length), k.loop(0, length) as level:
            source = self.a + (self.a_rows[first] + offset + level * step)
            for line in range(0, height * PACKED_TILES + 1, 16):
                (source + (step * _LEVELS_AHEAD + line)).prefetch(2)
            for tile in range(PACKED_TILES):
                rows = (source + tile * height).load(PACKED_HEIGHT, mask)
                target[tile_step * tile + (before + level) * PACKED_HEIGHT] = rows

    def _multiply(self, accumulate: Val, last: Val) -> None:
        k, height = self.k, self.k.target.tile_rows
        if self.in_a != "strided":
            with strips(k, 0, self.row_count) as (top, rows):
                self._strips(top, rows, None, accumulate, last)
            return
        tile_step = (self.depth + PACKED_GAP) * PACKED_HEIGHT
        with k.blocks(0, self.row_count, height * PACKED_TILES) as (first, count):

            def packed_tile(top: Val) -> Ptr:
                return k.scratch("tiles") + (top - first) // height * tile_step

            for together in k.branches(count.eq(height * PACKED_TILES) & self._are_adjacent(first, count)):
                if together:
                    self._pack_adjacent_a(first, k.scratch("tiles"), tile_step)
                    continue
                with k.blocks(first, first + count, height) as (top, rows):
                    self._pack_a(top, rows, packed_tile(top))
            with k.blocks(first, first + count, height) as (top, rows):
                self._strips(top, rows, packed_tile(top), accumulate, last)

    def _strips(self, top: Val, rows: Val, packed: Ptr | None, accumulate: Val, last: Val) -> None:
        k, tallest = self.k, self.k.target.tile_rows
        in_registers = self.epilogue is not None and self.epilogue.suits_registers
        for height in tile_heights(k, rows, self.in_a == "single"):
            self._strip(
                top, rows, height, packed, accumulate, last if in_registers and height == tallest else None
            )
        if self.epilogue:
            with (
                k.when(last & (rows < tallest - 1) if in_registers else last),
                k.loop(top, top + rows) as row,
            ):
                finish_channels(k, self.epilogue, self.c_offset + self.c_rows[row], self.channel, self.width)

    def _strip(
        self, top: Val, rows: Val, height: int, packed: Ptr | None, accumulate: Val, finishes: Val | None
    ) -> None:
        """One row of tiles. An odd count of rows computes its last one twice."""
        k = self.k
        lines = [top + line if line < height - 1 else top + rows - 1 for line in range(height)]
        for column, vectors in tile_widths(k, self.width):
            tile, panel = Tile(k, height, vectors), self.panels + column * self.depth
            with k.when(self.depth >= _DEEP):
                for offset in self._targets(lines, column):
                    (k.pointer("c") + offset).prefetch()
                    (k.pointer("c") + (offset + (vectors * k.lanes - 1))).prefetch()
            if packed is not None:
                starts = [packed + line for line in range(height)]
                tile.multiply(starts, PACKED_HEIGHT, panel, self.depth, self.ahead)
            else:
                with self._each_segment() as (before, offset, _, length):
                    starts = [(self.a + offset + self.a_rows[line]).opaque() for line in lines]
                    tile.multiply(starts, 1, panel + before * k.target.panel, length, self.ahead)
            self._store(tile, self._targets(lines, column), column, accumulate, finishes)

    def _targets(self, lines: Sequence[Val], column: Val) -> list[Val]:
        return [self.c_offset + column + self.c_rows[line] for line in lines]

    def _store(
        self, tile: Tile, offsets: Sequence[Val], column: Val, accumulate: Val, finishes: Val | None
    ) -> None:
        k, epilogue = self.k, self.epilogue

        def finish(total: Val, row: int, shift: int, mask: Val | None) -> Val:
            assert epilogue is not None
            return finished(k, epilogue, total, offsets[row] + shift, self.channel + column + shift, mask)

        tile.store(
            [k.pointer("c") + offset for offset in offsets],
            accumulate,
            self.width - column - (tile.vectors - 1) * k.lanes if self.ragged else None,
            None if finishes is None else (finishes, finish),
        )


@kernel
def contraction(k: Kernel, in_a: Rows, in_b: Adjacent, ragged: bool, epilogue: Epilogue | None) -> None:
    """c's columns are adjacent, and `ragged` allows a count of them that does not fill a vector.

    Block j of the levels leaves its sums `j * partial_step` further on in c.
    """
    _Job(k, in_a, in_b, ragged, epilogue).run()


@kernel
def pack_panels(k: Kernel, in_b: Adjacent) -> None:
    """Pack all of b for a contraction with the same blocks."""
    _Job(k, "dense", in_b, True, None).pack()
