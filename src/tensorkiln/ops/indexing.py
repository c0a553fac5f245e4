"""NumPy-style indexing and assignment.

An index is a sequence of integers, slices, None, Ellipsis, and integer or boolean values.
"""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core import dtypes
from ..core.errors import BoundsError, ShapeError
from ..core.primitive import overwrite
from ..core.shapes import broadcast_shapes
from ..core.values import Handle, Shape, Tracer, Value, concrete, scalar
from ..prims.broadcast import broadcast_to
from ..prims.elementwise import where
from ..prims.gather import gather, positions, scatter_add, scatter_set
from ..prims.pointwise import cast
from ..prims.shape import Arrange, Reshape, reshape
from ..prims.slicing import Region, Slice, UpdateSlice
from .whole import exported_whole

_VALUES = (np.ndarray, Tracer)


class _Part(NamedTuple):
    """What an index without values picks: a region, its shape, and the shape that the user sees."""

    region: Region
    lengths: Shape
    shape: Shape
    reader: Slice | None
    reshaper: Reshape | None


class _Picks(NamedTuple):
    """What any other index picks: operands for a gather, its shape, and the shape that the user sees."""

    indices: list[Value]
    lengths: Shape
    shape: Shape


@exported_whole
def take(x: Value, index: Sequence[Any]) -> Value:
    """`x[index]`."""
    key = _hashable(index)
    if key is None:
        if (merged := _merged_for_mask(x.shape, index)) is not None:
            x, index = reshape(x, merged), [reshape(index[0], merged[:1])]
        picks = _picks(x.shape, index)
        return reshape(gather(x, *picks.indices), picks.shape) if picks.indices else _as_is(x, picks.shape)
    _, _, _, reader, reshaper = _part(x.shape, key)
    if reader is not None:
        x = reader(x)
    return x if reshaper is None else reshaper(x)


def assign(target: Handle, index: Sequence[Any], source: Handle, accumulate: bool = False) -> None:
    """`target[index] = source`, in the target's own buffer if nothing else refers to it.

    With `accumulate`, the source is added, once for each time that a position is picked.
    """
    _unshare(source, target)
    shape, new = target.value.shape, cast(source.value, target.value.dtype)
    key = None if accumulate else _hashable(index)
    if key is not None:
        part = _part(shape, key)
        overwrite(UpdateSlice(part.region), (target,), _fitted(new, part.shape, part.lengths))
    elif not accumulate and len(index) == 1 and _is_mask(index[0]) and new.size == 1:
        _check_mask(index[0], shape, 0)
        mask = reshape(index[0], index[0].shape + (1,) * (len(shape) - index[0].ndim))
        target.value = where(mask, reshape(new, ()), target.value)
    elif (merged := _merged_for_mask(shape, index)) is not None:
        flat = Handle(reshape(target.value, merged))
        assign(flat, [reshape(index[0], merged[:1])], Handle(new), accumulate)
        target.value = reshape(flat.value, shape)
    else:
        picks = _picks(shape, index, every_axis=accumulate)
        new = _fitted(new, picks.shape, picks.lengths)
        if picks.indices:
            overwrite(scatter_add if accumulate else scatter_set, (target,), new, *picks.indices)
        elif new.size:
            target.value = reshape(new, shape)


@exported_whole
def nonzero(mask: Value) -> list[Value]:
    """The positions of the true elements, per axis. Their number depends on the data, so this reads it."""
    dtype = dtypes.int32 if mask.size < 1 << 31 else dtypes.int64
    return [found.astype(dtype) for found in np.nonzero(np.atleast_1d(concrete(mask)))]


def along_axis(index: Value, axis: int) -> list[Value]:
    """Operands for a gather or scatter that replaces the position along `axis` by `index`."""
    return [index if other == axis else positions(index.shape, other) for other in range(index.ndim)]


def _as_is(x: Value, shape: Shape) -> Value:
    return reshape(x, shape) if math.prod(shape) == x.size else broadcast_to(scalar(0, x.dtype), shape)


def _unshare(source: Handle, target: Handle) -> None:
    """Copy a source that is a view of the target, as in `x[i] = x[j]`, so that the target need not be."""
    view, whole = source.value, target.value
    if type(view) is np.ndarray and type(whole) is np.ndarray and view.size < whole.size:
        owner = whole if whole.base is None else whole.base
        if view.base is owner:
            source.value = Arrange(tuple(range(view.ndim)))(view)


def _fitted(new: Value, shape: Shape, lengths: Shape) -> Value:
    """`new` broadcast to the `shape` that an index picks, and reshaped to `lengths`."""
    if not new.shape:
        return broadcast_to(new, lengths)
    if new.shape != shape:
        given, extra = new.shape, max(new.ndim - len(shape), 0)
        wanted = (1,) * extra + shape
        if any(have not in (1, want) for have, want in zip(given[::-1], wanted[::-1], strict=False)):
            raise ShapeError(f"cannot assign shape {given} to an index that picks shape {shape}")
        new = broadcast_to(reshape(new, given[extra:]), shape)
    return reshape(new, lengths)


def _hashable(index: Sequence[Any]) -> tuple[Any, ...] | None:
    """`index` with its slices as tuples, or None if it holds a value."""
    key: list[Any] = []
    for item in index:
        kind = type(item)
        if kind is slice:
            start, stop, step = item.start, item.stop, item.step
            key.append(
                (
                    start if start is None else operator.index(start),
                    stop if stop is None else operator.index(stop),
                    step if step is None else operator.index(step),
                )
            )
        elif kind is int or item is None or item is ...:
            key.append(item)
        else:
            return None
    return tuple(key)


