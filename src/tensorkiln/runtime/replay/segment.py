"""A run of primitives between two points where Python needs numbers, and its compiled form.

Compilation speculates. Inputs that look permanent (weights in inference, Python numbers) become
constants, which each call checks; one that has changed is an input from then on.
"""

import operator
from collections.abc import Collection, Sequence
from typing import Any, TypeAlias

from ...core import dtypes
from ...core.values import Array, Handle, Placed, Spec, Value, owns_buffer, spec_of
from ...graph.evaluate import evaluate
from ...graph.ir import Graph, Input, Node
from ...prims.embedding.bags import LookUpBags
from ...prims.steps import Step
from ..compile import Executable
from ..segments import picker
from ..staged import Compiler, StagedExecutable
from .history import Event, Inlined, as_nodes

# A segment takes its inputs out of this list while it runs, so that it can own their buffers.
Inputs: TypeAlias = list[Any]

# Constants that lasted this many calls, as weights do through an evaluation, are worth compiling in again.
_LONG_LIVED = 50
# With no more results than this, a segment gains little from a place among the compiled ones.
_TINY = 2

_allocate = object.__new__


class Budget:
    """Bounds the compiled segments of one function, and the time that goes into compiling them.

    The first few compile at once. Later ones must come back first, the more often the more were evicted,
    and evict only one that has been idle meanwhile. So ever-changing shapes end up on the eager kernels.
    """

    def __init__(self, compiler: Compiler, capacity: int = 32, at_once: int = 8) -> None:
        self.compiler, self.capacity, self.at_once = compiler, capacity, at_once
        self.compilations = self.evictions = self.clock = 0
        self.compiled: set[Segment] = set()

    def admit(self, segment: "Segment") -> bool:
        if self.compilations >= self.at_once and (segment.is_tiny or segment.calls <= 2 + self.evictions):
            return False
        if len(self.compiled) >= self.capacity:
            stalest = min(self.compiled, key=operator.attrgetter("last_run"))
            if stalest.last_run > segment.first_run:
                segment.calls = 0
                return False
            self.compiled.remove(stalest)
            stalest.forget()
            self.evictions += 1
        self.compiled.add(segment)
        return True


