"""Dividing a graph into kernels.

Elementwise nodes and reductions get a level: the number of barriers before them. A barrier follows
whatever must be complete before it is read: a reduction, a primitive with a kernel of its own, or a value
that is then broadcast. Nodes of one level and shape share a kernel. Reductions along short innermost rows
are no barrier, since a kernel can pass over such a row again.
"""

import collections
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from ...core.values import Shape
from ...graph.ir import Graph, Node, Result
from ...kernels.scalar_rules import CHEAP, RULES
from ...prims.broadcast import Reduction
from ...prims.pointwise import Cast, Elementwise

# A value is computed again by each kernel that needs it, if that takes no more than this.
_MOST_REPEATED_OPS, _MOST_REPEATED_READS = 6, 2
_MAP, _REDUCE, _OTHER = range(3)


class Key(NamedTuple):
    level: int
    kind: int
    shape: Shape
    axes: tuple[int, ...] = ()


@dataclass
class Group:
    """One kernel, which runs over `shape` and stores `roots`. `axes` are those of any reductions in it."""

    shape: Shape
    axes: tuple[int, ...]
    only_reduces: bool
    roots: list[Node] = field(default_factory=list)


def is_elementwise(node: Node) -> bool:
    return isinstance(node.op, Cast) or (isinstance(node.op, Elementwise) and node.op.name in RULES)


class Schedule:
    """`steps` lists groups, and nodes that are lowered alone, in an order in which they can run."""

    def __init__(self, graph: Graph, suits_rows: Callable[[Shape, tuple[int, ...]], bool]) -> None:
        self._suits_rows = suits_rows
        self._keys: dict[Node, Key] = {}
        self._row_axes: dict[Shape, tuple[int, ...]] = {}
        self._cost: dict[Node, tuple[float, frozenset[Node]]] = {}
        nodes = graph.nodes()
        self.users: dict[Node, list[Node]] = collections.defaultdict(list)
        for node in nodes:
            self._keys[node] = self._key(node)
            for arg in node.args:
                self.users[arg].append(node)
        self.outputs = set(graph.outputs)
        # The kernels that compute each node.
        self._homes: dict[Node, set[Key]] = {}
        stored = {node for node in reversed(nodes) if self._place(node)}
        groups: dict[Key, Group] = {}
        ranked: list[tuple[tuple[int, int], Group | Node]] = []
        for node in filter(stored.__contains__, nodes):
            key = self._keys[node]
            if key.kind == _OTHER:
                ranked.append((key[:2], node))
                continue
            if key not in groups:
                axes = key.axes if key.kind == _REDUCE else self._row_axes.get(key.shape, ())
                groups[key] = Group(key.shape, axes, key.kind == _REDUCE)
                ranked.append((key[:2], groups[key]))
            groups[key].roots.append(node)
        self.steps = [step for _, step in sorted(ranked, key=lambda entry: entry[0])]

    def feeds_only(self, node: Node, inner: set[Node], root: Node) -> bool:
        """Whether `node` is read by no kernel but that of `root`, which computes `inner`."""
        home = {self._keys[root]}
        return node not in self.outputs and all(
            user in inner and self._homes[user] == home for user in self.users[node]
        )

    def _key(self, node: Node) -> Key:
        keys = [self._keys[arg] for arg in node.args]
        if isinstance(node.op, Reduction):
            shape, axes = node.args[0].spec.shape, node.op.axes
            level = self._level(node.args, shape)
            if self._suits_rows(shape, axes) and self._row_axes.setdefault(shape, axes) == axes:
                return Key(level, _MAP, shape)
            return Key(level, _REDUCE, shape, axes)
        if is_elementwise(node):
            # What is computed from a row's reduction stays with the row.
            rows = [
                key.shape
                for arg, key in zip(node.args, keys, strict=True)
                if key.kind == _MAP and arg.spec.shape == node.spec.shape
            ]
            shape = max(rows, key=math.prod, default=node.spec.shape)
            self._cost[node] = self._repeat_cost(node)
            return Key(self._level(node.args, shape), _MAP, shape)
        if not node.args or isinstance(node.op, Result) or getattr(node.op, "is_view", False):
            # These take no time, so they belong to the level of their operand.
            return Key(max((key.level for key in keys), default=-1), _OTHER, ())
        return Key(max(key.level + (key.kind == _OTHER) for key in keys), _OTHER, ())

    def _level(self, args: Iterable[Node], shape: Shape) -> int:
        keys = [self._keys[arg] for arg in args]
        return max(key.level + (key.kind != _MAP or key.shape != shape) for key in keys)

    def _repeat_cost(self, node: Node) -> tuple[float, frozenset[Node]]:
        """The operations and the full-sized reads that computing `node` takes."""
        ops = 1.0 if node.op.name in CHEAP else math.inf  # type: ignore[union-attr]
        reads: frozenset[Node] = frozenset()
        for arg in node.args:
            if arg.spec.shape == node.spec.shape:
                more, read = self._cost.get(arg, (0, frozenset({arg})))
                ops, reads = ops + more, reads | read
        return (
            (ops, reads)
            if ops <= _MOST_REPEATED_OPS and len(reads) <= _MOST_REPEATED_READS
            else (math.inf, frozenset())
        )

    def _place(self, node: Node) -> bool:
        """Decide where `node` is computed, after its users. True if it is stored."""
        key = self._keys[node]
        homes = {home for user in self.users[node] for home in self._homes[user]}
        inline = key.kind == _MAP and node not in self.outputs
        inline = inline and all(home.kind != _OTHER and home.shape == key.shape for home in homes)
        if inline and homes != {key}:
            # Only plain elementwise work can move to another kernel.
            movable = is_elementwise(node) and node.spec.shape == key.shape
            inline = movable and (len(homes) == 1 or self._cost[node][0] < math.inf)
        self._homes[node] = homes if inline else {key}
        return not inline
