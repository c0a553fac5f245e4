"""Moving numbers between users' arrays and values. Both directions copy, since values are immutable."""

import numpy as np

from ..core import plans
from ..core.dtypes import DType
from ..core.values import Array, Value, concrete

# Below this many elements, pooled memory saves less than asking for it costs.
_POOLED = 1 << 12


def from_host(array: Array, dtype: DType) -> Array:
    """A row-major value with the contents of `array`, converted to a canonical `dtype`."""
    if array.size < _POOLED:
        return np.array(array, dtype, order="C")
    value = plans.current_backend().empty(array.shape, dtype)
    np.copyto(value, array, casting="unsafe")
    return value


def to_host(value: Value) -> Array:
    """A row-major copy that the user owns."""
    return np.array(concrete(value), order="C")
