"""An operator made of other operators, which a function describes once."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from tensorkiln.core.errors import ArgumentError
from tensorkiln.prims.broadcast import zeros_like

from ...autodiff.function import Function
from ...tensor import Tensor, wrap
from .._imperative_rt import ops
from .._imperative_rt.core2 import apply

# By symbol and number of operands.
_MODES = {
    ("-", 1): "negate",
    ("+", 2): "add",
    ("additive", 2): "add",
    ("-", 2): "sub",
    ("*", 2): "mul",
    ("/", 2): "true_div",
    ("//", 2): "floor_div",
    ("**", 2): "pow",
    ("fma3", 3): "fuse_mul_add3",
    ("fma4", 4): "fuse_mul_add4",
}
_SLICES = {"[?:]": (0, True, False, False, False), "[:?]": (0, False, True, False, False)}


class _Variable:
    """Stands for a tensor while a subgraph is described."""


class _Step(NamedTuple):
    op: ops.OpDef
    inputs: Sequence[_Variable]
    outputs: Sequence[_Variable]


def _replay(steps: Sequence[_Step], tensors: dict[_Variable, Tensor]) -> None:
    for op, inputs, outputs in steps:
        results = apply(op, *map(tensors.__getitem__, inputs))
        if len(results) < len(outputs):
            raise ArgumentError(f"{op} has {len(results)} outputs, but nr_out is {len(outputs)}")
        tensors.update(zip(outputs, results, strict=False))


class Subgraph(ops.OpDef):
    """See `core.tensor.utils.subgraph`."""

    def __init__(
        self, name: str, dtype: DTypeLike, count: int, describe: Callable[..., Any], custom_grad: bool
    ) -> None:
        self._name, self._dtype, self._custom_grad = name, dtype, custom_grad
        self._constants: dict[_Variable, Tensor] = {}
        self._steps: list[_Step] = []
        self._inputs = [_Variable() for _ in range(count)]
        described = describe(list(self._inputs), self._add_step, self._add_constant)
        if custom_grad:
            self._outputs = list(next(described))
            self._forward, self._steps = self._steps, []
            self._output_grads = [_Variable() for _ in self._outputs]
            self._input_grads = list(described.send(list(self._output_grads)))
        else:
            self._forward = self._steps
            self._outputs, self._differentiable = map(list, described)

    def __setattr__(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    def _key(self) -> str:
        return str(id(self))

    def __repr__(self) -> str:
        return f"Subgraph[{self._name}]"

    def _add_step(self, op: Any, *inputs: _Variable, nr_out: int | None = None) -> Any:
        if not all(isinstance(variable, _Variable) for variable in inputs):
            raise ArgumentError(f"{self}: operands must be variables; make constants with c(value)")
        if isinstance(op, str):
            op = (
                ops.Subtensor([_SLICES[op]])
                if op in _SLICES
                else ops.Elemwise(_MODES.get((op, len(inputs)), op))
            )
        outputs = [_Variable() for _ in range(1 if nr_out is None else nr_out)]
        self._steps.append(_Step(op, inputs, outputs))
        return outputs[0] if nr_out is None else outputs

    def _add_constant(self, value: Any, dtype: DTypeLike | None = None, device: Any = None) -> _Variable:
        variable = _Variable()
        self._constants[variable] = Tensor(np.atleast_1d(value), self._dtype if dtype is None else dtype)
        return variable

    def run(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        if len(inputs) != len(self._inputs):
            raise ArgumentError(f"{self} takes {len(self._inputs)} inputs, not {len(inputs)}")
        if self._custom_grad:
            return tuple(_WithGradient(self)(*inputs))
        tensors = self._evaluate(inputs)
        return tuple(
            wrap(tensors[output].value) if flows else tensors[output].detach()
            for output, flows in zip(self._outputs, self._differentiable, strict=True)
        )

    def _evaluate(self, inputs: Sequence[Tensor]) -> dict[_Variable, Tensor]:
        tensors = self._constants | dict(zip(self._inputs, inputs, strict=True))
        _replay(self._forward, tensors)
        return tensors


class _WithGradient(Function):
    def __init__(self, graph: Subgraph) -> None:
        self._graph = graph

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        self._tensors = self._graph._evaluate(inputs)
        return tuple(self._tensors[output] for output in self._graph._outputs)

    def backward(self, *output_grads: Tensor | None) -> list[Tensor | None]:
        graph, tensors = self._graph, dict(self._tensors)
        for variable, output, grad in zip(graph._output_grads, graph._outputs, output_grads, strict=True):
            tensors[variable] = wrap(zeros_like(tensors[output].value)) if grad is None else grad
        _replay(graph._steps, tensors)
        return [None if variable is None else tensors[variable] for variable in graph._input_grads]
