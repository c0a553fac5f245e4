"""Operators that read or write at positions given by an input, which may have any dtype."""

import math
from typing import Literal

from ..core import dtypes
from ..core.dtypes import DType, float32
from ..core.errors import BoundsError, DTypeError, ShapeError
from ..core.shapes import check_axis, replace_axis
from ..core.values import Shape, Value, scalar
from ..ops import indexing
from ..ops.arithmetic import clip
from ..ops.rearrange import stack
from ..prims import elementwise as e
from ..prims.broadcast import broadcast_to, full
from ..prims.gather import CheckRange, Iota, gather, positions, scatter_add, scatter_set
from ..prims.pointwise import cast
from ..prims.shape import reshape
from .arithmetic import truth
from .rearranging import at_least_1d
from .table import Attributes, Shapes, define, from_data, operator, same_shapes


def as_indices(x: Value) -> Value:
    return x if x.dtype == dtypes.int64 else cast(x, dtypes.int32)


def bounded(indices: Value, length: int, mode: str = "clip") -> Value:
    """Integer `indices` within `length`, by "clip" or "wrap". With "raise", reading checks them."""
    if not length and indices.size:
        raise BoundsError("cannot take elements from an empty axis")
    whole = as_indices(indices)
    if mode == "clip":
        return clip(whole, scalar(0, whole.dtype), scalar(length - 1, whole.dtype))
    return e.mod(whole, length) if mode == "wrap" else whole


@operator("take _npi_take")
def take(
    a: Value, indices: Value, *, axis: int = 0, mode: Literal["clip", "raise", "wrap"] = "clip"
) -> Value:
    axis = check_axis("take", axis, a.shape)
    found = bounded(indices, a.shape[axis], mode)
    return indexing.take(a, [slice(None)] * axis + [found]) if axis else gather(a, found)


def _embedding(
    data: Value,
    weight: Value,
    *,
    input_dim: int,
    output_dim: int,
    dtype: DType = float32,
    sparse_grad: bool = False,
) -> Value:
    if weight.shape != (input_dim, output_dim):
        raise ShapeError(f"the weight must have shape {input_dim, output_dim}, not {weight.shape}")
    return gather(weight, bounded(data, input_dim))


for _names in "Embedding _sparse_Embedding _npx_embedding", "_contrib_SparseEmbedding":
    define(
        _names,
        _embedding,
        shapes=lambda a, shapes: {"weight": (a["input_dim"], a["output_dim"])},
        dtypes=lambda a, first: {"weight": a["dtype"]},
    )


def _pick_shapes(a: Attributes, shapes: Shapes) -> dict[str, Shape]:
    if shapes[0] is None or shapes[1] is not None or a["axis"] is None:
        return {}
    return {
        "index": replace_axis(shapes[0], check_axis("pick", a["axis"], shapes[0]), *[1] * a["keepdims"])
        or (1,)
    }


@operator("pick choose_element_0index _npx_pick", shapes=_pick_shapes)
def pick(
    data: Value,
    index: Value,
    *,
    axis: int | None = -1,
    keepdims: bool = False,
    mode: Literal["clip", "wrap"] = "clip",
) -> Value:
    if axis is None:
        data, axis = reshape(data, (data.size,)), 0
    axis = check_axis("pick", axis, data.shape)
    kept, dropped = replace_axis(data.shape, axis, 1), replace_axis(data.shape, axis)
    if index.size != math.prod(dropped):
        raise ShapeError(
            f"shape {data.shape} along axis {axis} needs an index of {dropped}, not {index.shape}"
        )
    found = gather(data, *indexing.along_axis(reshape(bounded(index, data.shape[axis], mode), kept), axis))
    return found if keepdims else reshape(found, dropped or (1,))


@operator("batch_take")
def batch_take(a: Value, indices: Value) -> Value:
    rows = reshape(a, (math.prod(a.shape[:-1]), a.shape[-1]))
    return reshape(pick(rows, indices), indices.shape)


@operator("fill_element_0index")
def fill_elements(lhs: Value, mhs: Value, rhs: Value) -> Value:
    return scatter_set(lhs, mhs, Iota(lhs.shape[0])(), as_indices(rhs))


@operator("one_hot _npx_one_hot")
def one_hot(
    indices: Value, *, depth: int, on_value: float = 1.0, off_value: float = 0.0, dtype: DType = float32
) -> Value:
    labels = reshape(as_indices(indices), (*indices.shape, 1))
    return e.where(
        e.equal(labels, Iota(depth, labels.dtype)()), scalar(on_value, dtype), scalar(off_value, dtype)
    )


def _rows(indices: Value) -> list[Value]:
    """The first axis of `indices` counts the axes that they refer to."""
    if not indices.ndim:
        raise ShapeError("the indices need at least one axis")
    whole = as_indices(indices)
    return [indexing.take(whole, (axis,)) for axis in range(indices.shape[0])]


@operator("gather_nd _npx_gather_nd _npi_gather_nd")
def gather_nd(data: Value, indices: Value) -> Value:
    return at_least_1d(gather(data, *_rows(indices)))


@operator("_scatter_set_nd")
def set_nd(lhs: Value, rhs: Value, indices: Value, *, shape: Shape) -> Value:
    picked = indices.shape[1:] + lhs.shape[indices.shape[0] :]
    return scatter_set(lhs, rhs if picked else reshape(rhs, ()), *_rows(indices))


@operator("scatter_nd")
def scatter_nd(data: Value, indices: Value, *, shape: Shape) -> Value:
    return set_nd(full(shape, 0, data.dtype), data, indices, shape=shape)