class Segment:
    """Computes the results numbered `live` along `path`."""

    def __init__(self, path: Sequence[Event], live: Sequence[int], inputs: Inputs, budget: Budget) -> None:
        self.path, self.live, self.budget = path, live, budget
        self.specs: list[Spec] = list(map(spec_of, inputs))
        # The runs since it was last compiled or turned away, with the budget's clock at the first and last.
        self.calls = self.first_run = self.last_run = 0
        self.is_tiny = sum(len(event.specs) for event in path) <= _TINY
        self._compiled: _Compiled | None = None
        self._interpreted: Graph | None = None
        # Inputs that must not become constants.
        self._varying = {i for i, spec in enumerate(self.specs) if spec.dtype == dtypes.uint32}
        stepped = {~n for event in path if isinstance(event.prim, Step) for n in event.operands if n < 0}
        # Holding on to a table would make the next step copy all of it.
        tables = [event.operands[0] for event in path if isinstance(event.prim, LookUpBags)]
        self._tables = {~number for number in tables if number < 0}
        self._varying |= self._tables
        unshared = {index for index in range(len(inputs)) if _is_unshared(inputs, index)}
        self._varying |= stepped | {index for index in unshared if self.specs[index].shape}
        # From a result to the input that it takes the place of.
        self.replaces = self._pair(stepped | unshared)
        self._varying.update(self.replaces.values())
        self._effects = [event.prim for event in path if event.prim is not None and event.prim.has_effects]

    def _pair(self, spent: set[int]) -> dict[int, int]:
        """Match results with inputs that nobody needs afterwards, as `x - step` with `x`; nearest first."""
        origins: list[tuple[int, int] | None] = []
        specs: list[Spec] = []
        for event in self.path:
            for position, spec in enumerate(event.specs):
                operands = event.operands if event.spec else event.operands[position : position + 1]
                operands = () if isinstance(event.prim, Inlined) else operands
                alike = [n for n in operands if spec == (specs[n] if n >= 0 else self.specs[~n])]
                origin = None if not alike else origins[alike[0]] if alike[0] >= 0 else (0, ~alike[0])
                origins.append(origin and (origin[0] + 1, origin[1]))
                specs.append(spec)
        pairs: dict[int, int] = {}
        for (_, index), number in sorted((origin, n) for n in self.live if (origin := origins[n])):
            if index in spent:
                pairs.setdefault(index, number)
        return {number: index for index, number in pairs.items()}

    def forget(self) -> None:
        self._compiled, self.calls = None, 0

    def run(self, inputs: Inputs, passing: Collection[int]) -> Sequence[Value]:
        """The live results. `passing` has the ids of arrays that will differ next time, such as arguments."""
        if not self.live and not self._effects:
            return ()
        self.calls += 1
        self.last_run = self.budget.clock = self.budget.clock + 1
        compiled = self._compiled
        if compiled is None:
            if self.calls == 1:
                self.first_run = self.last_run
            if not self.budget.admit(self) and all(prim.may_wait for prim in self._effects):
                return self._interpret(inputs)
        elif compiled.fits(inputs):
            return compiled.run(inputs)
        else:
            brief = self.calls <= _LONG_LIVED
            self._varying.update(i for i in compiled.changed(inputs) if brief or not self.specs[i].shape)
        self._varying.update(index for index, array in enumerate(inputs) if id(array) in passing)
        # Constants are folded on the host, so what is on a device stays an input.
        self._varying.update(index for index, array in enumerate(inputs) if isinstance(array, Placed))
        self._compiled = compiled = self._compile(inputs)
        self.budget.compilations += 1
        self.calls = 1
        return compiled.run(inputs)

    def _interpret(self, inputs: Inputs) -> Sequence[Value]:
        if self._interpreted is None:
            nodes = tuple(Node(Input(index), (), spec) for index, spec in enumerate(self.specs))
            results, effects = as_nodes(self.path, nodes)
            # As the first outputs, effects all run, and in their order.
            self._interpreted = Graph(nodes, (*effects, *[results[number] for number in self.live]))
        first = len(self._interpreted.outputs) - len(self.live)
        # A table is too large to copy, even in a segment that is not worth compiling.
        state = {index: Handle(inputs[index]) for index in self._tables.intersection(self.replaces.values())}
        for index in state:
            inputs[index] = None
        try:
            return evaluate(self._interpreted, inputs, state)[first:]
        finally:
            for index, handle in state.items():
                inputs[index] = handle.value

    def _compile(self, inputs: Inputs) -> "_Compiled":
        updated = list(self.replaces.values())
        others = sorted(self._varying.difference(updated))
        nodes = {index: Node(Input(at), (), self.specs[index]) for at, index in enumerate(updated + others)}
        constants = {index: array for index, array in enumerate(inputs) if index not in nodes}
        results, effects = as_nodes(
            self.path, [nodes.get(index) or Node.constant(array) for index, array in enumerate(inputs)]
        )
        order = [*self.replaces, *[number for number in self.live if number not in self.replaces]]
        graph = Graph(tuple(nodes.values()), tuple(results[number] for number in order))
        compiler, count = self.budget.compiler, len(updated)
        executable = StagedExecutable(graph, count, effects, compiler) if effects else compiler(graph, count)
        places = {number: place for place, number in enumerate(order)}
        return _Compiled(executable, updated, others, constants, [places[number] for number in self.live])


class _Compiled:
    def __init__(
        self,
        executable: Executable | StagedExecutable,
        updated: Sequence[int],
        others: Sequence[int],
        constants: dict[int, Array],
        places: Sequence[int],
    ) -> None:
        self.executable, self.updated, self.constants = executable, updated, constants
        self._others, self._in_order = picker(others), picker(places)
        # Holding an array keeps anyone from writing to it, so the same object has the same numbers.
        self._arrays = [array for array in constants.values() if array.shape]
        self._given_arrays = picker([index for index, array in constants.items() if array.shape])
        self._numbers = [(index, array) for index, array in constants.items() if not array.shape]

    def fits(self, inputs: Inputs) -> bool:
        for index, number in self._numbers:
            if inputs[index] is not number and inputs[index].tobytes() != number.tobytes():
                return False
        return all(map(operator.is_, self._given_arrays(inputs), self._arrays))

    def changed(self, inputs: Inputs) -> list[int]:
        return [
            index
            for index, old in self.constants.items()
            if inputs[index] is not old and (old.shape or inputs[index].tobytes() != old.tobytes())
        ]

    def run(self, inputs: Inputs) -> Sequence[Value]:
        if not self.updated:
            return self._in_order(self.executable(*self._others(inputs)))
        state = []
        for index in self.updated:
            state.append(handle := _allocate(Handle))
            handle.value, inputs[index] = inputs[index], None
        try:
            outputs = self.executable.run_updating(state, *self._others(inputs))
        except BaseException:
            for index, handle in zip(self.updated, state, strict=True):
                inputs[index] = handle.value
            raise
        return self._in_order([*[handle.value for handle in state], *outputs])


def _is_unshared(inputs: Inputs, index: int) -> bool:
    handle, inputs[index] = Handle(inputs[index]), None
    unshared = owns_buffer(handle)
    inputs[index] = handle.value
    return unshared
