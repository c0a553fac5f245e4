"""One table's rows in memory: which are there, and which leave to make room."""

import numpy as np

from ..core.errors import ArgumentError
from ..core.values import Array, Handle
from ..prims.embedding.layout import Table
from .row_file import RowFile
from .tables import chunks, writable

# Beside its record, a slot costs its bookkeeping and what ranking it for eviction takes.
SLOT_BYTES = 13 + 16
# Every row, cached or not, has an entry in the map to slots and a byte of state in the file.
ROW_BYTES = 5
# Slots are ranked for eviction this share at a time, so that a step does not pay for the whole cache.
_RANKED = 16


def record_size(table: Table) -> int:
    """The bytes of a row with its moments."""
    return table.format.size + sum(4 * count for _, count in table.moments)


class RowCache:
    """Holds rows of table `number` of `file` in the rows, or slots, that `slots` has in `storage`."""

    def __init__(
        self, file: RowFile, number: int, rows: int, slots: Table, storage: Handle, lfu: bool
    ) -> None:
        self.file, self.number, self.slots, self.storage, self.lfu = file, number, slots, storage, lfu
        self.slot_of = np.full(rows, -1, np.int32)
        self.row_in = np.full(slots.rows, -1, np.int32)
        self.last_use, self.uses = np.zeros((2, slots.rows), np.uint32)
        self.dirty = np.zeros(slots.rows, np.bool_)
        self.clock = self.hits = self.misses = self.rows_read = self.rows_written = 0
        self._leaving, self._ranked_at = np.zeros(0, np.intp), 0

    def _parts(self) -> list[Array]:
        """The bytes of the slots' rows and of each moment, as a record has them side by side."""
        array = writable(self.storage)
        return [self.slots.row_bytes(array), *[m.view(np.uint8) for m in self.slots.moment_views(array)]]

    def _records(self, slots: Array) -> Array:
        return np.concatenate([part[slots] for part in self._parts()], 1)

    def _fill(self, slots: Array, records: Array) -> None:
        for part in self._parts():
            part[slots], records = records[:, : part.shape[1]], records[:, part.shape[1] :]

    def read(self, rows: Array) -> Array:
        """The newest records of `rows`. The cache stays as it is."""
        records, slots = self.file.read(self.number, rows), self.slot_of[rows]
        records[slots >= 0] = self._records(slots[slots >= 0])
        return records

    def write(self, rows: Array, records: Array) -> None:
        slots = self.slot_of[rows]
        self.file.write(self.number, rows, records)
        self._fill(slots[slots >= 0], records[slots >= 0])

    def write_back(self, slots: Array) -> None:
        """Bring the file up to date with these slots."""
        slots = slots[self.dirty[slots]]
        slots = slots[np.argsort(self.row_in[slots])]
        for part in chunks(len(slots), self.slots.format.width):
            self.file.write(self.number, self.row_in[slots[part]], self._records(slots[part]))
        self.dirty[slots] = False
        self.rows_written += len(slots)

    def admit(self, rows: Array, counted: bool) -> Array:
        """The slots of `rows`, which are read if need be. `counted` is for a look-up by the user."""
        self.clock += 1
        slots = self.slot_of[rows]
        absent = slots < 0
        self.last_use[slots[~absent]] = self.clock
        if absent.any():
            self._load(np.unique(rows[absent]))
            slots = self.slot_of[rows]
        if counted:
            self.misses += int(absent.sum())
            self.hits += len(rows) - int(absent.sum())
            self.uses[slots] += 1
        return slots

    def _load(self, rows: Array) -> None:
        slots = self._victims(len(rows))
        self.write_back(slots)
        old = self.row_in[slots]
        self.slot_of[old[old >= 0]] = self.row_in[slots] = -1
        for part in chunks(len(rows), self.slots.format.width):
            self._fill(slots[part], self.file.read(self.number, rows[part]))
        self.row_in[slots], self.slot_of[rows] = rows, slots
        self.last_use[slots], self.uses[slots] = self.clock, 0
        self.rows_read += len(rows)

    def _victims(self, count: int) -> Array:
        """Slots that the present batch does not use."""
        leaving = self._leaving[self.last_use[self._leaving] < self._ranked_at]
        if len(leaving) < count:
            busy = self.last_use == self.clock
            if (spare := len(busy) - int(busy.sum())) < count:
                raise ArgumentError(
                    f"table {self.slots.name}: a batch touches {count + len(busy) - spare} rows, but its "
                    f"cache holds {len(busy)}; raise cache_bytes or use smaller batches"
                )
            scores = self.uses.astype(np.uint64) if self.lfu else np.zeros(len(busy), np.uint64)
            scores <<= 32
            scores |= self.last_use
            scores[busy] = np.iinfo(np.uint64).max
            ranked = min(max(count, len(busy) // _RANKED), spare)
            leaving = np.argpartition(scores, ranked - 1)[:ranked]
            leaving, self._ranked_at = leaving[np.argsort(scores[leaving], kind="stable")], self.clock
        self._leaving = leaving[count:]
        return leaving[:count]
