"""Nested arguments and results, as a list of leaves and a description of the nesting."""

from __future__ import annotations

import collections
import enum
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorkiln.core.errors import ArgumentError, DTypeError

from ..core.tensor.dtype import QuantDtypeMeta
from ..device import CompNode
from ..module import Module
from ..quantization.utils import LSQParams, QParams
from ..tensor import Tensor
from .node import ModuleNode, NodeMixin, TensorNode


class ArgsIndex:
    """MegEngine's files name this class among the types of a leaf."""


class NodeType(NamedTuple):
    """`flatten` gives a container's children and other data, and `unflatten` takes both."""

    flatten: Callable[[Any], tuple[Sequence[Any], Any]]
    unflatten: Callable[[Sequence[Any], Any], Any]


SUPPORTED_TYPE: dict[type, NodeType] = {}
SUPPORTED_LEAF_CLS: list[type] = [
    *(Tensor, Module, TensorNode, ModuleNode, str, bytes, int, float, complex, type(None), type(...), type),
    *(np.ndarray, np.generic, np.dtype, enum.Enum, CompNode, QuantDtypeMeta),
]
# The classes that users registered, which files may therefore name.
registered: set[type] = set()

_TENSOR, _MODULE = (Tensor, TensorNode, ArgsIndex), (Module, ModuleNode, NodeMixin, ArgsIndex)


def register_supported_type(
    type: Any,
    flatten_fn: Callable[[Any], tuple[Sequence[Any], Any]] | None = None,
    unflatten_fn: Callable[[Sequence[Any], Any], Any] | None = None,
) -> None:
    """Let traced calls take and return instances of `type`: as containers, or else as constants.

    `flatten_fn(x)` returns (children, other data), and `unflatten_fn(children, other data)` a new `x`.
    """
    if flatten_fn is not None and unflatten_fn is not None:
        SUPPORTED_TYPE[type] = NodeType(flatten_fn, unflatten_fn)
    elif flatten_fn is None and unflatten_fn is None:
        SUPPORTED_LEAF_CLS.append(type)
    else:
        raise ArgumentError("register_supported_type: give both flatten_fn and unflatten_fn, or neither")
    registered.add(type)


def _mapping(make: Callable[[Any], Any], order: Callable[[Any], Iterable[Any]]) -> NodeType:
    return NodeType(
        lambda x: ([x[key] for key in order(x)], tuple(order(x))),
        lambda values, keys: make(zip(keys, values, strict=True)),
    )


def _record(cls: Any, fields: Sequence[str]) -> NodeType:
    return NodeType(lambda x: ([getattr(x, name) for name in fields], None), lambda values, _: cls(*values))


SUPPORTED_TYPE.update(
    {
        list: NodeType(lambda x: (x, None), lambda values, _: list(values)),
        tuple: NodeType(lambda x: (x, None), lambda values, _: tuple(values)),
        dict: _mapping(dict, sorted),
        collections.defaultdict: _mapping(lambda pairs: collections.defaultdict(None, pairs), sorted),
        collections.OrderedDict: _mapping(collections.OrderedDict, list),
        slice: _record(slice, ("start", "stop", "step")),
        QParams: _record(QParams, ("mode", "dtype_meta", "scale", "zero_point")),
        LSQParams: _record(LSQParams, ("mode", "dtype_meta", "scale", "zero_point", "grad_scale")),
    }
)


def _container(cls: Any) -> NodeType | None:
    found = SUPPORTED_TYPE.get(cls)
    is_named_tuple = (
        found is None and isinstance(cls, type) and issubclass(cls, tuple) and hasattr(cls, "_make")
    )
    return _record(cls, cls._fields) if is_named_tuple and cls is not QuantDtypeMeta else found


def _leaf_type(leaf: Any) -> tuple[type, ...]:
    if isinstance(leaf, Tensor | TensorNode):
        return _TENSOR
    return _MODULE if isinstance(leaf, Module | ModuleNode) else (type(leaf), ArgsIndex)


def _is_leaf(leaf: Any) -> bool:
    return isinstance(leaf, tuple(SUPPORTED_LEAF_CLS))


def _is_const_leaf(leaf: Any) -> bool:
    return not isinstance(leaf, Tensor | TensorNode | Module | ModuleNode)


