"""Flat dictionaries of arrays in the safetensors format."""

from collections.abc import Mapping
from typing import IO

import numpy as np

from ..core import dtypes
from ..core.extras import import_extra
from ..core.values import Array
from .errors import FileFormatError

SUFFIX = ".safetensors"
_DTYPES = {
    "BOOL": dtypes.bool_,
    "BF16": dtypes.bfloat16,
    **{f"{dtype.kind.upper()}{8 * dtype.itemsize}": dtype for dtype in dtypes.NUMBERS - {dtypes.bfloat16}},
}


def begins(head: bytes) -> bool:
    """Whether a file with these first nine bytes is of this format: a 64-bit length, then JSON."""
    return head[4:9] == b"\0\0\0\0{"


def read(file: IO[bytes], name: str) -> dict[str, Array]:
    """The arrays in `file`, sorted by name. `name` is for error messages."""
    library = import_extra("safetensors", "safetensors", f"Reading {name}")
    try:
        # The library checks every size against that of the file.
        entries = sorted(library.deserialize(file.read()), key=lambda entry: entry[0])
    except library.SafetensorError as error:
        raise FileFormatError(f"{name} is damaged or cut short ({error})") from error
    for key, entry in entries:
        if entry["dtype"] not in _DTYPES:
            raise FileFormatError(f"{name}: {key!r} has the dtype {entry['dtype']}, which is not supported")
    return {key: np.frombuffer(e["data"], _DTYPES[e["dtype"]]).reshape(e["shape"]) for key, e in entries}


def write(arrays: Mapping[str, Array], file: IO[bytes]) -> None:
    library = import_extra("safetensors.numpy", "safetensors", "Writing a safetensors file")
    # The library copies memory as it lies, whatever the strides.
    file.write(library.save({key: np.asarray(array, order="C") for key, array in arrays.items()}))
