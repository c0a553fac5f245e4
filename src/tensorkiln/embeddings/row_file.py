"""Rows on disk, of which the last committed state survives a crash. See docs/formats.md.

Every row has two places. One holds its committed record and is never written to, so a commit is the
atomic replacement of a small file that says which.
"""

import itertools
import json
import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..core.errors import ArgumentError, TensorkilnError
from ..core.values import Array
from ..formats.atomic import StrPath, atomic_write
from ..formats.errors import FileFormatError

_MAGIC, _VERSION = b"TKROWS\r\n", 1
_LONGEST_HEADER = 1 << 24
# A row's byte of state: the place of its newest record, and whether that was written since the commit.
_PLACE, _MOVED = 1, 2


class RowFile:
    """The records of tables of the given (rows, bytes in a record), in `folder`.

    `layout` must equal the one that the folder was made with. `notes` are those of the last commit, and
    None in a new folder, all of whose records must be written before its first commit.
    """

    def __init__(self, folder: StrPath, sizes: Sequence[tuple[int, int]], layout: dict[str, Any]) -> None:
        self.folder, self._sizes, self._layout = Path(folder), sizes, layout
        self._starts = list(itertools.accumulate([2 * rows * size for rows, size in sizes], initial=0))
        self.folder.mkdir(parents=True, exist_ok=True)
        self._file = os.fdopen(os.open(self.folder / "rows", os.O_RDWR | os.O_CREAT, 0o666), "r+b", 0)
        try:
            self._lock()
            self._states = [np.zeros(rows, np.uint8) for rows, _ in sizes]
            self.notes = self._load() if (self.folder / "state").exists() else None
            if self.notes is None:
                self._file.truncate(self._starts[-1])
        except BaseException:
            self.close()
            raise

    def _lock(self) -> None:
        import fcntl  # Not on every system, and only tables on disk need it.

        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise TensorkilnError(f"the tables in {self.folder} are already open") from None

    def _load(self) -> dict[str, Any]:
        path, counts = self.folder / "state", [-(-rows // 8) for rows, _ in self._sizes]
        with path.open("rb") as file:
            if file.read(len(_MAGIC)) != _MAGIC:
                raise FileFormatError(f"{path} is not the state of embedding tables")
            line, places = file.readline(_LONGEST_HEADER), file.read(sum(counts) + 5)
        try:
            header = json.loads(line)
            version, layout, notes = header["version"], header["layout"], dict(header["notes"])
        except (ValueError, KeyError, TypeError):
            raise FileFormatError(f"{path} is damaged: its header cannot be read") from None
        if version != _VERSION:
            raise FileFormatError(f"{path} has format version {version}, and this release reads {_VERSION}")
        if layout != self._layout:
            raise ArgumentError(f"{self.folder} holds {layout}, not {self._layout}")
        if places[sum(counts) :] != zlib.crc32(places[:-4], zlib.crc32(line)).to_bytes(4, "little"):
            raise FileFormatError(f"{path} is damaged: its checksum is wrong")
        if (size := os.fstat(self._file.fileno()).st_size) != self._starts[-1]:
            raise FileFormatError(f"{self.folder / 'rows'} has {size} bytes instead of {self._starts[-1]}")
        for state, bits in zip(
            self._states, np.split(np.frombuffer(places, np.uint8), np.cumsum(counts)), strict=False
        ):
            state[:] = np.unpackbits(bits, count=len(state), bitorder="little")
        return notes

    @property
    def closed(self) -> bool:
        return self._file.closed

    def close(self) -> None:
        """What was written since the last commit is lost."""
        self._file.close()

    def _stretches(self, table: int, rows: Array) -> Iterator[tuple[int, int, int]]:
        """Adjacent records: where they begin and end among those of `rows`, and begin in the file."""
        count, size = self._sizes[table]
        places = (self._states[table][rows] & _PLACE).astype(np.int64) * count + rows
        firsts = np.flatnonzero(np.diff(places, prepend=-2) != 1)
        edges = (np.r_[firsts, len(rows)] * size).tolist()
        return zip(edges, edges[1:], (self._starts[table] + places[firsts] * size).tolist(), strict=False)

    def _move(
        self,
        call: Callable[[int, list[memoryview], int], int],
        records: Array,
        stretches: Iterable[Sequence[int]],
    ) -> None:
        memory, descriptor = records.reshape(-1).data, self._file.fileno()
        for begin, end, at in stretches:
            while begin < end:
                if not (moved := call(descriptor, [memory[begin:end]], at)):
                    raise FileFormatError(f"{self.folder / 'rows'} has been cut short")
                begin, at = begin + moved, at + moved

    def read(self, table: int, rows: Array) -> Array:
        records = np.empty((len(rows), self._sizes[table][1]), np.uint8)
        self._move(os.preadv, records, self._stretches(table, rows))
        return records

    def write(self, table: int, rows: Array, records: Array) -> None:
        state = self._states[table]
        state[rows[state[rows] & _MOVED == 0]] ^= _PLACE | _MOVED
        self._move(os.pwritev, np.ascontiguousarray(records), self._stretches(table, rows))

    def commit(self, notes: dict[str, Any]) -> None:
        """Make all that was written the state that the folder opens with. A failure closes the file."""
        line = json.dumps({"version": _VERSION, "layout": self._layout, "notes": notes}).encode() + b"\n"
        try:
            os.fsync(self._file.fileno())
            for state in self._states:
                state &= _PLACE
            places = b"".join(np.packbits(state, bitorder="little").tobytes() for state in self._states)
            with atomic_write(self.folder / "state") as file:
                file.writelines(
                    [_MAGIC, line, places, zlib.crc32(places, zlib.crc32(line)).to_bytes(4, "little")]
                )
        except BaseException:
            # It is no longer known which places are safe to write to.
            self.close()
            raise
        self.notes = notes
