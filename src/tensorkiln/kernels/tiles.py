"""The register tile of a matrix product, shared by every kernel that multiplies."""

from collections.abc import Iterator, Sequence

from ..native.kernel import Kernel
from ..native.types import F32
from ..native.values import Ptr, Val


class Tile:
    """`rows` by `vectors` accumulators."""

    def __init__(self, k: Kernel, rows: int, vectors: int) -> None:
        self.k, self.vectors = k, vectors
        zero = k.constant(0, F32.times(k.lanes))
        self.sums = [[k.variable(zero) for _ in range(vectors)] for _ in range(rows)]

    def multiply(self, left: Sequence[Ptr], left_step: Val | int, right: Ptr, depth: Val) -> None:
        """Add `depth` outer products. `right` is a packed panel, and `left` has the start of each row."""
        k = self.k
        with k.loop(0, depth) as level:
            line = right + level * k.target.panel
            factors = [(line + vector * k.lanes).load(k.lanes) for vector in range(self.vectors)]
            for start, sums in zip(left, self.sums, strict=True):
                element = start[level * left_step].splat(k.lanes)
                for factor, total in zip(factors, sums, strict=True):
                    total.set(element.mul_add(factor, total.get()))

    def store(self, rows: Sequence[Ptr], accumulate: Val, last_lanes: Val | None = None) -> None:
        """Write, or add to, `rows`. Rows may repeat, since all are read before any is written."""
        k = self.k
        cells = [
            (row + vector * k.lanes, total, vector == self.vectors - 1)
            for row, sums in zip(rows, self.sums, strict=True)
            for vector, total in enumerate(sums)
        ]

        def transfer(mask: Val | None) -> None:
            with k.when(accumulate):
                for at, total, last in cells:
                    total.set(total.get() + at.load(k.lanes, mask if last else None))
            for at, total, last in cells:
                at.store(total.get(), mask if last else None)

        for mask in edge_masks(k, last_lanes):
            transfer(mask)


def edge_masks(k: Kernel, remaining: Val | None) -> Iterator[Val | None]:
    """Build the caller's body for a whole vector, and with a mask for fewer `remaining` lanes if those can occur."""
    if remaining is None:
        yield None
        return
    for whole in k.branches(remaining >= k.lanes):
        yield None if whole else k.first_lanes(remaining)


def tile_heights(k: Kernel, rows: Val) -> Iterator[int]:
    """Build the caller's body for each even height, where that is the least which covers `rows`."""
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
) -> None:
    """A product of (rows, columns, depth) within scratch memory, whose rows are padded to whole vectors."""
    (rows, columns, depth), (row_stride, level_stride) = extents, left_strides
    with k.blocks(0, rows, k.target.tile_rows) as (top, count):
        for height in tile_heights(k, count):
            # An odd count computes its last row twice.
            lines = [top + line if line < height - 1 else top + count - 1 for line in range(height)]
            starts = [left + line * row_stride for line in lines]
            for column, vectors in tile_widths(k, columns):
                tile = Tile(k, height, vectors)
                tile.multiply(starts, level_stride, right + column // k.target.panel * panel_stride, depth)
                tile.store([out + (line * out_stride + column) for line in lines], accumulate)
