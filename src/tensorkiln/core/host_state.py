"""Python state that a computation depends on, declared for replays that skip the Python code.

Outside such a replay's recording, each function here costs one look-up.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, Protocol

from .values import Value


class Listener(Protocol):
    def fetch(self, read: Callable[[], Sequence[Value]]) -> Sequence[Value]: ...

    def fetch_setting(self, read: Callable[[], Sequence[Value]]) -> Sequence[Value]: ...

    def depend_on(self, owner: Any, read: Callable[[Any], object]) -> None: ...

    def needs_python(self) -> None: ...


listener: ContextVar[Listener | None] = ContextVar("host state listener", default=None)


def fetch(read: Callable[[], Sequence[Value]]) -> Sequence[Value]:
    """`read()`, which each replay calls again, as for a random key. Its specs must not vary."""
    active = listener.get()
    return read() if active is None else active.fetch(read)


def fetch_setting(read: Callable[[], Sequence[Value]]) -> Sequence[Value]:
    """Like `fetch`, where reading changes nothing, as for a learning rate."""
    active = listener.get()
    return read() if active is None else active.fetch_setting(read)


def depend_on(owner: Any, read: Callable[[Any], object]) -> None:
    """Say that a recording holds only while `read(owner)` stays equal: a mode, a setting."""
    if (active := listener.get()) is not None:
        active.depend_on(owner, read)


def needs_python() -> None:
    """Say that what follows cannot be repeated without running the Python code."""
    if (active := listener.get()) is not None:
        active.needs_python()
