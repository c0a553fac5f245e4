"""Cutting a graph into stretches that a back end runs whole, and nodes that run alone between them."""

import collections
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..graph.ir import Constant, Graph, Input, Node, Result


class Segment(NamedTuple):
    """`graph` maps the values of the nodes in `reads` to those of the nodes in `writes`.

    Each of its first `updated` outputs is the new value of the input at that position, which nothing
    reads afterwards.
    """

    graph: Graph
    reads: Sequence[Node]
    writes: Sequence[Node]
    supported: bool
    updated: int


def partition(graph: Graph, supports: Callable[[Node], bool], updated: int = 0) -> list[Segment]:
    """Segments in the order in which they run. The graph's first `updated` outputs replace as many inputs."""
    stages = _stages(graph, supports)
    members: dict[int, list[Node]] = collections.defaultdict(list)
    last_read = dict.fromkeys(graph.outputs, float("inf"))
    for node, stage in stages.items():
        members[stage].append(node)
        for arg in node.args:
            # What runs alone may return a view of its operand, which then lives on.
            reach = float("inf") if stage % 2 and isinstance(arg.op, Input) else stage
            last_read[arg] = max(last_read.get(arg, 0), reach)
    olds = dict(zip(graph.outputs[:updated], graph.inputs, strict=False))
    segments = []
    for stage, nodes in sorted(members.items()):
        writes = [node for node in nodes if last_read[node] > stage]
        pairs = {new: olds[new] for new in writes if new in olds and last_read.get(olds[new], 0) <= stage}
        segments.append(_segment(nodes, writes, {} if stage % 2 else pairs, stage % 2 == 0))
    return segments


def _stages(graph: Graph, supports: Callable[[Node], bool]) -> dict[Node, int]:
    """The earliest stage of each computed node: even if the back end takes it, and otherwise odd."""
    stages: dict[Node, int] = {}
    for node in graph.nodes():
        if isinstance(node.op, Result):
            stages[node] = stages[node.args[0]]
        elif not isinstance(node.op, Input | Constant):
            earliest = max([0, *[stages.get(arg, 0) for arg in node.args]])
            stages[node] = earliest + (earliest % 2 == supports(node))
    return stages


def _segment(
    nodes: Sequence[Node], writes: Sequence[Node], olds: dict[Node, Node], supported: bool
) -> Segment:
    reads, writes = reads_of(nodes, (), list(olds.values())), list(dict.fromkeys([*olds, *writes]))
    return Segment(subgraph(nodes, reads, writes), reads, writes, supported, len(olds))


def reads_of(body: Sequence[Node], outputs: Sequence[Node], first: Sequence[Node] = ()) -> Sequence[Node]:
    """`first`, and then what else `body` and `outputs` need from outside, but for constants."""
    inside = set(body)
    used = [*first, *[arg for node in body for arg in node.args], *outputs]
    return list(dict.fromkeys(n for n in used if n not in inside and not isinstance(n.op, Constant)))


def subgraph(body: Sequence[Node], reads: Sequence[Node], writes: Sequence[Node]) -> Graph:
    inputs = tuple(Node(Input(position), (), node.spec) for position, node in enumerate(reads))
    copies = dict(zip(reads, inputs, strict=True))
    for node in body:
        copies[node] = Node(node.op, tuple(copies.get(arg, arg) for arg in node.args), node.spec)
    return Graph(inputs, tuple(copies.get(node, node) for node in writes))
