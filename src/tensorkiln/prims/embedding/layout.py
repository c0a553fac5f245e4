"""Where tables lie in their storage, and where each feature's bags lie in the offsets and the result."""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...core import dtypes
from ...core.errors import BoundsError, DTypeError, ShapeError
from ...core.values import Array, Shape, Spec
from .rows import RowFormat

INDEX_DTYPES = (dtypes.int32, dtypes.int64)


class Table(NamedTuple):
    """Adjacent rows from byte `start` of the storage."""

    name: str
    rows: int
    format: RowFormat
    start: int
    # The first byte of each of the optimizer's moments, and its float32 numbers per row.
    moments: tuple[tuple[int, int], ...] = ()
    # The first byte and the length of an int32 map from indices to rows. Other entries mean pruned.
    remapping: tuple[int, int] | None = None

    @property
    def limit(self) -> int:
        """One more than the largest index."""
        return self.rows if self.remapping is None else self.remapping[1]

    @property
    def end(self) -> int:
        ends = [start + 4 * count * self.rows for start, count in self.moments]
        ends += [] if self.remapping is None else [self.remapping[0] + 4 * self.remapping[1]]
        return max([self.start + self.rows * self.format.size, *ends])

    def row_bytes(self, storage: Array) -> Array:
        """A view of the rows."""
        size = self.format.size
        return storage[self.start : self.start + self.rows * size].reshape(self.rows, size)

    def moment_views(self, storage: Array) -> list[Array]:
        return [
            storage[start : start + 4 * count * self.rows].view(np.float32).reshape(self.rows, count)
            for start, count in self.moments
        ]

    def read(self, storage: Array, indices: Array) -> Array:
        """The rows for `indices` as float32, with zeros for those that are pruned."""
        if self.remapping is None:
            return self.format.decode(self.row_bytes(storage)[indices])
        start, length = self.remapping
        rows = storage[start : start + 4 * length].view(np.uint32)[indices]
        found = np.zeros((len(indices), self.format.width), np.float32)
        found[rows < self.rows] = self.format.decode(self.row_bytes(storage)[rows[rows < self.rows]])
        return found


@functools.lru_cache(maxsize=64)
def _storage_size(op: str, tables: tuple[Table, ...]) -> int:
    for table in tables:
        table.format.check(f"{op}: table {table.name}")
        numbers = [table.start, table.rows - 1, *itertools.chain(*table.moments, table.remapping or ())]
        if min(numbers) < 0 or table.limit < 1:
            raise ShapeError(f"{op}: {table} does not lie in any storage")
    return max(table.end for table in tables)


class Run(NamedTuple):
    """`count` bags of one feature, from bag `first`. Bag i pools into the flat result at `at + i * step`."""

    feature: int
    table: int
    first: int
    count: int  # type: ignore[assignment]
    at: int
    step: int

    def span(self, offsets: Array) -> slice:
        """Its part of the indices."""
        return slice(int(offsets[self.first]), int(offsets[self.first + self.count]))

    def lengths(self, offsets: Array) -> Array:
        return np.diff(offsets[self.first : self.first + self.count + 1])


