"""Reading and writing by index. What is one contiguous run is a view, and anything else a copy."""

import functools
import math
import operator
from typing import Any, TypeVar

import numpy as np

from tensorkiln.core import dtypes
from tensorkiln.core.errors import BoundsError
from tensorkiln.core.values import Handle, Shape, Value, scalar
from tensorkiln.mxnet_ops import lookup
from tensorkiln.ops import indexing
from tensorkiln.ops.host import from_host
from tensorkiln.prims.broadcast import broadcast_to
from tensorkiln.prims.pointwise import cast
from tensorkiln.prims.shape import Arrange, reshape
from tensorkiln.runtime.devices import started

from ..base import MXNetError
from ..context import placed
from .dispatch import ArrayBase, results, step_of
from .recording import Step, Variable, modes, untracked

AnyArray = TypeVar("AnyArray", bound=ArrayBase)

_SLICE, _RESHAPE = lookup("slice"), lookup("Reshape")
_BASIC = int, slice, type(None), type(...)


def _item(item: Any) -> Any:
    """One part of an index in the engine's terms. Arrays of floats count as positions."""
    if type(item) in _BASIC:
        return item
    if isinstance(item, np.integer):
        return int(item)
    if isinstance(item, ArrayBase):
        value = item._read()
    elif isinstance(item, list | tuple | range | np.ndarray | bool | np.bool_):
        value = np.array(item)
        if value.dtype.kind not in "biuf":
            raise BoundsError(f"an index cannot hold {value.dtype}")
    else:
        raise BoundsError(
            f"an index is made of integers, slices, None, ... and arrays, not {type(item).__name__}"
        )
    return cast(value, dtypes.int64) if value.dtype in dtypes.FLOATS else value


def _index(key: Any) -> list[Any]:
    return list(map(_item, key)) if type(key) is tuple else [_item(key)]


def _bound(end: Any) -> int | None:
    return end if end is None else operator.index(end)


@functools.lru_cache(maxsize=4096)
def _run(shape: Shape, key: tuple[Any, ...]) -> tuple[int, Shape] | None:
    """The offset and the shape of what a basic index picks, if that is contiguous. Slices are tuples."""
    used = sum(item is not None and item is not ... for item in key)
    if used > len(shape) or key.count(...) > 1:
        return None
    gap = key.index(...) if ... in key else len(key)
    offset, axis, spread = 0, 0, False
    seen: list[int] = []
    for item in (*key[:gap], *[(None,) * 3] * (len(shape) - used), *key[gap + 1 :]):
        if item is None:
            seen.append(1)
            continue
        if type(item) is int:
            if not -shape[axis] <= item < shape[axis]:
                return None
            picked = range(item % shape[axis], item % shape[axis] + 1)
        else:
            seen.append(len(picked := range(shape[axis])[slice(*item)]))
        if not picked or (spread and len(picked) < shape[axis]) or (len(picked) > 1 and picked.step != 1):
            return None
        spread = spread or len(picked) > 1
        offset = offset * shape[axis] + picked[0]
        axis += 1
    return offset, tuple(seen)


def view(array: AnyArray, offset: int, shape: Shape, cls: type[AnyArray] | None = None) -> AnyArray:
    """An array on a run of the elements of `array`, which autograd does not know of."""
    cell = array._cell
    offset += array._window[0] if array._window is not None else 0
    made = (cls or type(array))._on(cell, None if not offset and shape == cell.shape else (offset, shape))
    made.writable = array.writable
    return made


def reshaped(array: AnyArray, shape: Shape) -> AnyArray:
    """A view of all the elements, which autograd follows."""
    made = view(array, 0, shape)
    if modes.recording:
        step = step_of((array,), _RESHAPE, {"shape": shape})
        made._entry = untracked(reshape(array._operand(), shape), step, 0)[1]
    return made


def _step_of_index(array: ArrayBase, index: list[Any], shape: Shape) -> Step:
    """Integers and slices are recorded as the operators that `autograd.get_symbol` can show."""
    if not all(type(item) in (int, slice) for item in index):
        return step_of((array,))
    parts = [item if type(item) is slice else slice(item, item + 1 or None) for item in index]
    bounds = {
        "begin": [x.start for x in parts],
        "end": [x.stop for x in parts],
        "step": [x.step for x in parts],
    }
    cut = step_of((array,), _SLICE, {key: tuple(map(_bound, bound)) for key, bound in bounds.items()})
    return Step(_RESHAPE, {"shape": shape}, [(cut, 0, None, 0)])


