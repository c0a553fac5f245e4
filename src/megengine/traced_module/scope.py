"""The graph that is being recorded for one call, and the node of each object that the call has met."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from tensorkiln.core.errors import TransformError

from ..module import Module
from ..tensor import Parameter, Tensor
from .expr import Constant, Expr, GetAttr, duplicate
from .graph import InternalGraph
from .node import ModuleNode, Node, TensorNode

# The way from the scope's module to a member: each name, with the object that it gives.
Chain: TypeAlias = tuple[tuple[str, Any], ...]


def _members(module: Module) -> Iterator[tuple[Any, Chain]]:
    """Every module and tensor inside `module`, nearest first."""
    todo: list[tuple[Any, Chain]] = [(module, ())]
    seen = {id(module)}
    for owner, chain in todo:
        inside = vars(owner) if isinstance(owner, Module) else owner
        for key, item in inside.items() if isinstance(inside, dict) else enumerate(inside):
            if isinstance(item, Module | Tensor | list | tuple | dict) and id(item) not in seen:
                seen.add(id(item))
                longer = (*chain, (str(key).replace(".", "_"), item))
                if isinstance(item, Module | Tensor):
                    yield item, longer
                if not isinstance(item, Tensor):
                    todo.append((item, longer))


class Scope:
    """`varying` holds, by id, the values that depend on the arguments of the outermost call."""

    def __init__(
        self, graph: InternalGraph, module: Module, varying: Mapping[int, Any], inserting: bool
    ) -> None:
        self.graph, self.module, self.inserting, self._varying = graph, module, inserting, varying
        self.exprs: list[Expr] = []
        # By id. Each entry holds its object, so that the id is not used again.
        self._nodes: dict[int, tuple[Any, Node]] = {}
        self.objects: dict[Node, Any] = {}
        # For each member's node: its chain, and the name after which its next result is called.
        self.chains: dict[Node, Chain] = {}
        self.labels: dict[Node, str] = {}
        self._inside: dict[int, Chain] | None = None

    def bind(self, item: Module | Tensor, node: Node) -> None:
        self._nodes[id(item)], self.objects[node] = (item, node), item
        if isinstance(item, Tensor):
            self._nodes[id(item.value)] = item.value, node

    def bound(self, item: Any) -> Node | None:
        return self._nodes.get(id(item), (None, None))[1]

    def add(self, expr: Expr, name: str | None = None, qualname: str = "") -> None:
        """Append `expr`. With a name, its outputs are called after it."""
        for node in expr.outputs if name else ():
            node._name, node._qualname = self.graph._namespace.create_unique_name(str(name)), qualname
        self.exprs.append(expr)
        self.graph._adopt(expr)

    def touch(self, owner: Module, name: str, member: Module | Tensor) -> None:
        """Note that the code has read an attribute, so that the graph reads it at the same point."""
        node, known = self.bound(owner), self.bound(member)
        if known is not None and known in self.chains:
            path = "_".join(part for part, _ in self.chains[known])
            self.labels[known] = self.graph._namespace.create_unique_name(path)
        elif (
            known is None
            and node is not None
            and vars(owner).get(name) is member
            and not self._leaked(member)
        ):
            if owner is self.module or node in self.chains:
                self._read((*self.chains.get(node, ()), (name, member)))
            elif isinstance(node, ModuleNode):
                self._read(((name, member),), node)

    def _read(self, chain: Chain, start: ModuleNode | None = None) -> Node:
        member, path = chain[-1][1], ".".join(name for name, _ in chain)
        expr = GetAttr(start or self.graph.inputs[0], TensorNode, path)
        qualname = expr.outputs.pop().qualname
        expr.add_outputs(member)
        self.add(expr, path, qualname)
        node: Node = expr.outputs[0]
        self._nodes[id(member)], self.objects[node] = (member, node), member
        if start is None:
            self.chains[node] = chain
        return node

    def _leaked(self, item: Any) -> bool:
        return isinstance(item, Tensor) and id(item.value) in self._varying

    def find(self, item: Module | Tensor) -> Node | None:
        """The node of something that the call was given, has computed, or can reach from its module."""
        if (node := self.bound(item)) is not None:
            return node
        if self._leaked(item):
            if (node := self.bound(item.value)) is not None:  # type: ignore[union-attr]
                return node
            raise TransformError(
                f"{self.graph.qualname} uses a tensor that another module's forward computed; "
                "return it from there, and pass it as an argument"
            )
        if self._inside is None or id(item) not in self._inside:
            self._inside = {id(member): chain for member, chain in _members(self.module)}
        return self._read(self._inside[id(item)]) if id(item) in self._inside else None

    def node_of(self, item: Any) -> Any:
        """A node for a tensor or a module. Other leaves stand for themselves."""
        if isinstance(item, Node) and item.top_graph is not self.graph:
            raise TransformError(f"{item} is not a node of the graph {self.graph.name}")
        if not isinstance(item, Tensor | Module):
            return item
        if (node := self.find(item)) is None:
            kind = "module" if isinstance(item, Module) else type(item).__name__.lower()
            expr = Constant(item if isinstance(item, Module | Parameter) else duplicate(item))
            self.add(expr, f"const_{kind}", f"{self.graph.qualname}.[const_{kind}]")
            node = expr.outputs[0]
            self._nodes[id(item)], self.objects[node] = (item, node), item
        return node
