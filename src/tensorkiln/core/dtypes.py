"""The element types that values may have."""

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from .errors import DTypeError

DType: TypeAlias = np.dtype[Any]

bool_: DType = np.dtype(np.bool_)
int8: DType = np.dtype(np.int8)
int16: DType = np.dtype(np.int16)
int32: DType = np.dtype(np.int32)
int64: DType = np.dtype(np.int64)
uint8: DType = np.dtype(np.uint8)
uint16: DType = np.dtype(np.uint16)
uint32: DType = np.dtype(np.uint32)
uint64: DType = np.dtype(np.uint64)
float16: DType = np.dtype(np.float16)
bfloat16: DType = np.dtype(ml_dtypes.bfloat16)
float32: DType = np.dtype(np.float32)
float64: DType = np.dtype(np.float64)

BOOLS = frozenset({bool_})
INTEGERS = frozenset({int8, int16, int32, int64, uint8, uint16, uint32, uint64})
HALVES = frozenset({float16, bfloat16})
FLOATS = HALVES | {float32, float64}
NUMBERS = INTEGERS | FLOATS
ALL = NUMBERS | BOOLS

_BY_NAME = {dtype.name: dtype for dtype in ALL}
_BY_EQUALITY = {dtype: dtype for dtype in ALL}


def canonical(dtype: DTypeLike) -> DType:
    """The engine's own object for `dtype`: native byte order, and no metadata."""
    try:
        given = np.dtype(dtype)
    except TypeError:
        raise DTypeError(f"{dtype!r} is not a dtype") from None
    found = _BY_EQUALITY.get(given)
    if found is None and (found := _BY_NAME.get(given.name)) is None:
        raise DTypeError(f"dtype {given} is not supported; use one of {describe(ALL)}")
    return found


def widened(dtype: DType) -> DType:
    """The dtype that arithmetic on `dtype` is carried out in."""
    return float32 if dtype in HALVES else dtype


def lowest(dtype: DType) -> float:
    """The identity of `maximum`."""
    return -np.inf if dtype in FLOATS else 0 if dtype == bool_ else int(np.iinfo(dtype).min)


def highest(dtype: DType) -> float:
    """The identity of `minimum`."""
    return np.inf if dtype in FLOATS else 1 if dtype == bool_ else int(np.iinfo(dtype).max)


def describe(dtypes: frozenset[DType]) -> str:
    """Names for an error message."""
    return ", ".join(sorted(dtype.name for dtype in dtypes))
