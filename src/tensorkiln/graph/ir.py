"""Graphs of primitives."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from ..core.primitive import Primitive
from ..core.values import Array, Spec


@dataclass(frozen=True, slots=True)
class Input:
    """The graph's argument at `position`."""

    position: int


@dataclass(frozen=True, slots=True, eq=False)
class Constant:
    array: Array


@dataclass(frozen=True, slots=True)
class Result:
    """Picks one result of a node that has several."""

    index: int


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Node:
    """A value in a graph. `spec` is a tuple of specs where the primitive has several results."""

    op: Primitive[Any] | Input | Constant | Result
    args: tuple["Node", ...]
    spec: Any

    @staticmethod
    def constant(array: Array) -> "Node":
        return Node(Constant(array), (), Spec(array.shape, array.dtype))

    @staticmethod
    def apply(prim: Primitive[Any], *args: "Node") -> "Node":
        return Node(prim, args, prim.infer(*[arg.spec for arg in args]))


@dataclass(frozen=True, slots=True)
class Graph:
    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]

    def nodes(self) -> list[Node]:
        """Every node that the outputs need, each after its arguments."""
        return in_order(self.outputs)


def in_order(roots: Iterable[Node], known: Callable[[Node], bool] = lambda node: False) -> list[Node]:
    """The nodes that `roots` need, each after its arguments, not looking at or past `known` ones."""
    order: list[Node] = []
    seen: set[Node] = set()
    todo = [(root, False) for root in roots][::-1]
    while todo:
        node, ready = todo.pop()
        if ready:
            order.append(node)
        elif node not in seen and not known(node):
            seen.add(node)
            todo.append((node, True))
            todo.extend((arg, False) for arg in reversed(node.args))
    return order
