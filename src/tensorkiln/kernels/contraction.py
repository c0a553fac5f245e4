"""One kernel for matrix products and direct convolutions in all their directions.

c[batch, row, column] = sum over level of a[batch, row, level] * b[batch, level, column], where batch,
row and level each run over a space of any rank. A convolution's windows are then just strides.

A job packs a block of b into panels that stay in the second-level cache, and streams tiles of a past
them. Nothing is shared between threads, so there is no barrier, and weights need no cached copy.
"""

import contextlib
from collections.abc import Iterator

from ..native.kernel import Kernel, kernel
from ..native.types import I64, MASK
from ..native.values import Ptr, Val
from .epilogue import Epilogue, finish_channels
from .movement import QUAD, transposed_quads
from .space import Space, shares, vector_steps
from .tiles import Tile, edge_masks, tile_heights, tile_widths

# Floats per level in a packed tile of a.
PACKED_HEIGHT = 8
# Tiles of a that are packed in one go, so that each cache line is fetched once.
PACKED_TILES = 8
_SEGMENT_WORDS = 3


class _Job:
    def __init__(
        self, k: Kernel, pack_a: bool, transpose_b: bool, ragged: bool, epilogue: Epilogue | None
    ) -> None:
        self.k, self.pack_a, self.transpose_b, self.ragged, self.epilogue = (
            k,
            pack_a,
            transpose_b,
            ragged,
            epilogue,
        )
        self.levels = Space(k, "level_space", 2)
        self.a_rows, self.c_rows = k.scratch("a_rows", I64), k.scratch("c_rows", I64)
        # Per run of levels along the innermost axis: where it starts in a and in b, and its length.
        self.segments, self.segment_count = k.scratch("segments", I64), k.variable(0)
        self.panels = k.scratch("panels")

    def run(self) -> None:
        k = self.k
        batches, levels, rows, columns = shares(k, "batches", "levels", "rows", "columns")
        (first_level, level_count), (_, self.row_count), (left, self.width) = levels, rows, columns
        with Space(k, "row_space", 2).points(*rows) as (row, offsets):
            self.a_rows[row], self.c_rows[row] = offsets
        with Space(k, "batch_space", 3).points(*batches) as (_, (a_offset, b_offset, c_offset)):
            self.a = k.pointer("a") + a_offset
            self.b = k.pointer("b") + (b_offset + left * k.size("b_step"))
            self.c_offset = c_offset + left + first_level // k.size("levels_block") * k.size("partial_step")
            self.channel = self.c_offset % k.size("channels") if self.epilogue else left
            with k.blocks(0, level_count, k.size("depth")) as (done, self.depth):
                self._list_segments(first_level + done)
                self._pack_b()
                self._multiply(done > 0, (done + self.depth).eq(level_count))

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

    def _packed(self, level: Val, column: Val) -> Ptr:
        panel = self.k.target.panel
        return self.panels + ((column & -panel) * self.depth + level * panel + (column & panel - 1))

    def _pack_b(self) -> None:
        with self._each_segment() as (before, _, offset, length):
            if self.transpose_b:
                self._pack_transposed(self.b + offset, before, length)
            else:
                self._pack_straight(self.b + offset, before, length)

    def _pack_straight(self, source: Ptr, before: Val, length: Val) -> None:
        k, step = self.k, self.levels.inner_strides[1]
        with k.loop(0, length) as level, k.loop(0, self.width, k.lanes) as column:
            at = source + (level * step + column)
            (at + step * 4).prefetch()
            for mask in edge_masks(k, self.width - column if self.ragged else None):
                self._packed(before + level, column).store(at.load(k.lanes, mask))

    def _pack_transposed(self, source: Ptr, before: Val, length: Val) -> None:
        k = self.k
        with k.loop(0, self.width, k.lanes) as column:
            # Lanes past the edge repeat the last column, and are never stored.
            lines = [
                source + (column + lane).min(self.width - 1) * k.size("b_step") for lane in range(k.lanes)
            ]
            target = self._packed(before, column)
            for level, count in vector_steps(k, length, (QUAD, 1)):
                sources = [line + level for line in lines]
                vectors = transposed_quads(k, sources) if count > 1 else [k.pack([at[0] for at in sources])]
                for index, vector in enumerate(vectors):
                    target[(level + index) * k.target.panel] = vector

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

    def _multiply(self, accumulate: Val, last: Val) -> None:
        k, height = self.k, self.k.target.tile_rows
        with k.blocks(0, self.row_count, height * PACKED_TILES) as (first, count):

            def packed_tile(top: Val) -> Ptr:
                return k.scratch("tiles") + (top - first) // height * self.depth * PACKED_HEIGHT

            if self.pack_a:
                with k.blocks(first, first + count, height) as (top, rows):
                    self._pack_a(top, rows, packed_tile(top))
            with k.blocks(first, first + count, height) as (top, rows):
                for lines in tile_heights(k, rows):
                    self._strip(top, rows, lines, packed_tile(top) if self.pack_a else None, accumulate)
                if self.epilogue:
                    with k.when(last), k.loop(top, top + rows) as row:
                        finish_channels(
                            k, self.epilogue, self.c_offset + self.c_rows[row], self.channel, self.width
                        )

    def _strip(self, top: Val, rows: Val, height: int, packed: Ptr | None, accumulate: Val) -> None:
        """One row of tiles. An odd count of rows computes its last one twice."""
        k = self.k
        lines = [top + line if line < height - 1 else top + rows - 1 for line in range(height)]
        for column, vectors in tile_widths(k, self.width):
            tile, panel = Tile(k, height, vectors), self.panels + column * self.depth
            targets = [k.pointer("c") + (self.c_offset + column + self.c_rows[line]) for line in lines]
            for target in targets:
                target.prefetch()
                (target + (vectors * k.lanes - 1)).prefetch()
            if packed is not None:
                tile.multiply([packed + line for line in range(height)], PACKED_HEIGHT, panel, self.depth)
            else:
                with self._each_segment() as (before, offset, _, length):
                    starts = [(self.a + (offset + self.a_rows[line])).opaque() for line in lines]
                    tile.multiply(starts, 1, panel + before * k.target.panel, length)
            targets = [k.pointer("c") + (self.c_offset + column + self.c_rows[line]) for line in lines]
            tile.store(
                targets, accumulate, self.width - column - (vectors - 1) * k.lanes if self.ragged else None
            )


@kernel
def contraction(k: Kernel, pack_a: bool, transpose_b: bool, ragged: bool, epilogue: Epilogue | None) -> None:
    """`pack_a` takes any strides; without it, a's innermost levels are adjacent. The same holds for b with
    `transpose_b`; without it, b's columns are adjacent, as c's always are. `ragged` allows columns that do
    not fill a vector. Block j of the levels leaves its sums `j * partial_step` further on in c."""
    _Job(k, pack_a, transpose_b, ragged, epilogue).run()
