"""A program for every size of input, from a function that can only be traced at one size at a time.

The function is traced at several sizes. Where the traces have the same operators and differ only in
constants, formulas in the lengths of values replace those constants. An axis for which that fails keeps
its length, and the program refuses any other.
"""

import itertools
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from ....core.errors import ShapeError, TensorkilnError, TransformError
from ....core.interpreter import Abstract, no_transforms
from ....core.values import Array, Shape, Spec, Value, concrete, spec_of
from ....ops import whole
from ...errors import UnsupportedModelError
from ..operators.table import make, make_constant
from ..program import (
    CONSTANT,
    INPUT,
    Operator,
    Program,
    StoredType,
    Var,
    rewritten,
    running_order,
    with_inputs,
)
from ..run import Runner, infer
from ..schema import MAX_RANK, NO_AXIS
from . import formulas
from .exporter import Exported, Exporter, depends_on_inputs, evaluated

# (input, axis). `_SELECTED` stands for the lengths that depend on the numbers in the inputs.
_Axis: TypeAlias = tuple[int, int]
_SELECTED: _Axis = (-1, 0)
_Lengths: TypeAlias = dict[_Axis, int]
_Function: TypeAlias = Callable[..., Sequence[Value]]

_SELECTED_LENGTHS = (19, 2, 5, 42, 1031, 70001)
_SAMPLES_PER_AXIS = 8
# Added to a length, it goes past the usual limits and multiples, however small the example is.
_FAR = 269


class _Probe(Exporter):
    def __init__(self, tracer: "_Tracer", selected: int) -> None:
        super().__init__()
        self.tracer, self.selected, self.loosely_padded = tracer, selected, tracer.loosely_padded
        self.masks: dict[Var, int] = {}
        self.fed: dict[Var, Array] | None = None
        self.reads = itertools.count()

    def selection_length(self, mask: Var) -> int:
        while mask.owner.kind == "Reshape":
            mask = mask.owner.inputs[0]
        # Lengths that no sum or multiple relates keep the selections apart.
        number = self.masks.setdefault(mask, len(self.masks) * self.tracer.selections_differ)
        return self.selected + number * (3 + self.selected % 7) + number**2 * (self.selected % 3)

    def read(self, value: Exported) -> Array:
        if not depends_on_inputs(value.var):
            return evaluated(value, {})
        baked, number = self.tracer.baked, next(self.reads)
        if self.fed is not None:
            baked[number:] = [evaluated(value, self.fed)]
        return baked[number]


@dataclass
class _Trace:
    inputs: list[Var]
    outputs: list[Var]
    checks: list[Var]
    operators: list[Operator]
    shapes: dict[Var, Shape]
    selects: bool
    # Equal for traces that differ only in the shapes and numbers of constants.
    structure: list[Any]


def _constants_last(ends: Sequence[Var]) -> list[Operator]:
    """A running order in which what needs no input comes just before its first use.

    A formula can use only earlier lengths, and the zeros around a padded value need that value's.
    """
    fed: dict[Operator, Var] = {}
    for op in running_order(ends):
        if op.kind == INPUT or any(var.owner in fed for var in op.inputs):
            fed[op] = op.outputs[0]
    return running_order([*fed.values(), *ends])


