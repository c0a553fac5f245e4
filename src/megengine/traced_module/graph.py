"""The graph of one `forward`: running, searching and editing it."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tensorkiln.core import host_state
from tensorkiln.core.errors import ArgumentError
from tensorkiln.core.interpreter import no_transforms, stack

from ..core._imperative_rt.ops import GetVarShape
from ..tensor import Parameter, Tensor
from .expr import CallMethod, Constant, Expr, Input, duplicate, is_apply_def
from .filters import ExprFilter, NodeFilter
from .node import Node, TensorNode, printing
from .pytree import TreeDef, variables_in

# The mark of a tensor that was computed from shapes alone, if it has at most this many elements.
_FROM_SHAPES, _MOST_LENGTHS = "_from_shapes", 16


class NameSpace:
    """The names in use in a graph, each with its node or None."""

    def __init__(self, name: str, qualname: str) -> None:
        self.name, self.qualname = name, qualname
        self._used_names: dict[str, Node | None] = {}

    def create_unique_name(self, name: str, node: Node | None = None) -> str:
        """An unused identifier like `name`, which now belongs to `node`."""
        stem = re.sub(r"^(?=\d)", "_", re.sub(r"\W+", "_", name))
        unique, number = stem, 0
        while unique in self._used_names:
            number += 1
            unique = f"{stem}_{number}"
        self._used_names[unique] = node
        return unique


class EndReached(Exception):  # noqa: N818
    """Unwinds the graphs that are running, once every end point has its value."""


class InternalGraph:
    """Expressions in running order. The first input is the traced module itself."""

    # The traced module, and the graph that calls it. Both are restored after loading.
    _owner: Any = None
    _parent: InternalGraph | None = None
    # The next ids for a node and for an expression. Only the outermost graph counts.
    _total_ids: tuple[int, int] = (0, 0)

    def __init__(self, name: str, qualname: str) -> None:
        self._exprs: list[Expr] = []
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []
        self._name, self._qualname, self._namespace = name, qualname, NameSpace(name, qualname)

    @property
    def name(self) -> str:
        return self._name

    @property
    def qualname(self) -> str:
        """The path of its module, such as "Net.block"."""
        return self._qualname

    @property
    def inputs(self) -> list[Any]:
        return self._inputs

    @property
    def outputs(self) -> list[Any]:
        return self._outputs

    @property
    def top_graph(self) -> InternalGraph | None:
        """The graph that calls this one, or None."""
        return self._parent

    def _root(self) -> InternalGraph:
        return self if self._parent is None else self._parent._root()

    def _input_exprs(self) -> list[Expr]:
        return [node.expr for node in self._inputs]

    def _position(self, expr: Expr) -> int:
        """Its index in `_exprs`, or -1 for an input."""
        if expr.top_graph is not self:
            raise ArgumentError(f"{expr} is not in the graph {self.name}")
        return -1 if isinstance(expr, Input) else self._exprs.index(expr)

    def _walk(self, recursive: bool, seen: set[InternalGraph]) -> Iterator[Expr]:
        seen.add(self)
        for expr in [*self._input_exprs(), *self._exprs]:
            yield expr
            inner = expr.graph if recursive and isinstance(expr, CallMethod) else None
            if inner is not None and inner not in seen:
                yield from inner._walk(recursive, seen)

    def exprs(self, recursive: bool = True) -> ExprFilter:
        """All expressions, inputs first. With `recursive`, a called graph's come after the call."""
        return ExprFilter(self._walk(recursive, set()))

    def nodes(self, recursive: bool = True) -> NodeFilter:
        """The outputs of `exprs`."""
        return NodeFilter(node for expr in self.exprs(recursive) for node in expr.outputs)

    def get_function_by_type(self, func: Any = None, recursive: bool = True) -> ExprFilter:
        """See `ExprFilter.call_function`."""
        return self.exprs(recursive).call_function(func)

    def get_method_by_type(self, method: str | None = None, recursive: bool = True) -> ExprFilter:
        """See `ExprFilter.call_method`."""
        return self.exprs(recursive).call_method(method)

    def get_expr_by_id(self, expr_id: Any = None, recursive: bool = True) -> ExprFilter:
        """The expressions with this id, or one of these ids."""
        return self.exprs(recursive).expr_id(expr_id)

    def get_module_by_type(self, module_cls: Any, recursive: bool = True) -> NodeFilter:
        """The nodes of modules of this class."""
        return self.nodes(recursive).type(module_cls)

    def get_node_by_id(self, node_id: Any = None, recursive: bool = True) -> NodeFilter:
        """The nodes with this id, or one of these ids."""
        return self.nodes(recursive).node_id(node_id)

    def get_node_by_name(
        self, name: str | None = None, ignorecase: bool = True, recursive: bool = True
    ) -> NodeFilter:
        """See `NodeFilter.name`."""
        return self.nodes(recursive).name(name, ignorecase)

    def get_dep_exprs(self, nodes: Node | Iterable[Node]) -> list[Expr]:
        """The expressions that `nodes` depend on."""
        found: dict[Expr, None] = {}
        todo = [nodes] if isinstance(nodes, Node) else list(nodes)
        while todo:
            if (expr := todo.pop().expr) not in found:
                found[expr] = None
                todo += expr.inputs
        return list(found)

    def _adopt(self, expr: Expr) -> None:
        """Give ids to a new expression and its outputs, and enter their names."""
        root = self._root()
        nodes, expr._id = root._total_ids
        for node in expr.outputs:
            node._id, nodes = nodes, nodes + 1
            self._namespace._used_names[node._name] = node
        expr._graph, root._total_ids = self, (nodes, expr._id + 1)

    def _renumber(self) -> None:
        self._total_ids = 0, 0
        for expr in self.exprs():
            expr.top_graph._adopt(expr)

    def _add_input(self, name: str, example: Any) -> Any:
        name = self._namespace.create_unique_name(name)
        expr = Input(TensorNode, name)
        expr.outputs.clear()
        expr.add_outputs(example)
        node = expr.outputs[0]
        node._name, node._qualname = name, f"{self._qualname}.[{name}]" if self._inputs else self._qualname
        self._inputs.append(node)
        self._adopt(expr)
        return node

    def _check_own(self, op: str, nodes: Iterable[Any]) -> None:
        for node in nodes:
            if not isinstance(node, Node) or node.top_graph is not self:
                raise ArgumentError(f"{op}: {node!r} is not a node of the graph {self.name}")

    def _interface(self, op: str) -> tuple[TreeDef, TreeDef]:
        """How the arguments and the results are nested. Only the outermost graph's may change."""
        if self._parent is not None or self._owner is None:
            raise ArgumentError(f"{op}: {self.name} is not the outermost graph; flatten the module first")
        arguments = next(key for key, graph in self._owner.argdef_graph_map.items() if graph is self)
        return arguments, self._owner.argdef_outdef_map[arguments]

    def _set_interface(self, arguments: TreeDef, results: TreeDef) -> None:
        self._owner.argdef_graph_map, self._owner.argdef_outdef_map = {arguments: self}, {arguments: results}

    def reset_inputs(self, *args: Any, **kwargs: Any) -> list[Any]:
        """Take arguments like these tensors from now on, and return their nodes for `replace_node`."""
        _, results = self._interface("reset_inputs")
        (_, *examples), arguments = variables_in(((self._owner, *args), kwargs))
        del self._inputs[1:]
        self._owner.argspec = None
        self._set_interface(arguments, results)
        return [self._add_input("args", example) for example in examples]

    def add_input_node(self, shape: Sequence[int], dtype: Any = "float32", name: str = "args") -> Any:
        """A node for one more positional argument."""
        arguments, results = self._interface("add_input_node")
        args, kwargs = arguments.filled(self._inputs)
        node = self._add_input(name, Tensor(np.zeros(shape, dtype)))
        self._inputs, arguments = variables_in(((*args, node), kwargs))
        self._set_interface(arguments, results)
        return node

    def reset_outputs(self, outputs: Any) -> None:
        """Return these nodes from now on, nested as they are here."""
        arguments, _ = self._interface("reset_outputs")
        nodes, results = variables_in(outputs)
        self._check_own("reset_outputs", nodes)
        self._outputs = nodes
        self._set_interface(arguments, results)

    def add_output_node(self, node: TensorNode) -> None:
        """Return the pair of the present result and `node` from now on."""
        self.reset_outputs((self._interface("add_output_node")[1].filled(self._outputs), node))

    def replace_node(self, repl_dict: Mapping[Any, Any]) -> None:
        """Use each value in the place of its key: among the outputs, and in all that runs after the value."""
        self._check_own("replace_node", repl_dict.values())
        for old, new in repl_dict.items():
            if not isinstance(old, type(new)) or old.top_graph is not self:
                raise ArgumentError(f"replace_node: {old!r} is not a {type(new).__name__} of {self.name}")
        for old, new in repl_dict.items():
            self._outputs = [new if node is old else node for node in self._outputs]
            start = self._position(new.expr)
            for user in [user for user in dict.fromkeys(old.users) if self._position(user) > start]:
                user._read([new if node is old else node for node in user.inputs])

    def insert_exprs(self, expr: Expr | None = None) -> contextlib.AbstractContextManager[None]:
        """A block in which computing with nodes adds expressions.

        They go after `expr`, or else after the last node that they read.
        """
        from .module_tracer import inserting

        return inserting(self, expr)

    def compile(self) -> None:
        """Remove the expressions that no output needs."""
        kept = [node for expr in self._exprs if expr._disable_remove for node in expr.outputs]
        needed = set(self.get_dep_exprs([*self._outputs, *kept]))
        for expr in self._exprs:
            if expr not in needed:
                expr._leave_inputs()
                expr._graph = None
                self._namespace._used_names |= {node._name: None for node in expr.outputs}
        self._exprs = [expr for expr in self._exprs if expr in needed]

    def eval(self, *inputs: Any) -> list[Any]:
        """The values of the outputs, given those of the inputs after the module."""
        return self.interpret(self._owner, *inputs)

    def interpret(self, *inputs: Any) -> list[Any]:
        """The values of the outputs, given those of all inputs."""
        if len(inputs) != len(self._inputs):
            raise ArgumentError(f"{self.name} takes {len(self._inputs)} inputs, but got {len(inputs)}")
        top = self._root()._owner
        watched = top is not None and (top.watch_points or top.end_points)
        values: dict[Node, Any] = {}
        last_reader = {node: expr for expr in self._exprs for node in expr.inputs}
        last_reader.update(dict.fromkeys(self._outputs))

        def keep(nodes: Sequence[Node], results: Sequence[Any]) -> None:
            values.update(zip(nodes, results, strict=True))
            if watched:
                host_state.needs_python()
                top._note({node: duplicate(values[node]) for node in nodes if isinstance(node, TensorNode)})

        keep(self._inputs, inputs)
        for expr in self._exprs:
            keep(expr.outputs, _run(expr, self._read(values, expr.inputs)))
            for node in expr.inputs:
                if last_reader[node] is expr:
                    values.pop(node, None)
        return self._read(values, self._outputs)

    def _read(self, values: Mapping[Node, Any], nodes: Sequence[Node]) -> list[Any]:
        try:
            return [values[node] for node in nodes]
        except KeyError as error:
            raise ArgumentError(
                f"{self.name} reads {error}, which is not computed; use replace_node"
            ) from None

    def __format__(self, spec: str) -> str:
        token = printing.set(spec)
        try:
            lines = [*map(repr, self._exprs), f"return {', '.join(map(repr, self._outputs))}"]
            head = f"{self._name}.Graph ({', '.join(map(repr, self._inputs))}) {{"
            return "\n\t".join([head, *lines]) + "\n}"
        finally:
            printing.reset(token)

    def __repr__(self) -> str:
        return format(self)

    def __getstate__(self) -> dict[str, Any]:
        # Expressions come first and in order, so that each finds its inputs already stored.
        others = {name: item for name, item in vars(self).items() if name not in ("_owner", "_parent")}
        return {"_exprs": self._exprs} | others

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        exprs = [*self._input_exprs(), *self._exprs]
        for expr in exprs:
            expr._graph = self
            for node in expr.outputs:
                node.users = []
        for expr in exprs:
            for node in expr.inputs:
                node.users.append(expr)


def _run(expr: Expr, inputs: Sequence[Any]) -> Sequence[Any]:
    """Arithmetic on shapes runs at once, as a compiled or dumped graph needs its lengths to be known."""
    if not stack.get():
        return expr.interpret(*inputs)
    if not is_apply_def(expr, GetVarShape):
        from_shapes = [_FROM_SHAPES in vars(item) for item in inputs]
        fixed = [
            isinstance(node.expr, Constant) and isinstance(item, Tensor) and not isinstance(item, Parameter)
            for node, item in zip(expr.inputs, inputs, strict=True)
        ]
        if not any(from_shapes) or not all(map(max, from_shapes, fixed)):
            results = expr.interpret(*inputs)
            for item in results:
                if any(item is other for other in inputs):  # It may have been written to.
                    vars(item).pop(_FROM_SHAPES, None)
            return results
    with no_transforms():
        results = expr.interpret(*inputs)
    for item in results:
        if item.value.size <= _MOST_LENGTHS:
            vars(item)[_FROM_SHAPES] = True
    return results