class Bags(NamedTuple):
    """Bag b is `indices[offsets[b]:offsets[b + 1]]`, and all bags of a feature are adjacent.

    Pooled bags give (batch, sum of the features' widths), and unpooled ones a row for each index.
    """

    tables: tuple[Table, ...]
    # The table of each feature.
    features: tuple[int, ...]
    # "sum", "mean" or "none".
    pooling: str
    # Batch sizes by feature and rank, if they vary. Pooled results are then flat: by rank, feature and bag.
    batches: tuple[tuple[int, ...], ...] | None = None
    # True if unused indices may follow the last bag. Only for pooled look-ups and their steps.
    padded: bool = False

    @property
    def widths(self) -> list[int]:
        return [self.tables[table].format.width for table in self.features]

    def runs(self, offset_count: int) -> list[Run]:
        """In the order of the offsets."""
        widths = self.widths
        if self.batches is None:
            batch, step = (offset_count - 1) // len(widths), sum(widths)
            columns = list(itertools.accumulate(widths, initial=0))
            return [Run(f, t, f * batch, batch, columns[f], step) for f, t in enumerate(self.features)]
        counts = np.array(self.batches)
        sizes = (counts.T * widths).ravel()
        firsts = (counts.cumsum() - counts.ravel()).reshape(counts.shape).tolist()
        places = (sizes.cumsum() - sizes).reshape(counts.T.shape).tolist()
        return [
            Run(f, table, firsts[f][rank], count, places[rank][f], widths[f])
            for f, table in enumerate(self.features)
            for rank, count in enumerate(self.batches[f])
        ]

    def result_shape(self, op: str, indices: Spec, offsets: Spec, weights: Spec | None = None) -> Shape:
        for what, spec in ("indices", indices), ("offsets", offsets):
            if spec.dtype not in INDEX_DTYPES:
                raise DTypeError(f"{op}: {what} must be int32 or int64, not {spec}")
            if spec.ndim != 1:
                raise ShapeError(f"{op}: {what} must be a vector, not {spec}")
        bags, widths = offsets.size - 1, self.widths
        if self.batches is None and (bags < 0 or bags % len(widths)):
            raise ShapeError(f"{op}: expected {len(widths)} * batch + 1 offsets, but got {offsets.size}")
        if self.batches is not None and bags != (wanted := sum(map(sum, self.batches))):
            raise ShapeError(f"{op}: these batch sizes need {wanted + 1} offsets, not {offsets.size}")
        if weights is not None and self.pooling == "none":
            raise ShapeError(f"{op}: per-sample weights need sum or mean pooling")
        if weights is not None and weights != (expected := Spec(indices.shape, dtypes.float32)):
            raise ShapeError(f"{op}: per-sample weights must be {expected}, one an index, not {weights}")
        if self.pooling == "none":
            if self.padded:
                raise ShapeError(f"{op}: padded indices need sum or mean pooling")
            if len(set(widths)) > 1:
                raise ShapeError(f"{op}: without pooling all widths must be equal, not {sorted(set(widths))}")
            return indices.size, widths[0]
        if self.batches is None:
            return bags // len(widths), sum(widths)
        return (sum(sum(counts) * width for counts, width in zip(self.batches, widths, strict=True)),)

    def check_storage(self, op: str, storage: Spec) -> None:
        needed = _storage_size(op, self.tables)
        if storage.dtype != dtypes.uint8 or storage.ndim != 1 or storage.size < needed:
            raise ShapeError(f"{op}: these tables need a storage of uint8[{needed}], not {storage}")

    def check(self, indices: Array, offsets: Array) -> None:
        """Raise for the first offset or index that is wrong."""
        for fault in itertools.chain(
            self._offset_faults(indices, offsets), self._index_faults(indices, offsets)
        ):
            raise BoundsError(fault)

    def repaired(self, indices: Array, offsets: Array) -> tuple[Array, Array, str | None]:
        """With offsets clamped into order and row 0 for every index out of range; and the first fault."""
        if fault := next(self._offset_faults(indices, offsets), None):
            offsets = np.maximum.accumulate(np.r_[0, offsets[1:].clip(0, len(indices))].astype(offsets.dtype))
            offsets[-1] = len(indices)
        if index_fault := next(self._index_faults(indices, offsets), None):
            indices = indices.copy()
            for run in self.runs(len(offsets)):
                part = indices[run.span(offsets)]
                part[(part < 0) | (part >= self.tables[run.table].limit)] = 0
        return indices, offsets, fault or index_fault

    def _place(self, bag: int, offset_count: int) -> str:
        runs = self.runs(offset_count)
        run = next((run for run in runs if bag < run.first + run.count), runs[-1])
        first = next(other.first for other in runs if other.feature == run.feature)
        return f"table {self.tables[run.table].name} (feature {run.feature}, bag {max(bag - first, 0)})"

    def _offset_faults(self, indices: Array, offsets: Array) -> Iterator[str]:
        count, total = len(offsets), min(int(offsets[-1]), len(indices)) if self.padded else len(indices)
        if offsets[0] != 0:
            yield f"{self._place(0, count)}: offsets[0] must be 0, not {offsets[0]}"
        for bag in np.flatnonzero((offsets[1:] < offsets[:-1]) | (offsets[1:] > total))[:1].tolist():
            yield (
                f"{self._place(bag, count)}: offsets[{bag + 1}] is {offsets[bag + 1]}, but must be from the "
                f"offset before it, {offsets[bag]}, to the number of indices, {total}"
            )
        if offsets[-1] != total:
            yield (
                f"{self._place(count - 2, count)}: the last offset, offsets[{count - 1}], is {offsets[-1]}, "
                f"but must be the number of indices, {total}"
            )

    def _index_faults(self, indices: Array, offsets: Array) -> Iterator[str]:
        for run in self.runs(len(offsets)):
            span, limit = run.span(offsets), self.tables[run.table].limit
            part = indices[span]
            if part.size and (part.min() < 0 or part.max() >= limit):
                at = span.start + int(np.argmax((part < 0) | (part >= limit)))
                bag = int(np.searchsorted(offsets, at, "right")) - 1
                yield (
                    f"{self._place(bag, len(offsets))}: index {indices[at]} at position {at} is out of "
                    f"range; it must be from 0 to {limit - 1}"
                )