def get_item(array: AnyArray, key: Any, scalars: bool) -> AnyArray:
    """`array[key]`. Without `scalars`, a single element has shape (1,)."""
    shape, index = array.shape, [key] if type(key) is int else _index(key)
    run = None
    if type(key) is int and shape and 0 <= key < shape[0]:
        run = key * math.prod(shape[1:]), shape[1:]
    elif all(type(item) in _BASIC for item in index):
        run = _run(
            shape,
            tuple(
                (_bound(x.start), _bound(x.stop), _bound(x.step)) if type(x) is slice else x for x in index
            ),
        )
    if run is not None:
        made = view(array, run[0], run[1] if scalars else run[1] or (1,))
        if not modes.recording:
            return made
    found = indexing.take(array._operand(), index)
    found = found if scalars or found.shape else reshape(found, (1,))
    step = _step_of_index(array, index, found.shape) if modes.recording else None
    copy: AnyArray = results(type(array), (found,), step, array._cell.ctx)[0]
    if run is None:
        return copy
    made._entry = copy._entry
    return made


def as_value(given: Any, dtype: dtypes.DType) -> Value:
    """An array, a number or anything that NumPy takes for an array, as a value of `dtype`."""
    if isinstance(given, ArrayBase):
        return cast(given._operand(), dtype)
    if isinstance(given, int | float):
        return scalar(given, dtype)
    try:
        return from_host(np.asarray(given), dtype)
    except (TypeError, ValueError) as error:
        raise TypeError(f"an array cannot be assigned a {type(given).__name__}: {error}") from None


def set_item(array: ArrayBase, key: Any, given: Any) -> None:
    """`array[key] = given`. While autograd records, gradients flow through both."""
    index, source = _index(key), Handle(as_value(given, array._dtype))
    if started:
        source.value = placed(source.value, array._cell.ctx)
    if isinstance(given, ArrayBase) and given._cell is array._cell:
        # While the source is a view of the target's buffer, a write would have to copy all of that.
        source.value = Arrange(tuple(range(source.value.ndim)))(source.value)
    inputs = [array, given] if isinstance(given, ArrayBase) else [array]
    if modes.recording and any(x._entry is not None and x._entry[2] is not None for x in inputs):
        if array._entry is not None and type(array._entry[0]) is Variable:
            raise MXNetError("Inplace operations (x[:] = y) are not supported on a variable while recording")
        indexing.assign(target := Handle(array._operand()), index, source)
        value, array._entry = untracked(target.value, step_of(inputs), 0)
        array._write(value)
    elif len(index) == 1 and _is_everything(index[0]) and source.value.shape in ((), array.shape):
        array._write(broadcast_to(source.value, array.shape))
    else:
        array._modify(lambda handle: indexing.assign(handle, index, source))


def _is_everything(item: Any) -> bool:
    return item is ... or (type(item) is slice and item == slice(None))


def indexing_key_expand_implicit_axes(key: Any, shape: Shape) -> tuple[Any, ...]:
    """`key` as a tuple with an entry for every axis of `shape`, and no Ellipsis."""
    items = key if isinstance(key, tuple) else (key,)
    gaps = [at for at, item in enumerate(items) if item is ...]
    if len(gaps) > 1:
        raise BoundsError("an index can hold only one Ellipsis")
    gap, used = (gaps or [len(items)])[0], sum(item is not None and item is not ... for item in items)
    return (*items[:gap], *[slice(None)] * (len(shape) - used), *items[gap + 1 :])


def get_indexing_dispatch_code(key: tuple[Any, ...]) -> int:
    """0 for an index of integers, slices and None; 1 for one with arrays; 2 for an empty one."""
    return 2 if not key else int(any(type(_item(item)) not in _BASIC for item in key))


def get_oshape_of_gather_nd_op(dshape: Shape, ishape: Shape) -> Shape:
    """The shape that `gather_nd` gives for data and indices of these shapes."""
    return (*ishape[1:], *dshape[ishape[0] :])
