"""Making, reshaping, cutting and joining tensors."""

import math
from typing import Any

import numpy as np

from ....core import dtypes
from ....core.errors import ArgumentError, ShapeError
from ....core.shapes import broadcast_shapes, check_axis, replace_axis
from ....core.values import Array, Tracer, Value
from ....ops import rearrange
from ....ops.padding import EdgePad
from ....prims.broadcast import broadcast_to
from ....prims.elementwise import add, equal, less_equal, mul, sub, where
from ....prims.gather import Iota, positions
from ....prims.pointwise import cast, widen
from ....prims.shape import permute, reshape
from ....prims.slicing import Slice, Split, UpdateSlice, pad, slice_axis
from ..tensors import dtype_of
from .indexing import take_along
from .table import Integers, choose, integers, number, operator


@operator("Constant")
def _constant(
    *,
    value: Array | None = None,
    sparse_value: Array | None = None,
    value_float: Any = None,
    value_floats: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
) -> Array:
    forms = (
        (value, None),
        (sparse_value, None),
        (value_float, dtypes.float32),
        (value_floats, dtypes.float32),
        (value_int, dtypes.int64),
        (value_ints, dtypes.int64),
    )
    for given, dtype in forms:
        if given is not None:
            return np.asarray(given, dtype)
    raise ArgumentError("it has no value")


@operator("ConstantOfShape")
def _constant_of_shape(shape: Value, *, value: Array | None = None) -> Value:
    return broadcast_to(np.zeros((), dtypes.float32) if value is None else value.reshape(()), integers(shape))


