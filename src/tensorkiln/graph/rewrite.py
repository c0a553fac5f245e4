"""The driver of graph passes.

A rule looks at one node, whose arguments are already rewritten, and returns a replacement or None. The
driver owns traversal, use counts and the fixed point. It also merges equal nodes, and since a graph is
whatever its outputs reach, dead code goes without a pass.
"""

import collections
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, TypeAlias

from ..core.primitive import Primitive
from .ir import Constant, Graph, Node, in_order

# Whether a node has just one reader, so that a rule may absorb it without computing it twice.
UsedOnce: TypeAlias = Callable[[Node], bool]
Rewrite: TypeAlias = Callable[[Node, UsedOnce], Node | None]

_COMPARED_BY_VALUE = 16


class Rule(NamedTuple):
    kinds: tuple[type, ...]
    apply: Rewrite


def rule(*kinds: type) -> Callable[[Rewrite], Rule]:
    """Make a rule for nodes whose operation is an instance of one of `kinds`."""
    return lambda apply: Rule(kinds, apply)


def rewrite(graph: Graph, rules: Sequence[Rule]) -> Graph:
    nodes = graph.nodes()
    readers = collections.Counter([*graph.outputs, *[arg for node in nodes for arg in node.args]])
    rewriter = _Rewriter(rules)
    replaced: dict[Node, Node] = {}
    for node in nodes:
        replaced[node] = new = rewriter.settle(with_args(node, [replaced[arg] for arg in node.args]))
        rewriter.readers[new] += readers[node]
    return Graph(graph.inputs, tuple(replaced[node] for node in graph.outputs))


def with_args(node: Node, args: Sequence[Node]) -> Node:
    return node if node.args == tuple(args) else Node(node.op, tuple(args), node.spec)


def _identity(node: Node) -> Hashable:
    op = node.op
    if isinstance(op, Constant):
        small = op.array.size <= _COMPARED_BY_VALUE
        return (node.spec, op.array.tobytes()) if small else id(op.array)
    if isinstance(op, Primitive):
        # Equal primitives are one instance.
        return node if op.has_effects else (id(op), node.args)
    return op, node.args


class _Rewriter:
    def __init__(self, rules: Sequence[Rule]) -> None:
        self.rules = rules
        self.by_kind: dict[type, list[Rewrite]] = {}
        # Each entry keeps the node that it was made for, and with it the objects whose ids are in the key.
        self.seen: dict[Hashable, tuple[Node, Node]] = {}
        self.settled: set[Node] = set()
        self.readers: collections.Counter[Node] = collections.Counter()

    def used_once(self, node: Node) -> bool:
        return self.readers[node] <= 1

    def settle(self, node: Node) -> Node:
        """The final form of a node whose arguments have theirs."""
        key = _identity(node)
        if key not in self.seen:
            self.seen[key] = node, self._apply_rules(node)
            self.settled.add(self.seen[key][1])
        return self.seen[key][1]

    def _apply_rules(self, node: Node) -> Node:
        kind = type(node.op)
        if kind not in self.by_kind:
            self.by_kind[kind] = [each.apply for each in self.rules if issubclass(kind, each.kinds)]
        for apply in self.by_kind[kind]:
            new = apply(node, self.used_once)
            if new is None:
                continue
            if new.spec != node.spec:
                raise TypeError(f"the rule {apply.__name__} turned {node.spec} into {new.spec}")
            final: dict[Node, Node] = {}
            for made in in_order([new], self.settled.__contains__):
                final[made] = self.settle(with_args(made, [final.get(arg, arg) for arg in made.args]))
            return final.get(new, new)
        return node
