"""Merging a graph with the graphs that it calls."""

from collections.abc import Sequence
from typing import Any

from .expr import CallMethod, Expr, GetAttr
from .graph import InternalGraph
from .node import Node


def flattened(graph: InternalGraph) -> InternalGraph:
    """A new graph. Inner nodes are named after the modules that they came through."""
    merger = _Merger(graph)
    flat = merger.graph
    for node in graph.inputs:
        flat._inputs += merger.copied(node.expr, [], [node.name]).outputs
    flat._outputs = merger.inline(graph, flat._inputs, "", {})
    flat._owner = graph._owner
    flat.compile()
    flat._renumber()
    return flat


def _twin(item: Any) -> Any:
    other = object.__new__(type(item))
    vars(other).update(vars(item))
    return other


class _Merger:
    def __init__(self, source: InternalGraph) -> None:
        self.graph = InternalGraph(source.name, source.qualname)
        self._members: dict[tuple[Node, str], Node] = {}
        # The outermost graph's nodes keep their names.
        self._reserved = {node.name for node in source.nodes(recursive=False)}
        self.graph._namespace._used_names = dict.fromkeys(self._reserved)

    def copied(self, expr: Expr, inputs: Sequence[Node], names: Sequence[str]) -> Any:
        new = _twin(expr)
        new.inputs, new.outputs, new._graph = [], list(map(_twin, expr.outputs)), self.graph
        new._read(inputs)
        for node, name in zip(new.outputs, names, strict=True):
            node.expr, node.users, node._name = new, [], name
        return new

    def inline(
        self, graph: InternalGraph, inputs: Sequence[Node], prefix: str, outer_names: dict[Node, str]
    ) -> list[Node]:
        """Append the expressions of `graph`, and return what stands for its outputs."""
        nodes = dict(zip(graph.inputs, inputs, strict=True))

        def name_of(node: Node) -> str:
            if node in outer_names or not prefix:
                return outer_names.get(node, node.name)
            return self.graph._namespace.create_unique_name(prefix + node.name)

        for expr in graph._exprs:
            args = [nodes[node] for node in expr.inputs]
            if isinstance(expr, CallMethod) and (inner := expr.graph) is not None:
                names = dict(zip(inner.outputs, map(name_of, expr.outputs), strict=True))
                results = self.inline(inner, args, f"{prefix}{expr.inputs[0].name}_", names)
            elif isinstance(expr, GetAttr):
                owner, path = args[0], expr.name
                if isinstance(owner.expr, GetAttr):
                    owner, path = owner.expr.inputs[0], f"{owner.expr.name}.{path}"
                if (owner, path) not in self._members:
                    self.graph._exprs.append(new := self.copied(expr, [owner], [name_of(expr.outputs[0])]))
                    new.name, self._members[owner, path] = path, new.outputs[0]
                results = [self._members[owner, path]]
            else:
                self.graph._exprs.append(new := self.copied(expr, args, list(map(name_of, expr.outputs))))
                results = new.outputs
            nodes.update(zip(expr.outputs, results, strict=True))
        return [nodes[node] for node in graph.outputs]
