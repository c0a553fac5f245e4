"""Passing between NumPy and whichever kind of array is in use."""

from typing import Any

import numpy as np

from tensorkiln.core.values import Array

from . import ndarray as nd
from .util import is_np_array


def from_host(array: Any, dtype: Any = None) -> Any:
    """A copy that keeps the dtype: an `mx.np` array under `npx.set_np()`, and otherwise an `NDArray`."""
    array = np.asarray(array, dtype)
    made = nd.array(array, dtype=array.dtype)
    return made.as_np_ndarray() if is_np_array() else made


def to_host(array: Any) -> Array:
    return array.asnumpy() if isinstance(array, nd.NDArray) else np.asarray(array)


def as_list(items: Any) -> list[Any]:
    """None is no items, and anything but a list or tuple is one."""
    return [] if items is None else list(items) if isinstance(items, list | tuple) else [items]
