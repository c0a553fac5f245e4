"""Replacing composites by their decompositions."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from ..core.primitive import Composite
from ..core.values import Spec
from ..graph.ir import Graph, Input, Node, Result
from ..graph.rewrite import with_args

# The graph of a composite for the given operands, or None to keep the composite.
Decompose: TypeAlias = Callable[[Composite[Any], tuple[Spec, ...]], Graph | None]


def lower(graph: Graph, decompose: Decompose) -> Graph:
    return Graph(graph.inputs, _inlined(graph, graph.inputs, decompose))


def _inlined(graph: Graph, inputs: Sequence[Node], decompose: Decompose) -> tuple[Node, ...]:
    replaced: dict[Node, Any] = dict(zip(graph.inputs, inputs, strict=True))
    for node in graph.nodes():
        op, args = node.op, [replaced[arg] for arg in node.args]
        if isinstance(op, Result) and isinstance(args[0], tuple):
            replaced[node] = args[0][op.index]
        elif isinstance(op, Composite) and (parts := decompose(op, tuple(arg.spec for arg in args))):
            results = _inlined(parts, args, decompose)
            replaced[node] = results if op.multiple_results else results[0]
        elif not isinstance(op, Input):
            replaced[node] = with_args(node, args)
    return tuple(replaced[node] for node in graph.outputs)