def tree_flatten(
    values: Any,
    leaf_type: Callable[[Any], Any] = _leaf_type,
    is_leaf: Callable[[Any], bool] = _is_leaf,
    is_const_leaf: Callable[[Any], bool] = _is_const_leaf,
) -> tuple[list[Any], TreeDef]:
    """The leaves of `values`, and how they are nested. Dictionaries are ordered by key."""
    leaves: list[Any] = []

    def describe(item: Any) -> TreeDef:
        if (container := _container(type(item))) is not None:
            children, other = container.flatten(item)
            return TreeDef(type(item), other, list(map(describe, children)))
        if not is_leaf(item):
            raise DTypeError(
                f"a traced call cannot take or return a {type(item).__name__}; "
                "declare the class with register_supported_type"
            )
        leaves.append(item)
        leaf = LeafDef(leaf_type(item))
        leaf.const_val = item if is_const_leaf(item) else None
        return leaf

    return leaves, describe(values)


def variables_in(values: Any) -> tuple[list[Any], TreeDef]:
    """Like `tree_flatten`, but with only the tensors and modules. `TreeDef.filled` is its inverse."""
    leaves, tree = tree_flatten(values)
    return [leaf for leaf in leaves if not _is_const_leaf(leaf)], tree


class TreeDef:
    """A container of class `type`. Two are equal if they have the same nesting and the same constants."""

    def __init__(self, type: Any, aux_data: Any, children_defs: Sequence[TreeDef]) -> None:
        self.type, self.aux_data, self.children_defs = type, aux_data, children_defs
        self.num_leaves: int = sum(child.num_leaves for child in children_defs)

    def unflatten(self, leaves: Sequence[Any]) -> Any:
        """The nested structure with these leaves."""
        if len(leaves) != self.num_leaves:
            raise ArgumentError(f"{self} has {self.num_leaves} leaves, not {len(leaves)}")
        return self._build(iter(leaves), False)

    def filled(self, variables: Iterable[Any]) -> Any:
        """The nested structure with these tensors and modules, and with its own constants."""
        return self._build(iter(variables), True)

    def _build(self, leaves: Iterator[Any], own_constants: bool) -> Any:
        container = _container(self.type)
        if container is None:
            raise DTypeError(f"declare {self.type} with register_supported_type before using this graph")
        children = [child._build(leaves, own_constants) for child in self.children_defs]
        return container.unflatten(children, self.aux_data)

    def __eq__(self, other: object) -> bool:
        return (
            type(other) is TreeDef
            and (self.type, self.aux_data) == (other.type, other.aux_data)
            and list(self.children_defs) == list(other.children_defs)
        )

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash((self.type, *self.children_defs))

    def __repr__(self) -> str:
        parts = list(map(repr, self.children_defs))
        if issubclass(self.type, dict):
            return (
                "{" + ", ".join(f"{k!r}:{part}" for k, part in zip(self.aux_data, parts, strict=False)) + "}"
            )
        if self.type is list:
            return f"[{', '.join(parts)}]"
        return f"{'' if self.type is tuple else self.type.__name__}({', '.join(parts)})"


class LeafDef(TreeDef):
    """A tensor, a module, or the constant `const_val`."""

    def __init__(self, type: Any) -> None:
        super().__init__(type if isinstance(type, tuple) else (type,), None, [])
        self.num_leaves = 1
        self.const_val: Any = None

    @property
    def _kind(self) -> type | None:
        """Tensor, Module, or None for a constant."""
        return Tensor if Tensor in self.type else Module if Module in self.type else None

    def _build(self, leaves: Iterator[Any], own_constants: bool) -> Any:
        return self.const_val if own_constants and self._kind is None else next(leaves)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, LeafDef) or self._kind is not other._kind:
            return False
        mine, theirs = self.const_val, other.const_val
        if mine is theirs or type(mine) is not type(theirs):
            return mine is theirs
        return bool(np.array_equal(mine, theirs) if isinstance(mine, np.ndarray) else mine == theirs)

    def __hash__(self) -> int:
        return hash((self._kind, type(self.const_val)))

    def __getstate__(self) -> dict[str, Any]:
        # The constant tells its own type, which may be one that a file cannot name.
        return vars(self) if self._kind else vars(self) | {"type": (object, ArgsIndex)}

    def __repr__(self) -> str:
        return str(self.const_val) if self._kind is None else self._kind.__name__
