"""Shapes, axes and indices in every form that MegEngine accepts, as the engine wants them."""

import operator
from typing import Any

import numpy as np

from tensorkiln.core import dtypes
from tensorkiln.core.errors import BoundsError, DTypeError, ShapeError
from tensorkiln.core.values import Handle, concrete
from tensorkiln.ops.host import from_host
from tensorkiln.ops.reductions import Axes


def as_number(number: Any) -> Any:
    """A Python number, given one, or an array or tensor with one element."""
    if isinstance(number, Handle):
        number = concrete(number.value)
    if not isinstance(number, np.ndarray | np.generic):
        return number
    if number.size != 1:
        raise ShapeError(f"expected one number, not an array of shape {number.shape}")
    return number.item()


def as_int(number: Any) -> int:
    """Like `as_number`, for a whole number."""
    if type(number) is int:
        return number
    number = as_number(number)
    if isinstance(number, float) and number.is_integer():
        return int(number)
    try:
        return int(operator.index(number))
    except TypeError:
        raise DTypeError(f"expected a whole number, not {number!r}") from None


def as_ints(numbers: Any) -> tuple[int, ...]:
    """A shape or a list of axes, given one number, a sequence of them, an array or a tensor."""
    if type(numbers) is tuple:
        for number in numbers:
            if type(number) is not int:
                break
        else:
            return numbers
    elif isinstance(numbers, Handle | np.ndarray):
        numbers = (concrete(numbers.value) if isinstance(numbers, Handle) else numbers).ravel().tolist()
    elif not hasattr(numbers, "__iter__"):
        return (as_int(numbers),)
    return tuple(map(as_int, numbers))


def as_shape(lengths: Any) -> tuple[int, ...]:
    """Like `as_ints`, for a shape to fill. Programs pass lengths such as `width / 2`, so fractions go."""
    if isinstance(lengths, tuple | list) and float in map(type, lengths):
        lengths = [int(length) if type(length) is float else length for length in lengths]
    return as_ints(lengths)


def as_axes(axis: Any) -> Axes:
    """The `axis` argument of a reduction."""
    return axis if axis is None or type(axis) is int else as_ints(axis)


def as_index(index: Any) -> tuple[Any, ...]:
    """What stands between brackets, as integers, slices, None, Ellipsis and values."""
    if not isinstance(index, tuple):
        # As in old NumPy, a short list that holds anything but numbers stands for a tuple.
        if type(index) is not list or len(index) >= 32 or all(map(_is_number, index)):
            return (_index_item(index),)
        index = tuple(index)
    for item in index:
        if type(item) is not slice and type(item) is not int and item is not None and item is not ...:
            return tuple(map(_index_item, index))
    return index  # type: ignore[no-any-return]


def _is_number(item: Any) -> bool:
    return isinstance(item, int | float | np.generic)


def _index_item(item: Any) -> Any:
    if type(item) is int or type(item) is slice or item is None or item is ...:
        return item
    if isinstance(item, Handle):
        value = item.value
    else:
        array = np.asarray(item)
        if array.size and array.dtype.kind not in "biu":
            raise BoundsError(f"an index must hold integers, booleans or slices, not {item!r}")
        value = from_host(array, dtypes.bool_ if array.dtype.kind == "b" else dtypes.int64)
    known = type(value) is np.ndarray and not value.shape and value.dtype in dtypes.INTEGERS
    return int(concrete(value)) if known else value
