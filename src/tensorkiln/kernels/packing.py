"""Packing the right operand of a product into panels, each as wide as a tile and stored level by level."""

from typing import NamedTuple

from ..native.kernel import Kernel
from ..native.values import Ptr, Val
from .movement import QUAD, transposed_quads
from .space import vector_steps
from .tiles import edge_masks


class Panels(NamedTuple):
    """Memory for `width` columns that are `depth` levels deep."""

    k: Kernel
    start: Ptr
    width: Val
    depth: Val

    def at(self, level: Val, column: Val) -> Ptr:
        panel = self.k.target.panel
        return self.start + ((column & -panel) * self.depth + level * panel + (column & panel - 1))

    def pack_rows(self, source: Ptr, level_step: Val, first: Val, count: Val, ragged: bool) -> None:
        """Fill `count` levels from `first` on, from a source whose columns are adjacent."""
        k = self.k
        with k.loop(0, count) as level, k.loop(0, self.width, k.lanes) as column:
            at = source + (level * level_step + column)
            (at + level_step * 4).prefetch()
            for mask in edge_masks(k, self.width - column if ragged else None):
                self.at(first + level, column).store(at.load(k.lanes, mask))

    def pack_columns(
        self, source: Ptr, column_step: Val, first: Val, count: Val, level_step: Val | None = None
    ) -> None:
        """The same, from a source whose levels are adjacent, or else `level_step` apart."""
        k = self.k
        with k.loop(0, self.width, k.lanes) as column:
            # Lanes past the edge repeat the last column, and are never stored.
            lines = [source + (column + lane).min(self.width - 1) * column_step for lane in range(k.lanes)]
            target = self.at(first, column)
            for level, taken in vector_steps(k, count, (QUAD, 1) if level_step is None else (1,)):
                sources = [line + (level if level_step is None else level * level_step) for line in lines]
                vectors = transposed_quads(k, sources) if taken > 1 else [k.pack([at[0] for at in sources])]
                for index, vector in enumerate(vectors):
                    target[(level + index) * k.target.panel] = vector
