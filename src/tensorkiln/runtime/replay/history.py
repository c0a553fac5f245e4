"""The sequences of primitives that a function has applied, as a tree that shares their beginnings.

Along one path, results are numbered from 0 upwards and inputs from -1 downwards, as they first appear.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

from ...core.primitive import Primitive
from ...core.values import Spec
from ...graph.ir import Node, Result

if TYPE_CHECKING:
    from .segment import Segment


class Event:
    """One application of a primitive, or with `prim` None, the start of a path or a new input."""

    __slots__ = ("following", "operands", "prim", "segments", "spec", "specs")

    def __init__(
        self, prim: Primitive[Any] | None = None, operands: Sequence[int] = (), spec: Any = ()
    ) -> None:
        self.prim, self.operands = prim, operands
        self.spec: Spec | None = spec if isinstance(spec, Spec) else None
        self.specs: tuple[Spec, ...] = (spec,) if isinstance(spec, Spec) else spec
        # By the primitive's id and, for each operand, its number, or its spec if it is a new input.
        self.following: dict[Hashable, Event] = {}
        # The paths that ended here, by the results that were still in use.
        self.segments: dict[bytes, Segment] = {}


@functools.lru_cache(maxsize=4096)
def infer(prim: Primitive[Any], *specs: Spec) -> Any:
    """The shape rule, remembered: that of a composite runs its whole decomposition."""
    return prim.infer(*specs)


def as_nodes(path: Sequence[Event], inputs: Sequence[Node]) -> tuple[list[Node], list[Node]]:
    """The node of each result along `path`, and that of each application."""
    results: list[Node] = []
    applications: list[Node] = []
    for event in path:
        if event.prim is None:
            continue
        args = tuple(results[number] if number >= 0 else inputs[~number] for number in event.operands)
        applications.append(node := Node(event.prim, args, event.spec or event.specs))
        if event.spec is None:
            results += [Node(Result(index), (node,), spec) for index, spec in enumerate(event.specs)]
        else:
            results.append(node)
    return results, applications
