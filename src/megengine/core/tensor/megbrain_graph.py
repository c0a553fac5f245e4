"""Loaded graphs as nodes that can be inspected, rewired, run and dumped again."""

from __future__ import annotations

import io
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorkiln.core.dtypes import DType
from tensorkiln.core.errors import ArgumentError, TensorkilnError, TransformError
from tensorkiln.core.interpreter import no_transforms
from tensorkiln.core.values import Array, Value, concrete
from tensorkiln.formats.mge import as_model, read_program
from tensorkiln.formats.mge.export.exporter import Exported, Exporter, stored_type
from tensorkiln.formats.mge.operators.table import make, make_constant
from tensorkiln.formats.mge.program import (
    INPUT,
    Metadata,
    Operator,
    Program,
    StoredTensor,
    Var,
    running_order,
)
from tensorkiln.formats.mge.run import infer
from tensorkiln.runtime.session import Session

from ...tensor import Tensor, as_device
from .dumping import CompGraphDumpResult, DumpOptions, flags_of, optimized, type_name
from .promotion import as_value


class _Builder(Exporter):
    """Adds operators when functions are applied to a graph's values, at the shapes that those have now."""

    name = "a loaded graph"
    level = 1 << 29

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph = graph

    def process(self, prim: Any, args: Sequence[Value]) -> Any:
        self.unsupported.clear()
        result = super().process(prim, args)
        self.check_supported()
        return result


class VarNode(Tensor):
    """A value in a graph. Functions that are applied to it add operators, and give tensors like it."""

    graph: Graph
    stored: Var

    def __new__(cls, node: Any) -> VarNode:
        return graph_of([node]).node(node)

    def __init__(self, node: Any) -> None:
        pass

    @property
    def value(self) -> Value:
        """The numbers of a constant; otherwise the engine's stand-in."""
        known = self.graph.stand_in(self.stored)
        if known is None:
            raise TransformError(f"the shape of {self.name!r} is not known until the graph runs")
        return known if self.stored.constant is not None else self.graph.builder.value(self.stored, known)

    @value.setter
    def value(self, new: Value) -> None:
        raise ArgumentError("a value in a graph cannot be changed in place; write x = x + y")

    @property
    def name(self) -> str:
        return self.stored.name or f"{self.owner.name}:{self.stored.index}"

    @name.setter
    def name(self, name: str) -> None:
        self.stored.name = name

    @property
    def shape(self) -> Any:
        """None where it depends on the numbers in the inputs."""
        known = self.graph.stand_in(self.stored)
        return None if known is None else known.shape

    @property
    def dtype(self) -> Any:
        known, tensors = self.graph.stand_in(self.stored), self.stored.owner.tensors
        return tensors[self.stored.index].dtype.carrier if tensors else None if known is None else known.dtype

    @property
    def device(self) -> Any:
        return as_device(None)

    comp_node = device

    @property
    def id(self) -> int:
        return self.graph.number(self.stored)

    @property
    def owner(self) -> OpNode:
        return self.graph.operator(self.stored.owner)

    op = owner

    def __eq__(self, other: object) -> bool:  # type: ignore[override]
        return self is other

    def __ne__(self, other: object) -> bool:  # type: ignore[override]
        return self is not other

    def __hash__(self) -> int:
        return id(self)

    def __repr__(self) -> str:
        return f"Var:{self.name}"


class OpNode:
    """An operator in a graph."""

    def __init__(self, graph: Graph, operator: Operator) -> None:
        self.graph, self.operator = graph, operator

    @property
    def id(self) -> int:
        return self.graph.number(self.operator)

    @property
    def type(self) -> str:
        return type_name(self.operator.kind)

    @property
    def name(self) -> str:
        return self.operator.name or self.operator.outputs[-1].name or f"{self.operator.kind}[{self.id}]"

    @name.setter
    def name(self, name: str) -> None:
        self.operator.name = name

    @property
    def priority(self) -> int:
        return self.operator.priority

    @priority.setter
    def priority(self, priority: int) -> None:
        self.operator.priority = priority

    @property
    def params(self) -> Any:
        """The settings, as JSON."""
        return json.dumps(self.operator.params)

    @property
    def inputs(self) -> list[VarNode]:
        return list(map(self.graph.node, self.operator.inputs))

    @property
    def outputs(self) -> list[VarNode]:
        return list(map(self.graph.node, self.operator.outputs))

    def __repr__(self) -> str:
        return f"{self.name}{{{self.type}}}"


