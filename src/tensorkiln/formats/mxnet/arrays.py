"""Files of arrays, such as `.params`: a list of records, with or without names."""

import io
import math
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any, TypeAlias

import numpy as np

from ...core import dtypes
from ...core.dtypes import DType
from ...core.errors import DTypeError
from ...core.values import Array, Shape
from ..errors import FileFormatError

DTYPES: dict[int, DType] = {
    0: dtypes.float32,
    1: dtypes.float64,
    2: dtypes.float16,
    3: dtypes.uint8,
    4: dtypes.int32,
    5: dtypes.int8,
    6: dtypes.int64,
    7: dtypes.bool_,
    12: dtypes.bfloat16,
}
DTYPE_CODES = {dtype: code for code, dtype in DTYPES.items()}
STORAGE_TYPES = "default", "row_sparse", "csr"

_FILE_MAGIC = 0x112
_DENSE_ONLY, _WITH_STORAGE, _NUMPY_SHAPES = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
_MAX_RANK = 32


@dataclass(frozen=True, slots=True)
class SparseArray:
    """`indices` is (rows,) for "row_sparse", and (row pointers, columns) for "csr"."""

    stype: str
    shape: Shape
    values: Array
    indices: tuple[Array, ...]

    def fault(self) -> str | None:
        """What is wrong with the structure, if anything."""
        if self.stype == "row_sparse":
            (rows,) = self.indices
            if not self.shape or rows.ndim != 1 or self.values.shape != (len(rows), *self.shape[1:]):
                return (
                    f"values {self.values.shape} and row numbers {rows.shape} do not fit shape {self.shape}"
                )
            if len(rows) and (rows[0] < 0 or rows[-1] >= self.shape[0] or (rows[1:] <= rows[:-1]).any()):
                return f"the row numbers must rise and lie from 0 to {self.shape[0] - 1}"
            return None
        pointers, columns = self.indices
        if len(self.shape) != 2 or pointers.shape != (self.shape[0] + 1,):
            return f"row pointers of shape {pointers.shape} do not fit shape {self.shape}"
        if columns.ndim != 1 or columns.shape != self.values.shape:
            return (
                f"values {self.values.shape} and column numbers {columns.shape} must be vectors of one length"
            )
        if pointers[0] != 0 or pointers[-1] != len(columns) or (pointers[1:] < pointers[:-1]).any():
            return f"the row pointers must rise from 0 to {len(columns)}"
        if len(columns) and (columns.min() < 0 or columns.max() >= self.shape[1]):
            return f"the column numbers must lie from 0 to {self.shape[1] - 1}"
        return None


# None is MXNet's array without a shape.
Record: TypeAlias = Array | SparseArray | None


class _Reader:
    def __init__(self, file: IO[bytes], source: str) -> None:
        self.file, self.source = file, source
        start = file.tell()
        self.left = file.seek(0, io.SEEK_END) - start
        file.seek(start)

    def fault(self, what: str) -> FileFormatError:
        return FileFormatError(f"{self.source} is not a valid MXNet array file: {what}")

    def claim(self, size: int) -> int:
        if size > self.left:
            raise self.fault(f"it is truncated; {size} more bytes are needed, and {self.left} are left")
        self.left -= size
        return size

    def numbers(self, code: str, count: int = 1) -> tuple[Any, ...]:
        return struct.unpack(f"<{count}{code}", self.file.read(self.claim(struct.calcsize(code) * count)))

    def number(self, code: str) -> int:
        return int(self.numbers(code)[0])

    def shape(self, rank: int, code: str = "q") -> Shape:
        if not 0 <= rank <= _MAX_RANK:
            raise self.fault(f"an array has {rank} axes")
        shape = self.numbers(code, rank)
        if min(shape, default=0) < 0 or math.prod(length or 1 for length in shape) >> 56:
            raise self.fault(f"an array has the shape {shape}")
        return shape

    def dtype(self) -> DType:
        if (code := self.number("i")) not in DTYPES:
            raise self.fault(f"an array has the unknown dtype number {code}")
        return DTYPES[code]

    def array(self, shape: Shape, dtype: DType) -> Array:
        size = self.claim(math.prod(shape) * dtype.itemsize)
        array = np.empty(shape, dtype)
        if size and self.file.readinto(array.reshape(-1).view(np.uint8)) != size:  # type: ignore[attr-defined]
            raise self.fault("it is truncated")
        return np.asarray(array.view(np.uint8) != 0) if dtype == dtypes.bool_ else array

    def record(self) -> Record:
        magic = self.number("I")
        storage = self.number("i") if magic in (_WITH_STORAGE, _NUMPY_SHAPES) else 0
        if storage not in (0, 1, 2):
            raise self.fault(f"an array has the unknown storage type {storage}")
        stored = self.shape(self.number("i")) if storage else ()
        if magic in (_DENSE_ONLY, _WITH_STORAGE, _NUMPY_SHAPES):
            if (rank := self.number("i")) == -1:
                return None
            shape = self.shape(rank)
        else:
            shape = self.shape(magic, "I")
        if not shape and magic != _NUMPY_SHAPES:
            return None
        self.numbers("i", 2)  # The device that it was saved from.
        dtype = self.dtype()
        if not storage:
            return self.array(shape, dtype)
        layouts = [(self.dtype(), self.shape(self.number("i"))) for _ in range(storage)]
        values = self.array(stored, dtype)
        indices = tuple(self.array(lengths, kind) for kind, lengths in layouts)
        if any(index.dtype not in dtypes.INTEGERS for index in indices):
            raise self.fault("the indices of a sparse array are not integers")
        if (
            storage == 2
            and len(shape) == 2
            and not values.size
            and not indices[0].size
            and shape[0] < 1 << 28
        ):
            indices = np.zeros(shape[0] + 1, dtypes.int64), indices[1]
        found = SparseArray(STORAGE_TYPES[storage], shape, values, tuple(i.astype(np.int64) for i in indices))
        if (fault := found.fault()) is not None:
            raise self.fault(fault)
        return found


