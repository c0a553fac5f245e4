"""Trading time for memory in a graph: values that wait long for a reader are computed again.

What runs before the graph's memory peaks is its forward part, and the rest its backward part. The forward
part is cut into stretches. Values that pass between stretches are kept. The others, which only the
backward part still wants, are recomputed a stretch at a time, last stretch first (Chen et al., "Training
Deep Nets with Sublinear Memory Cost", 2016). So nothing is computed more than about twice.

The result is a list of stages to compile separately, as one compilation would merge the copies again.
"""

import collections
import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..core.values import Spec
from ..graph.cost import size_in_bytes
from ..graph.ir import Graph, Node, Result, in_order

_MOST_STRETCHES = 256


@dataclass(frozen=True)
class Limits:
    """Sizes are in bytes. With a `budget`, no more is recomputed than it takes to stay within it."""

    budget: int = 0
    # Smaller values are always kept.
    minimum_size: int = 0
    # How many ways of cutting to compare.
    tries: int = 10


class Stages(NamedTuple):
    """The nodes that each stage computes. The last gives `outputs`."""

    bodies: Sequence[Sequence[Node]]
    outputs: Sequence[Node]


class _Plan(NamedTuple):
    peak: int
    # For each forward node that is not kept, the stage in which it is computed again.
    dropped: dict[Node, int]


def recompute(graph: Graph, limits: Limits, updated: int = 0) -> Stages | None:
    """None if there is nothing to gain. The first `updated` outputs are left to the last stage."""
    nodes = graph.nodes()
    if any(getattr(node.op, "has_effects", False) for node in nodes):
        return None
    timeline = _Timeline(graph, nodes, limits.minimum_size)
    budget = limits.budget - sum(size_in_bytes(node.spec) for node in graph.inputs)
    total, tries = sum(timeline.waiting.values()), max(limits.tries, 1)
    if not total or total <= budget:
        return None
    plans, low, high = [], total / _MOST_STRETCHES, float(total)
    for _ in range(tries):
        room = math.sqrt(low * high)
        plans.append(timeline.plan(room, budget))
        low, high = (low, room) if plans[-1].peak <= room else (room, high)
    best = min(plans, key=lambda plan: (max(plan.peak, budget), len(plan.dropped)))
    return _staged(graph, timeline, best.dropped, updated) if best.dropped and best.peak < total else None


def _is_view(node: Node) -> bool:
    whole = node.args[0] if isinstance(node.op, Result) else node
    return bool(getattr(whole.op, "is_view", False))


def _size(node: Node) -> int:
    """The results of a primitive that has several are counted one by one."""
    return size_in_bytes(node.spec) if isinstance(node.spec, Spec) else 0


