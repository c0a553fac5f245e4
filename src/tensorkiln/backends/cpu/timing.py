"""Plans that also say when each of their kernels ran. They are still one native call."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from ...core import dtypes
from ...core.values import Array
from ...graph.backend import GraphPlan
from ...graph.ir import Graph, Node
from ...kernels.clock import stamp
from .backend import CpuBackend
from .linking import link_graph


class Span(NamedTuple):
    """Consecutive kernels that together do the work of `nodes`."""

    nodes: Sequence[Node]
    kernels: tuple[str, ...]


def plan_timed(
    backend: CpuBackend, graph: Graph, args: Sequence[Array], donated: int
) -> tuple[GraphPlan, list[Span]]:
    """Like `plan_graph`, with one more result: (seconds, nanoseconds) before each span and after the last."""
    program, results = backend.lower_whole(graph, args, donated)
    groups = [list(steps) for _, steps in itertools.groupby(program.steps, lambda step: tuple(step.origin))]
    times = program.empty((len(groups) + 1, 2), dtypes.int64)
    program.steps = []
    for index, steps in enumerate([*groups, []]):
        program.call(stamp(), {}, 0, {"out": times.view((2,), (1,), 2 * index)})
        program.steps += steps
    spans = [Span(steps[0].origin, tuple(dict.fromkeys(s.recipe.name for s in steps))) for steps in groups]
    return link_graph(graph, program, [*results, times]), spans
