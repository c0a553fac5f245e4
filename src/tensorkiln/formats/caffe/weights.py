"""The blobs in a `.caffemodel`, by the name of their layer."""

import math
from collections.abc import Iterator

import numpy as np

from ...core import dtypes
from ...core.values import Array
from ..errors import FileFormatError

# By the net's field that holds a layer, today's or the older kind: the layer's fields for its name and blobs.
_LAYER_FIELDS = {100: (1, 7), 2: (4, 6)}
_SHAPE, _FLOATS, _DOUBLES = 7, 5, 8
_OLD_AXES = (1, 2, 3, 4)
_VARINT, _BYTES = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_MAX_RANK = 32


def _varint(data: memoryview, position: int) -> tuple[int, int]:
    number = 0
    for index, byte in enumerate(data[position : position + 10]):
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return number, position + index + 1
    raise FileFormatError("the weights are cut short or damaged")


def _fields(data: memoryview) -> Iterator[tuple[int, memoryview]]:
    """Each field's number and bytes. Repeated numbers thus read alike, packed or one by one."""
    position = 0
    while position < len(data):
        tag, start = _varint(data, position)
        kind = tag & 7
        if kind == _VARINT:
            position = _varint(data, start)[1]
        elif kind == _BYTES:
            size, start = _varint(data, start)
            position = start + size
        else:
            position = start + _FIXED_SIZES.get(kind, len(data) + 1)
        if position > len(data) or not tag >> 3:
            raise FileFormatError("the weights are cut short or damaged")
        yield tag >> 3, data[start:position]


def _lengths(data: memoryview) -> Iterator[int]:
    position = 0
    while position < len(data):
        length, position = _varint(data, position)
        yield length


def _blob(data: memoryview) -> Array:
    parts: dict[int, list[memoryview]] = {}
    for number, content in _fields(data):
        parts.setdefault(number, []).append(content)
    if any(axis in parts for axis in _OLD_AXES):
        shape = [_varint(parts[axis][-1], 0)[0] if axis in parts else 0 for axis in _OLD_AXES]
    else:
        entries = [entry for part in parts.get(_SHAPE, ()) for number, entry in _fields(part) if number == 1]
        shape = [length for entry in entries for length in _lengths(entry)]
    stored = np.dtype("<f8" if _DOUBLES in parts else "<f4")
    raw = b"".join(parts.get(_DOUBLES) or parts.get(_FLOATS, ()))
    if len(shape) > _MAX_RANK or not raw or math.prod(shape) * stored.itemsize != len(raw):
        raise FileFormatError(f"a blob of shape {shape[:_MAX_RANK]} holds {len(raw)} bytes of {stored.name}")
    with np.errstate(all="ignore"):
        return np.frombuffer(raw, stored).astype(dtypes.float32, copy=False).reshape(shape)


def read_weights(data: bytes) -> dict[str, list[Array]]:
    weights: dict[str, list[Array]] = {}
    for number, layer in _fields(memoryview(data)):
        if number in _LAYER_FIELDS:
            name_field, blob_field = _LAYER_FIELDS[number]
            fields = list(_fields(layer))
            name = b"".join(content for key, content in fields if key == name_field)
            if blobs := [_blob(content) for key, content in fields if key == blob_field]:
                weights[name.decode(errors="surrogateescape")] = blobs
    return weights
