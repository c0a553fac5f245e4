"""Any model as an MXNet symbol with parameters.

MXNet's classic operators know neither masks nor scalars: here those are float32 and of shape (1,).
"""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ...core.interpreter import no_transforms
from ...core.primitive import Primitive
from ...core.values import Array, concrete
from ...graph.cost import varying_nodes
from ...graph.evaluate import evaluate
from ...graph.ir import Graph, Node, Result
from ..atomic import StrPath, atomic_write
from ..errors import UnsupportedModelError
from ..model import Model
from ..whole_calls import trace_for_export
from .arrays import write_arrays
from .export_rules import Operand, SymbolDraft, rule_for
from .symbols import GraphRecord, write_symbol


class Checkpoint(NamedTuple):
    """`auxiliary` has the statistics of batch norms, and `arguments` every other constant."""

    symbol: GraphRecord
    arguments: dict[str, Array]
    auxiliary: dict[str, Array]


def to_checkpoint(model: Model, shapes: Mapping[str, Sequence[int]] | None = None) -> Checkpoint:
    """The model for inputs of these shapes. The batch may differ later if it stays the first axis."""
    graph = trace_for_export(
        model, model.specs(shapes), lambda prim, specs: rule_for(prim, specs) is not None
    )
    draft, missing = SymbolDraft([*model.input_names, *model.outputs]), set()
    varying = varying_nodes(graph)
    operands: dict[Node, Any] = _constants(graph, varying)
    for node, name in zip(graph.inputs, model.input_names, strict=True):
        operands[node] = draft.variable(name, node.spec.dtype)
    for node in varying:
        args = [operands[arg] for arg in node.args]
        if isinstance(node.op, Result):
            operands[node] = args[0] and args[0][node.op.index]
        elif isinstance(node.op, Primitive):
            write = rule_for(node.op, [arg.spec for arg in node.args])
            if write is None:
                missing.add(node.op.name)
            operands[node] = None if missing or write is None else write(draft, node, node.op, *args)
    if missing:
        raise UnsupportedModelError(f"cannot be written as an MXNet symbol: {', '.join(sorted(missing))}")
    heads = [
        draft.named(operands[node], name) for node, name in zip(graph.outputs, model.outputs, strict=True)
    ]
    return Checkpoint(*draft.finish(heads))


def _constants(graph: Graph, varying: Sequence[Node]) -> dict[Node, Operand]:
    """The values that do not depend on the inputs, where something that does reads them."""
    inside = set(varying)
    read = [*graph.outputs, *[arg for node in varying for arg in node.args]]
    fixed = tuple(dict.fromkeys(node for node in read if node not in inside))
    with no_transforms():
        return dict(zip(fixed, map(concrete, evaluate(Graph((), fixed), ())), strict=True))


def save_model(model: Model, prefix: StrPath, shapes: Mapping[str, Sequence[int]] | None = None) -> None:
    """Write `prefix`-symbol.json and `prefix`-0000.params."""
    symbol, arguments, auxiliary = to_checkpoint(model, shapes)
    arrays = {f"arg:{name}": x for name, x in arguments.items()} | {
        f"aux:{name}": x for name, x in auxiliary.items()
    }
    with (
        atomic_write(f"{os.fspath(prefix)}-symbol.json") as text,
        atomic_write(f"{os.fspath(prefix)}-0000.params") as file,
    ):
        text.write(write_symbol(symbol).encode())
        write_arrays(file, arrays)