class _Tracer:
    def __init__(self, function: _Function, examples: Sequence[Array], names: Sequence[str]) -> None:
        self.function, self.examples, self.names = function, examples, names
        self.lengths = {(i, axis): n for i, x in enumerate(examples) for axis, n in enumerate(x.shape)}
        self.lengths[_SELECTED] = _SELECTED_LENGTHS[0]
        # What the function read from its values, for the example.
        self.baked: list[Array] = []
        self.selections_differ = True
        self.loosely_padded: frozenset[int] = frozenset()
        self._traces: dict[tuple[int, ...], _Trace | None] = {}
        try:
            self.example = self._trace(self.lengths, first=True)
        except ShapeError:
            # The function may know that two of its selections are equally long.
            self.selections_differ = False
            self.example = self._trace(self.lengths, first=True)
        if loose := frozenset(self._changing_paddings()):
            self.loosely_padded, self._traces = loose, {}
            self.example = self._trace(self.lengths, first=True)
        self._traces[tuple(self.lengths.values())] = self.example

    def _changing_paddings(self) -> Iterator[int]:
        """The axes along which a Padding operator has other widths when some length grows by one."""
        ours = [op for op in self.example.operators if op.kind == "Padding"]
        for length in set(self.lengths.values()) if ours else ():
            grown = {axis: n + (n == length and axis != _SELECTED) for axis, n in self.lengths.items()}
            theirs = [op for op in (self.at(grown) or self.example).operators if op.kind == "Padding"]
            for (old, new), axis in itertools.product(zip(ours, theirs, strict=False), range(MAX_RANK)):
                if any(
                    old[name] != new[name] for name in (f"front_offset_dim{axis}", f"back_offset_dim{axis}")
                ):
                    yield axis

    def specs(self, lengths: _Lengths) -> list[Spec]:
        return [
            Spec(tuple(lengths[i, axis] for axis in range(x.ndim)), x.dtype)
            for i, x in enumerate(self.examples)
        ]

    def _trace(self, lengths: _Lengths, first: bool = False) -> _Trace:
        probe = _Probe(self, lengths[_SELECTED])
        token = whole.interceptor.set(probe.intercept)
        try:
            with no_transforms(), probe.active():
                values = list(map(probe.input, self.names, self.specs(lengths)))
                inputs = [value.var for value in values]
                if first:
                    probe.fed = dict(zip(inputs, map(np.atleast_1d, self.examples), strict=True))
                outputs = list(map(probe.var, self.function(*values)))
        finally:
            whole.interceptor.reset(token)
        probe.check_supported()
        operators = _constants_last([*inputs, *outputs, *probe.checks])
        places = {op: place for place, op in enumerate(operators)}
        structure = [
            (
                op.kind,
                {name: value for name, value in op.params.items() if name != "seed"},
                op.dtype,
                op.blobs,
                [(len(tensor.shape), tensor.dtype) for tensor in op.tensors],
                [(places[var.owner], var.index) for var in op.inputs],
            )
            for op in operators
        ]
        ends = [(places[var.owner], var.index) for var in outputs]
        return _Trace(
            inputs, outputs, probe.checks, operators, probe.shapes, bool(probe.masks), [structure, ends]
        )

    def at(self, lengths: _Lengths) -> _Trace | None:
        """The trace at these lengths, or None if the function does not take them."""
        key = tuple(lengths[axis] for axis in self.lengths)
        if key not in self._traces:
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    self._traces[key] = self._trace(lengths)
            except Exception:  # The user's code may refuse a size in any way that it likes.
                self._traces[key] = None
        return self._traces[key]


