"""Automatic names for symbols and blocks."""

from __future__ import annotations

import threading
from typing import Self


class _CurrentManager:
    def __get__(self, instance: object, owner: type) -> NameManager:
        return current()


class NameManager:
    """Numbers unnamed symbols by their kind. Use one in a `with` block to count afresh."""

    _current = threading.local()
    current = _CurrentManager()

    def __init__(self) -> None:
        self._counter: dict[str, int] = {}
        self._old_manager: NameManager | None = None

    def get(self, name: str | None, hint: str) -> str:
        """`name` if there is one, and otherwise `hint` with the next number."""
        if name:
            return name
        number = self._counter.get(hint, 0)
        self._counter[hint] = number + 1
        return f"{hint}{number}"

    def __enter__(self) -> Self:
        self._old_manager, NameManager._current.value = current(), self
        return self

    def __exit__(self, *exception: object) -> None:
        NameManager._current.value = self._old_manager


class Prefix(NameManager):
    """Puts `prefix` before every name."""

    def __init__(self, prefix: str) -> None:
        super().__init__()
        self._prefix = prefix

    def get(self, name: str | None, hint: str) -> str:
        return self._prefix + super().get(name, hint)


def current() -> NameManager:
    """This thread's name manager."""
    manager: NameManager = vars(NameManager._current).setdefault("value", NameManager())
    return manager


current()
