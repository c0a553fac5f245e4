"""Reading and writing size-prefixed FlatBuffers. Every offset that is read is checked."""

import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from ..errors import FileFormatError

# Tables may share their children, so a small file can describe a huge tree. This bounds the bytes that
# are decoded, as a multiple of the file's size.
_MAX_VISITS_PER_BYTE = 8
MAX_SIZE = (1 << 31) - 1


class Buffer:
    """A size-prefixed FlatBuffer at the start of `data`."""

    def __init__(self, data: memoryview) -> None:
        self.data, self._budget = data, _MAX_VISITS_PER_BYTE * len(data)
        size = 4 + self.number("I", 0)
        if size > len(data):
            raise FileFormatError(f"it is cut short: the graph takes {size} bytes, but {len(data)} are left")
        self.data = data[:size]

    def root(self) -> "Table":
        return Table(self, self.follow(4))

    def span(self, start: int, size: int) -> memoryview:
        self._budget -= size
        if start < 0 or start + size > len(self.data):
            raise FileFormatError("it is damaged or cut short: an offset points outside the file")
        if self._budget < 0:
            raise FileFormatError("it is damaged: its tables overlap")
        return self.data[start : start + size]

    def number(self, code: str, position: int) -> Any:
        return struct.unpack("<" + code, self.span(position, struct.calcsize(code)))[0]

    def follow(self, position: int) -> int:
        return position + int(self.number("I", position))


class Table:
    """Fields by slot. Number formats are `struct` codes."""

    def __init__(self, buffer: Buffer, position: int) -> None:
        self._buffer, self._position = buffer, position
        self._directory = position - buffer.number("i", position)
        self._directory_size = buffer.number("H", self._directory)

    def _field(self, slot: int) -> int | None:
        entry = 4 + 2 * slot
        offset = self._buffer.number("H", self._directory + entry) if entry < self._directory_size else 0
        return self._position + offset if offset else None

    def number(self, slot: int, code: str, default: Any = 0) -> Any:
        field = self._field(slot)
        return default if field is None else self._buffer.number(code, field)

    def table(self, slot: int) -> "Table | None":
        field = self._field(slot)
        return None if field is None else Table(self._buffer, self._buffer.follow(field))

    def _items(self, field: int | None, item_size: int) -> memoryview:
        if field is None:
            return memoryview(b"")
        start = self._buffer.follow(field)
        return self._buffer.span(start + 4, self._buffer.number("I", start) * item_size)

    def _offsets(self, slot: int) -> range:
        field = self._field(slot)
        if field is None:
            return range(0)
        first = self._buffer.follow(field) + 4
        return range(first, first + len(self._items(field, 4)), 4)

    def data(self, slot: int) -> memoryview:
        return self._items(self._field(slot), 1)

    def text(self, slot: int) -> str:
        return str(self.data(slot), "utf-8", "replace")

    def records(self, slot: int, codes: str) -> list[tuple[Any, ...]]:
        layout = struct.Struct("<" + codes)
        return list(layout.iter_unpack(self._items(self._field(slot), layout.size)))

    def numbers(self, slot: int, code: str) -> list[Any]:
        return [number for (number,) in self.records(slot, code)]

    def tables(self, slot: int) -> list["Table"]:
        return [Table(self._buffer, self._buffer.follow(field)) for field in self._offsets(slot)]

    def texts(self, slot: int) -> list[str]:
        return [str(self._items(field, 1), "utf-8", "replace") for field in self._offsets(slot)]


class Number(NamedTuple):
    code: str
    value: float


class Vector(NamedTuple):
    """A list of `length` inline items, already encoded. `data` is not copied."""

    length: int
    data: bytes | memoryview
    alignment: int = 4

    @staticmethod
    def of(codes: str, items: Sequence[Any]) -> "Vector":
        rows = [item if isinstance(item, tuple) else (item,) for item in items]
        return Vector(len(rows), b"".join(struct.pack("<" + codes, *row) for row in rows))


# A table to be written maps slots to fields; None leaves one out.
Draft: TypeAlias = "Mapping[int, Number | Child | None]"
Child: TypeAlias = "Draft | Vector | str | list[Any]"


def encode(root: Draft, identifier: bytes) -> Iterator[bytes | bytearray | memoryview]:
    """The pieces of the buffer, in order."""
    encoder = _Encoder()
    head = encoder.append(bytearray(8) + identifier)
    struct.pack_into("<I", head, 4, encoder.write(root) - 4)
    encoder.align(8)
    struct.pack_into("<I", head, 0, encoder.size - 4)
    return iter(encoder.pieces)


class _Encoder:
    """Writes each parent before its children, since offsets count forward."""

    def __init__(self) -> None:
        self.pieces: list[bytes | bytearray | memoryview] = []
        self.size = 0
        self._directories: dict[bytes, int] = {}

    def append(self, piece: Any) -> Any:
        self.pieces.append(piece)
        self.size += len(piece)
        if self.size > MAX_SIZE:
            raise FileFormatError("the graph takes more than 2 GiB, which only dump_format='FBS' can hold")
        return piece

    def align(self, alignment: int, after: int = 0) -> None:
        if padding := -(self.size + after) % alignment:
            self.append(bytes(padding))

    def write(self, child: Child) -> int:
        """Append `child`, and return its position."""
        if isinstance(child, str):
            encoded = child.encode()
            child = Vector(len(encoded), encoded + b"\0")
        if isinstance(child, Vector):
            self.align(child.alignment, after=4)
            position = self.size
            self.append(struct.pack("<I", child.length))
            self.append(child.data)
            return position
        if isinstance(child, list):
            self.align(4)
            body = bytearray(struct.pack("<I", len(child))) + bytes(4 * len(child))
            return self._with_children(body, {4 + 4 * index: item for index, item in enumerate(child)})
        return self._table(child)

    def _table(self, draft: Draft) -> int:
        body, children = bytearray(4), {}
        offsets = [0] * (max(draft, default=-1) + 1)
        for slot, field in draft.items():
            if field is not None:
                encoded = (
                    struct.pack("<" + field.code, field.value) if isinstance(field, Number) else bytes(4)
                )
                body += bytes(-len(body) % len(encoded))
                offsets[slot] = len(body)
                if not isinstance(field, Number):
                    children[len(body)] = field
                body += encoded
        directory = struct.pack(f"<{2 + len(offsets)}H", 4 + 2 * len(offsets), len(body), *offsets)
        if directory not in self._directories:
            self.align(2)
            self._directories[directory] = self.size
            self.append(directory)
        self.align(8)
        struct.pack_into("<i", body, 0, self.size - self._directories[directory])
        return self._with_children(body, children)

    def _with_children(self, body: bytearray, children: Mapping[int, Child]) -> int:
        position = self.size
        self.append(body)
        for offset, child in children.items():
            struct.pack_into("<I", body, offset, self.write(child) - position - offset)
        return position
