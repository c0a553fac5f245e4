"""MegEngine's dtype rules: how data becomes a value, and what dtype mixed operands meet in."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tensorkiln.core import dtypes
from tensorkiln.core.dtypes import DType
from tensorkiln.core.errors import DTypeError
from tensorkiln.core.values import Handle, Value, scalar
from tensorkiln.ops.host import from_host
from tensorkiln.prims.pointwise import cast

_NARROWED = {
    dtypes.float64: dtypes.float32,
    dtypes.int64: dtypes.int32,
    dtypes.uint64: dtypes.int32,
    dtypes.uint32: dtypes.int32,
}


def as_dtype(dtype: DTypeLike) -> DType:
    """The dtype of a tensor for which `dtype` was asked: 64-bit types narrow to 32."""
    found = dtypes.canonical(dtype)
    return _NARROWED.get(found, found)


def as_value(data: Any, dtype: DTypeLike | None = None) -> Value:
    """The value of a tensor, or a copy of an array, a number or nested lists."""
    if isinstance(data, Handle):
        return data.value if dtype is None else cast(data.value, as_dtype(dtype))
    if data is None:
        raise DTypeError("expected a tensor, an array or a number, not None")
    array = np.asarray(data)
    return from_host(array, as_dtype(array.dtype if dtype is None else dtype))


def result_dtype(found: set[DType], has_float_number: bool = False) -> DType:
    """The dtype in which values of the `found` dtypes, and perhaps a Python float, meet."""
    if len(found) == 1:
        (dtype,) = found
        return dtypes.float32 if has_float_number and dtype not in dtypes.FLOATS else dtype
    if found <= dtypes.INTEGERS and not has_float_number:
        return as_dtype(np.result_type(*found)) if found else dtypes.int32
    return dtypes.float32


def promote(*operands: Any, floating: bool = False) -> list[Value]:
    """The operands as values of one dtype, which is a float type if `floating`.

    Python numbers take the dtype of the others where they can.
    """
    items = [operand if type(operand) in (int, float, bool) else as_value(operand) for operand in operands]
    numbers = {type(item) for item in items if isinstance(item, int | float)}
    found = {item.dtype for item in items if not isinstance(item, int | float)}
    if not found and numbers == {bool}:
        found = {dtypes.bool_}
    dtype = result_dtype(found, floating or float in numbers or (found == dtypes.BOOLS and int in numbers))
    return [scalar(item, dtype) if isinstance(item, int | float) else cast(item, dtype) for item in items]