class _Timeline:
    """The nodes that own memory, in about the order in which a back end runs them."""

    def __init__(self, graph: Graph, nodes: Sequence[Node], minimum_size: int) -> None:
        owner: dict[Node, Node] = {}
        for node in nodes:
            owner[node] = owner[node.args[0]] if _is_view(node) else node
        self.sources = {
            node: [owner[arg] for arg in node.args if owner[arg].args]
            for node in nodes
            if node.args and owner[node] is node
        }
        self.readers: dict[Node, list[Node]] = collections.defaultdict(list)
        for node, sources in self.sources.items():
            for source in sources:
                self.readers[source].append(node)
        self.order = self._ordered()
        self.place = {node: place for place, node in enumerate(self.order)}
        outputs = {owner[node] for node in graph.outputs}
        held = self._held(len(self.order), set(self.order) - outputs)
        end = max(range(len(held)), key=held.__getitem__, default=0)
        while end < len(self.order) and isinstance(self.order[end].op, Result):
            end += 1
        self.forward = self.order[:end]
        self._droppable = {
            node for node in self.forward if node not in outputs and not 0 < _size(node) < minimum_size
        }
        self._passing = self._held(end, self._droppable)
        self.waiting = {
            node: _size(node)
            for node in self.forward
            if node in self._droppable and self._last_read(node, len(self.order)) >= end
        }

    def _ordered(self) -> list[Node]:
        """Each node as early as it can be; but as late, if it takes more than it frees, as a mask does."""
        level: dict[Node, int] = {}
        for node, sources in self.sources.items():
            level[node] = max((level[source] for source in sources), default=0) + 1
        for node, sources in reversed(self.sources.items()):
            if self.readers[node] and (_size(node) > sum(map(_size, sources)) or not sources):
                level[node] = min(level[reader] for reader in self.readers[node]) - 1
        number = {node: number for number, node in enumerate(self.sources)}

        def rank(node: Node) -> tuple[int, int, int]:
            whole = node.args[0] if isinstance(node.op, Result) else node
            return level[whole], number[whole], number[node]

        return sorted(self.sources, key=rank)

    def _last_read(self, node: Node, end: int) -> int:
        places = (self.place[reader] for reader in self.readers[node])
        return max((place for place in places if place < end), default=self.place[node])

    def _held(self, end: int, counted: set[Node]) -> list[int]:
        """Just before each of the first `end` nodes, the bytes that one of them has yet to read."""
        changes = [0] * (end + 1)
        for node in counted:
            changes[self.place[node] + 1] += _size(node)
            changes[self._last_read(node, end) + 1] -= _size(node)
        return list(itertools.accumulate(changes))

    def _stretches(self, room: float) -> list[list[Node]]:
        """Each ends where little passes on. Its waiting values and all that was passed on fit in `room`.

        So early stretches are the longest: by the time they are recomputed, the later ones are gone.
        """
        made = [0, *itertools.accumulate(self.waiting.get(node, 0) for node in self.forward)]
        stretches, start, length = [], 0, room
        while made[-1] - made[start] > length:
            ends: list[int] = []
            for end in range(start + 1, len(self.forward)):
                if ends and made[end] - made[start] > length:
                    break
                if made[end] - made[start] >= length / 2 and not isinstance(self.forward[end].op, Result):
                    ends.append(end)
            if not ends:
                break
            end = min(reversed(ends), key=self._passing.__getitem__)
            stretches.append(self.forward[start:end])
            start, length = end, max(length - self._passing[end], room / 8)
        return [*stretches, self.forward[start:]]

    def plan(self, room: float, budget: int) -> _Plan:
        stretches = self._stretches(room)
        inner: list[list[Node]] = []
        # For each stretch: the bytes kept by it and those before it, and the bytes that it would drop.
        kept, freed = [0], []
        for stretch in stretches:
            end = self.place[stretch[-1]] + 1
            droppable = [node for node in stretch if node in self._droppable]
            passed = {node for node in droppable if self._last_read(node, len(self.forward)) >= end}
            inner.append([node for node in droppable if node not in passed])
            kept.append(kept[-1] + sum(map(_size, passed)))
            freed.append(sum(self.waiting.get(node, 0) for node in inner[-1]))
        peak = max(before + own for before, own in zip(kept[1:], freed, strict=True))
        # The last stretches stay whole, as far as that fits.
        count, whole = len(stretches) - 1, kept[-1] + freed[-1]
        while count and whole + freed[count - 1] <= max(peak, budget):
            count -= 1
            whole += freed[count]
        return _Plan(max(peak, whole), {node: count - at for at in range(count) for node in inner[at]})


def _staged(graph: Graph, timeline: _Timeline, dropped: dict[Node, int], updated: int) -> Stages:
    stage = dict.fromkeys(timeline.forward, 0)
    for node in timeline.order[len(stage) :]:
        stage[node] = max((dropped.get(x, stage[x]) for x in timeline.sources[node]), default=0)
    last = max(stage.values())
    updates = set(graph.outputs[:updated])
    updates.update([node.args[0] for node in updates if isinstance(node.op, Result)])
    for node in reversed(timeline.order):
        readers = timeline.readers[node]
        if node in updates and node not in dropped and all(stage[reader] == last for reader in readers):
            stage[node] = last
    members: dict[int, list[Node]] = collections.defaultdict(list)
    for node in timeline.order:
        members[stage[node.args[0] if isinstance(node.op, Result) else node]].append(node)
    final: dict[Node, Node] = {}
    bodies, outputs = [], []
    for number in sorted({*members, last}):
        roots = [*members[number], *(graph.outputs if number == last else ())]
        copies = _copied(roots, final)
        final.update({node: copies[node] for node in members[number] if node not in dropped})
        bodies.append(list(copies.values()))
        outputs = [copies.get(node, final.get(node, node)) for node in graph.outputs]
    return Stages(bodies, outputs)


def _copied(roots: Iterable[Node], final: dict[Node, Node]) -> dict[Node, Node]:
    """New nodes for all that `roots` need, back to inputs, constants and what earlier stages have kept."""
    copies: dict[Node, Node] = {}
    for node in in_order(roots, lambda node: not node.args or node in final):
        args = tuple(copies.get(arg) or final.get(arg, arg) for arg in node.args)
        copies[node] = Node(node.op, args, node.spec)
    return copies
