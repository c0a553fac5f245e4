"""Checking that a graph is well formed."""

from ..core.primitive import Primitive
from ..core.values import spec_of
from .ir import Constant, Graph, Input, Node, Result


class MalformedGraphError(ValueError):
    """A graph breaks a rule of the IR."""


def verify(graph: Graph) -> None:
    """Raise unless every node has the shape and dtype that its operation gives it."""
    for position, node in enumerate(graph.inputs):
        if node.op != Input(position) or node.args:
            raise MalformedGraphError(f"input {position} of the graph is {node.op}")
    inputs = set(graph.inputs)
    for node in graph.nodes():
        if isinstance(node.op, Input):
            if node not in inputs:
                raise MalformedGraphError(f"{node.op} belongs to another graph")
        elif node.spec != (expected := _expected_spec(node)):
            raise MalformedGraphError(f"{node.op} gives {expected}, but its node says {node.spec}")
    if any(map(_has_several_results, graph.outputs)):
        raise MalformedGraphError("an output is a node with several results")


def _has_several_results(node: Node) -> bool:
    return isinstance(node.op, Primitive) and node.op.multiple_results


def _expected_spec(node: Node) -> object:
    match node.op, node.args:
        case Constant(array), ():
            return spec_of(array)
        case Result(index), (whole,) if _has_several_results(whole) and 0 <= index < len(whole.spec):
            return whole.spec[index]
        case Primitive() as prim, args if not any(map(_has_several_results, args)):
            return prim.infer(*[arg.spec for arg in args])
    raise MalformedGraphError(f"{node.op} cannot take the {len(node.args)} arguments that it has")
