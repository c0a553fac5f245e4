"""Saving and loading arrays."""

import io
import os
from collections.abc import Mapping, Sequence
from typing import IO, Any

from tensorkiln.core import dtypes
from tensorkiln.formats.atomic import StrPath
from tensorkiln.formats.locations import reading, writing
from tensorkiln.formats.mxnet.arrays import Record, SparseArray, read_arrays, write_arrays
from tensorkiln.prims.broadcast import full

from ..context import usable
from ..util import is_np_shape
from .ndarray import NDArray
from .sparse_dispatch import wrap

__all__ = ["load", "load_frombuffer", "save"]


def from_record(record: Record, cls: type[NDArray] = NDArray) -> Any:
    if isinstance(record, SparseArray):
        return wrap(record, usable(None))
    return cls._wrap(full((0,), 0, dtypes.float32) if record is None else record)


def _read(file: IO[bytes], source: str, cls: type[NDArray]) -> Any:
    found = read_arrays(file if file.seekable() else io.BytesIO(file.read()), source)
    if isinstance(found, dict):
        return {name: from_record(record, cls) for name, record in found.items()}
    return [from_record(record, cls) for record in found]


def load_as(fname: StrPath, cls: type[NDArray]) -> Any:
    path = os.fspath(fname)
    with reading(path) as file:
        return _read(file, path, cls)


def load(fname: StrPath) -> Any:
    """The list or the dict of arrays that `save` wrote."""
    return load_as(fname, NDArray)


def load_frombuffer(buf: bytes) -> Any:
    """`load`, from the contents of a file."""
    return _read(io.BytesIO(buf), "the buffer", NDArray)


def save(fname: StrPath, data: NDArray | Sequence[NDArray] | Mapping[str, NDArray]) -> None:
    """Write an array, a list of them, or a dict of them by name. A failure leaves an old file as it was."""
    if isinstance(data, NDArray):
        data = [data]
    if not isinstance(data, Mapping | list | tuple):
        raise ValueError(f"save takes an NDArray, or a list or dict of them, not {type(data).__name__}")
    names, arrays = (list(data), list(data.values())) if isinstance(data, Mapping) else ([], list(data))
    if not all(isinstance(x, NDArray) for x in arrays) or not all(isinstance(name, str) for name in names):
        raise TypeError("save takes only NDArrays, with strings for their names")
    records, path = [x._record() for x in arrays], os.fspath(fname)
    with writing(path) as file:
        write_arrays(file, dict(zip(names, records, strict=True)) if names else records, is_np_shape())