class Graph:
    """Gives each operator and value one node and one id, and knows the shapes that follow from the inputs."""

    def __init__(self) -> None:
        self.builder = _Builder(self)
        self._vars: dict[Var, VarNode] = {}
        self._operators: dict[Operator, OpNode] = {}
        self._numbers: dict[Operator | Var, int] = {}
        self._known: dict[Var, Value | None] = {}
        self._compiled: tuple[Session, list[InputNode], list[OpNode]] | None = None

    def number(self, item: Operator | Var) -> int:
        if item not in self._numbers:
            for op in running_order(item.outputs if isinstance(item, Operator) else [item]):
                self._numbers.setdefault(op, len(self._numbers))
                for var in op.outputs:
                    self._numbers.setdefault(var, len(self._numbers))
        return self._numbers[item]

    def node(self, item: Any) -> VarNode:
        """The node for a value, or for a tensor that was computed from values or is a constant."""
        var = as_var(item)
        if var not in self._vars:
            node = self._vars[var] = object.__new__(VarNode)
            node.graph, node.stored = self, var
        return self._vars[var]

    def operator(self, operator: Operator) -> OpNode:
        if operator not in self._operators:
            self._operators[operator] = self._new_operator(operator)
        return self._operators[operator]

    def _new_operator(self, operator: Operator) -> OpNode:
        return OpNode(self, operator)

    def stand_in(self, var: Var) -> Value | None:
        if var not in self._known:
            with no_transforms():
                infer(running_order([var]), self._known)
        return self._known[var]

    def forget_shapes(self) -> None:
        """Call this after changing an operator in place."""
        self._known.clear()

    def make_const(
        self, data: Any, dtype: Any = None, device: Any = None, name: str | None = None
    ) -> VarNode:
        var = make_constant(np.array(concrete(as_value(data, dtype))))
        var.name = name or ""
        return self.node(var)

    def make_h2d(
        self, *, dtype: Any, device: Any = None, shape: Any = None, name: str | None = None
    ) -> VarNode:
        """A new input."""
        lengths = () if shape is None else tuple(map(int, shape)) or (1,)
        op = make(INPUT, tensors=[StoredTensor(name or "", lengths, stored_type(np.dtype(dtype)))])
        op.name = op.outputs[0].name = name or f"input_{self.number(op)}"
        return self.node(op.outputs[0])

    def compile(self, *args: Any) -> Graph:
        """Prepare to run up to the outputs of these `OutputNode`s. Every input must be an `InputNode`."""
        nodes = [node for arg in args for node in (arg if isinstance(arg, list | tuple) else [arg])]
        program = program_of(nodes)
        inputs = [self.operator(var.owner) for var in program.inputs]
        if unfed := [op.name for op in inputs if not isinstance(op, InputNode)]:
            raise ArgumentError(f"Graph.compile: replace the inputs {unfed} by the outputs of InputNodes")
        outputs = [self.operator(var.owner) for var in program.outputs]
        self._compiled = (
            Session(as_model(program)),
            [op for op in inputs if isinstance(op, InputNode)],
            outputs,
        )
        return self

    def execute(self) -> None:
        if self._compiled is None:
            raise TensorkilnError("Graph.execute: call compile first")
        session, inputs, outputs = self._compiled
        for op, array in zip(outputs, session.run([op.fed() for op in inputs]), strict=True):
            if isinstance(op, OutputNode):
                op.result = array

    __call__ = execute

    def wait(self) -> None:
        """`execute` has finished when it returns."""


class InputNode(OpNode):
    """An input that is fed with `set_value`."""

    def __init__(
        self,
        *args: VarNode,
        device: Any = None,
        dtype: Any = None,
        shape: Any = None,
        graph: Graph | None = None,
        use_static_shape: bool = False,
    ) -> None:
        graph = graph or graph_of(args)
        super().__init__(graph, graph.make_h2d(dtype=dtype or "float32", shape=shape).stored.owner)
        graph._operators[self.operator] = self
        self.device, self._value = as_device(device), None

    @property
    def dtype(self) -> DType:
        return self.operator.tensors[0].dtype.carrier

    def set_value(self, value: Any) -> None:
        self._value = np.atleast_1d(np.array(concrete(as_value(value))))  # type: ignore[assignment]

    def reset(self) -> None:
        self._value = None

    def fed(self) -> Array:
        if self._value is None:
            raise ArgumentError(f"the input {self.name!r} has no value; call set_value")
        return self._value


