"""Operators that move elements without changing them."""

import functools
import itertools
import math
from collections.abc import Mapping
from typing import Literal

from ..core.errors import ArgumentError, ShapeError
from ..core.shapes import check_axes, check_axis, replace_axis
from ..core.values import Shape, Value, scalar
from ..ops import rearrange
from ..ops.padding import EdgePad
from ..prims import slicing
from ..prims.broadcast import broadcast_to, full
from ..prims.shape import move_axis, permute, reshape
from ..prims.slicing import Region, Slice, UpdateSlice
from .attributes import Bounds
from .table import Attributes, Shapes, numbered, operator, same_shapes


def at_least_1d(x: Value) -> Value:
    """Outside NumPy mode there are no scalars."""
    return x if x.shape else reshape(x, (1,))


@functools.lru_cache(maxsize=4096)
def resolve_shape(shape: Shape, codes: Shape, reverse: bool = False) -> Shape:
    """0 keeps a length, -1 infers one, -2 keeps the rest, -3 merges two, and -4 splits one as follows."""
    source, wanted = (shape[::-1], codes[::-1]) if reverse else (shape, codes)
    fault = ShapeError(f"cannot reshape an array of shape {shape} to {codes}")
    found: list[int] = []
    at, remaining = 0, iter(wanted)
    try:
        for code in remaining:
            if code == -2:
                found += source[at:]
                at = len(source)
                continue
            if code == -3:
                found.append(source[at] * source[at + 1])
                at += 1
            elif code == -4:
                first, second = next(remaining), next(remaining)
                first = source[at] // second if first == -1 else first
                second = source[at] // first if second == -1 else second
                if first * second != source[at] or first < 0:
                    raise fault
                found += first, second
            else:
                found.append(code or source[at])
            at += 1
        if found.count(-1) == 1:
            found[found.index(-1)] = math.prod(shape) // -math.prod(found)
    except (IndexError, StopIteration, ZeroDivisionError):
        raise fault from None
    if min(found, default=0) < 0 or math.prod(found) != math.prod(shape):
        raise fault
    return tuple(found[::-1] if reverse else found)


@operator("Reshape reshape")
def reshape_by_codes(
    data: Value,
    *,
    shape: Shape = (),
    reverse: bool = False,
    target_shape: Shape = (),
    keep_highest: bool = False,
) -> Value:
    if not shape:
        if not target_shape:
            raise ArgumentError("the argument shape is required")
        shape = tuple(0 if keep_highest and not axis else n or -1 for axis, n in enumerate(target_shape))
    return reshape(data, resolve_shape(data.shape, shape, reverse))


@operator("reshape_like _npx_reshape_like")
def reshape_like(
    lhs: Value,
    rhs: Value,
    *,
    lhs_begin: int | None = None,
    lhs_end: int | None = None,
    rhs_begin: int | None = None,
    rhs_end: int | None = None,
) -> Value:
    shape = list(lhs.shape)
    shape[lhs_begin:lhs_end] = rhs.shape[rhs_begin:rhs_end]
    return reshape(lhs, tuple(shape))


@operator("Flatten flatten _npx_batch_flatten")
def flatten(data: Value) -> Value:
    return reshape(data, (*(data.shape[:1] or (1,)), math.prod(data.shape[1:])))


@operator("transpose")
def transpose(data: Value, *, axes: Shape = ()) -> Value:
    return rearrange.permuter(data.ndim, axes or tuple(range(data.ndim))[::-1])(data)


@operator("SwapAxis swapaxes _npi_swapaxes")
def swap_axes(data: Value, *, dim1: int = 0, dim2: int = 0) -> Value:
    return rearrange.swap_axes(data, dim1, dim2)


@operator("expand_dims _npi_expand_dims")
def expand_dims(data: Value, *, axis: int) -> Value:
    return rearrange.expand_dims(data, (axis,))


@operator("squeeze")
def squeeze(data: Value, *, axis: Shape | None = None) -> Value:
    return at_least_1d(rearrange.squeeze(data, axis))


def _joined_shapes(attributes: Attributes, shapes: Shapes) -> Mapping[str, Shape]:
    """Lengths of 0 are unknown, and off the joined axis they follow from the other inputs."""
    known = [shape for shape in shapes if shape is not None]
    if len(set(map(len, known))) > 1:
        return {}
    merged, axis = (
        tuple(map(max, zip(*known, strict=True))),
        check_axis("Concat", attributes["dim"], known[0]),
    )
    return {
        f"arg{index}": replace_axis(merged, axis, shape[axis])
        for index, shape in enumerate(shapes)
        if shape is not None and 0 in shape
    }


@operator("Concat concat _sparse_concat", shapes=_joined_shapes)
@operator("_rnn_param_concat _npi_rnn_param_concat")
def concat(*data: Value, num_args: int = 0, dim: int = 1) -> Value:
    return rearrange.concat(data, dim)


@operator("stack _npi_stack", shapes=same_shapes())
def stack(*data: Value, axis: int = 0, num_args: int = 0) -> Value:
    return rearrange.stack(data, axis)


