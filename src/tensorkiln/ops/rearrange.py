"""Rearranging, joining and repeating values. Axes may count from the end."""

import functools
import itertools
import math
from collections.abc import Sequence

from ..core.errors import ArgumentError, AxisError, ShapeError
from ..core.shapes import check_axes, check_axis, replace_axis
from ..core.values import Shape, Value
from ..prims.broadcast import broadcast_to, full
from ..prims.shape import Permute, Reshape, permute, reshape
from ..prims.slicing import Concat, Slice, Split, UpdateSlice
from .whole import exported_whole


@functools.lru_cache(maxsize=4096)
def reshaper(shape: Shape, target: Shape) -> Reshape:
    """The primitive that takes `shape` to `target`, one of whose lengths may be -1."""
    if -1 in target:
        if target.count(-1) > 1:
            raise ShapeError(f"reshape: only one length may be -1, but the target is {target}")
        known, size = -math.prod(target), math.prod(shape)
        if known <= 0 or size % known:
            raise ShapeError(f"reshape: shape {shape} has {size} elements and cannot become {target}")
        target = replace_axis(target, target.index(-1), size // known)
    return Reshape(target)


@functools.lru_cache(maxsize=1024)
def permuter(ndim: int, order: tuple[int, ...]) -> Permute:
    """The primitive that puts `ndim` axes in `order`."""
    return Permute(tuple(axis + ndim if -ndim <= axis < 0 else axis for axis in order))


def swap_axes(x: Value, first: int, second: int) -> Value:
    order = list(range(x.ndim))
    first, second = check_axis("swapaxes", first, x.shape), check_axis("swapaxes", second, x.shape)
    order[first], order[second] = second, first
    return permute(x, tuple(order))


def flatten(x: Value, first: int = 0, last: int = -1) -> Value:
    """Merge the axes from `first` to `last`, both included."""
    shape = x.shape or (1,)
    start, stop = check_axis("flatten", first, shape), check_axis("flatten", last, shape) + 1
    if start >= stop:
        raise AxisError(f"flatten: axis {first} comes after axis {last} in shape {shape}")
    return reshape(x, (*shape[:start], math.prod(shape[start:stop]), *shape[stop:]))


def expand_dims(x: Value, axes: Sequence[int]) -> Value:
    """Insert axes of length 1 at these positions of the result."""
    ndim, shape = x.ndim + len(axes), list(x.shape)
    if not all(-ndim <= axis < ndim for axis in axes) or len({axis % ndim for axis in axes}) < len(axes):
        raise AxisError(
            f"expand_dims: cannot insert axes {tuple(axes)} into shape {x.shape}; "
            f"use distinct axes from {-ndim} to {ndim - 1}"
        )
    for axis in sorted(axis % ndim for axis in axes):
        shape.insert(axis, 1)
    return reshape(x, tuple(shape))


def squeeze(x: Value, axes: Sequence[int] | None) -> Value:
    """Drop these axes of length 1, or all such axes."""
    if axes is None:
        return reshape(x, tuple(length for length in x.shape if length != 1))
    found = check_axes("squeeze", axes, x.shape)
    if any(x.shape[axis] != 1 for axis in found):
        raise ShapeError(f"squeeze: axes {tuple(axes)} of shape {x.shape} must have length 1")
    return reshape(x, tuple(length for axis, length in enumerate(x.shape) if axis not in found))


def concat(parts: Sequence[Value], axis: int) -> Value:
    if not parts:
        raise ArgumentError("concat: needs at least one tensor")
    axis = check_axis("concat", axis, parts[0].shape)
    return parts[0] if len(parts) == 1 else Concat(axis)(*parts)


def stack(parts: Sequence[Value], axis: int) -> Value:
    shapes = list(dict.fromkeys(part.shape for part in parts))
    if len(shapes) != 1:
        raise ShapeError(f"stack: needs one or more tensors of one shape, not shapes {shapes}")
    shape = expand_dims(parts[0], (axis,)).shape
    return concat([Reshape(shape)(part) for part in parts], axis)


def split_at(x: Value, cuts: Sequence[int], axis: int) -> tuple[Value, ...]:
    """Cut `axis` before each of the rising positions `cuts`."""
    axis = check_axis("split", axis, x.shape)
    lengths = tuple(stop - start for start, stop in itertools.pairwise([0, *cuts, x.shape[axis]]))
    if min(lengths) < 0:
        raise ArgumentError(f"split: positions {list(cuts)} must rise from 0 to at most {x.shape[axis]}")
    return Split(axis, lengths)(x)


def repeat(x: Value, count: int, axis: int) -> Value:
    """Each element `count` times in a row."""
    axis = check_axis("repeat", axis, x.shape)
    length = x.shape[axis]
    copies = broadcast_to(
        reshape(x, replace_axis(x.shape, axis, length, 1)), replace_axis(x.shape, axis, length, count)
    )
    return reshape(copies, replace_axis(x.shape, axis, length * count))


def tile(x: Value, counts: Shape) -> Value:
    """The whole of `x`, so many times along each axis. The shorter of the two gains leading ones."""
    ndim = max(x.ndim, len(counts))
    pairs = list(zip((1,) * (ndim - len(counts)) + counts, (1,) * (ndim - x.ndim) + x.shape, strict=True))
    single = tuple(n for count, length in pairs for n in ((length,) if count == 1 else (1, length)))
    copies = tuple(n for count, length in pairs for n in ((length,) if count == 1 else (count, length)))
    return reshape(broadcast_to(reshape(x, single), copies), tuple(map(math.prod, pairs)))


def roll(x: Value, shift: int, axis: int) -> Value:
    """Move elements `shift` places on; those that leave at one end come in at the other."""
    axis = check_axis("roll", axis, x.shape)
    length = x.shape[axis]
    if not length or not shift % length:
        return x
    return Concat(axis)(*Split(axis, (-shift % length, shift % length))(x)[::-1])


def _diagonal_positions(rows: int, columns: int, offset: int) -> range:
    """Where a diagonal lies in a flattened matrix."""
    count = min(rows, columns - offset) if offset >= 0 else min(rows + offset, columns)
    start = offset if offset >= 0 else -offset * columns
    return range(start, start + count * (columns + 1), columns + 1) if count > 0 else range(0)


@exported_whole
def diagonal(x: Value, offset: int) -> Value:
    """The elements of a matrix that lie `offset` places above its main diagonal."""
    rows, columns = x.shape
    return Slice((_diagonal_positions(rows, columns, offset),))(reshape(x, (x.size,)))


def with_diagonal(entries: Value, rows: int, columns: int, offset: int) -> Value:
    """A matrix of zeros with `entries`, or one repeated entry, on a diagonal."""
    places = _diagonal_positions(rows, columns, offset)
    flat = UpdateSlice((places,))(
        full((rows * columns,), 0, entries.dtype), broadcast_to(entries, (len(places),))
    )
    return reshape(flat, (rows, columns))
