"""Taking the large weights out of an ONNX file before protobuf parses it, which would hold them twice."""

import io
from collections.abc import Callable, Iterator
from typing import BinaryIO

_VARINT, _EIGHT_BYTES, _DELIMITED, _FOUR_BYTES = 0, 1, 2, 5
# Field numbers: of the graph in a model, an initializer in a graph, and the raw data in a tensor.
_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9
_LARGE = 1 << 14
# Files with more fields than this are walked faster by protobuf.
_MOST_FIELDS = 200_000


class IrregularError(Exception):
    """The file is not laid out as usual. Protobuf may still read it, or will say what is wrong."""


def split_weights(file: BinaryIO, size: int) -> tuple[bytes, dict[int, range]]:
    """The message without its large weights, and by an initializer's position, where its bytes lie."""
    walker = _Walker(file)
    return walker.rewritten(size, _GRAPH, walker.graph), walker.weights


def _encoded(number: int) -> bytes:
    groups = [number >> shift & 0x7F for shift in range(0, max(number.bit_length(), 1), 7)]
    return bytes([group | 0x80 for group in groups[:-1]] + groups[-1:])


class _Walker:
    def __init__(self, file: BinaryIO) -> None:
        self.file, self.initializers, self.fields = file, 0, 0
        self.weights: dict[int, range] = {}

    def graph(self, end: int) -> bytes:
        return self.rewritten(end, _INITIALIZER, self.tensor)

    def tensor(self, end: int) -> bytes:
        self.initializers += 1
        return self.rewritten(end, _RAW_DATA, self.raw_data)

    def raw_data(self, end: int) -> bytes:
        span = range(self.file.tell(), end)
        if self.initializers - 1 in self.weights:
            raise IrregularError
        if len(span) < _LARGE:
            return self.file.read(len(span))
        self.weights[self.initializers - 1] = span
        return b""

    def rewritten(self, end: int, field: int, replace: Callable[[int], bytes]) -> bytes:
        """The message from here to `end`, with the content of each `field` replaced."""
        out = io.BytesIO()
        for tag, start, stop in self._fields(end):
            if tag == field << 3 | _DELIMITED:
                content = replace(stop)
                out.write(_encoded(tag) + _encoded(len(content)) + content)
            else:
                self.file.seek(start)
                out.write(self.file.read(stop - start))
        return out.getvalue()

    def _fields(self, end: int) -> Iterator[tuple[int, int, int]]:
        """(tag, start, stop) of each field, with the file at its content."""
        while (start := self.file.tell()) < end:
            tag = self._varint()
            number = self._varint() if tag & 7 in (_VARINT, _DELIMITED) else 0
            length = {_VARINT: 0, _EIGHT_BYTES: 8, _DELIMITED: number, _FOUR_BYTES: 4}.get(tag & 7)
            self.fields += 1
            if length is None or (stop := self.file.tell() + length) > end or self.fields > _MOST_FIELDS:
                raise IrregularError
            yield tag, start, stop
            self.file.seek(stop)

    def _varint(self) -> int:
        number = 0
        for shift in range(0, 70, 7):
            if not (byte := self.file.read(1)):
                break
            number |= (byte[0] & 0x7F) << shift
            if byte[0] < 0x80:
                return number
        raise IrregularError
