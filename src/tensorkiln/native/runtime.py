"""Loads the thread pool, the allocator and the call stubs, once per process."""

import ctypes
import functools
import mmap
import os
import struct
import sys
import sysconfig
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from . import allocator, cache, llvm, pool, stubs
from .builder import Module
from .stubs import Link
from .target import Target

_METH_FASTCALL = 0x80
# Positions in NumPy's table of C functions.
_NUMPY_API = {Link.NDARRAY: 2, Link.NEW_ARRAY: 94, Link.SET_HANDLER: 304}
_HANDLER_FUNCTIONS = ("memory_take", "memory_zeroed", "memory_resize", "memory_give")
_EXPORTS = ("signature", "execute", "pool_reset", "memory_release", stubs.LINKS, allocator.STATE)


class UnavailableError(RuntimeError):
    """This process cannot run generated code."""


def build_module(target: Target) -> Module:
    module = Module(target)
    for part in pool, allocator, stubs:
        part.define(module)
    return module


def _python_function(name: str, result: Any, *parameters: Any) -> Any:
    # A prototype of our own: the attributes of `ctypes.pythonapi` are shared with other libraries.
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def _permanent(content: bytes) -> int:
    """The address of a copy of `content` that is never freed."""
    memory = ctypes.create_string_buffer(content)
    llvm.immortal(memory)
    return ctypes.addressof(memory)


class Runtime:
    def __init__(self) -> None:
        if sys.implementation.name != "cpython" or sysconfig.get_config_var("Py_GIL_DISABLED"):
            raise UnavailableError("generated code needs CPython with its global interpreter lock")
        if sys.maxsize < 1 << 62 or sys.byteorder != "little":
            raise UnavailableError("generated code needs a 64-bit little-endian processor")
        target = llvm.host_target()
        key = f"runtime {target!r} {object.__basicsize__} {mmap.PAGESIZE} {hasattr(mmap, 'MADV_HUGEPAGE')}"
        code = cache.cached(key, lambda: llvm.compile_ir(str(build_module(target)), target))
        self._symbols = llvm.load(code, _EXPORTS + _HANDLER_FUNCTIONS)
        self._link()
        reset_pool = ctypes.PYFUNCTYPE(None)(self._symbols["pool_reset"])
        reset_pool()
        os.register_at_fork(after_in_child=reset_pool)
        self.release_memory: Callable[[], None] = ctypes.PYFUNCTYPE(None)(self._symbols["memory_release"])
        self.memory_counters = (ctypes.c_int64 * allocator.STATE_WORDS).from_address(
            self._symbols[allocator.STATE]
        )
        pointer, anything = ctypes.c_void_p, ctypes.py_object
        self._new_builtin = _python_function("PyCFunction_NewEx", anything, pointer, anything, pointer)
        self._execute = self._method("execute")
        self.signature: Callable[..., Hashable | None] = self._new_builtin(
            self._method("signature"), None, None
        )
        self._check_array_layout()

    def _link(self) -> None:
        pointer, anything = ctypes.c_void_p, ctypes.py_object
        capsule = np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]
        table = _python_function("PyCapsule_GetPointer", pointer, anything, pointer)(capsule, None)
        links = (ctypes.c_int64 * len(Link)).from_address(self._symbols[stubs.LINKS])
        for link, position in _NUMPY_API.items():
            links[link] = ctypes.c_int64.from_address(table + 8 * position).value
        functions = [self._symbols[name] for name in _HANDLER_FUNCTIONS]
        handler = _permanent(struct.pack("127sB5Q", b"tensorkiln", 1, 0, *functions))
        new_capsule = _python_function("PyCapsule_New", pointer, pointer, pointer, pointer)
        links[Link.HANDLER] = new_capsule(handler, _permanent(b"mem_handler"), None)
        links[Link.NONE], links[Link.TYPE_ERROR] = id(None), id(TypeError)

    def _method(self, name: str) -> int:
        return _permanent(
            struct.pack("4Q", _permanent(name.encode()), self._symbols[name], _METH_FASTCALL, 0)
        )

    def _check_array_layout(self) -> None:
        sample = np.empty((3, 5), np.int16).T
        if self.signature(sample) != struct.pack("5q", sample.dtype.num << 8 | 2, 5, 2, 3, 10):
            raise UnavailableError(f"NumPy {np.__version__} lays out its arrays in an unknown way")

    def bind(
        self, words: list[int], on_failure: Callable[..., Any] | None, kept: object
    ) -> Callable[..., Any]:
        """A built-in that runs the program in `words`, and keeps `kept` alive."""
        bound = np.array(words, np.int64), on_failure, kept
        return self._new_builtin(self._execute, bound, None)  # type: ignore[no-any-return]


_load = functools.cache(Runtime)


def runtime() -> Runtime:
    with llvm.lock:
        return _load()
