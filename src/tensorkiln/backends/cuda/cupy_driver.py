"""The driver for real GPUs. This and the three modules that it wraps are all that only a GPU can test."""

import collections
import contextlib
import ctypes
import functools
import importlib
import socket
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import cupy
import numpy as np
from cuda import pathfinder
from cupy.cuda import runtime

from ...core import dtypes
from ...core.dtypes import DType
from ...core.values import Array, Shape
from .cublas import WORKSPACE_BYTES, Cublas
from .cudnn import Cudnn
from .driver import Allocation, Collectives, Gemm, Launcher, Prepared, Problem, Properties, Versions
from .kernels import OPTIONS
from .nccl import Nccl

# An upload of this many bytes has a stream of its own, so that it overlaps the work queued before it.
_WORTH_OVERLAPPING = 1 << 20
# The host waits rather than pin more buffers than this.
_MOST_UPLOADS = 4


class _Uploaded:
    """Memory from the upload stream's pool. It may return there only after the main stream has read it."""

    def __init__(self, memory: Any, retired: list[Any]) -> None:
        self.ptr, self._memory, self._retired = memory.ptr, memory, retired

    def __del__(self) -> None:
        self._retired.append(self._memory)


class CupyDriver:
    def __init__(self, number: int) -> None:
        self._number, self._pool = number, cupy.cuda.MemoryPool()
        with cupy.cuda.Device(number):
            self._stream, self._uploads = (cupy.cuda.Stream(non_blocking=True) for _ in range(2))
        # Pinned buffers, each with the event that ends its copy.
        self._in_flight: collections.deque[tuple[Any, Any]] = collections.deque()
        self._retired: list[Any] = []

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        with cupy.cuda.Device(self._number), self._stream:
            yield

    def properties(self) -> Properties:
        found = runtime.getDeviceProperties(self._number)
        return Properties(found["name"].decode(), found["totalGlobalMem"], found["major"], found["minor"])

    def versions(self) -> Versions:
        cudnn = 0 if self._cudnn is None else self._cudnn.version
        return Versions(runtime.runtimeGetVersion(), runtime.driverGetVersion(), cudnn)

    def allocate(self, size: int) -> Any:
        try:
            return self._pool.malloc(size)
        except MemoryError:
            self.release()
            return self._pool.malloc(size)

    def upload(self, data: Array) -> Allocation:
        size = data.nbytes
        while self._in_flight and (self._in_flight[0][1].done or len(self._in_flight) >= _MOST_UPLOADS):
            self._in_flight[0][1].synchronize()
            self._in_flight.popleft()
        if size < _WORTH_OVERLAPPING:
            # From pageable memory, CUDA has read the bytes by the time that it returns.
            memory: Allocation = self.allocate(size)
            runtime.memcpyAsync(
                memory.ptr, data.ctypes.data, size, runtime.memcpyHostToDevice, self._stream.ptr
            )
            return memory
        pinned = cupy.cuda.alloc_pinned_memory(size)
        ctypes.memmove(pinned.ptr, data.ctypes.data, size)
        with self._uploads:
            memory = self.allocate(size)
        runtime.memcpyAsync(memory.ptr, pinned.ptr, size, runtime.memcpyHostToDevice, self._uploads.ptr)
        self._in_flight.append((pinned, self._uploads.record()))
        self._stream.wait_event(self._in_flight[-1][1])
        if count := len(self._retired):
            self._uploads.wait_event(self._stream.record())
            del self._retired[:count]
        return _Uploaded(memory, self._retired)

    def download(self, address: int, data: Array) -> None:
        runtime.memcpyAsync(
            data.ctypes.data, address, data.nbytes, runtime.memcpyDeviceToHost, self._stream.ptr
        )
        self._stream.synchronize()

    def copy(self, target: int, source: int, size: int) -> None:
        if size:
            runtime.memcpyAsync(target, source, size, runtime.memcpyDeviceToDevice, self._stream.ptr)

    def synchronize(self) -> None:
        self._stream.synchronize()

    def reserved(self) -> int:
        return int(self._pool.total_bytes())

    def free_memory(self) -> int:
        return int(runtime.memGetInfo()[0])

    def release(self) -> None:
        self._stream.synchronize()
        self._retired.clear()
        self._pool.free_all_blocks()

    def compile(self, source: str, names: Sequence[str]) -> Mapping[str, Launcher]:
        # CuPy keeps compiled modules on disk, and passes a Python integer as a 64-bit word.
        module = cupy.RawModule(code=source, options=OPTIONS)

        def launcher(kernel: Any) -> Launcher:
            return lambda blocks, threads, words: kernel((blocks,), (threads,), tuple(words))

        return {name: launcher(module.get_function(name)) for name in names}

    @functools.cached_property
    def _cublas(self) -> Cublas:
        self._workspace = self.allocate(WORKSPACE_BYTES)
        library = ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("cublas").abs_path)
        return Cublas(library, self._stream.ptr, self._workspace.ptr)

    def gemm(self, problem: Gemm, addresses: Sequence[int]) -> None:
        self._cublas.gemm(problem, addresses)

    @functools.cached_property
    def _cudnn(self) -> Cudnn | None:
        try:
            return Cudnn(importlib.import_module("cudnn"), self._stream.ptr)
        except (ImportError, OSError, RuntimeError):
            return None

    def prepare(self, problem: Problem) -> Prepared | None:
        return None if self._cudnn is None else self._cudnn.prepare(problem)

    def capture(self, queue: Callable[[], None]) -> Callable[[], None]:
        self._stream.begin_capture()
        try:
            queue()
        finally:
            graph = self._stream.end_capture()
        return functools.partial(graph.launch, self._stream)

    def export(self, owner: object, address: int, shape: Shape, dtype: DType, **options: Any) -> Any:
        size = int(np.prod(shape)) * dtype.itemsize
        memory = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(address, size, owner, self._number), 0)
        # The copy comes from CuPy's own pool, so ours never reuses memory that another stream still reads.
        with cupy.cuda.Stream.null:
            self._stream.synchronize()
            copy = cupy.ndarray(shape, dtype, memory).copy()
            cupy.cuda.Stream.null.synchronize()
            return copy.__dlpack__(**options)

    def adopt(self, tensor: Any) -> tuple[Allocation, Shape, DType]:
        theirs = cupy.from_dlpack(tensor)
        dtype = dtypes.canonical(theirs.dtype)
        memory = self.allocate(max(theirs.nbytes, 1))
        cupy.copyto(cupy.ndarray(theirs.shape, theirs.dtype, memory), theirs)
        self._stream.synchronize()
        return memory, tuple(theirs.shape), dtype

    def collectives(self, size: int, rank: int, share: Callable[[Any], list[Any]]) -> Collectives | None:
        with warnings.catch_warnings(action="ignore"):
            from cupy.cuda import nccl

        # Every rank must have NCCL, and a GPU to itself.
        places = share(
            (socket.gethostname(), runtime.deviceGetPCIBusId(self._number)) if nccl.available else None
        )
        if None in places or len(set(places)) < size:
            return None
        identifier = share(None if rank else nccl.get_unique_id())[0]
        return Nccl(nccl, nccl.NcclCommunicator(size, identifier, rank), self._stream.ptr)