def _other_lengths(length: int) -> list[int]:
    """Multiples keep what divisibility a model needs; the others tell the ways of rounding apart."""
    tried = [2 * length, length - 1, length // 2, length + 1, 3 * length + 2, 3 * length, 8 * length]
    tried += [2 * length + 3, length + 5, 5 * length, length + 2, length - 2]
    return [other for other in dict.fromkeys(tried) if other > 1 and other != length]


def _free_axes(tracer: _Tracer, fixed: set[_Axis], reshape_ones: bool) -> tuple[list[list[_Axis]], _Lengths]:
    """Groups of axes that can change, each group's together; and lengths at which all have changed."""
    example, point, base = tracer.lengths, dict(tracer.lengths), tracer.example
    groups: list[list[_Axis]] = []
    # Along an axis of length 1 the engine skips some work, so there the operators may change.
    waiting = sorted((a for a in example if a not in fixed and a != _SELECTED), key=lambda a: example[a] != 1)
    while waiting:
        axis, *rest = waiting
        length = example[axis]
        equal = [other for other in rest if example[other] == length]
        together = [[axis], [axis, *[other for other in equal if other[1] == axis[1]]], [axis, *equal]]
        trials: list[tuple[list[_Axis], int, list[_Axis] | None]]
        trials = [([axis], new, None) for new in _other_lengths(length)[:1]]
        trials += [([axis], point[group[0]], group) for group in groups if example[group[0]] == length]
        trials += [(axes, new, None) for new in _other_lengths(length)[:3] for axes in together]
        waiting = rest
        for axes, new, joined in trials:
            if length == 1 and joined is None:
                new += len(groups)
            trace = tracer.at(moved := point | dict.fromkeys(axes, new))
            if trace and (trace.structure == base.structure or (length == 1 and reshape_ones)):
                point, base, waiting = moved, trace, [other for other in rest if other not in axes]
                groups.append(axes) if joined is None else joined.append(axis)
                break
    return groups, point


def _constants(trace: _Trace) -> Iterator[Array]:
    return (op.tensors[0].data for op in trace.operators if op.tensors and op.tensors[0].data is not None)


def _same(first: Array, second: Array) -> bool:
    if first.__array_interface__ == second.__array_interface__:
        return True
    return first.shape == second.shape and first.tobytes() == second.tobytes()


class _NoFormulaError(Exception):
    def __init__(self, constants: Sequence[Array]) -> None:
        self.constants = constants


class _Merger:
    """Builds one graph out of traces of the same structure."""

    def __init__(self, traces: Sequence[_Trace]) -> None:
        self.traces = traces
        self.new: dict[Var, Var] = {}
        self.own: dict[Var, list[formulas.Term]] = {}
        # For each way in which a length varies, the first value that has it.
        self.known: dict[bytes, formulas.Term] = {}
        self.varying: dict[Var, list[Array]] = {}
        for versions in zip(*[trace.operators for trace in traces], strict=True):
            self._add(versions)

    def _add(self, versions: Sequence[Operator]) -> None:
        op = versions[0]
        if op.kind == CONSTANT:
            arrays = [data for version in versions if (data := version.tensors[0].data) is not None]
            if not all(_same(arrays[0], other) for other in arrays[1:]):
                self.varying[op.outputs[0]] = arrays
                return
        merged = self._reshape(op) or with_inputs(op, [self.var(var, op.inputs) for var in op.inputs])
        self.new.update(zip(op.outputs, merged.outputs, strict=True))
        for var in op.outputs:
            shapes = [t.shapes.get(v.outputs[var.index]) for t, v in zip(self.traces, versions, strict=True)]
            by_axis = enumerate(zip(*[shape or () for shape in shapes], strict=False))
            terms = [formulas.length_of(self.new[var], a, ns) for a, ns in by_axis if len(set(ns)) > 1]
            self.own[var] = terms
            for term in terms:
                self.known.setdefault(term.samples.tobytes(), term)

    def _reshape(self, op: Operator) -> Operator | None:
        """A Reshape works out one length by itself."""
        if op.kind != "Reshape" or op.inputs[1] not in self.varying:
            return None
        shapes = np.stack(self.varying[op.inputs[1]])
        changing = np.flatnonzero((shapes != shapes[0]).any(0))
        lengths = self._lengths(op.inputs)
        hard = [axis for axis in changing if not any((t.samples == shapes[:, axis]).all() for t in lengths)]
        if not hard and len(changing) > 1:
            return None
        open_axis = int((hard or changing)[-1])
        shapes[:, open_axis] = -1
        target = _formula(list(shapes), lengths)
        return make("Reshape", self.var(op.inputs[0], ()), target, axis=open_axis)

    def _lengths(self, beside: Sequence[Var]) -> list[formulas.Term]:
        """One length for each way in which lengths vary; first those of the values `beside` a constant."""
        near = [term for other in beside for term in self.own.get(other, ())]
        lengths: dict[bytes, formulas.Term] = {}
        for term in (*near, *reversed(self.known.values())):
            lengths.setdefault(term.samples.tobytes(), term)
        return list(lengths.values())

    def var(self, var: Var, beside: Sequence[Var]) -> Var:
        """What `var` has become."""
        if var not in self.new:
            self.new[var] = _formula(self.varying[var], self._lengths(beside))
        return self.new[var]


def _formula(arrays: Sequence[Array], lengths: Sequence[formulas.Term]) -> Var:
    def vector(rows: Sequence[Any], dtype: Any = np.int32) -> Var:
        parts = []
        for column in np.array(rows, dtype).reshape(len(rows), -1).T:
            same = (column == column[0]).all()
            part = make_constant(column[:1].copy()) if same else formulas.real_number(column, lengths)
            if part is None:
                raise _NoFormulaError(list(column))
            parts.append(part)
        return parts[0] if len(parts) == 1 else make("Concat", *parts).outputs[0]

    shapes, dtype = [array.shape for array in arrays], arrays[0].dtype
    if min(map(math.prod, shapes)) == 0 or dtype.kind not in "iuf":
        raise _NoFormulaError(arrays)
    if len(set(shapes)) == 1 and arrays[0].size <= 4 * NO_AXIS:
        flat = vector(arrays, dtype)
    elif all((array == array.flat[0]).all() for array in arrays):
        return make("Broadcast", vector([array.flat[0] for array in arrays], dtype), vector(shapes)).outputs[
            0
        ]
    else:
        longest = max(arrays, key=np.size).ravel().astype(np.float64)
        step = longest[1] - longest[0]
        if not all((np.diff(array.ravel()) == step).all() for array in arrays):
            raise _NoFormulaError(arrays)
        count = vector([array.size for array in arrays])
        (steps,) = make(
            "Linspace", make_constant(np.array(0, np.int32)), count, count, endpoint=False
        ).outputs
        first = vector([array.flat[0] for array in arrays], np.float32)
        line = make("Elemwise", steps, make_constant(np.array(step, np.float32)), first, mode="FUSE_MUL_ADD3")
        flat = formulas.converted(line.outputs[0], np.dtype(np.float32), dtype)
    return flat if arrays[0].ndim == 1 else make("Reshape", flat, vector(shapes)).outputs[0]


def _samples(tracer: _Tracer, group: list[_Axis], point: _Lengths, base: _Trace) -> list[_Trace]:
    """Traces like `base` in which only this group has another length."""
    length, found = tracer.lengths[group[0]], list[_Trace]()
    others = _SELECTED_LENGTHS if group == [_SELECTED] else [length, length + _FAR, *_other_lengths(length)]
    for other in others:
        trace = tracer.at(point | dict.fromkeys(group, other))
        if trace and trace is not base and trace.structure == base.structure:
            found.append(trace)
            settled = len(found) == 3 and group != [_SELECTED]
            if settled and all(all(map(_same, _constants(base), _constants(each))) for each in found):
                break
            if len(found) == _SAMPLES_PER_AXIS:
                break
    return found


def _merged(tracer: _Tracer, reshape_ones: bool) -> tuple[_Trace, _Merger, set[_Axis]]:
    """A trace, the graph that it has become, and the axes whose length that graph leaves open."""
    fixed: set[_Axis] = set()
    while True:
        groups, point = _free_axes(tracer, fixed, reshape_ones)
        base = tracer.at(point) or tracer.example
        samples = [
            (group, trace)
            for group in groups + [[_SELECTED]] * base.selects
            for trace in _samples(tracer, group, point, base)
        ]
        if unsampled := {a for group in groups for a in group} - {a for group, _ in samples for a in group}:
            fixed |= unsampled
            continue
        example = [tracer.example] if tracer.example.structure == base.structure else []
        try:
            merger = _Merger([base, *[trace for _, trace in samples], *example])
            for var in base.outputs:
                merger.var(var, ())
        except _NoFormulaError as error:
            first, *others = error.constants
            pairs = zip(samples, others, strict=False)
            causes = {
                axis for (group, _), other in pairs if not np.array_equal(first, other) for axis in group
            }
            causes = (causes or {axis for group in groups for axis in group}) - {_SELECTED}
            if not causes:
                raise UnsupportedModelError(
                    "the function uses the length of a selection in a way that a .mge file cannot hold"
                ) from None
            # One group at a time, and the batch last.
            worst = min(causes, key=lambda axis: (axis[1] == 0, axis))
            fixed |= {axis for group in groups if worst in group for axis in group}
            continue
        return base, merger, {axis for group in groups for axis in group}


def _agrees(tracer: _Tracer, inputs: list[Var], outputs: list[Var], arrays: Sequence[Array]) -> bool | None:
    """Whether the graph computes what the function does for `arrays`, or None if it refuses them."""
    runner = Runner(inputs, outputs, running_order(outputs))
    try:
        with no_transforms():
            found = runner(*map(np.atleast_1d, arrays))
            wanted = tracer.function(*arrays)
    except TensorkilnError:
        return None
    for ours, theirs in zip(found, wanted, strict=True):
        got, expected = (np.atleast_1d(concrete(value)).astype(np.float64) for value in (ours, theirs))
        largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        if got.shape != expected.shape or not np.allclose(got, expected, 0, 1e-4 * largest, equal_nan=True):
            return False
    return True


def _warn_of_branches(
    tracer: _Tracer, base: _Trace, free: set[_Axis], inputs: list[Var], outputs: list[Var]
) -> None:
    """Say so if the graph gives other results than the function at a length near the example's."""
    lengths, generator = tracer.lengths, np.random.default_rng(0)
    for length in sorted({lengths[axis] for axis in free} - {1}):
        grown = lengths | {axis: length + 1 for axis in free if lengths[axis] == length}
        trace = tracer.at(grown)
        if not trace or trace.structure in (base.structure, tracer.example.structure):
            continue
        specs = tracer.specs(grown)
        arrays = [
            generator.random(spec.shape).astype(x.dtype) if x.dtype.kind == "f" else np.resize(x, spec.shape)
            for x, spec in zip(tracer.examples, specs, strict=True)
        ]
        if _agrees(tracer, inputs, outputs, arrays) is False:
            message = (
                f"for shapes such as {[spec.shape for spec in specs]} the dumped function does other "
                "operations than for the example; the file keeps the example's, and gives other results there"
            )
            warnings.warn(message, UserWarning, stacklevel=5)
            return


def _runs_at(program: Program, specs: Sequence[Spec]) -> bool:
    pairs = zip(program.inputs, specs, strict=True)
    try:
        with no_transforms():
            infer(program.operators(), {var: Abstract(Spec(s.shape or (1,), s.dtype)) for var, s in pairs})
    except TensorkilnError:
        return False
    return True


def _guarded(program: Program, tracer: _Tracer, free: set[_Axis]) -> Program:
    """Give the inputs the example's shapes, and refuse other lengths where they would give wrong results."""
    lengths = tracer.lengths
    closed = [axis for axis in lengths if axis not in free and axis != _SELECTED]
    trials = {axis: [[axis], [a for a in closed if lengths[a] == lengths[axis]]] for axis in closed}
    unchecked = {
        axis
        for axis, choices in trials.items()
        for axes in choices
        if _runs_at(program, tracer.specs(lengths | dict.fromkeys(axes, 2 * lengths[axis])))
    }
    fresh: dict[Var, Var] = {}
    inputs = []
    for index, (old, example) in enumerate(zip(program.inputs, tracer.examples, strict=True)):
        var = Exporter().input(old.name, spec_of(example)).var
        var.owner.tensors = (var.owner.tensors[0]._replace(dtype=old.owner.tensors[0].dtype),)
        inputs.append(var)
        if axes := sorted(axis for owner, axis in unchecked if owner == index):
            parts = [
                make_constant(np.array(n, np.int32))
                if axis in axes
                else make("GetVarShape", var, axis=axis).outputs[0]
                for axis, n in enumerate(example.shape)
            ]
            guard = make("Reshape", var, *make("Concat", *parts).outputs)
            guard.name = f"axes {axes} of {old.name} have fixed lengths"
            (var,) = guard.outputs
        fresh[old] = var
    new = rewritten(program.outputs, lambda old, op: [fresh[old.outputs[0]]] if old.kind == INPUT else None)
    return Program(tuple(inputs), tuple(new[var] for var in program.outputs), program.output_names)


def _after_checks(outputs: list[Var], checks: list[Var]) -> list[Var]:
    """A file holds only what its outputs need, so the first one is made to wait for unused checks."""
    needed = set(running_order(outputs))
    first = outputs[0]
    for check in checks:
        if check.owner not in needed:
            # A second check, that cannot fail, passes the output through and takes the first as an input.
            (flags,) = make("TypeCvt", check, stored=StoredType("Bool")).outputs
            (steps,) = make("TypeCvt", flags, stored=StoredType("Float32")).outputs
            (zeros,) = make("Elemwise", steps, steps, mode="LT").outputs
            (error,) = make("Reduce", zeros, make_constant(np.array(1, np.int32)), mode="MAX").outputs
            (first,) = make("AssertEqual", first, first, error).outputs
    return [first, *outputs[1:]]


def export_function(
    function: _Function, examples: Sequence[Array], input_names: Sequence[str], may_read_inputs: bool = True
) -> Program:
    """The program of `function`, with default names for its outputs.

    With `may_read_inputs`, numbers that it reads from its values become constants, with a warning.
    """
    tracer = _Tracer(function, examples, input_names)
    if tracer.baked and not may_read_inputs:
        raise UnsupportedModelError(
            "the model decides what to do by its inputs' numbers, which .mge cannot hold"
        )
    if tracer.baked:
        message = "the dumped function reads numbers that depend on its inputs; the file keeps the example's"
        warnings.warn(message, UserWarning, stacklevel=4)
    for reshape_ones in True, False:
        base, merger, free = _merged(tracer, reshape_ones)
        inputs, outputs, checks = (
            [merger.new[v] for v in vs] for vs in (base.inputs, base.outputs, base.checks)
        )
        if base.structure == tracer.example.structure or _agrees(tracer, inputs, outputs, examples):
            break
    if not outputs:
        raise TransformError("a dumped function must return at least one tensor")
    _warn_of_branches(tracer, base, free, inputs, outputs)
    outputs = _after_checks(outputs, checks)
    names = tuple(f"output_{index}" for index in range(len(outputs)))
    return _guarded(Program(tuple(inputs), tuple(outputs), names), tracer, free)
