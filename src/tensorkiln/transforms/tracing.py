"""Recording a function of values as a graph."""

from collections.abc import Callable, Sequence
from typing import Any

from ..core.errors import TransformError
from ..core.interpreter import Interpreter, check_alive
from ..core.primitive import Composite, Primitive
from ..core.values import Array, Placed, Spec, Tracer, Value, concrete, spec_of
from ..graph.ir import Graph, Input, Node, Result
from .tape import settled


class Traced(Tracer):
    __slots__ = ("node",)

    def __init__(self, interpreter: Interpreter, node: Node) -> None:
        self.interpreter, self.node = interpreter, node
        self.shape, self.dtype = node.spec

    def concrete(self) -> Array:
        check_alive(self)
        raise TransformError(
            f"the numbers in a {spec_of(self)} value are not known during {self.interpreter.name}, "
            "so it cannot be read, branched on or used as a mask; "
            "use `where`, or return it and read it afterwards"
        )


class Tracing(Interpreter):
    name = "tracing"
    sees_constants = True

    def __init__(self, keep: Callable[[Composite[Any], Sequence[Spec]], bool]) -> None:
        self.keep = keep
        # In the order in which they were applied.
        self.effects: list[Node] = []

    def node_of(self, value: Value) -> Node:
        value = settled(value, self)
        if type(value) is Traced and value.interpreter is self:
            return value.node
        if isinstance(value, Tracer) and not isinstance(value, Placed):
            raise TransformError(
                f"a traced function uses a value of {value.interpreter.name}; pass it as an argument"
            )
        return Node.constant(concrete(value))

    def process(self, prim: Primitive[Any], args: Sequence[Value]) -> Any:
        nodes = [self.node_of(arg) for arg in args]
        if isinstance(prim, Composite) and not self.keep(prim, [node.spec for node in nodes]):
            with self.resumed():
                return prim.expand(args)
        node = Node.apply(prim, *nodes)
        if prim.has_effects:
            self.effects.append(node)
        if not prim.multiple_results:
            return Traced(self, node)
        return tuple(Traced(self, Node(Result(i), (node,), spec)) for i, spec in enumerate(node.spec))


def trace(
    function: Callable[..., Sequence[Value]],
    specs: Sequence[Spec],
    keep: Callable[[Composite[Any], Sequence[Spec]], bool] = lambda prim, specs: True,
) -> Graph:
    """The graph of `function`. Composites that `keep` turns down are replaced by their decomposition."""
    tracing = Tracing(keep)
    inputs = tuple(Node(Input(position), (), spec) for position, spec in enumerate(specs))
    with tracing.active():
        outputs = function(*[Traced(tracing, node) for node in inputs])
        return Graph(inputs, tuple(map(tracing.node_of, outputs)))