@operator("_contrib_index_copy")
def index_copy(old_tensor: Value, index_vector: Value, new_tensor: Value) -> Value:
    return scatter_set(old_tensor, new_tensor, as_indices(index_vector))


@operator("where _sparse_where", shapes=lambda a, shapes: same_shapes("x", "y")(a, shapes[1:]))
def where(condition: Value, x: Value, y: Value) -> Value:
    if x.shape != y.shape or condition.shape not in (x.shape, x.shape[:1]):
        raise ShapeError(
            f"a condition of shape {condition.shape} cannot choose between {x.shape} and {y.shape}"
        )
    return e.where(reshape(truth(condition), condition.shape + (1,) * (x.ndim - condition.ndim)), x, y)


@operator("_contrib_boolean_mask _npi_boolean_mask", eager_only=True)
def boolean_mask(data: Value, index: Value, *, axis: int = 0) -> Value:
    return indexing.take(data, [slice(None)] * check_axis("boolean_mask", axis, data.shape) + [truth(index)])


@operator("_sparse_retain")
def retain(data: Value, indices: Value) -> Value:
    rows = as_indices(indices)
    return scatter_set(full(data.shape, 0, data.dtype), gather(data, rows), rows)


@operator("_ravel_multi_index ravel_multi_index")
def ravel_multi_index(data: Value, *, shape: Shape) -> Value:
    rows = _rows(cast(data, dtypes.int64))
    if len(rows) != len(shape):
        raise ShapeError(f"indices of shape {data.shape} do not fit shape {shape}")
    flat = rows[0]
    for row, length in zip(rows[1:], shape[1:], strict=True):
        flat = e.add(e.mul(flat, length), row)
    return cast(flat, data.dtype)


@operator("_unravel_index unravel_index")
def unravel_index(data: Value, *, shape: Shape) -> Value:
    rest, rows = cast(data, dtypes.int64), []
    for length in shape[:0:-1]:
        rows.append(e.mod(rest, length))
        rest = e.floor_div(rest, length)
    return cast(stack([rest, *rows[::-1]], 0), data.dtype)


@operator("_contrib_count_sketch", shapes=from_data(lambda a, shape: dict.fromkeys("hs", (1, shape[-1]))))
def count_sketch(data: Value, h: Value, s: Value, *, out_dim: int, processing_batch_size: int = 32) -> Value:
    rows, width = math.prod(data.shape[:-1]), data.shape[-1]
    signed = e.mul(reshape(data, (rows, width)), reshape(s, (width,)))
    places = positions((rows, width), 0), reshape(as_indices(h), (1, width))
    return reshape(
        scatter_add(full((rows, out_dim), 0, data.dtype), signed, *places), (*data.shape[:-1], out_dim)
    )


def _sequence_inputs(attributes: Attributes) -> tuple[str, ...]:
    return ("data", "sequence_length") if attributes["use_sequence_length"] else ("data",)


_SEQUENCES = {
    "inputs": _sequence_inputs,
    "shapes": from_data(lambda a, shape: {"sequence_length": (shape[1 - a["axis"]],)}),
}


def _steps_and_lengths(data: Value, lengths: Value | None, axis: int) -> tuple[Value, Value]:
    """Each step's number and its sequence's length, which broadcast against the first two axes."""
    if axis not in (0, 1) or data.ndim < 2:
        raise ShapeError(f"time must be axis 0 or 1 of two or more, not axis {axis} of shape {data.shape}")
    shape = replace_axis(data.shape[:2], axis, 1)
    if lengths is None:
        return positions(data.shape[:2], axis), full(shape, data.shape[axis], dtypes.int32)
    if lengths.shape != (data.shape[1 - axis],):
        raise ShapeError(f"shape {data.shape} has {data.shape[1 - axis]} sequences, not {lengths.shape}")
    if lengths.dtype == dtypes.bool_:
        raise DTypeError("lengths must be numbers, not booleans")
    return positions(data.shape[:2], axis), reshape(cast(lengths, dtypes.int32), shape)


@operator("SequenceMask _npx_sequence_mask", **_SEQUENCES)
def sequence_mask(
    data: Value,
    sequence_length: Value | None = None,
    *,
    use_sequence_length: bool = False,
    value: float = 0.0,
    axis: int = 0,
) -> Value:
    if sequence_length is None:
        return data
    inside = e.less(*_steps_and_lengths(data, sequence_length, axis))
    return e.where(reshape(inside, inside.shape + (1,) * (data.ndim - 2)), data, scalar(value, data.dtype))


@operator("SequenceLast", **_SEQUENCES)
def sequence_last(
    data: Value, sequence_length: Value | None = None, *, use_sequence_length: bool = False, axis: int = 0
) -> Value:
    _, lengths = _steps_and_lengths(data, sequence_length, axis)
    last = CheckRange(data.shape[axis], "SequenceLast: the last step")(e.sub(lengths, 1))
    return reshape(gather(data, *indexing.along_axis(last, axis)), replace_axis(data.shape, axis))


@operator("SequenceReverse", **_SEQUENCES)
def sequence_reverse(
    data: Value, sequence_length: Value | None = None, *, use_sequence_length: bool = False, axis: int = 0
) -> Value:
    steps, lengths = _steps_and_lengths(data, sequence_length, axis)
    if sequence_length is None:
        return indexing.take(data, [slice(None)] * axis + [slice(None, None, -1)])
    source = e.where(e.less(steps, lengths), e.sub(e.sub(lengths, 1), steps), steps)
    return gather(data, *indexing.along_axis(broadcast_to(source, data.shape[:2]), axis))
