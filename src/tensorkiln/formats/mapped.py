"""Weights that wait on disk. Once the compiler has packed them, only a new input shape needs them again."""

import mmap
import shutil
import tempfile
from typing import BinaryIO

import numpy as np

from ..core.values import Array


class _PrivateCopy(mmap.mmap):
    """A read-only map of a file that nothing else can reach, so its pages can always be read again."""


def private_copy(file: BinaryIO) -> memoryview | None:
    """The content of `file`, mapped from a temporary copy; or None if there is no room for one.

    A map of the file itself would change, or crash the process, when the model is saved again in place.
    """
    try:
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(file, copy)
            copy.flush()
            return memoryview(_PrivateCopy(copy.fileno(), 0, access=mmap.ACCESS_READ))
    except (OSError, ValueError):
        file.seek(0)
        return None


def page_out(array: Array | None) -> None:
    """If `array` lies in a `private_copy`, let that take no memory until it is next read."""
    owner: object = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    if isinstance(owner, _PrivateCopy) and hasattr(mmap, "MADV_DONTNEED"):
        owner.madvise(mmap.MADV_DONTNEED)