def _is_mask(item: Any) -> bool:
    return isinstance(item, _VALUES) and item.dtype == dtypes.bool_


def _check_mask(mask: Value, shape: Shape, axis: int) -> None:
    if mask.shape != shape[axis : axis + mask.ndim]:
        raise BoundsError(f"a mask of shape {mask.shape} does not fit shape {shape} from axis {axis} on")


def _merged_for_mask(shape: Shape, index: Sequence[Any]) -> Shape | None:
    """If `index` is one mask of several axes, `shape` with those merged. One list of positions is faster."""
    if len(index) != 1 or not _is_mask(index[0]) or index[0].ndim < 2:
        return None
    _check_mask(index[0], shape, 0)
    return (index[0].size, *shape[index[0].ndim :])


def _completed(index: Sequence[Any], shape: Shape) -> list[Any]:
    """`index` with whole slices for the axes that it leaves out, after the Ellipsis, which stays."""
    gaps = [at for at, item in enumerate(index) if item is ...]
    if len(gaps) > 1:
        raise BoundsError("an index can hold only one Ellipsis")
    used = sum(item.ndim if _is_mask(item) else item is not None and item is not ... for item in index)
    if used > len(shape):
        raise BoundsError(f"too many indices: {used} were given for shape {shape}")
    at = gaps[0] + 1 if gaps else len(index)
    return [*index[:at], *[slice(None)] * (len(shape) - used), *index[at:]]


def _position(item: int, shape: Shape, axis: int) -> int:
    if not -shape[axis] <= item < shape[axis]:
        raise BoundsError(f"index {item} is out of range for axis {axis} of shape {shape}")
    return item % shape[axis]


@functools.lru_cache(maxsize=4096)
def _part(shape: Shape, key: tuple[Any, ...]) -> _Part:
    region: list[range] = []
    seen: list[int] = []
    for item in _completed([slice(*item) if type(item) is tuple else item for item in key], shape):
        if item is None:
            seen.append(1)
        elif type(item) is slice:
            region.append(range(shape[len(region)])[item])
            seen.append(len(region[-1]))
        elif item is not ...:
            at = _position(item, shape, len(region))
            region.append(range(at, at + 1))
    lengths = tuple(map(len, region))
    reader = None if region == list(map(range, shape)) else Slice(tuple(region))
    reshaper = None if lengths == tuple(seen) else Reshape(tuple(seen))
    return _Part(tuple(region), lengths, tuple(seen), reader, reshaper)


def _resolved(index: Sequence[Any], shape: Shape) -> tuple[list[Any], Shape]:
    """One range or integer value per axis, among Nones and Ellipsis; and the values' common shape.

    A 0-d mask takes no axis, and appears as True.
    """
    items: list[Any] = []
    shapes: list[Shape] = [()]
    axis = 0
    for item in _completed(index, shape):
        found: list[Any]
        if item is None or item is ...:
            items.append(item)
            continue
        if _is_mask(item):
            _check_mask(item, shape, axis)
            found = nonzero(item)
            if not item.ndim:
                items.append(True)
                shapes.append(found[0].shape)
                continue
        elif type(item) is slice:
            found = [range(shape[axis])[item]]
        elif type(item) is int:
            found = [scalar(_position(item, shape, axis), dtypes.int32)]
        elif item.dtype in dtypes.INTEGERS:
            found = [item]
        else:
            raise BoundsError(f"an index must hold integers or booleans, not {item.dtype}")
        items += found
        shapes += [entry.shape for entry in found if type(entry) is not range]
        axis += len(found)
    try:
        return items, broadcast_shapes("index", *shapes)
    except ShapeError:
        raise BoundsError(f"index arrays of shapes {shapes[1:]} do not broadcast") from None


def _picks(shape: Shape, index: Sequence[Any], every_axis: bool = False) -> _Picks:
    items, block = _resolved(index, shape)
    # As in NumPy, the axes of the index arrays stand where the arrays do if those are adjacent, else first.
    places = [at for at, item in enumerate(items) if item is True or isinstance(item, _VALUES)]
    first = places[0] if places and places[-1] - places[0] < len(places) else 0

    def lengths_of(part: list[Any], new_axes: bool) -> Shape:
        kept = [item for item in part if type(item) is range or (new_axes and item is None)]
        return tuple(1 if item is None else len(item) for item in kept)

    seen, lengths = (
        lengths_of(items[:first], new_axes) + block + lengths_of(items[first:], new_axes)
        for new_axes in (True, False)
    )
    start = len(lengths_of(items[:first], False))
    axes = [item for item in items if isinstance(item, (range, *_VALUES))]
    # Whole axes at the end need no index, and are copied in runs.
    while len(axes) > every_axis and type(axes[-1]) is range and axes[-1] == range(shape[len(axes) - 1]):
        axes.pop()
    rank = len(lengths) - (len(shape) - len(axes))
    indices: list[Value] = []
    ranges = 0
    for item in axes:
        if type(item) is range:
            at = ranges if ranges < start else ranges + len(block)
            steps = np.arange(item.start, item.stop, item.step, dtype=dtypes.int32)
            indices.append(reshape(steps, (1,) * at + (len(item),) + (1,) * (rank - at - 1)))
            ranges += 1
        else:
            indices.append(reshape(item, item.shape + (1,) * (rank - start - len(block))))
    if indices and any(item is True for item in items):
        indices[0] = broadcast_to(indices[0], lengths[:rank])
    return _Picks(indices, lengths, seen)
