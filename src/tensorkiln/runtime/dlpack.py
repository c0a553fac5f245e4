"""DLPack for values on a GPU. Both directions copy, since values are immutable."""

import ctypes
from typing import Any

from ..core.values import Value
from . import devices

_CPU, _CUDA = 1, 2
# Where a capsule of each name keeps its device's type and number, in bytes.
_DEVICE_OFFSETS = {b"dltensor": 8, b"dltensor_versioned": 40}


class _Capsule:
    """Libraries read only objects that export a capsule, and not the capsule itself."""

    def __init__(self, capsule: Any) -> None:
        self._capsule = capsule

    def __dlpack__(self, **options: Any) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        is_named, pointer = (
            prototype((f"PyCapsule_{name}", ctypes.pythonapi)) for name in ("IsValid", "GetPointer")
        )
        for name, offset in _DEVICE_OFFSETS.items():
            if (is_named(self._capsule, name) or 0) & 0xFF:
                kind, number = (ctypes.c_int32 * 2).from_address(pointer(self._capsule, name) + offset)
                return kind, number
        return _CPU, 0


def device_code(value: Value) -> tuple[int, int]:
    """What `__dlpack_device__` returns."""
    number = devices.gpu_of(value)
    return (_CPU, 0) if number is None else (_CUDA, number)


def export_from_gpu(value: Value, **options: Any) -> Any:
    """A capsule on a copy of a value that is on a GPU."""
    inner: Any = devices.innermost(value)
    return inner.interpreter.export(inner, **options)


def import_from_gpu(tensor: Any) -> Value | None:
    """A copy of a capsule, or of an object that gives one. None if that is not on a GPU."""
    if type(tensor).__name__ == "PyCapsule":
        tensor = _Capsule(tensor)
    kind, number = tensor.__dlpack_device__() if hasattr(tensor, "__dlpack_device__") else (_CPU, 0)
    return devices.gpu(number).adopt(tensor) if kind == _CUDA else None
