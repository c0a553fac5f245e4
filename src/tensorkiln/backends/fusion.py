"""Dividing a graph into kernels.

Elementwise nodes and reductions get a level: the number of barriers before them. A barrier follows
whatever must be complete before it is read: a reduction, a primitive with a kernel of its own, or a value
that is then broadcast. Nodes of one level and shape share a kernel if they share any data.
Reductions along short innermost rows are no barrier, since a kernel can pass over such a row again.
"""

import collections
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..core.values import Shape
from ..graph.ir import Graph, Node, Result
from ..kernels.scalar_rules import CHEAP, RULES
from ..prims.broadcast import Reduction
from ..prims.pointwise import Cast, Elementwise

# A value is computed again by each kernel that needs it, if that takes no more than this.
_MOST_REPEATED_OPS, _MOST_REPEATED_READS = 6, 2
# Longer chains are cut, so that compile time grows with the graph and no faster.
_MOST_FUSED_OPS = 96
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


def is_elementwise(op: object) -> bool:
    return isinstance(op, Cast) or (isinstance(op, Elementwise) and op.name in RULES)


class Schedule:
    """`steps` lists groups, and nodes that are lowered alone, in an order in which they can run."""

    def __init__(
        self, graph: Graph, nodes: Sequence[Node], suits_rows: Callable[[Node, tuple[int, ...]], bool]
    ) -> None:
        self._suits_rows = suits_rows
        self._keys: dict[Node, Key] = {}
        self._row_axes: dict[Key, tuple[int, ...]] = {}
        self._cost: dict[Node, tuple[float, frozenset[Node]]] = {}
        # The elementwise nodes that would be fused behind each one, and those where a chain is cut.
        self._chains: dict[Node, frozenset[Node]] = {}
        self._cuts: set[Node] = set()
        self.users: dict[Node, list[Node]] = collections.defaultdict(list)
        for node in nodes:
            self._keys[node] = self._key(node)
            for arg in node.args:
                self.users[arg].append(node)
        self.outputs = set(graph.outputs)
        # The kernels that compute each node.
        self._homes: dict[Node, set[Key]] = {}
        stored = {node for node in reversed(nodes) if self._place(node)}
        self.steps = self._ordered(nodes, stored)

    def _ordered(self, nodes: Sequence[Node], stored: set[Node]) -> list[Group | Node]:
        leader = self._connect(nodes)
        groups: dict[tuple[Node, Key], Group] = {}
        steps: list[Group | Node] = []
        for node in filter(stored.__contains__, nodes):
            key = self._keys[node]
            if key.kind == _OTHER:
                steps.append(node)
                continue
            if (part := leader((node, key))) not in groups:
                axes = key.axes if key.kind == _REDUCE else self._row_axes.get(key, ())
                groups[part] = Group(key.shape, axes, key.kind == _REDUCE)
                steps.append(groups[part])
            groups[part].roots.append(node)

        def rank(step: Group | Node) -> tuple[int, int, bool]:
            if isinstance(step, Node):
                return *self._keys[step][:2], False
            # Updates of state come after the other readers of the old state.
            return *self._keys[step.roots[0]][:2], all(root in self.outputs for root in step.roots)

        return sorted(steps, key=rank)

    def _connect(self, nodes: Sequence[Node]) -> Callable[[tuple[Node, Key]], tuple[Node, Key]]:
        """A function that gives one answer for all the nodes of a kernel."""
        parents: dict[tuple[Node, Key], tuple[Node, Key]] = {}

        def leader(member: tuple[Node, Key]) -> tuple[Node, Key]:
            while (parent := parents.get(member)) is not None:
                parents[member] = parents.get(parent, parent)
                member = parents[member]
            return member

        for node in nodes:
            for home in self._homes[node]:
                for arg in node.args if home.kind != _OTHER else ():
                    if home in self._homes[arg] or self._is_worth_sharing(arg, home):
                        mine, other = leader((node, home)), leader((arg, home))
                        if mine != other:
                            parents[mine] = other
        return leader

    def _is_worth_sharing(self, node: Node, home: Key) -> bool:
        return node.spec.shape == home.shape and node.spec.size > 1 and len(self.users[node]) <= 8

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
            key = Key(self._level(node.args, shape), _MAP, shape)
            if self._suits_rows(node.args[0], axes) and self._row_axes.setdefault(key, axes) == axes:
                self._chains[node] = self._chains.get(node.args[0], frozenset())
                return key
            return Key(key.level, _REDUCE, shape, axes)
        if is_elementwise(node.op):
            self._cost[node] = self._repeat_cost(node)
            return self._map_key(node, keys)
        if not node.args or isinstance(node.op, Result) or getattr(node.op, "is_view", False):
            # These take no time, so they belong to the level of their operand.
            return Key(max((key.level for key in keys), default=-1), _OTHER, ())
        return Key(max(key.level + (key.kind == _OTHER) for key in keys), _OTHER, ())

    def _map_key(self, node: Node, keys: Sequence[Key]) -> Key:
        shape = node.spec.shape
        chain = frozenset({node}).union(*[self._chains.get(arg, ()) for arg in node.args])
        if len(chain) > _MOST_FUSED_OPS:
            self._cuts.update(node.args)
            self._chains[node] = frozenset({node})
            return Key(max(key.level for key in keys) + 1, _MAP, shape)
        result = Key(self._level(node.args, shape), _MAP, shape)
        for arg, key in zip(node.args, keys, strict=True):
            # What is computed from a row's reduction stays with the row.
            is_reduced = key.kind == _MAP and arg.spec.shape == shape != key.shape
            if is_reduced and self._level(node.args, key.shape) == key.level:
                result = key
        # Work that is no longer at hand when a reduction ends does not count.
        self._chains[node] = chain if result in keys else frozenset({node})
        return result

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
        inline = key.kind == _MAP and node not in self.outputs and node not in self._cuts
        inline = inline and all(home.kind != _OTHER and home.shape == key.shape for home in homes)
        if inline and homes != {key}:
            # Only plain elementwise work can move to another kernel.
            movable = is_elementwise(node.op) and node.spec.shape == key.shape
            inline = movable and (len(homes) == 1 or self._cost[node][0] < math.inf)
        self._homes[node] = homes if inline else {key}
        return not inline
