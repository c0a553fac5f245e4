"""Running an optimised graph as native segments, with what the back end lacks between them."""

import functools
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

from ..core.primitive import Primitive
from ..core.values import Array
from ..graph.backend import GraphBackend, GraphPlan, UnsupportedError
from ..graph.evaluate import evaluate
from ..graph.ir import Constant, Graph, Node
from ..passes.partition import Segment, partition

Picker: TypeAlias = Callable[[Sequence[Any]], tuple[Any, ...]]

_LAYOUTS_PER_SEGMENT = 4


class SegmentedPlan:
    """Calling it gives all outputs of a graph. Its first `updated` inputs may be overwritten."""

    def __init__(
        self, graph: Graph, backend: GraphBackend, updated: int, refused: frozenset[Hashable] = frozenset()
    ) -> None:
        def supports(node: Node) -> bool:
            assert isinstance(node.op, Primitive)
            return _kind(node) not in refused and backend.supports(node.op, [arg.spec for arg in node.args])

        segments = partition(graph, supports, updated)
        constants = {node: node.op.array for node in graph.outputs if isinstance(node.op, Constant)}
        made = [node for segment in segments for node in segment.writes]
        slots = {node: slot for slot, node in enumerate([*graph.inputs, *constants, *made])}
        self._constants = tuple(constants.values())
        self._outputs = picker([slots[node] for node in graph.outputs])
        last_reader = {node: segment for segment in segments for node in segment.reads}
        kept = {*graph.inputs, *graph.outputs}
        self._stages = [
            (
                _Stage(segment, backend, refused).run,
                picker([slots[node] for node in segment.reads]),
                [slots[node] for node in segment.reads if last_reader[node] is segment and node not in kept],
            )
            for segment in segments
        ]

    def __call__(self, *args: Array) -> tuple[Array, ...]:
        values: list[Any] = [*args, *self._constants]
        for run, reads, finished in self._stages:
            values += run(reads(values))
            for slot in finished:
                values[slot] = None
        return self._outputs(values)


def _kind(node: Node) -> Hashable:
    """What is taken to be unsupported along with `node`."""
    op: Any = node.op
    return op.name, tuple(arg.spec.dtype for arg in node.args)


def picker(slots: Sequence[int]) -> Picker:
    """A quick function from a sequence to its items at `slots`."""
    if len(slots) > 1:
        return operator.itemgetter(*slots)
    return lambda values: (values[slots[0]],) if slots else ()


class _Stage:
    """One segment, planned for each layout in which its inputs arrive."""

    def __init__(self, segment: Segment, backend: GraphBackend, refused: frozenset[Hashable]) -> None:
        self._graph, self._updated, self._supported = segment.graph, segment.updated, segment.supported
        self._backend, self._refused = backend, refused
        self._plans: dict[Hashable, Callable[..., tuple[Any, ...]]] = {}

    def run(self, args: tuple[Array, ...]) -> tuple[Any, ...]:
        key = self._backend.signature(*args)
        if not self._supported or key is None:
            return evaluate(self._graph, args)
        if (plan := self._plans.get(key)) is None:
            if len(self._plans) >= _LAYOUTS_PER_SEGMENT:
                self._plans.clear()
            plan = self._plans[key] = self._plan(args)
        return plan(*args)

    def _plan(self, args: Sequence[Array]) -> Callable[..., tuple[Any, ...]]:
        graph = self._graph
        try:
            plan = self._backend.plan_graph(graph, args, self._updated)
        except UnsupportedError as error:
            if error.node is None or _kind(error.node) in self._refused:
                return lambda *values: evaluate(graph, values)
            return SegmentedPlan(graph, self._backend, self._updated, self._refused | {_kind(error.node)})
        if not plan.overwritten:
            return plan.run
        fresh = iter(range(len(graph.inputs), len(graph.inputs) + len(graph.outputs)))
        slots = [at if at in plan.overwritten else next(fresh) for at in range(len(graph.outputs))]
        return functools.partial(_with_overwritten, plan, picker(slots))


def _with_overwritten(plan: GraphPlan, outputs: Picker, *args: Array) -> Any:
    return outputs(args + plan.run(*args))
