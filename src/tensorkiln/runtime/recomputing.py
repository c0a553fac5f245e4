"""Running a graph in stages that recompute values instead of keeping them. See `passes.recompute`."""

from collections.abc import Sequence
from typing import NamedTuple

from ..core.values import Handle, Value
from ..graph.ir import Graph, Node
from ..passes.partition import reads_of, subgraph
from ..passes.recompute import Limits, Stages, recompute
from . import dtr
from .compile import Executable
from .staged import Compiler


class _Stage(NamedTuple):
    executable: Executable
    reads: Sequence[Node]
    writes: Sequence[Node]
    # What no later stage reads.
    spent: set[Node]


class RecomputingExecutable(Executable):
    """State changes only in the last stage."""

    def __init__(self, graph: Graph, updated: int, stages: Stages, compiler: Compiler) -> None:
        super().__init__(graph, updated)
        *bodies, last = stages.bodies
        self._last_reads = reads_of(last, stages.outputs, graph.inputs[:updated])
        self._last = compiler(subgraph(last, self._last_reads, stages.outputs), updated)
        self._stages: list[_Stage] = []
        needed = set(self._last_reads)
        for body in reversed(bodies):
            reads, writes = reads_of(body, ()), [node for node in body if node in needed]
            executable = compiler(subgraph(body, reads, writes), 0)
            self._stages.insert(0, _Stage(executable, reads, writes, set(reads) - needed))
            needed.update(reads)

    def _last_arguments(self, args: Sequence[Value]) -> list[Value]:
        values = dict(zip(self.graph.inputs, args, strict=True))
        for executable, reads, writes, spent in self._stages:
            values.update(zip(writes, executable(*map(values.__getitem__, reads)), strict=True))
            for node in spent:
                del values[node]
        return [values[node] for node in self._last_reads]

    def __call__(self, *args: Value) -> tuple[Value, ...]:
        return self._last(*self._last_arguments(args))

    def run_updating(self, state: Sequence[Handle], *args: Value) -> tuple[Value, ...]:
        others = self._last_arguments([*[handle.value for handle in state], *args])[len(state) :]
        return self._last.run_updating(state, *others)


def recomputing(compiler: Compiler, limits: Limits | None) -> Compiler:
    """A compiler that saves memory within `limits`; or without them, if DTR is on as it compiles."""

    def compile_graph(graph: Graph, updated: int) -> Executable:
        chosen = limits
        if chosen is None and dtr.is_enabled():
            chosen = Limits(dtr.settings.threshold, dtr.settings.minimum_size)
        stages = None if chosen is None else recompute(graph, chosen, updated)
        if stages is None:
            return compiler(graph, updated)
        return RecomputingExecutable(graph, updated, stages, compiler)

    return compile_graph
