"""The results of searching a graph."""

from __future__ import annotations

import collections
import fnmatch
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

from tensorkiln.core.errors import ArgumentError

from .expr import CallMethod, is_call_function
from .node import ModuleNode


class NotUniqueError(ArgumentError, AssertionError):
    """A search found no result, or several."""


class BaseFilter:
    """Nodes or expressions in the order of the graph. Each method that searches returns a new filter."""

    def __init__(self, iter: Iterable[Any]) -> None:
        self._items = list(iter)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def as_list(self) -> list[Any]:
        return list(self._items)

    def as_dict(self) -> collections.OrderedDict[int, Any]:
        """The results by id."""
        return collections.OrderedDict((item._id, item) for item in self)

    def as_unique(self) -> Any:
        """The only result."""
        if len(self._items) != 1:
            raise NotUniqueError(f"{len(self._items)} elements found, where exactly one was expected")
        return self._items[0]

    def as_count(self) -> int:
        return len(self._items)

    def _where(self, wanted: Callable[[Any], bool]) -> Self:
        return type(self)(filter(wanted, self))

    def _with_id(self, ids: int | Iterable[int] | None) -> Self:
        chosen = None if ids is None else set(ids) if isinstance(ids, Iterable) else {ids}
        return self._where(lambda item: chosen is None or item._id in chosen)


class ExprFilter(BaseFilter):
    def call_function(self, func: Any) -> Self:
        """The calls of `func`, or with None, of any function."""
        return self._where(lambda expr: is_call_function(expr, func))

    def call_method(self, method: str | None) -> Self:
        """The calls of the method with this name, or with None, of any. That of a module is "__call__"."""
        return self._where(lambda expr: isinstance(expr, CallMethod) and method in (None, expr.method))

    def expr_id(self, expr_id: int | Iterable[int] | None) -> Self:
        """Those with one of these ids."""
        return self._with_id(expr_id)


class NodeFilter(BaseFilter):
    def type(self, owner_type: Any) -> Self:
        """The nodes of modules of this class."""
        return self._where(lambda node: isinstance(node, ModuleNode) and isinstance(node.owner, owner_type))

    def node_id(self, node_id: int | Iterable[int] | None) -> Self:
        """Those with one of these ids."""
        return self._with_id(node_id)

    def name(self, name: str | None, ignorecase: bool = True) -> Self:
        """Those whose full name, such as "Net_block_conv_out", matches a pattern with * and ?."""
        fold: Callable[[str], str] = str.lower if ignorecase else str
        return self._where(
            lambda node: name is None or fnmatch.fnmatchcase(fold(format(node, "p")), fold(name))
        )
