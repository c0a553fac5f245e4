"""Operators that hold, make or rearrange elements."""

import numpy as np

from ....core import dtypes
from ....core.errors import ShapeError
from ....core.shapes import check_axis
from ....core.values import Value, scalar
from ....ops import rearrange
from ....ops.padding import EdgePad
from ....prims import elementwise as ew
from ....prims.broadcast import broadcast_to, full
from ....prims.gather import Iota
from ....prims.pointwise import cast
from ....prims.shape import permute, reshape
from ....prims.slicing import Split, pad
from ..program import CONSTANT, INPUT, PARAMETER, Operator, StoredType
from ..schema import MAX_RANK, NO_AXIS
from .table import MANY, integer, integers, operator, with_rank

_HOLDERS = "MultipleDeviceTensorHolder MultipleDeviceTensorWithFormatHolder"
_SINGLE = f"{CONSTANT} {PARAMETER} SharedDeviceTensorWithFormat VolatileSharedDeviceTensor"
HOLDS_TENSORS = frozenset(f"{INPUT} {_HOLDERS} {_SINGLE}".split())


@operator(INPUT, INPUT, 0)
@operator(_SINGLE, None, 0)
@operator(_HOLDERS, None, 0, outputs=lambda op: len(op.tensors))
def _stored(op: Operator) -> list[Value | None]:
    return [tensor.data for tensor in op.tensors]


@operator("Identity Copy MarkDynamicVar MarkNoBroadcastElemwise", "Empty", moves=True)
def _unchanged(op: Operator, x: Value) -> Value:
    return x


@operator("GetVarShape", "OptionalAxisV1", (1, MANY))
def _shape(op: Operator, *args: Value) -> Value:
    shape = np.broadcast_shapes(*[arg.shape for arg in args])
    if op["axis"] != NO_AXIS:
        shape = (shape[check_axis("GetVarShape", op["axis"], shape)],)
    if max(shape) >= 1 << 31:
        raise ShapeError(f"shape {shape} does not fit int32")
    return np.array(shape, dtypes.int32)


@operator("Reshape", "OptionalAxisV1", 2, moves=True)
def _reshape(op: Operator, x: Value, shape: Value) -> Value:
    target = list(integers(shape))
    if op["axis"] != NO_AXIS:
        target[check_axis("Reshape", op["axis"], tuple(target))] = -1
    prim = rearrange.reshaper(x.shape, tuple(target))
    return x if prim.shape == x.shape else prim(x)


@operator("Broadcast", "Empty", 2, moves=True)
def _broadcast(op: Operator, x: Value, shape: Value) -> Value:
    return broadcast_to(x, integers(shape))


@operator("Alloc", "Alloc")
def _allocate(op: Operator, shape: Value) -> Value:
    """Only the shape of the result is ever read."""
    return full(integers(shape), 0, dtypes.float32)


@operator("Dimshuffle", "Dimshuffle", moves=True)
def _transpose(op: Operator, x: Value) -> Value:
    pattern = op["pattern"]
    kept = [axis for axis in pattern if axis >= 0]
    dropped = [axis for axis in range(x.ndim) if axis not in kept]
    if sorted(kept + dropped) != list(range(x.ndim)) or any(x.shape[axis] != 1 for axis in dropped):
        raise ShapeError(f"the pattern {pattern} does not fit shape {x.shape}")
    return reshape(
        permute(x, (*kept, *dropped)), tuple(x.shape[axis] if axis >= 0 else 1 for axis in pattern)
    )


@operator("AxisAddRemove", "AxisAddRemove", moves=True)
def _edit_axes(op: Operator, x: Value) -> Value:
    shape = list(x.shape)
    for remove, axis in op["desc"]:
        if not remove:
            shape.insert(check_axis("AxisAddRemove", axis, (*shape, 1)), 1)
        elif shape.pop(check_axis("AxisAddRemove", axis, tuple(shape))) != 1:
            raise ShapeError(f"axis {axis} of shape {x.shape} cannot be removed, since its length is not 1")
        shape = shape or [1]
    return reshape(x, tuple(shape))


@operator("Concat", "Axis", (1, MANY), moves=True)
def _concatenate(op: Operator, *parts: Value) -> Value:
    return rearrange.concat(parts, op["axis"])


@operator("Split", "Axis", (2, MANY), outputs=lambda op: len(op.inputs) - 1)
def _split(op: Operator, x: Value, *lengths: Value) -> tuple[Value, ...]:
    return Split(check_axis("Split", op["axis"], x.shape), tuple(map(integer, lengths)))(x)


@operator("Padding", "Padding", moves=True)
def _pad(op: Operator, x: Value) -> Value:
    axes = range(min(x.ndim, MAX_RANK))
    widths = tuple((op[f"front_offset_dim{axis}"], op[f"back_offset_dim{axis}"]) for axis in axes)
    if op["padding_mode"] == "CONSTANT":
        return pad(x, widths, op["padding_val"])
    return EdgePad(widths, op["padding_mode"] == "REFLECT")(x)


@operator("Linspace", "Linspace", 3)
def _progression(op: Operator, start: Value, stop: Value, number: Value) -> Value:
    count = integer(number)
    first, last = (cast(reshape(end, ()), dtypes.float64) for end in (start, stop))
    step = ew.div(ew.sub(last, first), max(count - op["endpoint"], 1))
    return cast(ew.add(ew.mul(Iota(count, dtypes.float64)(), step), first), dtypes.float32)


@operator("Eye", "Eye", dtype=("Float32", "Float16", "Int32", "Int16", "Int8", "Uint8", "Bool"))
def _eye(op: Operator, shape: Value) -> Value:
    lengths = integers(shape)
    if not lengths or min(lengths) < 0:
        raise ShapeError(f"{lengths} is not the shape of a matrix")
    return rearrange.with_diagonal(
        scalar(1, StoredType(op["dtype"]).carrier), lengths[0], lengths[-1], op["k"]
    )


@operator("Diag", "Diag")
def _diagonal(op: Operator, x: Value) -> Value:
    if with_rank(x, 1, 2).ndim == 2:
        return rearrange.diagonal(x, op["k"])
    side = x.size + abs(op["k"])
    return rearrange.with_diagonal(x, side, side, op["k"])
