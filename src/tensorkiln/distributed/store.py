"""Small values by key, shared between processes."""

import collections
import time
from collections.abc import Callable
from typing import Any

from ..core.errors import ArgumentError
from .errors import RankError
from .traced import catch_up


class Store:
    """The side that holds the values. No call blocks: each gives a list that is empty if the key is unset."""

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}

    def apply(self, action: str, key: str, value: Any = None) -> list[Any]:
        if action == "set":
            self._values[key] = value
        elif action == "count":
            self._values[key] = self._values.get(key, 0) + 1
        elif action not in ("get", "pop"):
            raise ArgumentError(f"a store cannot {action!r}")
        if key not in self._values:
            return []
        return [self._values.pop(key) if action == "pop" else self._values[key]]


class StoreClient:
    """Waits for keys in a store that `apply` reaches. `deserted` says that nobody is left to set one."""

    def __init__(self, apply: Callable[..., list[Any]], deserted: Callable[[], bool] = lambda: False) -> None:
        self._reach, self._deserted = apply, deserted
        self._broadcasts: collections.Counter[str] = collections.Counter()

    def _apply(self, *args: Any) -> list[Any]:
        catch_up()
        return self._reach(*args)

    def _await(self, action: str, key: str, ready: Callable[[Any], bool] = lambda value: True) -> Any:
        nap = 0.0005
        while True:
            hopeless = self._deserted()
            if (found := self._apply(action, key)) and ready(found[0]):
                return found[0]
            if hopeless:
                raise RankError(f"waiting for the {key}, but no other rank is running")
            time.sleep(nap := min(nap * 1.5, 0.05))

    def set(self, key: object, value: Any) -> None:
        self._apply("set", f"key {key!r}", value)

    def get(self, key: object) -> Any:
        """The value of `key`, once it has one."""
        return self._await("get", f"key {key!r}")

    def pop(self, key: object) -> Any:
        """Like `get`, and unset the key."""
        return self._await("pop", f"key {key!r}")

    def barrier(self, key: object, size: int) -> None:
        """Wait until `size` clients have come with this key."""
        if size < 1:
            raise ArgumentError(f"a barrier needs a positive size, not {size}")
        name = f"barrier {key!r} of {size}"
        (arrived,) = self._apply("count", name)
        self._await("get", name, lambda count: count >= -(-arrived // size) * size)

    def broadcast(self, value: Any, key: object, size: int) -> Any:
        """Of `size` clients, one gives a value and the others None. All get the value."""
        self._broadcasts[repr(key)] += 1
        name = f"broadcast {self._broadcasts[repr(key)]} of {key!r}"
        if value is None:
            value = self._await("get", name)
        else:
            self._apply("set", name, value)
        if self._apply("count", f"readers of {name}") == [size]:
            self._apply("pop", name)
            self._apply("pop", f"readers of {name}")
        return value