def _parts(data: Value, cuts: Shape, axis: int, squeeze_axis: bool) -> tuple[Value, ...]:
    parts = rearrange.split_at(data, cuts, axis)
    return tuple(rearrange.squeeze(part, (axis,)) for part in parts) if squeeze_axis else parts


@operator("SliceChannel split", outputs=lambda a: numbered(a["num_outputs"]))
def split(data: Value, *, num_outputs: int, axis: int = 1, squeeze_axis: bool = False) -> tuple[Value, ...]:
    length = data.shape[check_axis("split", axis, data.shape)]
    if num_outputs < 1 or length % num_outputs:
        raise ShapeError(f"axis {axis} of shape {data.shape} cannot be split into {num_outputs} equal parts")
    return _parts(data, tuple(i * length // num_outputs for i in range(1, num_outputs)), axis, squeeze_axis)


@operator("_split_v2 _npi_split", outputs=lambda a: a["sections"] or len(a["indices"]))
def split_at(
    data: Value, *, indices: Shape = (), axis: int = 1, squeeze_axis: bool = False, sections: int = 0
) -> tuple[Value, ...]:
    """`indices` holds where each part begins, so the first is 0."""
    if sections:
        return split(data, num_outputs=sections, axis=axis, squeeze_axis=squeeze_axis)
    length = data.shape[check_axis("split", axis, data.shape)]
    cuts = tuple(slice(cut).indices(length)[1] for cut in indices[1:])
    return _parts(data, cuts, axis, squeeze_axis)


@functools.lru_cache(maxsize=4096)
def _region(shape: Shape, begin: Bounds, end: Bounds, step: Bounds) -> Region:
    if len(begin) != len(end) or len(begin) > len(shape) or len(step) not in (0, len(begin)) or 0 in step:
        raise ShapeError(f"begin {begin}, end {end} and step {step} do not fit shape {shape}")
    return tuple(range(n)[slice(*bounds)] for n, *bounds in itertools.zip_longest(shape, begin, end, step))


@operator("slice crop _sparse_slice _npx_slice _npi_slice")
def slice_region(data: Value, *, begin: Bounds, end: Bounds, step: Bounds = ()) -> Value:
    return Slice(_region(data.shape, begin, end, step))(data)


@operator("_slice_assign _crop_assign")
def assign_region(lhs: Value, rhs: Value, *, begin: Bounds, end: Bounds, step: Bounds = ()) -> Value:
    return UpdateSlice(_region(lhs.shape, begin, end, step))(lhs, rhs)


@operator("_slice_assign_scalar _crop_assign_scalar")
def fill_region(data: Value, *, scalar: float = 0.0, begin: Bounds, end: Bounds, step: Bounds = ()) -> Value:
    region = _region(data.shape, begin, end, step)
    return UpdateSlice(region)(data, full(tuple(map(len, region)), scalar, data.dtype))


@operator("slice_axis")
def slice_axis(data: Value, *, axis: int, begin: int, end: int | None) -> Value:
    axis = check_axis("slice_axis", axis, data.shape)
    length = data.shape[axis]
    start, stop = (at + length if at < 0 else at for at in (begin, length if end is None else end))
    if length and not 0 <= start < stop <= length:
        raise ShapeError(f"begin {begin} and end {end} do not fit axis {axis} of shape {data.shape}")
    return slicing.slice_axis(data, axis, range(length)[start:stop])


@operator("slice_like")
def slice_like(data: Value, shape_like: Value, *, axes: Shape = ()) -> Value:
    lengths = list(data.shape)
    for given in axes or range(max(data.ndim, shape_like.ndim)):
        axis = check_axis("slice_like", given, data.shape)
        lengths[axis] = shape_like.shape[check_axis("slice_like", axis, shape_like.shape)]
        if lengths[axis] > data.shape[axis]:
            raise ShapeError(f"shape {data.shape} is shorter than {shape_like.shape} along axis {axis}")
    return Slice(tuple(map(range, lengths)))(data)


@operator("Crop", inputs=lambda a: ("data", "crop_like")[: a["num_args"]])
def crop(
    *data: Value, num_args: int = 1, offset: Shape = (0, 0), h_w: Shape = (0, 0), center_crop: bool = False
) -> Value:
    shape, size = data[0].shape, data[1].shape[2:] if len(data) > 1 else h_w
    if center_crop:
        offset = tuple((have - want) // 2 for have, want in zip(shape[2:], size, strict=False))
    spans = [range(start, start + n) for start, n in zip(offset, size, strict=False)]
    fits = all(0 <= span.start < span.stop <= n for span, n in zip(spans, shape[2:], strict=False))
    if len(shape) != 4 or len(spans) != 2 or not fits:
        raise ShapeError(f"cannot crop size {size} at {offset} from shape {shape}")
    return Slice((range(shape[0]), range(shape[1]), *spans))(data[0])


@operator("reverse flip")
def reverse(data: Value, *, axis: Shape) -> Value:
    axes = check_axes("reverse", axis, data.shape)
    return Slice(tuple(range(n)[:: -1 if at in axes else 1] for at, n in enumerate(data.shape)))(data)


@operator("repeat _np_repeat")
def repeat(data: Value, *, repeats: int, axis: int | None = None) -> Value:
    return rearrange.repeat(reshape(data, (data.size,)) if axis is None else data, repeats, axis or 0)


@operator("tile _npi_tile")
def tile(data: Value, *, reps: Shape) -> Value:
    return rearrange.tile(data, reps)


@operator("broadcast_to")
def broadcast(data: Value, *, shape: Shape = ()) -> Value:
    if len(shape) != data.ndim:
        raise ShapeError(f"shape {data.shape} cannot be broadcast to {shape}, which has another rank")
    return broadcast_to(data, tuple(want or have for want, have in zip(shape, data.shape, strict=True)))


@operator("broadcast_axis broadcast_axes")
def broadcast_axis(data: Value, *, axis: Shape = (), size: Shape = ()) -> Value:
    if len(axis) != len(size):
        raise ArgumentError(f"axis {axis} and size {size} must have the same length")
    lengths = {check_axis("broadcast_axis", at, data.shape): n for at, n in zip(axis, size, strict=True)}
    return broadcast_to(data, tuple(lengths.get(at, n) for at, n in enumerate(data.shape)))


@operator("broadcast_like _npx_broadcast_like")
def broadcast_like(
    lhs: Value, rhs: Value, *, lhs_axes: Shape | None = None, rhs_axes: Shape | None = None
) -> Value:
    if lhs_axes is None and rhs_axes is None:
        return broadcast(lhs, shape=rhs.shape)
    size = tuple(rhs.shape[check_axis("broadcast_like", axis, rhs.shape)] for axis in rhs_axes or ())
    return broadcast_axis(lhs, axis=lhs_axes or (), size=size)


@operator("Pad pad")
def pad(
    data: Value,
    *,
    mode: Literal["constant", "edge", "reflect"],
    pad_width: Shape,
    constant_value: float = 0.0,
) -> Value:
    if len(pad_width) != 2 * data.ndim or min(pad_width, default=0) < 0:
        raise ShapeError(f"pad_width {pad_width} must hold two widths for each axis of shape {data.shape}")
    widths = tuple(zip(pad_width[::2], pad_width[1::2], strict=True))
    if mode == "constant":
        return slicing.pad(data, widths, constant_value)
    return EdgePad(widths, mode == "reflect")(data)


@operator("depth_to_space")
def depth_to_space(data: Value, *, block_size: int) -> Value:
    if data.ndim != 4 or block_size < 1 or data.shape[1] % block_size**2:
        raise ShapeError(f"the channels of shape {data.shape} cannot form blocks of size {block_size}")
    (batch, channels, height, width), size = data.shape, block_size
    blocks = reshape(data, (batch, size, size, channels // size**2, height, width))
    return reshape(
        permute(blocks, (0, 3, 4, 1, 5, 2)), (batch, channels // size**2, height * size, width * size)
    )


@operator("space_to_depth")
def space_to_depth(data: Value, *, block_size: int) -> Value:
    if data.ndim != 4 or block_size < 1 or data.shape[2] % block_size or data.shape[3] % block_size:
        raise ShapeError(f"the pixels of shape {data.shape} cannot form blocks of size {block_size}")
    (batch, channels, height, width), size = data.shape, block_size
    blocks = reshape(data, (batch, channels, height // size, size, width // size, size))
    return reshape(
        permute(blocks, (0, 3, 5, 1, 2, 4)), (batch, channels * size**2, height // size, width // size)
    )


def _diagonal_places(rows: int, columns: int, offset: int) -> range:
    count = max(min(rows, columns - offset) if offset >= 0 else min(rows + offset, columns), 0)
    start = offset if offset >= 0 else -offset * columns
    return range(start, start + count * (columns + 1), columns + 1) if count else range(0)


def diagonals(x: Value, offset: int) -> Value:
    """One diagonal of each matrix in the last two axes."""
    *batch, rows, columns = x.shape
    flat = reshape(x, (*batch, rows * columns))
    return slicing.slice_axis(flat, len(batch), _diagonal_places(rows, columns, offset))


def diagonal_matrices(entries: Value, offset: int) -> Value:
    """Square matrices of zeros, with the last axis of `entries` on a diagonal."""
    batch, size = entries.shape[:-1], entries.shape[-1] + abs(offset)
    blank = broadcast_to(scalar(0, entries.dtype), (*batch, size * size))
    region = slicing.along(blank.shape, len(batch), _diagonal_places(size, size, offset))
    return reshape(UpdateSlice(region)(blank, entries), (*batch, size, size))


@operator("diag")
def diag(data: Value, *, k: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    if data.ndim == 1:
        return diagonal_matrices(data, k)
    check_axes("diag", (axis1, axis2), data.shape)
    first, second, last = axis1 % data.ndim, axis2 % data.ndim, data.ndim - 1
    return diagonals(move_axis(move_axis(data, first, last), second - (second > first), last), k)
