"""Making symbols: the part of `Symbol` that operators need."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from tensorkiln.core.errors import ArgumentError
from tensorkiln.formats.mxnet.symbols import VARIABLE
from tensorkiln.mxnet_graph.nodes import Entry, Graph, Node
from tensorkiln.mxnet_ops import Operator, as_text
from tensorkiln.mxnet_ops.table import NAMESPACES

from .. import attribute
from .. import name as naming
from ..operator_calls import OperatorFunction, split_arguments

# Annotations that users write without underscores.
ANNOTATIONS = "ctx_group", "lr_mult", "wd_mult", "force_mirroring", "mirror_stage", "profiler_scope"
# Mixed precision sets this, to put casts before each new node.
adjust_node: Callable[[Node], Node] | None = None


def stored_key(key: str) -> str:
    return f"__{key}__" if key in ANNOTATIONS else key


class SymbolBase:
    """Outputs of nodes. `handle` lists them."""

    handle: tuple[Entry, ...] = ()

    def __init__(self, handle: Sequence[Entry]) -> None:
        self.handle = tuple(handle)

    @functools.cached_property
    def _graph(self) -> Graph:
        return Graph(self.handle)

    def _only(self, user: str) -> Entry:
        if len(self.handle) != 1:
            raise ArgumentError(
                f"{user} needs a symbol with one output, not {len(self.handle)}; index it first"
            )
        return self.handle[0]

    @classmethod
    def _of(cls, node: Node) -> Self:
        return cls([(node, index) for index in range(len(node.output_names))])


def _text_attributes(op: Operator, given: Mapping[str, Any]) -> dict[str, str]:
    # None is written only where it means something other than the default.
    return {
        stored_key(key): as_text(value)
        for key, value in given.items()
        if value is not None or (key in op._optional and op.defaults[key] is not None)
    }


def _placed(op: Operator, names: Sequence[str], given: Sequence[Any], named: dict[str, Any]) -> list[Any]:
    """The symbol for each input in `names`, or None where a variable must be made."""
    if op.variadic:
        named |= dict(zip([name for name in names if name not in named], given, strict=False))
        if len(given) > len(names):
            raise ArgumentError(f"{op.name} takes {len(names)} inputs, but got {len(given)}")
    else:
        named = {name: x for name, x in zip(op.declared_inputs, given, strict=False) if x is not None}
    spare = [x for name, x in named.items() if name not in names]
    placed = [named[name] if name in named else spare.pop(0) if spare else None for name in names]
    if spare:
        raise ArgumentError(f"with these arguments, {op.name} takes only the inputs {', '.join(names)}")
    return placed


def compose(
    cls: type[SymbolBase], kind: str, op: Operator, hint: str, args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    """A symbol that applies `op`. Inputs that are left out become new variables. This uses up `kwargs`."""
    named = {
        key: kwargs.pop(key) for key in list(kwargs) if op.variadic and isinstance(kwargs[key], SymbolBase)
    }
    given = split_arguments(op, args, kwargs, SymbolBase)
    if op.variadic:
        given = [x for x in given if x is not None]
    for x in given:
        if x is not None and not isinstance(x, SymbolBase):
            raise TypeError(f"{op.name}: inputs must be symbols, not {type(x).__name__}")
    name = naming.current().get(kwargs.pop("name", None), hint)
    kwargs.pop("out", None)
    kwargs |= attribute.current().get(kwargs.pop("attr", None))
    count = len(given) + len(named)
    if op.variadic and "num_args" in op.defaults:
        kwargs.setdefault("num_args", count)
    attrs = _text_attributes(op, kwargs)
    names = op.input_names(op.parse(attrs), count)
    inputs = []
    for role, x in zip(names, _placed(op, names, given, named), strict=True):
        if x is None:
            notes = {key: value for key, value in attrs.items() if key.startswith("__")}
            if op.initializers and role in op.initializers:
                notes.setdefault("__init__", op.initializers[role])
            inputs.append((Node(VARIABLE, f"{name}_{role}", notes), 0))
        else:
            inputs.append(x._only(op.name))
    node = Node(kind, name, attrs, inputs)
    node.check()
    return cls._of(node if adjust_node is None else adjust_node(node))


class SymbolFunction(OperatorFunction):
    """An operator as a function of symbols."""

    def __init__(self, name: str, cls: type[SymbolBase], hint: str | None = None) -> None:
        super().__init__(name)
        space = next((space for space in NAMESPACES if name.startswith(f"_{space}_")), None)
        self.cls, self.hint = cls, hint or name.removeprefix(f"_{space}_").lower()
        # NumPy's operators keep their names, which say that a length of 0 is meant as it stands.
        self.kind = name if space == "npi" else self.op.name

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return compose(self.cls, self.kind, self.op, self.hint, args, kwargs)
