"""Operators that read and write parts of a value."""

from typing import Any

from ....core import dtypes
from ....core.errors import ShapeError
from ....core.shapes import check_axis, reduced_shape
from ....core.values import Handle, Value
from ....ops import indexing, labels, rearrange
from ....prims import elementwise as ew
from ....prims.gather import gather, scatter_set
from ....prims.pointwise import cast
from ....prims.shape import reshape
from ..program import Operator
from .table import MANY, integer, operator

_PARAM = "IndexDescMaskDump"


def _index(op: Operator, x: Value, operands: tuple[Value, ...]) -> list[Any]:
    """The operator's items as an index in NumPy's manner."""
    if len(operands) != sum(sum(flags) for _, *flags in op["items"]):
        raise ShapeError(f"{len(operands)} index inputs do not fit the operator's description")
    index: list[Any] = [slice(None)] * x.ndim
    remaining = iter(operands)
    for axis, *bounds, has_index in op["items"]:
        axis = check_axis(op.kind, axis, x.shape)
        start, stop, step = (integer(next(remaining)) if given else None for given in bounds)
        if step == 0:
            raise ShapeError("a slice cannot have step 0")
        index[axis] = slice(start, stop, step)
        if has_index:
            item = next(remaining)
            index[axis] = integer(item) if op.kind.endswith("Subtensor") else cast(item, dtypes.int32)
    return index


@operator("Subtensor IndexingMultiAxisVec", _PARAM, (1, MANY), moves=True)
def _take(op: Operator, x: Value, *operands: Value) -> Value:
    if op.kind == "Subtensor" and len(operands) == len(op["items"]) == 1 and op["items"][0][4]:
        # A position that is computed from the data need not be read.
        axis = check_axis(op.kind, op["items"][0][0], x.shape)
        if op.inputs[1].constant is None:
            part = indexing.take(x, [*[slice(None)] * axis, cast(reshape(operands[0], ()), dtypes.int32)])
            return part if part.ndim else reshape(part, (1,))
    part = indexing.take(x, _index(op, x, operands))
    return part if part.ndim else reshape(part, (1,))


@operator("SetSubtensor IncrSubtensor IndexingSetMultiAxisVec IndexingIncrMultiAxisVec", _PARAM, (2, MANY))
def _put(op: Operator, x: Value, new: Value, *operands: Value) -> Value:
    target = Handle(x)
    indexing.assign(target, _index(op, x, operands), Handle(new), accumulate="Incr" in op.kind)
    return target.value


@operator("IndexingOneHot", "Axis", 2)
def _pick(op: Operator, x: Value, index: Value) -> Value:
    axis = check_axis(op.kind, op["axis"], x.shape)
    index = reshape(index, ()) if x.ndim == 1 else index
    return reshape(labels.pick(op.kind, x, index, axis), reduced_shape(x.shape, (axis,)))


@operator("IndexingSetOneHot", "Axis", 3)
def _set_picked(op: Operator, x: Value, index: Value, new: Value) -> Value:
    axis = check_axis(op.kind, op["axis"], x.shape)
    return scatter_set(x, new, *indexing.along_axis(reshape(index, reduced_shape(x.shape, (axis,))), axis))


@operator("CondTake", "CondTake", 2, outputs=2)
def _choose(op: Operator, x: Value, mask: Value) -> tuple[Value, Value]:
    if x.shape != mask.shape:
        raise ShapeError(f"a mask of shape {mask.shape} does not fit shape {x.shape}")
    mode, bound = op["mode"], op["val"]
    if (mask.dtype, mode, bound) != (dtypes.bool_, "EQ", 1):
        mask = cast(mask, dtypes.float32)
        if mode in ("EQ", "NEQ"):
            mask = ew.less(ew.absolute(ew.sub(mask, bound)), op["eps"])
            mask = mask if mode == "EQ" else ew.bitwise_not(mask)
        else:
            compare = ew.less if mode in ("LT", "GT") else ew.less_equal
            mask = compare(mask, bound) if mode[0] == "L" else compare(bound, mask)
    (found,) = indexing.nonzero(rearrange.flatten(mask))
    return gather(rearrange.flatten(x), found), found
