"""From a model to a draft, at one set of shapes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....core.primitive import Primitive
from ....core.values import Array, Spec
from ....graph.ir import Constant, Graph, Node, Result
from ...errors import UnsupportedModelError
from ...model import Model
from ...whole_calls import trace_for_export
from . import arithmetic, layers, movement, quantized  # noqa: F401
from .draft import Draft, Ref, Tensor, lengths
from .table import rule_for

_EXPLANATIONS = {"threefry": "random numbers (is the module in eval mode?)"}


def traced(model: Model, specs: Sequence[Spec], opset: int) -> Graph:
    return trace_for_export(model, specs, lambda prim, args: rule_for(prim, args, opset) is not None)


def drafted(graph: Graph, opset: int) -> Draft:
    draft, missing = Draft(opset), set()
    draft.inputs = [Tensor(node.spec.shape) for node in graph.inputs]
    refs: dict[Node, Any] = dict(zip(graph.inputs, draft.inputs, strict=True))
    for node in graph.nodes():
        if isinstance(node.op, Constant):
            refs[node] = _constant(draft, node.op.array)
        elif isinstance(node.op, Result):
            refs[node] = refs[node.args[0]][node.op.index]
        elif isinstance(node.op, Primitive):
            try:
                found = rule_for(node.op, [arg.spec for arg in node.args], opset)
                if found is None:
                    raise UnsupportedModelError(_EXPLANATIONS.get(node.op.name, node.op.name))
                refs[node] = found.write(draft, node, *[refs[arg] for arg in node.args])
            except UnsupportedModelError as error:
                missing.add(str(error))
                refs[node] = [Tensor() for _ in node.spec] if node.op.multiple_results else Tensor()
        if isinstance(refs[node], Tensor):
            refs[node].shape = node.spec.shape
    if missing:
        raise UnsupportedModelError(f"cannot be exported to ONNX: {', '.join(sorted(missing))}")
    for node in graph.outputs:
        ref = refs[node]
        # Each output needs a name of its own.
        shared = not isinstance(ref, Tensor) or ref in draft.inputs or ref in draft.outputs
        draft.outputs.append(draft.add("Identity", ref) if shared else ref)
        draft.outputs[-1].shape = node.spec.shape
    draft.drop_unused()
    return draft


def _constant(draft: Draft, array: Array) -> Ref:
    """A constant that repeats along some axes is stored once."""
    repeats = [not stride and length > 1 for stride, length in zip(array.strides, array.shape, strict=True)]
    if not any(repeats) or not array.size:
        return array
    once = np.asarray(array[tuple(slice(1 if repeated else None) for repeated in repeats)])
    return draft.add("Expand", once, lengths(array.shape))
