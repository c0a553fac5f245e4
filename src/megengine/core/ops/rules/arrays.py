"""Operators that make and rearrange tensors."""

import functools
import itertools

from tensorkiln.core.dtypes import int32
from tensorkiln.core.errors import ShapeError
from tensorkiln.core.shapes import check_axis
from tensorkiln.core.values import scalar
from tensorkiln.ops import rearrange

from .... import functional as F
from ....tensor import Tensor, wrap
from ..._imperative_rt import ops
from ...tensor import operations
from ...tensor.arguments import as_int, as_ints
from ...tensor.promotion import as_dtype
from .table import RULES, rule

_PADDED_AXES = 7

RULES.update(
    {
        ops.Fill: lambda op, shape: F.full(shape, op.value, dtype=op.dtype, device=op.comp_node),
        ops.FillLike: lambda op, x: F.full_like(x, op.value),
        ops.MeshGrid: lambda op, *vectors: F.meshgrid(*vectors, indexing=op.indexing),
        ops.Diag: lambda op, x: F.diag(x, op.k),
        ops.Broadcast: lambda op, x, shape=None: F.broadcast_to(x, op.shape if shape is None else shape),
        # Each axis is counted after the change before it.
        ops.AddAxis: lambda op, x: functools.reduce(F.expand_dims, op.axis, F.copy(x)),
        ops.RemoveAxis: lambda op, x: functools.reduce(F.squeeze, op.axis, F.copy(x)),
        ops.Dimshuffle: lambda op, x: wrap(operations.dimshuffle(x.value, as_ints(op.pattern))),
        ops.Concat: lambda op, *parts: F.concat(parts, op.axis, op.comp_node),
        ops.Stack: lambda op, *parts: F.stack(parts, op.axis, op.comp_node),
        ops.PixelShuffle: lambda op, x: F.pixel_shuffle(x, op.factor),
    }
)


@rule(ops.Eye)
def _eye(op: ops.Eye, shape: Tensor) -> Tensor:
    lengths = as_ints(shape)
    if len(lengths) not in (1, 2) or min(lengths) < 0:
        raise ShapeError(f"Eye: {lengths} is not the shape of a matrix")
    return wrap(rearrange.with_diagonal(scalar(1, as_dtype(op.dtype)), lengths[0], lengths[-1], op.k))


@rule(ops.Linspace)
def _linspace(op: ops.Linspace, start: Tensor, stop: Tensor, num: Tensor) -> Tensor:
    count = as_int(num)
    return F.linspace(start, stop, count + (not op.endpoint), device=op.comp_node)[:count]


@rule(ops.GetVarShape)
def _shape(op: ops.GetVarShape, x: Tensor) -> Tensor:
    shape = x.value.shape
    return Tensor(shape if op.axis == ops.NO_AXIS else [shape[check_axis(str(op), op.axis, shape)]], int32)


@rule(ops.Reshape)
def _reshape(op: ops.Reshape, x: Tensor, shape: Tensor | None = None) -> Tensor:
    lengths = list(as_ints(op.shape if shape is None else shape))
    if op.axis != ops.NO_AXIS:
        lengths[check_axis("Reshape", op.axis, tuple(lengths))] = -1
    return F.reshape(x, lengths)


@rule(ops.Split)
def _split(op: ops.Split, x: Tensor, *lengths: Tensor) -> tuple[Tensor, ...]:
    if op.nsections:
        return F.split(x, op.nsections, op.axis)
    ends = list(itertools.accumulate(map(as_int, lengths)))
    if ends[-1:] != [x.value.shape[check_axis("Split", op.axis, x.value.shape)]]:
        raise ShapeError(f"Split: parts that end at {ends} do not make up axis {op.axis} of {x.shape}")
    return F.split(x, ends[:-1], op.axis)


@rule(ops.Padding)
def _padding(op: ops.Padding, x: Tensor) -> Tensor:
    widths = [
        (getattr(op, f"front_offset_dim{axis}"), getattr(op, f"back_offset_dim{axis}"))
        for axis in range(_PADDED_AXES)
    ]
    return F.pad(x, widths, op.padding_mode.name.lower(), op.padding_val)
