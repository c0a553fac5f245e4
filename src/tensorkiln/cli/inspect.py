"""`tensorkiln inspect`: a model's operations as a table, as text or as a picture."""

import argparse
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from ..core.errors import ArgumentError, TensorkilnError, TransformError
from ..core.primitive import Primitive
from ..formats.atomic import atomic_write
from ..formats.model import Model
from ..graph.cost import constant_bytes, graph_cost, node_cost, peak_bytes, varying_nodes
from ..graph.ir import Graph
from ..graph.printing import describe_spec, to_dot, to_text
from ..runtime.compile import Executable
from ..transforms.tracing import trace
from .models import add_model_arguments, given_shapes, open_model

_PICTURES = (".dot", ".svg", ".png", ".pdf")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument(
        "--format",
        choices=("table", "summary", "text", "dot"),
        default="table",
        help="what to print (default: table)",
    )
    parser.add_argument(
        "--picture", type=Path, help="also draw the graph: a .dot file, or by Graphviz .svg, .png, .pdf"
    )
    parser.add_argument("--optimized", action="store_true", help="show the graph after the compiler's passes")


def run(arguments: argparse.Namespace) -> int:
    model = open_model(arguments)
    try:
        graph = trace(model.function, model.specs(given_shapes(model, arguments)))
    except TransformError:
        if arguments.picture or arguments.format in ("text", "dot"):
            raise TransformError(
                "the model has no fixed graph: it depends on the numbers in its inputs"
            ) from None
        print(*[f"input   {entry.name}: {entry}" for entry in model.inputs], sep="\n")
        print(*[f"output  {name}" for name in model.outputs], sep="\n")
        print("Its operations depend on the numbers in its inputs, so they cannot be counted beforehand.")
        return 0
    graph = Executable(graph).optimized() if arguments.optimized else graph
    if arguments.picture:
        _draw(to_dot(graph, model.input_names, model.outputs), arguments.picture)
    if arguments.format == "text":
        print(to_text(graph, model.input_names))
    elif arguments.format == "dot":
        print(to_dot(graph, model.input_names, model.outputs), end="")
    else:
        print(*(_table(graph) if arguments.format == "table" else ()), *_summary(model, graph), sep="\n")
    return 0


def _amount(number: float, unit: str = "") -> str:
    power = min(4, (len(f"{number:.0f}") - 1) // 3)
    return f"{number / 1000**power:.{2 if power else 0}f} {' kMGT'[power].strip()}{unit}".rstrip()


def _table(graph: Graph) -> list[str]:
    rows = [("operation", "result", "operands", "FLOPs", "memory traffic")]
    for node in varying_nodes(graph):
        if isinstance(node.op, Primitive):
            # A product with a bias is known by its product.
            name = f"{inner.name} + bias" if (inner := getattr(node.op, "product", None)) else node.op.name
            operands = [str(list(arg.spec.shape)) for arg in node.args]
            cost = node_cost(node)
            shown = " ".join(operands[:3] + ["..."] * (len(operands) > 3))
            rows.append(
                (name, describe_spec(node.spec), shown, _amount(cost.flops), _amount(cost.bytes, "B"))
            )
    return [*_aligned(rows), ""]


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, "<<<>>", widths, strict=True))
        for row in rows
    ]


def _summary(model: Model, graph: Graph) -> list[str]:
    lines = []
    for entry, node in zip(model.inputs, graph.inputs, strict=True):
        lines.append(
            f"input   {entry.name}: {entry}"
            + (f", counted as {node.spec}" if str(entry) != str(node.spec) else "")
        )
    lines += [f"output  {name}: {node.spec}" for name, node in zip(model.outputs, graph.outputs, strict=True)]
    return [
        *lines,
        f"work    {_amount(graph_cost(graph).flops, 'FLOPs')}, with a multiply-add as two",
        f"weights {_amount(constant_bytes(graph), 'B')}",
        f"values  {_amount(peak_bytes(graph), 'B')} at the peak, before fusion",
    ]


def _draw(dot: str, path: Path) -> None:
    data, suffix = dot.encode(), path.suffix.lower()
    if suffix not in _PICTURES:
        raise ArgumentError(f"the picture's name must end in one of {', '.join(_PICTURES)}, unlike {path}")
    if suffix != ".dot":
        if (program := shutil.which("dot")) is None:
            raise TensorkilnError(f"a {suffix} picture needs Graphviz's `dot` program; a .dot file does not")
        drawn = subprocess.run([program, f"-T{suffix[1:]}"], input=data, capture_output=True)
        if drawn.returncode:
            raise TensorkilnError(f"Graphviz failed: {drawn.stderr.decode(errors='replace').strip()}")
        data = drawn.stdout
    with atomic_write(path) as file:
        file.write(data)
