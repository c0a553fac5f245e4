"""The sequences of primitives that a function has applied, as a tree that shares their beginnings.

Along one path, results are numbered from 0 upwards and inputs from -1 downwards, as they first appear.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ...core.primitive import Composite, Primitive
from ...core.values import Spec, Value
from ...graph.evaluate import evaluate
from ...graph.ir import Graph, Node, Result

if TYPE_CHECKING:
    from .segment import Segment
    from .shortcuts import Shortcut


@dataclass(frozen=True)
class Inlined(Composite[tuple[Value, ...]]):
    """Many primitives as one event. They take its place when the path becomes a graph."""

    multiple_results = True
    graph: Graph

    def infer(self, *args: Spec) -> tuple[Spec, ...]:
        return tuple(node.spec for node in self.graph.outputs)

    def decompose(self, *args: Value) -> tuple[Value, ...]:
        return evaluate(self.graph, args)


@dataclass(frozen=True)
class InlinedEffects(Inlined):
    """Its first results are those of the effects among its primitives, in their order."""

    has_effects = may_wait = True


class Event:
    """One application of a primitive, or with `prim` None, the start of a path or a new input."""

    __slots__ = ("following", "operands", "prim", "segments", "shortcut", "spec", "specs")

    def __init__(
        self, prim: Primitive[Any] | None = None, operands: Sequence[int] = (), spec: Any = ()
    ) -> None:
        self.prim, self.operands = prim, operands
        self.spec: Spec | None = spec if isinstance(spec, Spec) else None
        # Plain tuples, which unpack faster.
        self.specs: list[Any] = [tuple(part) for part in ((spec,) if self.spec else spec)]
        # By the primitive's id and, for each operand, its number, or its spec if it is a new input.
        self.following: dict[Hashable, Event] = {}
        # The paths that ended here, by the results that were still in use.
        self.segments: dict[bytes, Segment] = {}
        self.shortcut: Shortcut | None = None


@functools.lru_cache(maxsize=4096)
def infer(prim: Primitive[Any], *specs: Spec) -> Any:
    """The shape rule, remembered: that of a composite runs its whole decomposition."""
    return prim.infer(*specs)


def as_nodes(path: Sequence[Event], inputs: Sequence[Node]) -> tuple[list[Node], list[Node]]:
    """The node of each result along `path`, and those of the applications that have effects."""
    results: list[Node] = []
    effects: list[Node] = []
    for event in path:
        args = tuple(results[number] if number >= 0 else inputs[~number] for number in event.operands)
        if isinstance(event.prim, Inlined):
            results += (outputs := _inline(event.prim.graph, args))
            if event.prim.has_effects:
                effects += [node for node in outputs if getattr(node.op, "has_effects", False)]
        elif event.prim is not None:
            specs = tuple(Spec(*spec) for spec in event.specs)
            node = Node(event.prim, args, event.spec or specs)
            results += [node] if event.spec else [Node(Result(i), (node,), x) for i, x in enumerate(specs)]
            if event.prim.has_effects:
                effects.append(node)
    return results, effects


def _inline(graph: Graph, args: Sequence[Node]) -> list[Node]:
    copies = dict(zip(graph.inputs, args, strict=True))
    for node in graph.nodes():
        if node not in copies:
            copies[node] = Node(node.op, tuple(map(copies.__getitem__, node.args)), node.spec)
    return [copies[node] for node in graph.outputs]
