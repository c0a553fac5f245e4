"""MegEngine's dtype rules: how data becomes a value, and what dtype mixed operands meet in."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tensorkiln.core import dtypes
from tensorkiln.core.dtypes import DType
from tensorkiln.core.errors import DTypeError, ShapeError
from tensorkiln.core.values import Handle, Value, scalar
from tensorkiln.ops.encoded import quantize, with_encoding
from tensorkiln.ops.host import from_host
from tensorkiln.prims.pointwise import cast

from .dtype import encoding_in

_NARROWED = {
    dtypes.float64: dtypes.float32,
    dtypes.int64: dtypes.int32,
    dtypes.uint64: dtypes.int32,
    dtypes.uint32: dtypes.int32,
}
_NUMBERS = (float, int, bool)


def as_dtype(dtype: DTypeLike | None) -> DType:
    """The dtype of a tensor for which `dtype` was asked: 64-bit types narrow to 32, and None is float32."""
    found = dtypes.float32 if dtype is None else dtypes.canonical(dtype)
    return _NARROWED.get(found, found)


def as_value(data: Any, dtype: DTypeLike | None = None) -> Value:
    """The value of a tensor, or a copy of an array, a number or nested lists.

    With a quantized `dtype`, plain data are the stored integers.
    """
    if isinstance(data, Handle):
        if dtype is None:
            return data.value
        encoding = encoding_in(dtype)
        return cast(data.value, as_dtype(dtype)) if encoding is None else quantize(data.value, encoding)
    if data is None:
        raise DTypeError("expected a tensor, an array or a number, not None")
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ShapeError(f"cannot make a tensor from this {type(data).__name__}: {error}") from None
    if array.dtype.kind in "OSUc" and (dtype is None or array.dtype.kind == "c"):
        raise DTypeError(f"cannot make a tensor from a {type(data).__name__} of dtype {array.dtype}")
    dtype = array.dtype if dtype is None else dtype
    return with_encoding(from_host(array, as_dtype(dtype)), encoding_in(dtype))


def result_dtype(found: set[DType], has_float_number: bool = False) -> DType:
    """The dtype in which values of the `found` dtypes, and perhaps a Python float, meet."""
    if len(found) == 1:
        (dtype,) = found
        return dtypes.float32 if has_float_number and dtype not in dtypes.FLOATS else dtype
    if found <= dtypes.INTEGERS and not has_float_number:
        return as_dtype(np.result_type(*found)) if found else dtypes.int32
    return dtypes.float32


def promote(*operands: Any, floating: bool = False, accepts: frozenset[DType] = dtypes.ALL) -> list[Value]:
    """The operands as values of one dtype: a float type if `floating`, and float32 unless in `accepts`.

    Python numbers, lists and 64-bit arrays take the dtype of the others where they can.
    """
    found: set[DType] = set()
    kinds = ""
    items: list[Any] = []
    for operand in operands:
        if isinstance(operand, Handle):
            found.add(operand.value.dtype)
        elif type(operand) in _NUMBERS:
            kinds += type(operand).__name__[0]
        elif (array := np.asarray(operand)).dtype in _NARROWED:
            operand = array
            kinds += "f" if array.dtype.kind == "f" else "i"
        else:
            operand = Handle(as_value(operand))
            found.add(operand.value.dtype)
        items.append(operand)
    if not found and not kinds.strip("b"):
        found = {dtypes.bool_}
    dtype = result_dtype(found, floating or "f" in kinds or ("i" in kinds and found == dtypes.BOOLS))
    if dtype not in accepts and dtypes.float32 in accepts:
        dtype = dtypes.float32
    return [
        cast(item.value, dtype)
        if isinstance(item, Handle)
        else from_host(item, dtype)
        if type(item) is np.ndarray
        else scalar(item, dtype)
        for item in items
    ]
