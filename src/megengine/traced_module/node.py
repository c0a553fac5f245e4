"""The values in the graph of a traced module."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorkiln.core.errors import ArgumentError, TransformError

from ..module import Module
from ..tensor import Tensor
from . import interception
from .serialization import class_or_module

if TYPE_CHECKING:
    from .expr import Expr
    from .graph import InternalGraph

# The format of the graph that is being printed, which nested nodes follow.
printing: ContextVar[str] = ContextVar("node format", default="")


class NodeMixin:
    """MegEngine's files name this class among the types of a leaf."""


class Node:
    """A result of `expr`, which the expressions in `users` read.

    In a format, "i" adds its id and "p" the name of its graph.
    """

    expr: Expr

    def __init__(self, expr: Expr, name: str | None, qualname: str | None) -> None:
        self.expr, self._name, self._qualname, self._id = expr, name or "", qualname or "", -1
        self.users: list[Expr] = []

    @property
    def name(self) -> str:
        """Unique in its graph. It can be assigned."""
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        if (graph := self.top_graph) is not None and name != self._name:
            if graph._namespace._used_names.get(name) is not None:
                raise ArgumentError(f"the name {name!r} is already used in {graph.name}")
            graph._namespace._used_names |= {self._name: None, name: self}
        self._name = name

    @property
    def qualname(self) -> str:
        """Where it arose in the model, such as "Net.block.conv.[out]"."""
        return self._qualname

    @property
    def top_graph(self) -> InternalGraph | None:
        """The graph that it belongs to."""
        return self.expr.top_graph

    def __format__(self, spec: str) -> str:
        spec, graph, name = spec or printing.get(), self.top_graph, self._name
        if "p" in spec and graph is not None:
            name = f"{graph.name}_{name}"
        return f"%{self._id}_{name}" if "i" in spec else name

    def __repr__(self) -> str:
        return format(self)

    def __getstate__(self) -> dict[str, Any]:
        # The graph restores `users`. Following them would recurse once for each expression.
        return {name: item for name, item in vars(self).items() if name != "_value"} | {"users": []}

    def _inserter(self) -> Any:
        tracer = interception.tracer.get()
        if tracer is None or not tracer.scope.inserting:
            raise TransformError(f"the node {self} can be computed with only inside graph.insert_exprs()")
        return tracer


class ModuleNode(Node):
    """Stands for a module. While inserting expressions, it can be called, and its members can be read."""

    module_type: type = Module

    def __init__(self, expr: Expr, name: str | None = None, qualname: str | None = None) -> None:
        super().__init__(expr, name, qualname)

    @property
    def owner(self) -> Any:
        """The module itself, or None for one that is given as an argument."""
        return self.expr._fixed_value()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._inserter().call_module(self, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or interception.tracer.get() is None:
            raise AttributeError(f"a ModuleNode has no attribute {name!r}; its module is `owner`")
        return self._inserter().member_node(self, name)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {
            "module_type": (self.module_type.__module__, self.module_type.__qualname__)
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, module_type=class_or_module(state["module_type"]))


class TensorNode(Node):
    """Stands for a tensor. While inserting expressions, it has a tensor's operators and methods.

    Its shape and dtype are those seen while tracing, and later calls may have others.
    """

    # NumPy's operators give way to ours.
    __array_ufunc__ = None
    _value: Tensor | None = None

    def __init__(
        self, expr: Expr, name: str | None = None, qualname: str | None = None, shape: Any = None,
        dtype: Any = None, qparams: Any = None,
    ) -> None:  # fmt: skip
        super().__init__(expr, name, qualname)
        self._shape, self._dtype, self._qparams = shape, dtype, qparams
        self._device: Any = None

    def _describe(self, tensor: Tensor) -> None:
        self._shape, self._dtype, self._device = tensor.value.shape, tensor.dtype, tensor.device
        self._qparams = tensor._qparams

    @property
    def shape(self) -> Any:
        """A tuple; but while inserting expressions, a node for the shape in each call."""
        return self._shape if interception.tracer.get() is None else self._inserter().shape_of(self)

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def dtype(self) -> Any:
        return self._dtype

    @property
    def device(self) -> Any:
        return self._device

    @property
    def qparams(self) -> Any:
        """The quantization parameters that its tensor had, or None."""
        return self._qparams

    @property
    def value(self) -> Tensor:
        """An example, from which inserted expressions learn their shapes. It can be assigned."""
        if self._value is not None:
            return self._value
        with interception.suspended():
            if isinstance(fixed := self.expr._fixed_value(), Tensor):
                return fixed
            zeros = Tensor(np.zeros(self._shape, self._dtype))
            sources = [node for node in self.expr.inputs if isinstance(node, TensorNode)]
            # A few integers may be lengths, for which zeros would not do.
            if zeros.dtype == np.int32 and zeros.size <= 8 and sources == self.expr.inputs != []:
                found: Tensor = self.expr.interpret(*[Tensor(node.value) for node in sources])[
                    self.expr.outputs.index(self)
                ]
                return found
            return zeros

    @value.setter
    def value(self, value: Tensor | None) -> None:
        self._value = value

    @property
    def T(self) -> Any:  # noqa: N802
        return self._inserter().call_method("transpose", (self,), {})

    def __iter__(self) -> Iterator[Any]:
        tracer = self._inserter()
        return (tracer.call_method("__getitem__", (self, index), {}) for index in range(self._shape[0]))


def _method(name: str) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: self._inserter().call_method(name, (self, *args), kwargs)


# Nodes are keys and members of lists, so they compare by identity.
for _name in set(interception.TENSOR_METHODS) - {"__eq__", "__ne__"}:
    setattr(TensorNode, _name, _method(_name))
