"""An ONNX graph as a list of steps on engine values.

Arithmetic on shapes and other constants happens here on the host, so that a traced graph holds only the
work on real data.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...core import dtypes
from ...core.errors import ArgumentError, TensorkilnError, TransformError
from ...core.interpreter import Interpreter, no_transforms, top_level
from ...core.primitive import Composite, Primitive
from ...core.values import Array, Tracer, Value, spec_of
from ...prims.quantized import Dequantize

# Outside a trace, operands up to this many elements are not worth a kernel.
_SMALL = 64
# The host leaves a result to the engine if it is larger than both this and each operand.
_MAX_GROWTH = 1 << 20


@dataclass(frozen=True, slots=True, eq=False)
class Step:
    """One node. An input or output that is left out has the name ""."""

    op: str
    function: Callable[..., Any]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    name: str = ""
    # False for steps that draw random numbers or run other graphs.
    foldable: bool = True

    def reads(self) -> list[str]:
        """Its inputs, and the names that the graphs in its attributes take from around them."""
        graphs = [value for value in self.attributes.values() if isinstance(value, Program)]
        return [name for name in self.inputs if name] + [name for graph in graphs for name in graph.captured]


class Program:
    """Steps in order, without those that the outputs do not need."""

    def __init__(
        self,
        inputs: Sequence[str],
        outputs: Sequence[str],
        steps: Sequence[Step],
        constants: Mapping[str, Any],
    ) -> None:
        self.inputs, self.outputs = tuple(inputs), tuple(outputs)
        # Each step, with the names that nothing reads after it.
        self.steps: list[tuple[Step, list[str]]] = []
        needed = dict.fromkeys(filter(None, outputs))
        for step in reversed(steps):
            if any(name in needed for name in step.outputs):
                self.steps.append((step, [name for name in step.reads() if name not in needed]))
                needed.update(dict.fromkeys(step.reads()))
        self.steps.reverse()
        self.constants = {name: constants[name] for name in needed if name in constants}
        # Work on these stays in a traced graph, where the compiler folds it and an exporter can follow it.
        self._weights = {
            name
            for name, x in self.constants.items()
            if isinstance(x, np.ndarray) and x.dtype in dtypes.FLOATS and x.size > _SMALL
        }
        own = {"", *inputs, *constants, *[name for step in steps for name in step.outputs]}
        self.captured = tuple(name for name in needed if name not in own)

    def run(self, args: Sequence[Any], around: Mapping[str, Any] | None = None) -> list[Any]:
        """Values are tensors, lists of them for sequences, or None for empty optionals."""
        values = {name: around[name] for name in self.captured} if around else {}
        values.update(self.constants)
        values.update(zip(self.inputs, args, strict=True))
        tracing = top_level() > 0
        for step, finished in self.steps:
            operands = [values[name] if name else None for name in step.inputs]
            known = (
                step.foldable
                and self._weights.isdisjoint(step.inputs)
                and all(
                    operand is None or (type(operand) is np.ndarray and (tracing or operand.size <= _SMALL))
                    for operand in operands
                )
            )
            results = (known and run_on_host(step, operands)) or _apply(step, operands, values)
            values.update(zip(step.outputs, results, strict=False))
            for name in finished:
                values.pop(name, None)
        return [values[name] if name else None for name in self.outputs]


@dataclass(frozen=True, slots=True)
class Subgraph:
    """What an operator receives for an attribute that is a graph."""

    program: Program
    around: Mapping[str, Any]

    def __call__(self, *args: Any) -> list[Any]:
        return self.program.run(args, self.around)


def _apply(step: Step, operands: Sequence[Any], values: Mapping[str, Any]) -> tuple[Any, ...]:
    attributes = {
        key: Subgraph(value, values) if isinstance(value, Program) else value
        for key, value in step.attributes.items()
    }
    try:
        result = step.function(*operands, **attributes)
    except TransformError:
        raise
    except (TensorkilnError, ValueError, TypeError, LookupError, ArithmeticError, AttributeError) as error:
        # Besides the engine's own errors, these come of attributes and operands that do not fit together.
        kind = type(error) if isinstance(error, TensorkilnError) else ArgumentError
        given = ", ".join(repr(spec_of(x)) for x in operands if isinstance(x, np.ndarray | Tracer))
        raise kind(f"{step.op} node {step.name!r} on ({given}): {error}") from error
    results = result if isinstance(result, tuple) else (result,)
    if any(step.outputs[len(results) :]):
        raise ArgumentError(
            f"{step.op} node {step.name!r} has {len(results)} results, not {len(step.outputs)}"
        )
    return results


def run_on_host(step: Step, operands: Sequence[Array | None]) -> tuple[Any, ...] | None:
    """The results as arrays, or None if they are better left to the engine."""
    if any(type(x) is np.ndarray and x.size > max(_MAX_GROWTH, _stored_size(x)) for x in operands):
        return None
    try:
        with no_transforms(), _Host().active(), np.errstate(all="ignore"):
            return _apply(step, operands, {})
    except _TooLargeError:
        return None


class _TooLargeError(Exception):
    pass


class _Host(Interpreter):
    """Runs primitives by their NumPy references, which need no compiling."""

    name = "constant folding"
    sees_constants = True

    def process(self, prim: Primitive[Any], args: Sequence[Value]) -> Any:
        # The compiler must see which weights are integers.
        if isinstance(prim, Dequantize) and args[0].size > 1:
            raise _TooLargeError
        if isinstance(prim, Composite):
            with self.resumed():
                return prim.expand(args)
        result = prim.infer(*map(spec_of, args))
        if not prim.is_view:
            size = sum(spec.size for spec in result) if prim.multiple_results else result.size
            if size > max([_MAX_GROWTH, *map(_stored_size, args)]):
                raise _TooLargeError
        return prim.reference(*args)


def _stored_size(array: Any) -> int:
    return math.prod(length for length, stride in zip(array.shape, array.strides, strict=True) if stride)
