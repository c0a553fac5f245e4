"""Running a graph primitive by primitive, under whatever transforms are active."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..core.errors import ShapeError
from ..core.primitive import overwrite
from ..core.values import Handle, Spec, Value
from ..prims.slicing import Update
from .ir import Constant, Graph, Input, Node, Result


def evaluate(
    graph: Graph, args: Sequence[Value], state: Mapping[int, Handle] | None = None
) -> tuple[Value, ...]:
    """`state` has handles in place of the arguments at some positions. Updates of those may rebind them."""
    nodes = graph.nodes()
    last_user = {arg: node for node in nodes for arg in node.args}
    kept = set(graph.outputs)
    values: dict[Node, Any] = dict(zip(graph.inputs, args, strict=True))
    handles = {graph.inputs[position]: handle for position, handle in (state or {}).items()}

    def read(node: Node) -> Any:
        return handles[node].value if node in handles else values[node]

    for node in nodes:
        if isinstance(node.op, Constant):
            values[node] = node.op.array
        elif isinstance(node.op, Result):
            values[node] = values[node.args[0]][node.op.index]
        elif (
            handles
            and isinstance(node.op, Update)
            and (old := node.args[0]) in handles
            and last_user[old] is node
            and old not in kept
        ):
            overwrite(node.op, [handles[old]], *map(read, node.args[1:]))
            handles[node] = handles.pop(old)
        elif not isinstance(node.op, Input):
            values[node] = node.op(*map(read if handles else values.__getitem__, node.args))
        for arg in node.args:
            if last_user[arg] is node and arg not in kept:
                values.pop(arg, None)
    return tuple(map(read, graph.outputs))


def check_arguments(graph: Graph, specs: Sequence[Spec]) -> None:
    expected = [node.spec for node in graph.inputs]
    if list(specs) != expected:
        raise ShapeError(f"a graph with inputs {expected} was given {list(specs)}")
