"""Nodes and graphs, and their form in files."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from ..core.dtypes import DType
from ..core.errors import ArgumentError
from ..core.values import Shape
from ..formats.errors import FileFormatError
from ..formats.mxnet.symbols import VARIABLE, GraphRecord, NodeRecord, read_symbol, write_symbol
from ..mxnet_ops import Attributes, Operator, lookup
from ..mxnet_ops.attributes import as_dtype, parser_for
from ..mxnet_ops.fused import Link

# The operators that have subgraphs, with how many.
CONTROL_FLOW = {"_foreach": 1, "_while_loop": 2, "_cond": 3}
_FUSED = "_sg_mkldnn_"
_MOST_OUTPUTS = 1 << 16

serials = itertools.count()
integers: Callable[[str], Shape] = parser_for(Shape)


class Node:
    """A variable, if `kind` is `VARIABLE`, or else an operator. `attrs` are as a file has them."""

    def __init__(
        self, kind: str, name: str, attrs: Mapping[str, str], inputs: Sequence[Entry] = (),
        subgraphs: Sequence[Graph] = (),
    ) -> None:  # fmt: skip
        self.kind, self.name, self.attrs = kind, name, dict(attrs)
        self.inputs, self.written_subgraphs = tuple(inputs), tuple(subgraphs)
        # The subgraph of a fused operator only says what it computes.
        self.subgraphs = () if kind.startswith(_FUSED) else self.written_subgraphs
        self.is_variable = kind == VARIABLE
        self.serial = next(serials)

    @functools.cached_property
    def op(self) -> Operator:
        return lookup(self.kind)

    @functools.cached_property
    def attributes(self) -> Attributes:
        if self.is_variable or self.subgraphs:
            return {}
        if "chain" not in self.op.defaults:
            return self.op.parse(self.attrs)
        links = [node for graph in self.written_subgraphs for node in graph.nodes if not node.is_variable]
        return self.op.parse({**self.attrs, "chain": tuple(Link(node.op, node.attributes) for node in links)})

    @functools.cached_property
    def output_names(self) -> list[str]:
        if self.is_variable:
            return [self.name]
        if self.subgraphs:
            count = int(self.attrs["num_outputs"])
            return [f"{self.name}_output{index if count > 1 else ''}" for index in range(count)]
        return [f"{self.name}_{suffix}" for suffix in self.op.output_names(self.attributes)]

    @functools.cached_property
    def input_names(self) -> Sequence[str]:
        if self.is_variable or self.subgraphs:
            return [f"arg{index}" for index in range(len(self.inputs))]
        return self.op.input_names(self.attributes, len(self.inputs))

    @functools.cached_property
    def feeds(self) -> list[dict[str, int]]:
        """For each subgraph, which of this node's inputs each of its variables receives."""
        if self.kind == "_foreach":
            places = [
                at for key in ("in_data_locs", "in_state_locs", "remain_locs") for at in self.locations(key)
            ]
            return [{name: places.index(at) for at, name in enumerate(self.subgraphs[0].variables)}]
        keys = ("cond", "func") if self.kind == "_while_loop" else ("cond", "then", "else")
        return [
            dict(zip(graph.variables, self.locations(f"{key}_input_locs"), strict=True))
            for graph, key in zip(self.subgraphs, keys, strict=False)
        ]

    @property
    def declared_shape(self) -> Shape | None:
        """What a variable says of its shape, with 0 for an unknown length."""
        text = self.attrs.get("__shape__", "None")
        return None if text == "None" else tuple(max(length, 0) for length in integers(text)) or None

    @property
    def declared_dtype(self) -> DType | None:
        text = self.attrs.get("__dtype__", "-1")
        return None if text == "-1" else as_dtype(text)

    def locations(self, key: str) -> Shape:
        return integers(self.attrs[key])

    @functools.cached_property
    def updated(self) -> Sequence[int]:
        """The positions of the inputs that it may change."""
        if self.subgraphs:
            return [
                feed[name]
                for graph, feed in zip(self.subgraphs, self.feeds, strict=True)
                for name in graph.states
            ]
        return () if self.is_variable else self.op.updated_inputs(self.attributes)

    def with_inputs(self, inputs: Sequence[Entry], name: str | None = None) -> Node:
        return Node(self.kind, name or self.name, self.attrs, inputs, self.written_subgraphs)

    def check(self) -> None:
        """Raise unless the operator exists, and its attributes and inputs suit it."""
        if len(self.subgraphs) != CONTROL_FLOW.get(self.kind, 0) or (self.is_variable and self.inputs):
            raise ArgumentError(f"{self.kind} cannot have these inputs and subgraphs")
        counts = (self.attrs.get(key, "0") for key in ("num_outputs", "sections", "num_args", "num_weights"))
        if not self.is_variable and any(abs(float(count)) > _MOST_OUTPUTS for count in counts):
            raise ArgumentError(f"an operator has at most {_MOST_OUTPUTS} inputs and outputs")
        if self.subgraphs:
            self._check_subgraphs()
        elif self.is_variable:
            _ = self.declared_shape, self.declared_dtype
        else:
            self.op.check_count(len(self.inputs), self.attributes)
        for source, index in self.inputs:
            source.check_output(index)

    def _check_subgraphs(self) -> None:
        if any(not 0 <= at < len(self.inputs) for feed in self.feeds for at in feed.values()):
            raise ArgumentError("a subgraph reads an input that is not there")
        counts = [len(graph.heads) for graph in self.subgraphs]
        if self.kind != "_foreach" and counts.pop(0) != 1:
            raise ArgumentError("a condition must have one output")
        if set(counts) != {int(self.attrs["num_outputs"])}:
            raise ArgumentError(
                f"num_outputs is {self.attrs['num_outputs']}, but the subgraphs have {counts}"
            )
        if self.kind == "_cond":
            return
        if self.kind == "_foreach":
            states, sequences = self.locations("in_state_locs"), self.locations("in_data_locs")
            sound = 0 < len(sequences) <= len(self.inputs) - len(states)
        else:
            states = self.locations("func_var_locs")
            sound = (
                all(0 <= at < len(self.feeds[1]) for at in states) and int(self.attrs["max_iterations"]) > 0
            )
        if not sound or not 0 <= int(self.attrs["num_out_data"]) == counts[0] - len(states):
            raise ArgumentError("the loop's data, states and outputs do not fit its subgraph")

    def check_output(self, index: int) -> None:
        if index >= len(self.output_names):
            raise ArgumentError(f"{self.name} has no output {index}")


