"""Attributes that every symbol made within a scope receives."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from typing import Self


class _CurrentScope:
    def __get__(self, instance: object, owner: type) -> AttrScope:
        return current()


class AttrScope:
    """Within `with AttrScope(group="a"):`, new symbols have the attribute `group`."""

    _current = threading.local()
    current = _CurrentScope()

    def __init__(self, **kwargs: str) -> None:
        for key, value in kwargs.items():
            if not isinstance(value, str):
                raise ValueError(f"AttrScope: attributes must be strings, but {key} is {value!r}")
        self._attr = kwargs
        self._old_scope: AttrScope | None = None

    def get(self, attr: Mapping[str, str] | None) -> dict[str, str]:
        """The scope's attributes, overridden by `attr`."""
        return {**self._attr, **(attr or {})}

    def __enter__(self) -> Self:
        self._old_scope = current()
        self._attr = self._old_scope.get(self._attr)
        AttrScope._current.value = self
        return self

    def __exit__(self, ptype: object, value: object, trace: object) -> None:
        AttrScope._current.value = self._old_scope


def current() -> AttrScope:
    """This thread's innermost scope."""
    scope: AttrScope = vars(AttrScope._current).setdefault("value", AttrScope())
    return scope


current()
