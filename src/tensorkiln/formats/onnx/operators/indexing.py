"""Gathering, scattering and selecting."""

from collections.abc import Sequence

import numpy as np

from ....core import dtypes
from ....core.errors import BoundsError, ShapeError
from ....core.shapes import check_axis, replace_axis
from ....core.values import Value, concrete
from ....ops.indexing import along_axis, nonzero
from ....ops.rearrange import expand_dims
from ....prims.broadcast import broadcast_to, full
from ....prims.elementwise import add, equal, floor_div, less, mod, not_equal, sub, where
from ....prims.gather import CheckRange, gather, positions, scatter_add, scatter_set
from ....prims.pointwise import cast
from ....prims.shape import move_axis, permute, reshape
from ....prims.slicing import Split, slice_axis
from .elementwise import divide
from .table import choose, known_number, number, operator


def take_along(x: Value, index: Value, axis: int) -> Value:
    """NumPy's `take`, for an axis counted from the front."""
    if (position := known_number(index)) is not None and index.dtype in dtypes.INTEGERS:
        if not -x.shape[axis] <= position < x.shape[axis]:
            raise BoundsError(f"index {position} is out of range for an axis of length {x.shape[axis]}")
        position %= x.shape[axis]
        return reshape(slice_axis(x, axis, range(position, position + 1)), replace_axis(x.shape, axis))
    picked, count = gather(move_axis(x, axis, 0), index), index.ndim
    return permute(picked, (*range(count, count + axis), *range(count), *range(count + axis, picked.ndim)))


@operator("Gather")
def _gather(x: Value, indices: Value, *, axis: int = 0) -> Value:
    return take_along(x, indices, check_axis("gather", axis, x.shape))


@operator("GatherElements")
def gather_elements(x: Value, indices: Value, *, axis: int = 0) -> Value:
    return gather(x, *_element_indices(x, indices, axis))


def _element_indices(x: Value, indices: Value, axis: int) -> Sequence[Value]:
    if indices.ndim != x.ndim:
        raise ShapeError("the data and the indices must have the same number of axes")
    return along_axis(indices, check_axis("index", axis, x.shape))


def _coordinates(x: Value, indices: Value, batch_axes: int = 0) -> tuple[Value, list[Value]]:
    """The operands of a gather or scatter for index tuples along the last axis."""
    grid, count = indices.shape[:-1], indices.shape[-1]
    if not count + batch_axes:
        return expand_dims(x, [0]), [full(grid, 0, dtypes.int32)]
    parts = Split(len(grid), (1,) * count)(indices) if count else ()
    leading = [broadcast_to(positions(grid, axis), grid) for axis in range(batch_axes)]
    return x, leading + [reshape(part, grid) for part in parts]


@operator("GatherND")
def _gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    source, coordinates = _coordinates(x, indices, batch_dims)
    return gather(source, *coordinates)


def _scatter(x: Value, updates: Value, indices: Sequence[Value], reduction: str) -> Value:
    if reduction == "none":
        return scatter_set(x, updates, *indices)
    if reduction == "add":
        return scatter_add(x, updates, *indices)
    if reduction == "mean":
        counts = scatter_add(full(x.shape, 1, dtypes.int64), full(updates.shape, 1, dtypes.int64), *indices)
        wide = dtypes.float64 if x.dtype in dtypes.FLOATS else dtypes.int64
        sums = scatter_add(cast(x, wide), cast(updates, wide), *indices)
        return cast((divide if x.dtype in dtypes.FLOATS else floor_div)(sums, cast(counts, wide)), x.dtype)
    combine = choose("reduction", reduction, {"mul": np.multiply, "max": np.maximum, "min": np.minimum})
    result = np.array(concrete(x))
    with np.errstate(all="ignore"):
        combine.at(result, tuple(map(concrete, indices)), concrete(updates))
    return result


@operator("ScatterElements", "Scatter")
def _scatter_elements(
    x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    return _scatter(x, updates, _element_indices(x, indices, axis), reduction)


@operator("ScatterND")
def _scatter_nd(x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    target, coordinates = _coordinates(x, indices)
    return reshape(_scatter(target, updates, coordinates, reduction), x.shape)


@operator("TensorScatter")
def _write_cache(
    cache: Value, update: Value, starts: Value | None = None, *, axis: int = -2, mode: str = "linear"
) -> Value:
    axis = check_axis("tensor scatter", axis, cache.shape)
    grid = update.shape[: axis + 1]
    places = positions(grid, axis, dtypes.int64)
    if starts is not None:
        places = add(places, reshape(starts, (starts.size,) + (1,) * axis))
    if choose("mode", mode, {"linear": False, "circular": True}):
        places = mod(places, cache.shape[axis])
    return scatter_set(cache, update, *[positions(grid, before) for before in range(axis)], places)


@operator("OneHot")
def _one_hot(indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    count, labels = int(number(depth)), expand_dims(cast(indices, dtypes.int64), [axis])
    axis %= labels.ndim
    classes = positions(replace_axis(labels.shape, axis, count), axis, dtypes.int64)
    off, on = (reshape(value, ()) for value in Split(0, (1, 1))(values))
    return where(equal(where(less(labels, 0), add(labels, count), labels), classes), on, off)


@operator("ReverseSequence")
def reverse_sequence(x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    grid = x.shape[:2]
    ends = CheckRange(grid[time_axis] + 1, "the sequence length")(cast(lengths, dtypes.int64))
    ends = reshape(ends, replace_axis((1, 1), batch_axis, grid[batch_axis]))
    time = positions(grid, time_axis, dtypes.int64)
    return gather(x, *along_axis(where(less(time, ends), sub(sub(ends, 1), time), time), time_axis))


@operator("NonZero")
def _non_zero(x: Value) -> Value:
    found = np.argwhere(concrete(x if x.dtype == dtypes.bool_ else not_equal(x, 0)))
    return np.array(found.T, dtypes.int64, order="C")


@operator("Compress")
def _compress(x: Value, condition: Value, *, axis: int | None = None) -> Value:
    if axis is None:
        x, axis = reshape(x, (x.size,)), 0
    return take_along(x, nonzero(condition)[0], check_axis("compress", axis, x.shape))


@operator("Unique")
def _unique(x: Value, *, axis: int | None = None, sorted: int = 1) -> tuple[Value, ...]:
    if axis is None:
        x, axis = reshape(x, (x.size,)), 0
    data = concrete(x)
    wide = data.astype(dtypes.widened(data.dtype))
    _, firsts, inverse, counts = np.unique(wide, True, True, True, axis if data.ndim > 1 else None)
    if not sorted:
        order = np.argsort(firsts)
        firsts, inverse, counts = firsts[order], np.argsort(order)[inverse], counts[order]
    return data.take(firsts, axis), *[part.astype(dtypes.int64).ravel() for part in (firsts, inverse, counts)]