# A node, and the number of one of its outputs.
Entry: TypeAlias = tuple[Node, int]


def in_order(heads: Sequence[Entry], is_leaf: Callable[[Node], bool] = lambda node: False) -> list[Node]:
    """The nodes that `heads` need, each after its inputs, not looking past a leaf."""
    order: list[Node] = []
    seen: set[Node] = set()
    todo = [(node, False) for node, _ in reversed(heads)]
    while todo:
        node, ready = todo.pop()
        if ready:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            todo.append((node, True))
            todo.extend([] if is_leaf(node) else [(source, False) for source, _ in reversed(node.inputs)])
    return order


class Graph:
    """Outputs with all that leads to them. Variables of one name are one variable."""

    def __init__(self, heads: Sequence[Entry]) -> None:
        self.heads = tuple(heads)

    @functools.cached_property
    def nodes(self) -> list[Node]:
        return in_order(self.heads)

    @functools.cached_property
    def variables(self) -> dict[str, Node]:
        found: dict[str, Node] = {}
        for node in self.nodes:
            if node.is_variable:
                found.setdefault(node.name, node)
        return found

    @functools.cached_property
    def states(self) -> list[str]:
        """The variables that operators update, such as running means."""
        updated = {
            source.name
            for node in self.nodes
            for at in node.updated
            if (source := node.inputs[at][0]).is_variable
        }
        return [name for name in self.variables if name in updated]

    @functools.cached_property
    def arguments(self) -> list[str]:
        states = set(self.states)
        return [name for name in self.variables if name not in states]

    @property
    def output_names(self) -> list[str]:
        return [node.output_names[index] for node, index in self.heads]

    def read_as(self, *roles: str) -> list[str]:
        """The variables that some operator takes as an input with one of these names."""
        pairs = [pair for node in self.nodes for pair in zip(node.input_names, node.inputs, strict=False)]
        return list(
            dict.fromkeys(node.name for role, (node, _) in pairs if role in roles and node.is_variable)
        )

    def rebuilt(self, replace: Callable[[Node, list[Entry]], Sequence[Entry] | None]) -> Graph:
        """A copy. Given a node and its new inputs, `replace` may return entries to stand for its outputs."""
        stand_ins: dict[Node, Sequence[Entry]] = {}
        for node in self.nodes:
            inputs = [stand_ins[source][index] for source, index in node.inputs]
            entries = replace(node, inputs)
            if entries is None:
                copy = node.with_inputs(inputs)
                entries = [(copy, index) for index in range(len(node.output_names))]
            stand_ins[node] = entries
        return Graph([stand_ins[node][index] for node, index in self.heads])

    def to_record(self, attrs: dict[str, Any] | None = None) -> GraphRecord:
        records: list[NodeRecord] = []
        places: dict[Node, int] = {}
        for node in self.nodes:
            if node.is_variable and (first := self.variables[node.name]) is not node:
                places[node] = places[first]
                continue
            inputs = tuple((places[source], index) for source, index in node.inputs)
            places[node] = len(records)
            subgraphs = tuple(graph.to_record() for graph in node.written_subgraphs)
            records.append(NodeRecord(node.kind, node.name, node.attrs, inputs, subgraphs))
        return GraphRecord(
            tuple(records), tuple((places[node], index) for node, index in self.heads), attrs or {}
        )

    def to_json(self, attrs: dict[str, Any] | None = None) -> str:
        return write_symbol(self.to_record(attrs), _count_outputs)


def _count_outputs(record: NodeRecord) -> int:
    if record.op in CONTROL_FLOW:
        return int(record.attrs["num_outputs"])
    op = lookup(record.op)
    shown = len(op.output_names(op.parse(record.attrs)))
    return shown + op.hidden * (shown == 1)


def from_record(record: GraphRecord, source: str = "the symbol") -> Graph:
    nodes: list[Node] = []
    name = ""
    try:
        for entry in record.nodes:
            name, inputs = entry.name, [(nodes[at], index) for at, index in entry.inputs]
            subgraphs = [from_record(subgraph, source) for subgraph in entry.subgraphs]
            nodes.append(Node(entry.op, name, entry.attrs, inputs, subgraphs))
            nodes[-1].check()
        for at, index in record.heads:
            nodes[at].check_output(index)
    except (ValueError, KeyError, TypeError, OverflowError) as error:
        raise FileFormatError(f"{source} cannot be loaded, at node {name!r}: {error}") from None
    return Graph([(nodes[at], index) for at, index in record.heads])


def from_json(text: str | bytes, source: str = "the symbol") -> Graph:
    return from_record(read_symbol(text, source), source)
