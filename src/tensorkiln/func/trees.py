"""Nested tuples, lists and dicts, taken apart into leaves and put together again."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from ..core.errors import ArgumentError


class Tree(NamedTuple):
    """The form of a nest. `kind` is None for a leaf, and `extra` is a defaultdict's factory."""

    kind: Any = None
    keys: tuple[Any, ...] = ()
    children: tuple[Tree, ...] = ()
    extra: Any = None

    def build(self, leaves: Iterable[Any]) -> Any:
        return self._build(iter(leaves))

    def _build(self, leaves: Iterator[Any]) -> Any:
        if self.kind is None:
            return next(leaves)
        items = [child._build(leaves) for child in self.children]
        if self.kind is collections.defaultdict:
            return collections.defaultdict(self.extra, zip(self.keys, items, strict=True))
        if self.kind in _MAPPINGS:
            return self.kind(zip(self.keys, items, strict=True))
        return self.kind(items) if self.kind in _SEQUENCES else self.kind(*items)

    @property
    def size(self) -> int:
        return 1 if self.kind is None else sum(child.size for child in self.children)

    def __str__(self) -> str:
        return repr(self.build([_Star()] * self.size))

    def match(self, what: str, nest: Any, spread: bool = False) -> list[Any]:
        """The entry of `nest` for each leaf. With `spread`, one entry may stand for a whole branch."""
        found: list[Any] = []
        if not self._match(nest, spread, found):
            raise ArgumentError(f"{what} must be nested like {self}, not like {flatten(nest)[1]}")
        return found

    def _match(self, nest: Any, spread: bool, found: list[Any]) -> bool:
        if not _is_branch(nest):
            found += [nest] * self.size
            return spread or self.kind is None
        if self.kind is None or len(nest) != len(self.children):
            return False
        if isinstance(nest, dict) != (self.kind in _MAPPINGS):
            return False
        if isinstance(nest, dict):
            if nest.keys() != set(self.keys):
                return False
            nest = [nest[key] for key in self.keys]
        return all(child._match(item, spread, found) for child, item in zip(self.children, nest, strict=True))


class _Star:
    def __repr__(self) -> str:
        return "*"


_LEAF = Tree()
_SEQUENCES = tuple, list
_MAPPINGS = dict, collections.OrderedDict, collections.defaultdict


@functools.lru_cache(256)
def _is_container(kind: type) -> bool:
    return kind in _SEQUENCES or kind in _MAPPINGS or (issubclass(kind, tuple) and hasattr(kind, "_fields"))


def _is_branch(nest: Any) -> bool:
    kind: Any = type(nest)
    return _is_container(kind)


def flatten(nest: Any) -> tuple[list[Any], Tree]:
    leaves: list[Any] = []
    return leaves, _collect(nest, leaves.append)


def _collect(nest: Any, add: Callable[[Any], None]) -> Tree:
    if not _is_branch(nest):
        add(nest)
        return _LEAF
    if isinstance(nest, dict):
        children = tuple([_collect(item, add) for item in nest.values()])
        return Tree(type(nest), tuple(nest), children, getattr(nest, "default_factory", None))
    return Tree(type(nest), (), tuple([_collect(item, add) for item in nest]))
