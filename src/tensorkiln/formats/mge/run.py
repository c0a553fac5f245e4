"""A `Program` as a function of engine values."""

import functools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ...core.errors import ArgumentError, ShapeError, TensorkilnError, TransformError
from ...core.interpreter import Abstract, Interpreter, no_transforms
from ...core.primitive import Composite, Primitive
from ...core.values import Spec, Tracer, Value, spec_of
from ...prims.effects import Effect
from ...prims.quantized import Dequantize
from ..errors import FileFormatError
from ..model import Model, ModelInput
from .operators.arithmetic import UNMERGED_PRODUCT
from .operators.table import is_quantized, make, rule_for
from .program import Operator, Program, Var, running_order
from .schema import MAX_RANK

# Operators on constants of up to this many elements are taken for arithmetic on shapes.
_SMALL = 64


@functools.cache
def _memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else 1 << 40


class _NotOnHostError(Exception):
    """Leaves an operator to the caller's back end or transform."""


class _OnHost(Interpreter):
    """Computes small values at once by NumPy, so that shapes are known even while tracing."""

    name = "arithmetic on shapes"
    sees_constants = True

    def process(self, prim: Primitive[Any], args: Sequence[Value]) -> Any:
        specs = prim.infer(*map(spec_of, args))
        small = all(spec.size <= _SMALL for spec in (specs if prim.multiple_results else [specs]))
        # Effects belong in every run, and the compiler must see which weights are integers.
        if not small or isinstance(prim, Effect | Dequantize):
            raise _NotOnHostError
        if isinstance(prim, Composite):
            with self.resumed():
                return prim.decompose(*args)
        with np.errstate(all="ignore"):
            result = prim.reference(*args)
        return tuple(map(np.asarray, result)) if prim.multiple_results else np.asarray(result)


def apply(op: Operator, args: Sequence[Value]) -> Sequence[Value | None]:
    """A value for each output of `op`, or None for one that only training would use."""
    rule, result = rule_for(op), None
    try:
        if args and all(isinstance(arg, np.ndarray) and arg.size <= _SMALL for arg in args):
            try:
                with _OnHost().active():
                    result = rule(op, *args)
            except _NotOnHostError:
                pass
        if result is None:
            result = rule(op, *args)
    except TransformError:
        raise
    except (TensorkilnError, ArithmeticError, IndexError, MemoryError, ValueError) as error:
        kind = type(error) if isinstance(error, TensorkilnError) else ShapeError
        raise kind(f"in the operator {op.kind}{f' {op.name[:80]!r}' if op.name else ''}: {error}") from None
    results = [result] if isinstance(result, np.ndarray | Tracer) else result
    for value in results:
        if value is not None and not 0 < value.ndim <= MAX_RANK:
            raise ShapeError(
                f"the operator {op.kind} gives shape {value.shape}; 1 to {MAX_RANK} axes are allowed"
            )
        if value is not None and value.size * value.dtype.itemsize > _memory():
            raise ShapeError(
                f"the operator {op.kind} gives {spec_of(value)}, which is larger than the memory"
            )
    return results


Step = Callable[[Operator, Sequence[Value]], Sequence[Value | None]]


class Runner:
    """Calls take a value per input, and give one per output."""

    def __init__(self, inputs: Sequence[Var], outputs: Sequence[Var], operators: Sequence[Operator]) -> None:
        self.inputs, self.outputs = tuple(inputs), tuple(outputs)
        fed = {var.owner for var in inputs}
        operators = [op for op in operators if op not in fed]
        last_use = {var: op for op in operators for var in op.inputs}
        kept = set(outputs)
        self._steps = [
            (op, {var for var in op.inputs if last_use[var] is op and var not in kept}) for op in operators
        ]

    def __call__(self, *args: Value, run: Step = apply) -> list[Value]:
        """`run` can wrap `apply`, to watch each operator."""
        for var, arg in zip(self.inputs, args, strict=True):
            if not arg.ndim:
                raise ShapeError(f"input {var.name!r} needs at least one axis; a scalar has shape (1,)")
        values: dict[Var, Value | None] = dict(zip(self.inputs, args, strict=True))
        for op, finished in self._steps:
            values.update(zip(op.outputs, run(op, list(_looked_up(values, op.inputs))), strict=True))
            for var in finished:
                del values[var]
        return list(_looked_up(values, self.outputs))


