"""Holding a model's weights in a nameless temporary file, so that they need no memory once they are packed.

The user's own file is never mapped: overwriting it would then change a running model, or crash it.
"""

import mmap
import tempfile
from collections.abc import Sequence
from typing import BinaryIO

import numpy as np

from .values import Array

_WORTH_A_FILE, _CHUNK, _ALIGNMENT = 4 << 20, 1 << 20, 64


class _Spilled(mmap.mmap):
    """A read-only mapping whose pages can be dropped at any time, and come back when they are read."""


def spilled(file: BinaryIO, spans: Sequence[range]) -> list[memoryview] | None:
    """Aligned copies of parts of a seekable `file`. None if they are small, or if there is no room."""
    if sum(map(len, spans)) < _WORTH_A_FILE or not hasattr(mmap, "MADV_DONTNEED"):
        return None
    position, starts = file.tell(), []
    try:
        with tempfile.TemporaryFile() as copy:
            for span in spans:
                starts.append(copy.seek(copy.tell() + -copy.tell() % _ALIGNMENT))
                for first in span[::_CHUNK]:
                    file.seek(first)
                    copy.write(file.read(min(_CHUNK, span.stop - first)))
                if copy.tell() != starts[-1] + len(span):
                    return None
            copy.flush()
            whole = memoryview(_Spilled(copy.fileno(), 0, access=mmap.ACCESS_READ))
    except OSError:
        return None
    finally:
        file.seek(position)
    return [whole[start : start + len(span)] for start, span in zip(starts, spans, strict=True)]


def let_go(array: Array) -> None:
    """Say that `array` will not be read for long. If it lies in a spilled file, that leaves memory."""
    owner: object = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    if isinstance(owner, _Spilled):
        owner.madvise(mmap.MADV_DONTNEED)
