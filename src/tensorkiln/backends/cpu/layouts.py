"""Foreseeing in which order the lowering rules will store each value. A wrong guess costs only a copy."""

from collections.abc import Sequence

from ...graph.ir import Constant, Graph, Node
from ...native.target import Target
from ...prims.broadcast import Reduction
from ...prims.conv import Conv, ConvFilterGrad, ConvTranspose, EachExample
from ...prims.pointwise import Pointwise
from ...prims.quantized import IntegerConv
from ...prims.shape import Arrange, Permute
from ...prims.slicing import Concat, Slice, Update
from ...prims.window import MaxPool, MaxPoolGrad, MaxPoolTangent, SumPool, SumPoolGrad
from ..buffer import Block, Buffer, dense_strides, leading_order
from . import planes

_IMAGES = Conv, ConvTranspose, IntegerConv, MaxPool, MaxPoolGrad, MaxPoolTangent, SumPool, SumPoolGrad


def expected_layouts(
    target: Target, graph: Graph, nodes: Sequence[Node], inputs: Sequence[Buffer]
) -> dict[Node, Buffer]:
    """A stand-in buffer for each node with one result."""
    layouts = dict(zip(graph.inputs, inputs, strict=True))
    nowhere = Block()
    for node in nodes:
        if node in layouts or getattr(node.op, "multiple_results", False):
            continue
        op, (shape, dtype) = node.op, node.spec
        args = [layouts[arg] for arg in node.args if arg in layouts]
        if isinstance(op, Constant):
            layouts[node] = Buffer.over(nowhere, op.array)
        elif isinstance(op, Permute):
            layouts[node] = args[0].permuted(op.order)
        elif getattr(op, "is_view", False) and (view := _view(node, args[0])) is not None:
            layouts[node] = view
        else:
            layouts[node] = Buffer(nowhere, 0, shape, dense_strides(shape, _order(target, node, args)), dtype)
    return layouts


def _view(node: Node, source: Buffer) -> Buffer | None:
    if isinstance(node.op, Slice):
        return source.sliced(node.op.region)
    shape = node.spec.shape
    return source.reshaped(shape) if source.size == node.spec.size else source.broadcast(shape)


def _order(target: Target, node: Node, args: Sequence[Buffer]) -> Sequence[int]:
    op, rank = node.op, node.spec.ndim
    if isinstance(op, EachExample) and isinstance(op.convolution, ConvFilterGrad):
        return (0, *range(3, rank), 2, 1)
    if isinstance(op, EachExample):
        return (0, 1, *range(3, rank), 2)
    if isinstance(op, Conv | ConvTranspose | MaxPool | SumPool | SumPoolGrad) and rank > 2:
        groups = op.groups if isinstance(op, Conv | ConvTranspose) else node.spec.shape[1]
        if planes.is_preferred(target, op.window, groups, args[0], node.spec.shape):
            return range(rank)
    if isinstance(op, _IMAGES) and rank > 2:
        channel = max(rank - op.window.rank - 1, 0)
        return (*range(channel), *range(channel + 1, rank), channel)
    if isinstance(op, Arrange):
        return op.order
    if isinstance(op, Pointwise):
        return leading_order([arg.broadcast(node.spec.shape) for arg in args])
    if isinstance(op, Reduction | Concat | Update):
        return leading_order([arg for arg in args if arg.ndim == rank])
    return range(rank)
