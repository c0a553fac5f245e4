"""What each built-in operator computes, in terms of the functions on tensors."""

from collections.abc import Sequence
from typing import Any

from tensorkiln.core.errors import ArgumentError, DTypeError

from ....tensor import Tensor
from ..._imperative_rt import ops
from ..subgraph import Subgraph
from . import arrays, indexing, layers, numbers, quantized, sequences, vision
from .table import RULES

__all__ = ["arrays", "indexing", "layers", "numbers", "quantized", "run", "sequences", "vision"]

RULES[Subgraph] = Subgraph.run


def run(op: ops.OpDef, inputs: Sequence[Any]) -> tuple[Tensor, ...]:
    """The outputs of `op`."""
    compute = RULES.get(type(op))
    if compute is None:
        if isinstance(op, ops.OpDef):
            raise ArgumentError(f"apply: {op} cannot be applied directly; use its function or module")
        raise DTypeError(f"apply: expected an operator from core.ops.builtin, not {op!r}")
    if not isinstance(op, ops.Elemwise):  # There, a number takes the dtype of the tensors beside it.
        inputs = [x if isinstance(x, Tensor) else Tensor(x) for x in inputs]
    results = compute(op, *inputs)
    return (results,) if isinstance(results, Tensor) else tuple(results)
