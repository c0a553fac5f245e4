"""Graphs as text and as Graphviz's DOT, for people to read."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.primitive import Primitive
from ..core.values import Spec
from .ir import Constant, Graph, Input, Node, Result


def operation_name(node: Node) -> str:
    op = node.op
    return op.name if isinstance(op, Primitive) else type(op).__name__.lower()


def parameters_of(node: Node) -> str:
    """The static parameters of the node's operation, without those left at their defaults."""
    if isinstance(node.op, Input | Constant):
        return ""
    return str(node.op.index) if isinstance(node.op, Result) else _fields(node.op)


def _fields(holder: Any) -> str:
    return ", ".join(
        f"{field.name}={_parameter(value)}"
        for field in dataclasses.fields(holder)
        if field.repr and field.name != "label"
        if (value := getattr(holder, field.name)) is not field.default
    )


def _parameter(value: Any) -> str:
    if isinstance(value, Primitive):
        return f"{value.name}{{{inner}}}" if (inner := _fields(value)) else value.name
    if isinstance(value, range):
        return f"{value.start}:{value.stop}" + (f":{value.step}" if value.step != 1 else "")
    if isinstance(value, tuple):
        return f"({', '.join(map(_parameter, value))})"
    if isinstance(value, Graph):
        return f"<graph of {len(value.nodes())} nodes>"
    if dataclasses.is_dataclass(value):
        return f"{{{_fields(value)}}}"
    if isinstance(value, float):
        return f"{value:g}"
    return value.name if isinstance(value, np.dtype) else repr(value)


def describe_spec(spec: Spec | tuple[Spec, ...]) -> str:
    return repr(spec) if isinstance(spec, Spec) else f"({', '.join(map(repr, spec))})"


def _number(node: Node) -> str | None:
    """A scalar constant's value, which is shown where it is used."""
    return str(node.op.array[()]) if isinstance(node.op, Constant) and not node.op.array.ndim else None


def _quoted(name: str) -> str:
    return name if name.isidentifier() else json.dumps(name)


def to_text(graph: Graph, input_names: Sequence[str] = ()) -> str:
    """A line for each node: `%1: float32[2, 3] = sum{axes=(0)}(%0)`."""
    names = {node: f"%in{position}" for position, node in enumerate(graph.inputs)}
    names.update((node, f"%{_quoted(name)}") for node, name in zip(graph.inputs, input_names, strict=False))
    lines = [f"graph({', '.join(f'{names[node]}: {node.spec}' for node in graph.inputs)}):"]
    for node in graph.nodes():
        if node in names:
            continue
        names[node] = _number(node) or f"%{len(lines) - 1}"
        if _number(node) is None:
            call = operation_name(node) + (f"{{{shown}}}" if (shown := parameters_of(node)) else "")
            if not isinstance(node.op, Constant):
                call += f"({', '.join(names[arg] for arg in node.args)})"
            lines.append(f"  {names[node]}: {describe_spec(node.spec)} = {call}")
    lines.append(f"  return {', '.join(names[node] for node in graph.outputs)}")
    return "\n".join(lines)


def _label(*lines: str) -> str:
    """A DOT string in which no character of `lines` has a meaning of its own."""
    printable = ("".join(c if c.isprintable() else " " for c in line) for line in lines if line)
    escaped = (line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in printable)
    return '"' + "\\n".join(escaped) + '"'


def to_dot(graph: Graph, input_names: Sequence[str] = (), output_names: Sequence[str] = ()) -> str:
    """A box for each operation, which also lists the constants that it reads."""
    titles = dict(zip(graph.inputs, input_names, strict=False))
    ids: dict[Node, str] = {}
    lines = ["digraph model {", '  node [shape=box, style=rounded, fontname="sans-serif", fontsize=10];']
    for node in dict.fromkeys([*graph.inputs, *graph.nodes()]):
        if isinstance(node.op, Constant) and node not in graph.outputs:
            continue
        ids[node] = f"n{len(ids)}"
        constants = ", ".join(_number(arg) or repr(arg.spec) for arg in node.args if arg not in ids)
        title = titles.get(node, operation_name(node))
        label = _label(title, constants and f"with {constants}", describe_spec(node.spec))
        shape = ", shape=ellipse" if isinstance(node.op, Input) else ""
        lines.append(f"  {ids[node]} [label={label}, tooltip={_label(parameters_of(node))}{shape}];")
        lines.extend(f"  {ids[arg]} -> {ids[node]};" for arg in node.args if arg in ids)
    for position, node in enumerate(graph.outputs):
        name = output_names[position] if position < len(output_names) else f"output {position}"
        lines += [
            f"  out{position} [label={_label(name)}, shape=ellipse];",
            f"  {ids[node]} -> out{position};",
        ]
    return "\n".join([*lines, "}"]) + "\n"
