"""`TracedModule`, under the path by which MegEngine's files name it and its parts."""

from __future__ import annotations

import contextlib
import copy
import inspect
from collections.abc import Iterable, Mapping
from typing import Any

from tensorkiln.core.errors import ArgumentError

from ..module import Module
from ..tensor import Tensor
from .expr import CallMethod, forward_signature, positional
from .filters import BaseFilter, ExprFilter, NodeFilter
from .flattening import flattened
from .graph import EndReached, InternalGraph, NameSpace
from .node import Node, TensorNode
from .pytree import TreeDef, variables_in
from .serialization import restored

__all__ = ["BaseFilter", "ExprFilter", "InternalGraph", "NameSpace", "NodeFilter", "TracedModule"]

# These hold nodes and graphs, which `Module` should not search for members.
_PLAIN = (
    "argdef_graph_map",
    "argdef_outdef_map",
    "argspec",
    "watch_points",
    "watch_node_value",
    "end_points",
)


class CallFormError(ArgumentError, AssertionError):
    """A traced module was called with arguments of a form that it was not traced with."""


class TracedModule(Module):
    """A module that runs a graph. `trace_module` makes one.

    The two maps give the graph and the nesting of the results for each form of the arguments.
    """

    argspec: inspect.FullArgSpec | None

    def __init__(
        self, is_top: bool, argdef_graph_map: dict[TreeDef, InternalGraph],
        argdef_outdef_map: dict[TreeDef, TreeDef], is_qat: bool = False,
    ) -> None:  # fmt: skip
        super().__init__()
        self.argdef_graph_map, self.argdef_outdef_map = argdef_graph_map, argdef_outdef_map
        self._is_top, self.is_qat, self.argspec = is_top, is_qat, None
        self.watch_points: list[Node] = []
        self.watch_node_value: dict[Node, Tensor] = {}
        self.end_points: list[Node] = []
        self._link()

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _PLAIN:
            vars(self)[name] = value
        else:
            super().__setattr__(name, value)

    def _flatten(self, **options: Any) -> Any:
        # The watched values are results, not state.
        if not self.watch_node_value:
            return super()._flatten(**options)
        values, self.watch_node_value = self.watch_node_value, {}
        try:
            return iter(list(super()._flatten(**options)))
        finally:
            self.watch_node_value = values

    def _link(self) -> None:
        """Tell each graph its module, and those that it calls their caller."""
        for graph in self.argdef_graph_map.values():
            graph._owner = self
            for expr in graph._exprs:
                if isinstance(expr, CallMethod) and (inner := expr.graph) is not None:
                    inner._parent = inner._parent or graph

    @property
    def graph(self) -> Any:
        """Its graph. One that was called with arguments of several forms has them in `argdef_graph_map`."""
        if len(self.argdef_graph_map) > 1:
            raise ArgumentError(
                "this module has a graph for each form of its arguments; see argdef_graph_map"
            )
        return next(iter(self.argdef_graph_map.values()), None)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Run the graph. Arguments other than tensors and modules must equal those that were traced."""
        inputs, form = variables_in(((self, *args), kwargs))
        if form not in self.argdef_graph_map and self.argspec is not None:
            with contextlib.suppress(TypeError):
                inputs, form = variables_in(positional(forward_signature(self), (self, *args), kwargs))
        graph = self.argdef_graph_map.get(form)
        if graph is None:
            known = " or ".join(map(repr, self.argdef_graph_map)) or "no call"
            raise CallFormError(f"this module was traced for {known}, but was called with {form}")
        if not (self.watch_points or self.end_points):
            return self.argdef_outdef_map[form].filled(graph.interpret(*inputs))
        self.watch_node_value = {}
        try:
            return self.argdef_outdef_map[form].filled(graph.interpret(*inputs))
        except EndReached:
            return [self.watch_node_value[node] for node in self.end_points]
        finally:
            found = self.watch_node_value
            self.watch_node_value = {node: found[node] for node in self.watch_points if node in found}

    def _note(self, values: Mapping[Node, Tensor]) -> None:
        """Graphs report their results here while there are watch points or end points."""
        wanted = {*self.watch_points, *self.end_points}
        self.watch_node_value.update({node: value for node, value in values.items() if node in wanted})
        if self.end_points and all(node in self.watch_node_value for node in self.end_points):
            raise EndReached

    def _points(self, op: str, nodes: Node | Iterable[Node]) -> list[Node]:
        points = [nodes] if isinstance(nodes, Node) else list(nodes)
        for node in points:
            graph = node.top_graph if isinstance(node, TensorNode) else None
            if graph is None or graph._root()._owner is not self:
                raise ArgumentError(f"{op}: {node!r} must be a tensor node, and this its outermost module")
        return points

    def set_watch_points(self, nodes: Node | Iterable[Node]) -> None:
        """After each call, have the values of these nodes in `watch_node_value`."""
        self.watch_points = self._points("set_watch_points", nodes)

    def clear_watch_points(self) -> None:
        self.watch_points, self.watch_node_value = [], {}

    def set_end_points(self, nodes: Node | Iterable[Node]) -> None:
        """Have each call stop once these nodes are computed, and return the list of their values."""
        self.end_points = self._points("set_end_points", nodes)

    def clear_end_points(self) -> None:
        self.end_points = []

    def flatten(self) -> TracedModule:
        """A copy with one graph, into which those of the traced modules that it calls are merged."""
        other = copy.deepcopy(self)
        other.watch_points, other.watch_node_value, other.end_points = [], {}, []
        other.argdef_graph_map = {form: flattened(graph) for form, graph in other.argdef_graph_map.items()}
        other._is_top = True
        other._link()
        return other

    def __getstate__(self) -> dict[str, Any]:
        # Graphs come first, as a node that is stored before its graph would be followed back to the inputs.
        return {"argdef_graph_map": self.argdef_graph_map} | vars(self) | {"watch_node_value": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        TracedModule.__init__(self, False, {}, {})
        vars(self).update({name: restored(item) for name, item in state.items() if name != "dump_info"})
        self._link()


def __getattr__(name: str) -> Any:
    # These belong to this module by name, but build on it.
    if name in ("register_as_builtin", "trace_module", "wrap"):
        from . import module_tracer

        return getattr(module_tracer, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