def _looked_up(values: dict[Var, Value | None], wanted: Sequence[Var]) -> Iterator[Value]:
    for var in wanted:
        value = values[var]
        if value is None:
            raise FileFormatError(
                f"the model uses output {var.index} of {var.owner.kind}, which is not supported"
            )
        yield value


def _unmerge_product(old: Operator, op: Operator) -> Sequence[Var] | None:
    if op.kind != "BatchedMatrixMul" or is_quantized(op) or any(v.owner.kind != "Reshape" for v in op.inputs):
        return None
    return make(
        UNMERGED_PRODUCT, *op.inputs, *[var.owner.inputs[0] for var in op.inputs], **op.params
    ).outputs


def as_model(program: Program) -> Model:
    program = program.rewritten(_unmerge_product)
    described = [(var.name, var.owner.tensors[0]) for var in program.inputs]
    inputs = tuple(
        ModelInput(name, t.dtype.carrier, t.shape or None, resizable=True) for name, t in described
    )
    whole = Runner(program.inputs, program.outputs, program.operators())
    return Model(inputs, program.output_names, whole, functools.partial(_split, program))


def _split(program: Program, specs: Sequence[Spec]) -> tuple[Runner, Runner]:
    """The operators whose shapes follow from `specs`, and the others. Both have the constants they need."""
    known: dict[Var, Value | None] = dict(zip(program.inputs, map(Abstract, specs), strict=True))
    operators = program.operators()
    infer(operators, known)
    later = [op for op in operators if all(known[var] is None for var in op.outputs)]
    wanted = dict.fromkeys([*[var for op in later for var in op.inputs], *program.outputs])
    handed = [var for var in wanted if known[var] is not None and var.constant is None]
    constants = dict.fromkeys(var.owner for var in wanted if var.constant is not None)
    first = Runner(program.inputs, handed, running_order(handed))
    return first, Runner(handed, program.outputs, [*constants, *later])


def infer(operators: Sequence[Operator], known: dict[Var, Value | None]) -> None:
    """Add stand-ins for the operators' outputs: small values, specs, or None where data decide a shape."""
    for op in operators:
        if not op.outputs or op.outputs[0] in known:
            continue
        results: Sequence[Value | None] = [None] * len(op.outputs)
        args = [known[var] for var in op.inputs]
        if op.tensors:
            results = [_stand_in(t.data, Spec(t.shape, t.dtype.carrier)) for t in op.tensors]
        elif all(arg is not None for arg in args):
            try:
                with ShapesOnly().active():
                    results = apply(op, [arg for arg in args if arg is not None])
            except TransformError:
                pass
        known.update(zip(op.outputs, results, strict=True))


def _stand_in(data: Value | None, spec: Spec) -> Value | None:
    return data if data is not None else Abstract(spec) if spec.shape else None


class ShapesOnly(Interpreter):
    """Keeps primitives on large constants from being computed."""

    name = "shape inference"
    sees_constants = True

    def process(self, prim: Primitive[Any], args: Sequence[Value]) -> Any:
        specs = prim.infer(*map(spec_of, args))
        return tuple(map(Abstract, specs)) if prim.multiple_results else Abstract(specs)


def output_specs(program: Program, specs: Sequence[Spec]) -> list[Spec | None]:
    """For inputs like `specs`, what each output will be, or None where that depends on their numbers."""
    known: dict[Var, Value | None] = dict(zip(program.inputs, map(Abstract, specs), strict=True))
    with no_transforms():
        infer(program.operators(), known)
    return [None if (value := known[var]) is None else spec_of(value) for var in program.outputs]


def with_outputs(program: Program, names: Sequence[str]) -> Program:
    """The part of `program` that gives the named outputs or inner values."""
    found = {var.name: var for op in program.operators() for var in op.outputs if var.name}
    found |= dict(zip(program.output_names, program.outputs, strict=True))
    if unknown := [name for name in names if name not in found]:
        raise ArgumentError(
            f"the model has no value named {unknown[0]!r}; its outputs are {program.output_names}"
        )
    outputs = tuple(found[name] for name in names)
    needed = set(running_order(outputs))
    return Program(
        tuple(var for var in program.inputs if var.owner in needed), outputs, tuple(names), program.metadata
    )
