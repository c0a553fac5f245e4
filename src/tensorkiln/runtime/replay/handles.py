"""Finding the handles that a function reads and writes, wherever it keeps them.

While any thread watches, `Handle.value` is a property. At all other times it is a plain slot, so that
eager code pays nothing.
"""

import contextlib
import threading
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from ...core.values import Handle, Value

_slot: Any = vars(Handle)["value"]
_lock = threading.Lock()
_watchers: list["Watcher"] = []
_current: ContextVar["Watcher | None"] = ContextVar("handle watcher", default=None)


def peek(handle: Handle) -> Value:
    """The value of `handle`, unseen by any watcher."""
    return _slot.__get__(handle)  # type: ignore[no-any-return]


def poke(handle: Handle, value: Value) -> None:
    """Rebind `handle`, unseen by any watcher."""
    _slot.__set__(handle, value)


class Watcher:
    """Is told of each handle once: when it is made, or just before its first use."""

    def __init__(self) -> None:
        self._known: set[int] = set()
        # Those that existed before. Holding them keeps their ids from being used again.
        self.older: list[Handle] = []

    def found(self, handle: Handle) -> None:
        """`handle` existed before the watch began."""

    def made(self, handle: Handle) -> None:
        """`handle` is about to get its first value."""

    def meet(self, handle: Handle) -> None:
        if id(handle) not in self._known:
            self._known.add(id(handle))
            self.older.append(handle)
            self.found(handle)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        token = _current.set(self)
        with _lock:
            _watchers.append(self)
            type.__setattr__(Handle, "value", _WATCHED)
        try:
            yield
        finally:
            _current.reset(token)
            with _lock:
                _watchers.remove(self)
                if not _watchers:
                    type.__setattr__(Handle, "value", _slot)


def _read(handle: Handle) -> Value:
    if (watcher := _current.get()) is not None:
        watcher.meet(handle)
    return peek(handle)


def _write(handle: Handle, value: Value) -> None:
    if (watcher := _current.get()) is not None:
        try:
            peek(handle)
        except AttributeError:
            watcher._known.add(id(handle))
            watcher.made(handle)
        else:
            watcher.meet(handle)
    poke(handle, value)


_WATCHED = property(_read, _write)


class _Snapshot(Watcher):
    def __init__(self) -> None:
        super().__init__()
        self.values: list[Value] = []

    def found(self, handle: Handle) -> None:
        self.values.append(peek(handle))


@contextlib.contextmanager
def rolled_back() -> Iterator[None]:
    """Undo, on leaving, every write that this thread made to a handle that already existed."""
    snapshot = _Snapshot()
    try:
        with snapshot.watching():
            yield
    finally:
        for handle, value in zip(snapshot.older, snapshot.values, strict=True):
            poke(handle, value)
