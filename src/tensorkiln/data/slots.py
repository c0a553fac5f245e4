"""Shared memory through which two processes take turns to pass one object."""

import mmap
import os
import pickle
import struct
import tempfile
import weakref
from collections.abc import Callable
from multiprocessing import reduction
from typing import Any

import numpy as np

# Smaller arrays travel inside the pickle, so that keeping a batch's labels does not pin its images.
_LARGE_ARRAY_BYTES = 1 << 16
_ALIGNMENT = 64
_HEADER = struct.Struct("<QQ")  # Where the table of contents starts, and its size.


class Slot:
    """A growing block of memory that has no name, so the system frees it however its users end."""

    def __init__(self, descriptor: int | None = None) -> None:
        self._descriptor = _anonymous_file() if descriptor is None else descriptor
        self._loan: weakref.ref[mmap.mmap] | None = None
        self.close = weakref.finalize(self, os.close, self._descriptor)

    def __reduce__(self) -> tuple[Callable[..., "Slot"], tuple[object]]:
        return _reopen, (reduction.DupFd(self._descriptor),)

    @property
    def on_loan(self) -> bool:
        """Whether arrays from `borrow` are still alive. Until they are gone, nobody may `put`."""
        return self._loan is not None and self._loan() is not None

    def put(self, value: object) -> None:
        """Replace the contents with `value`."""
        spans: list[tuple[int, int]] = []
        end = _ALIGNMENT

        def store_if_large(buffer: pickle.PickleBuffer) -> bool:
            nonlocal end
            data = buffer.raw()
            if data.nbytes < _LARGE_ARRAY_BYTES:
                return True
            self._write(data, end)
            spans.append((end, data.nbytes))
            end += data.nbytes + -data.nbytes % _ALIGNMENT
            return False

        body = pickle.dumps(value, 5, buffer_callback=store_if_large)
        contents = pickle.dumps((body, spans), 5)
        self._write(memoryview(contents), end)
        self._write(memoryview(_HEADER.pack(end, len(contents))), 0)

    def copy(self) -> Any:
        """Return the contents in memory of their own."""
        body, spans = self._contents()
        return pickle.loads(body, buffers=[self._read(start, size) for start, size in spans])

    def borrow(self) -> Any:
        """Return the contents without copying large arrays. Writes to these stay in this process."""
        body, spans = self._contents()
        if not spans:
            return pickle.loads(body)
        mapping = mmap.mmap(self._descriptor, sum(spans[-1]), access=mmap.ACCESS_COPY)
        self._loan = weakref.ref(mapping)
        view = memoryview(mapping)
        return pickle.loads(body, buffers=[view[start : start + size] for start, size in spans])

    def _contents(self) -> tuple[bytes, list[tuple[int, int]]]:
        start, size = _HEADER.unpack(os.pread(self._descriptor, _HEADER.size, 0))
        body, spans = pickle.loads(self._read(start, size))
        return body, spans

    # One system call moves at most 2 GiB, hence the loops.

    def _write(self, data: memoryview, start: int) -> None:
        done = 0
        while done < data.nbytes:
            done += os.pwrite(self._descriptor, data[done:], start + done)

    def _read(self, start: int, size: int) -> memoryview:
        data = np.empty(size, np.uint8).data
        done = 0
        while done < size:
            done += os.preadv(self._descriptor, [data[done:]], start + done)
        return data


def _anonymous_file() -> int:
    # Unlike /dev/shm, which containers limit to 64 MB, a memory file is bounded only by memory.
    if hasattr(os, "memfd_create"):
        return os.memfd_create("tensorkiln-batch")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def _reopen(duplicate: Any) -> Slot:
    return Slot(duplicate.detach())