@operator("Shape")
def _shape(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return np.array(x.shape[start:end], dtypes.int64)


@operator("Size")
def _size(x: Value) -> Value:
    return np.array(x.size, dtypes.int64)


@operator("Range")
def _range(start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    count = max(0, math.ceil((number(limit) - number(start)) / number(delta)))
    first, step = widen(reshape(start, ())), widen(reshape(delta, ()))
    return cast(add(mul(Iota(count, first.dtype)(), step), first), start.dtype)


@operator("EyeLike")
def _eye_like(x: Value, *, dtype: int = 0, k: int = 0) -> Value:
    on_diagonal = equal(add(positions(x.shape, 0), k), positions(x.shape, 1))
    return cast(on_diagonal, dtype_of(dtype) if dtype else x.dtype)


@operator("Trilu")
def _triangle(x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    matrix = x.shape[-2:]
    above = sub(positions(matrix, 1, dtypes.int64), positions(matrix, 0, dtypes.int64))
    offset = 0 if k is None else reshape(k, ())
    return where(less_equal(offset, above) if upper else less_equal(above, offset), x, 0)


@operator("Reshape")
def _reshape(x: Value, shape: Integers, *, allowzero: int = 0) -> Value:
    target = tuple(n if n or allowzero else x.shape[axis] for axis, n in enumerate(integers(shape)))
    return reshape(x, rearrange.reshaper(x.shape, target).shape)


@operator("Flatten")
def _flatten(x: Value, *, axis: int = 1) -> Value:
    if abs(axis) > x.ndim:
        check_axis("flatten", axis, x.shape)
    return reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@operator("Squeeze")
def _squeeze(x: Value, axes: Integers | None = None) -> Value:
    return rearrange.squeeze(x, None if axes is None else integers(axes))


@operator("Unsqueeze")
def _unsqueeze(x: Value, axes: Integers) -> Value:
    return rearrange.expand_dims(x, integers(axes))


@operator("Transpose")
def _transpose(x: Value, *, perm: tuple[int, ...] | None = None) -> Value:
    return permute(x, tuple(reversed(range(x.ndim))) if perm is None else perm)


@operator("Expand")
def _expand(x: Value, shape: Value) -> Value:
    return broadcast_to(x, broadcast_shapes("expand", x.shape, integers(shape)))


@operator("Tile")
def _tile(x: Value, repeats: Value) -> Value:
    return rearrange.tile(x, integers(repeats))


@operator("Concat")
def _concat(*parts: Value, axis: int = 1) -> Value:
    return rearrange.concat(parts, axis)


@operator("Split")
def split(
    x: Value, split: Integers | None = None, *, axis: int = 0, num_outputs: int = 0, outputs: int
) -> tuple[Value, ...]:
    axis = check_axis("split", axis, x.shape)
    lengths, total = integers(split), x.shape[axis]
    if not lengths:
        if num_outputs not in (0, outputs):
            raise ArgumentError(f"num_outputs is {num_outputs}, but there are {outputs} outputs")
        part = -(-total // outputs)
        lengths = tuple(max(0, min(part, total - part * index)) for index in range(outputs))
    return Split(axis, lengths)(x)


@operator("Slice")
def _slice(
    x: Value, starts: Integers, ends: Integers, axes: Integers | None = None, steps: Integers | None = None
) -> Value:
    firsts = integers(starts)
    region = list(map(range, x.shape))
    listed, strides = integers(axes) or range(len(firsts)), integers(steps) or (1,) * len(firsts)
    for axis, start, end, step in zip(listed, firsts, integers(ends), strides, strict=True):
        axis = check_axis("slice", axis, x.shape)
        # Unlike in Python, a start before the beginning still takes the first element when going backwards.
        picked = region[axis][max(start, -x.shape[axis]) : end : step]
        region[axis] = picked if len(picked) > 1 else range(picked[0], picked[0] + 1) if picked else range(0)
    return Slice(tuple(region))(x)


def _pad_with(x: Value, widths: tuple[tuple[int, int], ...], fill: Value | float) -> Value:
    if not isinstance(fill, Tracer):
        return pad(x, widths, number(fill))
    shape = tuple(n + sum(pair) for n, pair in zip(x.shape, widths, strict=True))
    inside = tuple(range(before, before + n) for n, (before, _) in zip(x.shape, widths, strict=True))
    return UpdateSlice(inside)(broadcast_to(reshape(fill, ()), shape), x)


@operator("Pad")
def _pad(
    x: Value,
    pads: Integers,
    value: Value | float | None = None,
    axes: Value | None = None,
    *,
    mode: str = "constant",
) -> Value:
    amounts = integers(pads)
    listed = range(x.ndim) if axes is None else [check_axis("pad", axis, x.shape) for axis in integers(axes)]
    if len(amounts) != 2 * len(listed):
        raise ShapeError(f"{len(listed)} axes need {2 * len(listed)} pads, not {amounts}")
    pairs = [(0, 0)] * x.ndim
    for axis, before, after in zip(listed, amounts, amounts[len(listed) :], strict=False):
        if min(before, after) < 0:
            kept = range(x.shape[axis])[max(-before, 0) : max(0, x.shape[axis] + min(after, 0))]
            # What is cut beyond the data comes out of the padding at the other end.
            added = x.shape[axis] + before + after - len(kept)
            if added < 0:
                raise ShapeError(f"pads {amounts} remove more than there is")
            x = slice_axis(x, axis, kept or range(0))
            before, after = (added, 0) if before > 0 else (0, added)
        pairs[axis] = before, after
    widths = tuple(pairs)
    choose("mode", mode, dict.fromkeys(("constant", "edge", "reflect", "wrap")))
    if not any(map(any, widths)):
        return x
    if mode == "constant":
        return _pad_with(x, widths, 0 if value is None else value)
    if mode != "wrap" and all(max(pair) < n for pair, n in zip(widths, x.shape, strict=True)):
        return EdgePad(widths, mode == "reflect")(x)
    how: Any = mode
    for axis, pair in enumerate(widths):
        if any(pair):
            x = take_along(x, np.pad(np.arange(x.shape[axis]), pair, how), axis)
    return x


@operator("DepthToSpace")
def _depth_to_space(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    batch, channels, height, width = x.shape
    depth, block = channels // blocksize**2, (blocksize, blocksize)
    forms = {"DCR": ((*block, depth), (0, 3, 4, 1, 5, 2)), "CRD": ((depth, *block), (0, 1, 4, 2, 5, 3))}
    parts, order = choose("mode", mode, forms)
    moved = permute(reshape(x, (batch, *parts, height, width)), order)
    return reshape(moved, (batch, depth, height * blocksize, width * blocksize))


@operator("SpaceToDepth")
def _space_to_depth(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    batch, channels, height, width = x.shape
    rows, columns = height // blocksize, width // blocksize
    order = choose("mode", mode, {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)})
    moved = permute(reshape(x, (batch, channels, rows, blocksize, columns, blocksize)), order)
    return reshape(moved, (batch, channels * blocksize**2, rows, columns))


@operator("SplitToSequence")
def _split_to_sequence(
    x: Value, split: Value | None = None, *, axis: int = 0, keepdims: int = 1
) -> list[Value]:
    axis = check_axis("split", axis, x.shape)
    if split is not None and split.ndim:
        return list(Split(axis, integers(split))(x))
    step = 1 if split is None else number(split)
    parts = list(rearrange.split_at(x, range(step, x.shape[axis], step), axis)) if x.shape[axis] else []
    return (
        parts if keepdims or split is not None else [reshape(p, replace_axis(p.shape, axis)) for p in parts]
    )
