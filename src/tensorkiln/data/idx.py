"""IDX files of bytes, in which MNIST comes."""

import gzip
import math
import os
import struct
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..formats.atomic import StrPath
from ..formats.errors import FileFormatError
from ..formats.locations import reading

UNSIGNED_BYTES = 0x800  # The magic number, less the number of axes.


def read_idx(path: StrPath, ndim: int) -> NDArray[Any]:
    with reading(path) as file:
        contents = file.read()
    header = struct.Struct(f">{1 + ndim}I")
    try:
        # Browsers sometimes unpack a download and keep its name.
        if contents.startswith(b"\x1f\x8b"):
            contents = gzip.decompress(contents)
        magic, *shape = header.unpack_from(contents)
    except (gzip.BadGzipFile, EOFError, zlib.error, struct.error) as error:
        raise FileFormatError(f"{os.fspath(path)} is damaged or cut short: {error}") from error
    if magic != UNSIGNED_BYTES + ndim or 0 in shape[1:]:
        raise FileFormatError(f"{os.fspath(path)} is not an IDX file of bytes with {ndim} axes")
    if (size := len(contents) - header.size) != math.prod(shape):
        raise FileFormatError(f"{os.fspath(path)} declares shape {tuple(shape)}, but holds {size} values")
    return np.frombuffer(contents, np.uint8, offset=header.size).reshape(shape).copy()
