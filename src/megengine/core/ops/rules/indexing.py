"""Operators that read and write parts of tensors."""

from collections.abc import Sequence
from typing import Any

from tensorkiln.core.errors import ArgumentError
from tensorkiln.core.shapes import check_axis
from tensorkiln.ops import indexing

from .... import functional as F
from ....tensor import Tensor
from ..._imperative_rt import ops
from ...tensor.arguments import as_index, as_int
from .table import RULES, rule

RULES[ops.CondTake] = lambda op, x, mask: F.cond_take(mask, x)
RULES[ops.IndexingOneHot] = lambda op, x, index: F.indexing_one_hot(x, index, op.axis, keepdims=True)

_BASIC = (ops.Subtensor, ops.SetSubtensor, ops.IncrSubtensor)


def _index(op: Any, x: Tensor, inputs: Sequence[Any]) -> tuple[Any, ...]:
    """What stands between the brackets, given `op.items` and the inputs that they announce."""
    if not inputs and (fixed := getattr(op, "slice_items", None)):
        inputs = [
            n
            for item, row in zip(op.items, fixed, strict=True)
            for has, n in zip(item[1:], row, strict=True)
            if has
        ]
    if len(inputs) != (needed := sum(map(bool, [flag for item in op.items for flag in item[1:]]))):
        raise ArgumentError(f"{op}: items {op.items} need {needed} index tensors, not {len(inputs)}")
    index: list[Any] = [slice(None)] * x.ndim
    remaining = iter(inputs)
    for axis, *flags in op.items:
        *bounds, position = [next(remaining) if flag else None for flag in flags]
        if position is None:
            position = slice(*[None if bound is None else as_int(bound) for bound in bounds])
        elif isinstance(op, _BASIC):
            position = as_int(position)
        index[check_axis(str(op), axis, x.value.shape)] = position
    return tuple(index)


@rule(ops.Subtensor, ops.IndexingMultiAxisVec)
def _read(op: ops.OpDef, x: Tensor, *inputs: Tensor) -> Tensor:
    return x[_index(op, x, inputs)]


@rule(ops.SetSubtensor, ops.IndexingSetMultiAxisVec, ops.IncrSubtensor, ops.IndexingIncrMultiAxisVec)
def _write(op: ops.OpDef, x: Tensor, value: Tensor, *inputs: Tensor) -> Tensor:
    result, adds = F.copy(x), isinstance(op, ops.IncrSubtensor | ops.IndexingIncrMultiAxisVec)
    indexing.assign(result, as_index(_index(op, x, inputs)), F.copy(value), accumulate=adds)
    return result


@rule(ops.IndexingSetOneHot)
def _set_one_hot(op: ops.IndexingSetOneHot, x: Tensor, index: Tensor, value: Tensor) -> Tensor:
    return F.scatter(F.copy(x), op.axis, F.expand_dims(index, op.axis), value)
