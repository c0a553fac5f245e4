"""Moving numbers between users' arrays and values. Both directions copy, since values are immutable."""

import numpy as np

from ..core import dtypes, plans
from ..core.dtypes import DType
from ..core.values import Array, Value, concrete
from ..prims.shape import Arrange

# Below this many elements, pooled memory saves less than asking for it costs.
_POOLED = 1 << 12
_WORTH_A_KERNEL = 1 << 17


def from_host(array: Array, dtype: DType) -> Array:
    """A row-major value with the contents of `array`, converted to a canonical `dtype`."""
    if array.size < _POOLED:
        return np.array(array, dtype, order="C")
    value = plans.current_backend().empty(array.shape, dtype)
    np.copyto(value, array, casting="unsafe")
    return value


def to_host(value: Value) -> Array:
    """A row-major copy that the user owns."""
    array = concrete(value)
    return np.array(array if array.flags.c_contiguous else row_major(array), order="C")


def row_major(array: Array) -> Array:
    """A row-major copy. Kernels transpose a large array several times as fast as NumPy does."""
    if array.size < _WORTH_A_KERNEL or array.dtype not in dtypes.ALL or not array.flags.aligned:
        return np.array(array, order="C")
    return concrete(Arrange(tuple(range(array.ndim))).evaluate([array]))
