"""Immutable values, and the mutable handles that front ends put on them."""

from __future__ import annotations

import functools
import math
import sys
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from .dtypes import INTEGERS, DType, bfloat16
from .errors import TransformError

if TYPE_CHECKING:
    from .devices import Device
    from .interpreter import Interpreter

Array: TypeAlias = np.ndarray[Any, Any]
Shape: TypeAlias = tuple[int, ...]


class Spec(NamedTuple):
    """What is known of a value before it is computed."""

    shape: Shape
    dtype: DType

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        return f"{self.dtype.name}{list(self.shape)}"


class Tracer:
    """A value that belongs to an interpreter, which sees every primitive applied to it."""

    __slots__ = ("dtype", "interpreter", "shape")
    # NumPy must never compute with a tracer behind the interpreter's back.
    __array_ufunc__ = None

    interpreter: Interpreter
    shape: Shape
    dtype: DType

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def concrete(self) -> Array:
        """The numbers behind this value."""
        raise TransformError(f"the numbers in a {spec_of(self)} value are not known at this point")


class Placed(Tracer):
    """A value on a device. Like an array, it has strides, and its views share a `base`. See `devices`."""

    __slots__ = ("base", "strides")

    interpreter: Device
    base: Any
    strides: tuple[int, ...]

    def copy(self, order: str = "K") -> Placed:
        """The same numbers and order of axes, in memory of their own."""
        raise NotImplementedError

    def tobytes(self) -> bytes:
        return self.concrete().tobytes()


# An eager value is a bare array with any strides, which nobody writes to while it is shared.
Value: TypeAlias = Array | Tracer
# A Python number stands for a 0-d value, with the dtype of the operands beside it.
Operand: TypeAlias = Value | float


def spec_of(value: Value) -> Spec:
    return Spec(value.shape, value.dtype)


def concrete(value: Value) -> Array:
    """The array behind `value`, to be read and not written."""
    return value.concrete() if isinstance(value, Tracer) else value


def is_stored(value: object) -> bool:
    """Whether `value` is numbers in memory, on the host or a device, that no transform follows."""
    return type(value) is np.ndarray or isinstance(value, Placed)


def scalar(number: float, dtype: DType) -> Array:
    """A 0-d value. Integers wrap around, and floats overflow to infinity."""
    # Zero is left out of the cache, where 0.0 and -0.0 would be one key.
    return _cached_scalar(number, dtype) if number else np.array(number, dtype)


@functools.lru_cache(maxsize=1024, typed=True)
def _cached_scalar(number: float, dtype: DType) -> Array:
    if dtype == bfloat16:
        number = float(number)  # ml_dtypes refuses an integer of over 63 bits.
    with np.errstate(all="ignore"):
        array = np.array(number).astype(dtype) if dtype in INTEGERS else np.array(number, dtype)
    array.flags.writeable = False
    return array


class Handle:
    """A mutable reference to a value. Writes rebind it."""

    __slots__ = ("value",)

    value: Value

    def __init__(self, value: Value) -> None:
        self.value = value


def _reference_counts(handle: Handle) -> tuple[int, int]:
    array: Any = handle.value
    return sys.getrefcount(array), sys.getrefcount(array.base)


# CPython versions count temporaries differently, so measure a view that nothing else refers to.
_UNSHARED_ARRAY, _UNSHARED_BASE = _reference_counts(Handle(np.empty(2)[:]))


def owns_buffer(handle: Handle) -> bool:
    """Whether the memory behind `handle` can be overwritten without anything else noticing."""
    if type(handle.value) is not np.ndarray:
        placed = isinstance(handle.value, Placed)
        return placed and _reference_counts(handle) == (_UNSHARED_ARRAY, _UNSHARED_BASE)
    array_count, base_count = _reference_counts(handle)
    array = handle.value
    if array_count != _UNSHARED_ARRAY or not array.flags.writeable:
        return False
    base = array.base
    if base is None:
        return array.flags.owndata
    return base_count == _UNSHARED_BASE and type(base) is np.ndarray and base.flags.owndata


def _sharing_is_detected() -> bool:
    array = np.empty(2)
    return not owns_buffer(Handle(array)) and not owns_buffer(Handle(array[:]))


if not _sharing_is_detected():
    _UNSHARED_ARRAY = -1