def read_record(data: bytes) -> Record:
    """One array, as a pickled `NDArray` holds it."""
    return _Reader(io.BytesIO(data), "the pickled array").record()


def read_arrays(file: IO[bytes], source: str = "the data") -> list[Record] | dict[str, Record]:
    """The contents of a file that can seek. Errors call it `source`."""
    reader = _Reader(file, source)
    if reader.number("Q") != _FILE_MAGIC:
        raise reader.fault("it does not begin as one does")
    reader.number("Q")
    records = [reader.record() for _ in range(reader.number("Q"))]
    count = reader.number("Q")
    if count not in (0, len(records)):
        raise reader.fault(f"it has {len(records)} arrays and {count} names")
    try:
        names = [file.read(reader.claim(reader.number("Q"))).decode() for _ in range(count)]
    except UnicodeDecodeError:
        raise reader.fault("a name is not UTF-8 text") from None
    return dict(zip(names, records, strict=True)) if names else records


def _shape(shape: Shape) -> bytes:
    return struct.pack(f"<i{len(shape)}q", len(shape), *shape)


def _dtype(array: Array) -> bytes:
    if array.dtype not in DTYPE_CODES:
        raise DTypeError(f"MXNet's files cannot hold dtype {array.dtype}")
    return struct.pack("<i", DTYPE_CODES[array.dtype])


def write_record(file: IO[bytes], record: Array | SparseArray, numpy_shapes: bool = False) -> None:
    """Without `numpy_shapes` there are no scalars, and one is written with shape (1,)."""
    sparse = isinstance(record, SparseArray)
    values, *indices = (record.values, *record.indices) if isinstance(record, SparseArray) else (record,)
    file.write(struct.pack("<Ii", _NUMPY_SHAPES if numpy_shapes else _WITH_STORAGE, len(indices)))
    file.write(_shape(values.shape) if sparse else b"")
    file.write(
        _shape(record.shape or (() if numpy_shapes else (1,))) + struct.pack("<ii", 1, 0) + _dtype(values)
    )
    for index in indices:
        file.write(_dtype(index) + _shape(index.shape))
    for array in (values, *indices):
        file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)


def write_arrays(
    file: IO[bytes],
    arrays: Sequence[Array | SparseArray] | Mapping[str, Array | SparseArray],
    numpy_shapes: bool = False,
) -> None:
    """The original opens a file only in the mode, `npx.set_np()` or not, that `numpy_shapes` says."""
    names = [name.encode() for name in arrays] if isinstance(arrays, Mapping) else []
    file.write(struct.pack("<QQQ", _FILE_MAGIC, 0, len(arrays)))
    for record in arrays.values() if isinstance(arrays, Mapping) else arrays:
        write_record(file, record, numpy_shapes)
    file.write(struct.pack("<Q", len(names)))
    for name in names:
        file.write(struct.pack("<Q", len(name)) + name)
