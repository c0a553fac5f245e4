"""Running a graph primitive by primitive, under whatever transforms are active."""

from collections.abc import Sequence
from typing import Any

from ..core.errors import ShapeError
from ..core.values import Spec, Value
from .ir import Constant, Graph, Input, Node, Result


def evaluate(graph: Graph, args: Sequence[Value]) -> tuple[Value, ...]:
    nodes = graph.nodes()
    last_user = {arg: node for node in nodes for arg in node.args}
    kept = set(graph.outputs)
    values: dict[Node, Any] = dict(zip(graph.inputs, args, strict=True))
    for node in nodes:
        if isinstance(node.op, Constant):
            values[node] = node.op.array
        elif isinstance(node.op, Result):
            values[node] = values[node.args[0]][node.op.index]
        elif not isinstance(node.op, Input):
            values[node] = node.op(*[values[arg] for arg in node.args])
        for arg in node.args:
            if last_user[arg] is node and arg not in kept:
                values.pop(arg, None)
    return tuple(values[node] for node in graph.outputs)


def check_arguments(graph: Graph, specs: Sequence[Spec]) -> None:
    expected = [node.spec for node in graph.inputs]
    if list(specs) != expected:
        raise ShapeError(f"a graph with inputs {expected} was given {list(specs)}")
