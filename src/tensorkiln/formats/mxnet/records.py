"""RecordIO: files of byte strings, their indexes, and the header of a labelled record."""

import os
import struct
import threading
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np

from ...core.errors import ArgumentError
from ...core.values import Array
from ..atomic import StrPath
from ..errors import FileFormatError
from ..locations import open_for_reading, reporting, text_lines

_MAGIC = struct.pack("<I", 0xCED7230A)
_LENGTH_BITS = 29
_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)
_HEADER = struct.Struct("<IfQQ")


def framed(payload: bytes) -> bytes:
    """What a file holds for one record. It is cut wherever the magic number would seem to start another."""
    if len(payload) >> _LENGTH_BITS:
        raise ArgumentError(f"a record must be under 512 MiB, but this one has {len(payload)} bytes")
    pieces, start, at = [], 0, payload.find(_MAGIC)
    while at >= 0:
        if at % 4 == 0:
            pieces.append(payload[start:at])
            start = at + 4
        at = payload.find(_MAGIC, at + 1)
    pieces.append(payload[start:])
    flags = [_FIRST, *[_MIDDLE] * (len(pieces) - 2), _LAST] if len(pieces) > 1 else [_WHOLE]
    parts = []
    for flag, piece in zip(flags, pieces, strict=True):
        parts += [_MAGIC, struct.pack("<I", flag << _LENGTH_BITS | len(piece)), piece, bytes(-len(piece) % 4)]
    return b"".join(parts)


class RecordFile:
    """Reads records by their offsets. Threads may share one, and it survives forking and pickling."""

    def __init__(self, path: StrPath) -> None:
        self.path = os.fspath(path)
        self._open()

    def _open(self) -> None:
        self._file: IO[bytes] = open_for_reading(self.path)
        self._lock, self._process = threading.Lock(), os.getpid()
        with reporting("read", self.path):
            self.size = self._file.seek(0, os.SEEK_END)

    def __reduce__(self) -> tuple[Any, ...]:
        return RecordFile, (self.path,)

    def close(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()

    __del__ = close

    def _bytes(self, offset: int, count: int) -> bytes:
        if self._process != os.getpid():  # A forked copy shares its position with the parent.
            self._open()
        with self._lock, reporting("read", self.path):
            self._file.seek(offset)
            found = self._file.read(count)
        if len(found) != count:
            raise FileFormatError(f"{self.path} is truncated: it ends inside the record near byte {offset}")
        return found

    def _pieces(self, offset: int) -> Iterator[tuple[int, int]]:
        allowed = (_WHOLE, _FIRST)
        while True:
            header = self._bytes(offset, 8)
            flag, length = divmod(int.from_bytes(header[4:], "little"), 1 << _LENGTH_BITS)
            if header[:4] != _MAGIC or flag not in allowed:
                raise FileFormatError(f"{self.path} is damaged or not RecordIO: no record at byte {offset}")
            if offset + 8 + length > self.size:
                raise FileFormatError(
                    f"{self.path} is truncated: the record at byte {offset} has {length} bytes, "
                    f"of which {self.size - offset - 8} are there"
                )
            yield offset + 8, length
            if flag in (_WHOLE, _LAST):
                return
            offset, allowed = _after(offset + 8, length), (_MIDDLE, _LAST)

    def starts_record(self, offset: int) -> bool:
        if not 0 <= offset <= self.size - 8 or offset % 4:
            return False
        header = self._bytes(offset, 8)
        return header[:4] == _MAGIC and header[7] >> 5 in (_WHOLE, _FIRST)

    def read(self, offset: int) -> tuple[bytes, int]:
        """The record at `offset`, and the offset of the next."""
        pieces = list(self._pieces(offset))
        return _MAGIC.join(self._bytes(*piece) for piece in pieces), _after(*pieces[-1])

    def offsets(self) -> Iterator[int]:
        """Where each record starts, found by walking the headers."""
        offset = 0
        while offset < self.size:
            yield offset
            *_, last = self._pieces(offset)
            offset = _after(*last)


def _after(start: int, length: int) -> int:
    return start + length + -length % 4


def read_index(path: StrPath, records: RecordFile, key_type: Callable[[str], Any]) -> list[tuple[Any, int]]:
    """The keys and offsets of an `.idx` file, in its order."""
    entries = []
    for number, line in text_lines(path):
        try:
            key, digits = line.rstrip().rsplit("\t" if "\t" in line.rstrip() else None, 1)
            entries.append((key_type(key.strip()), offset := int(digits)))
        except ValueError:
            raise FileFormatError(
                f"{os.fspath(path)}, line {number}: expected a key, a tab and an offset, not {line[:80]!r}"
            ) from None
        if not 0 <= offset < records.size or offset % 4:
            raise index_mismatch(path, records, key, offset)
    if records.size and not entries:
        raise FileFormatError(f"the index {os.fspath(path)} does not match {records.path}: it is empty")
    return entries


def index_mismatch(path: StrPath, records: RecordFile, key: object, offset: int) -> FileFormatError:
    cause = "it may be truncated, as it ends before" if offset >= records.size else "no record starts at"
    return FileFormatError(
        f"the index {os.fspath(path)} does not match {records.path}: {cause} byte {offset}, for key {key}"
    )


def pack(label: Any, first_id: int, second_id: int, payload: bytes) -> bytes:
    """A labelled record. `label` is one number, or a sequence of them."""
    if np.ndim(label) == 0:
        return _HEADER.pack(0, label, first_id, second_id) + payload
    labels = np.asarray(label, "<f4")
    return _HEADER.pack(labels.size, 0, first_id, second_id) + labels.tobytes() + payload


def unpack(record: bytes) -> tuple[int, float | Array, int, int, bytes]:
    """The count of labels (0 for a lone number), the label, the two ids and the payload."""
    if len(record) < _HEADER.size:
        raise FileFormatError(f"a labelled record has at least 24 bytes, but this one has {len(record)}")
    count, label, first_id, second_id = _HEADER.unpack_from(record)
    if _HEADER.size + 4 * count > len(record):
        raise FileFormatError(
            f"a record of {len(record)} bytes cannot hold the {count} labels that it claims"
        )
    if count:
        label = np.frombuffer(record, "<f4", count, _HEADER.size).copy()
    return count, label, first_id, second_id, record[_HEADER.size + 4 * count :]
