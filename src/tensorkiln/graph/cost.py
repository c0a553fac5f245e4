"""The work and the memory that a graph's nodes stand for, whichever kernels run them."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..core.interpreter import Interpreter, no_transforms
from ..core.primitive import Composite, Primitive
from ..core.values import Spec, Tracer, Value, spec_of
from ..prims.broadcast import Reduction
from ..prims.conv import Conv, ConvFilterGrad, ConvTranspose
from ..prims.gather import Gather, Scatter
from ..prims.matmul import MatMul
from ..prims.pointwise import Cast, Pointwise
from ..prims.reduce import ArgExtreme, CumSum
from ..prims.weighted import GatherDot, WeightedGather, WeightedScatter
from ..prims.window import Fold, MaxPool, SumPool
from .ir import Constant, Graph, Node, Result


class Cost(NamedTuple):
    """Arithmetic operations, where a multiply-add counts as two, and bytes read and written."""

    flops: int
    bytes: int


def size_in_bytes(spec: Spec | tuple[Spec, ...]) -> int:
    return spec.size * spec.dtype.itemsize if isinstance(spec, Spec) else sum(map(size_in_bytes, spec))


def node_cost(node: Node) -> Cost:
    if not isinstance(node.op, Primitive):
        return Cost(0, 0)
    return primitive_cost(node.op, [arg.spec for arg in node.args], node.spec)


def primitive_cost(prim: Primitive[Any], args: Sequence[Spec], result: Any) -> Cost:
    """The cost of the textbook algorithm, run as one kernel. `result` is a spec, or a tuple of them."""
    if prim.is_view:
        return Cost(0, 0)
    # A lookup reads only the rows that it returns.
    read = (result, *args[1:]) if isinstance(prim, Gather) else tuple(args)
    return Cost(_flops(prim, args, result), size_in_bytes(read) + size_in_bytes(result))


def graph_cost(graph: Graph) -> Cost:
    """The sum over the nodes that depend on an input. The others are computed once, when compiling."""
    costs = [node_cost(node) for node in varying_nodes(graph)]
    return Cost(sum(cost.flops for cost in costs), sum(cost.bytes for cost in costs))


def varying_nodes(graph: Graph) -> list[Node]:
    """The nodes whose values depend on the graph's inputs, in order."""
    varying = dict.fromkeys(graph.inputs)
    for node in graph.nodes():
        if any(arg in varying for arg in node.args):
            varying[node] = None
    return list(varying)


def constant_bytes(graph: Graph) -> int:
    """The size of the weights and other constants. One that is used twice counts once."""
    arrays = {id(node.op.array): node.op.array for node in graph.nodes() if isinstance(node.op, Constant)}
    return sum(
        array.itemsize * math.prod(n for n, stride in zip(array.shape, array.strides, strict=True) if stride)
        for array in arrays.values()
    )


def peak_bytes(graph: Graph) -> int:
    """The most memory that inputs and computed values hold at once, without fusion or reuse in place."""
    nodes = varying_nodes(graph)
    owner: dict[Node, Node] = {}
    last_use: dict[Node, int] = {}
    for step, node in enumerate(nodes):
        shares = isinstance(node.op, Result) or (isinstance(node.op, Primitive) and node.op.is_view)
        owner[node] = owner[node.args[0]] if shares else node
        last_use.update((owner[used], step) for used in (node, *node.args) if used in owner)
    last_use.update((owner[kept], len(nodes)) for kept in (*graph.inputs, *graph.outputs) if kept in owner)
    freed = [0] * (len(nodes) + 1)
    for node, step in last_use.items():
        freed[step] += size_in_bytes(node.spec)
    held = peak = 0
    for step, node in enumerate(nodes):
        held += size_in_bytes(node.spec) if owner[node] is node else 0
        peak = max(peak, held)
        held -= freed[step]
    return peak


def _flops(prim: Primitive[Any], args: Sequence[Spec], result: Any) -> int:
    count: int
    match prim:
        case MatMul():
            count = 2 * result.size * args[0].shape[-2 if prim.transpose_a else -1]
        case Conv():
            count = 2 * result.size * math.prod(args[1].shape[1:])
        case ConvTranspose():
            count = 2 * args[0].size * math.prod(args[1].shape[1:])
        case ConvFilterGrad():
            count = 2 * args[1].size * math.prod(result.shape[1:])
        case MaxPool() | SumPool():
            count = result.size * math.prod(prim.window.size)
        case WeightedGather() | WeightedScatter() | GatherDot():
            count = 2 * args[0].shape[0] * args[0].shape[2] * math.prod(args[2].shape[1:])
        case Composite():
            count = _Counting().count(prim, args)
        case Reduction() | CumSum() | ArgExtreme() | Fold():
            count = args[0].size
        case Scatter():
            count = args[1].size if prim.accumulate else 0
        case Pointwise() if not isinstance(prim, Cast):
            count = result.size
        case _:
            count = 0
    return count


class _Counting(Interpreter):
    """Adds up the operations of a decomposition, without computing it."""

    name = "counting"
    sees_constants = True
    flops = 0

    def count(self, prim: Composite[Any], args: Sequence[Spec]) -> int:
        with no_transforms(), self.active():
            prim.decompose(*map(self._value, args))
        return self.flops

    def _value(self, spec: Spec) -> Value:
        return _Counted(self, spec)

    def process(self, prim: Primitive[Any], args: Sequence[Value]) -> Any:
        specs = [spec_of(arg) for arg in args]
        result = prim.infer(*specs)
        self.flops += _flops(prim, specs, result)
        return tuple(map(self._value, result)) if prim.multiple_results else self._value(result)


class _Counted(Tracer):
    __slots__ = ()

    def __init__(self, interpreter: Interpreter, spec: Spec) -> None:
        self.interpreter = interpreter
        self.shape, self.dtype = spec