class OutputNode(OpNode):
    """Keeps what `var` came to in the last run."""

    def __init__(self, var: VarNode, *args: VarNode) -> None:
        graph = graph_of([var])
        super().__init__(graph, make("Identity", as_var(var)))
        graph._operators[self.operator] = self
        self.result: Array | None = None

    def get_value(self) -> Any:
        """A tensor."""
        return Tensor(ValueOutputNode.get_value(self))  # type: ignore[arg-type]

    def reset(self) -> None:
        self.result = None

    drop_value = reset


class ValueOutputNode(OutputNode):
    def get_value(self) -> Any:
        """An array."""
        if self.result is None:
            raise TensorkilnError("get_value: the graph has not been executed")
        return self.result


def as_var(item: Any) -> Var:
    if isinstance(item, Var | VarNode):
        return item if isinstance(item, Var) else item.stored
    value = as_value(item)
    var = value.var if isinstance(value, Exported) else make_constant(concrete(value))
    var.name = getattr(item, "name", None) or var.name
    return var


def graph_of(items: Iterable[Any]) -> Graph:
    """The graph of the first of `items` that has one, or a new one."""
    for item in items:
        if isinstance(item, VarNode):
            return item.graph
        if isinstance(item, Tensor) and isinstance(
            owner := getattr(item.value, "interpreter", None), _Builder
        ):
            return owner.graph
    return Graph()


def program_of(outputs: Iterable[Any], first_inputs: Sequence[Var] = ()) -> Program:
    """What `outputs` need. Inputs are in running order, after those of `first_inputs`."""
    found = tuple(map(as_var, outputs))
    inputs = [op.outputs[0] for op in running_order(found) if op.kind == INPUT]
    ordered = dict.fromkeys([*[var for var in first_inputs if var in inputs], *inputs])
    return Program(tuple(ordered), found, tuple(var.name or f"output_{i}" for i, var in enumerate(found)))


class CompGraphLoadResult(NamedTuple):
    graph: Graph
    output_vars_dict: dict[str, VarNode]
    output_vars_list: list[VarNode]
    metadata: Metadata | None


def load_graph(fpath: Any) -> CompGraphLoadResult:
    """Open a `.mge` model from a path or an open file."""
    program, graph = read_program(fpath), Graph()
    for var, name in zip(program.outputs, program.output_names, strict=True):
        var.name = var.name or name
    outputs = list(map(graph.node, program.outputs))
    return CompGraphLoadResult(
        graph, dict(zip(program.output_names, outputs, strict=True)), outputs, program.metadata
    )


def optimize_for_inference(dest_vars: Sequence[VarNode], **kwargs: Any) -> tuple[list[VarNode], int]:
    """New outputs with constants and batch norms folded, and the `enable_...` options as bits."""
    flags, old = flags_of("optimize_for_inference", kwargs), program_of(dest_vars)
    new = list(map(graph_of(dest_vars).node, optimized(old, flags).outputs))
    for node, name in zip(new, old.output_names, strict=True):
        node.name = name
    return new, flags


def dump_graph(
    output_vars: Mapping[str, VarNode] | Sequence[VarNode],
    *,
    metadata: Metadata | None = None,
    **options: Any,
) -> tuple[bytes, CompGraphDumpResult]:
    """The bytes of a `.mge` file, and a summary. The options are those of `trace.dump`."""
    named = isinstance(output_vars, Mapping)
    program = program_of(output_vars.values() if isinstance(output_vars, Mapping) else output_vars)
    settings = DumpOptions.of("dump_graph", **{"optimize_for_inference": False} | options)
    file = io.BytesIO()
    summary = settings.write(
        program, file, list(map(str, output_vars)) if named else program.output_names, metadata
    )
    return file.getvalue(), summary
