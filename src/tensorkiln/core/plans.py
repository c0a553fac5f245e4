"""The current back end, and the bounded cache of the plans that it made."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from .backend import Backend, Plan
from .interpreter import no_transforms
from .values import Array, spec_of

if TYPE_CHECKING:
    from .primitive import Primitive

CAPACITY = 8192

# Plans live in a table on their primitive, where a look-up is cheapest. This lists them, oldest first.
_entries: collections.deque[tuple[dict[Hashable, Any], Hashable]] = collections.deque()
_backend: Backend | None = None
_load_default: Callable[[], Backend]
# Counts the times that all plans were forgotten, for those who keep plans of their own.
generation = 0


def _no_signature(*args: object) -> None:
    return None


signature: Callable[..., Hashable | None] = _no_signature


def set_default_backend(load: Callable[[], Backend]) -> None:
    """Say how to get a back end when the first primitive runs."""
    global _load_default
    _load_default = load


def current_backend() -> Backend:
    backend = _backend
    if backend is None:
        _install(backend := _load_default())
    return backend


@contextlib.contextmanager
def use_backend(backend: Backend) -> Iterator[None]:
    """Run on `backend` for a while. This affects every thread."""
    before = _backend
    _install(backend)
    try:
        yield
    finally:
        _install(before)


def _install(backend: Backend | None) -> None:
    global _backend, signature
    clear()
    _backend, signature = backend, _no_signature if backend is None else backend.signature


def clear() -> None:
    """Forget every plan, after a change to a setting that plans depend on."""
    global generation
    generation += 1
    _shrink(0)


def _shrink(size: int) -> None:
    with contextlib.suppress(IndexError):  # Another thread may be shrinking too.
        while len(_entries) > size:
            table, key = _entries.popleft()
            table.pop(key, None)


def plan_for(prim: Primitive[Any], args: Sequence[Array], in_place: bool = False) -> Plan | None:
    """The cached plan, or a new one. Only an in-place plan can be None."""
    backend = current_backend()
    key = backend.signature(*args)
    if key is None:
        kinds = ", ".join(type(arg).__name__ for arg in args)
        raise TypeError(f"{prim.name}: operands must be engine values, not ({kinds})")
    if in_place:
        key = (key,)
    plan: Plan | None = prim.plans.get(key)
    if plan is not None or (in_place and key in prim.plans):
        return plan
    with no_transforms():
        prim.infer(*map(spec_of, args))
        plan = backend.plan_in_place(prim, args) if in_place else backend.plan(prim, args)
    prim.plans[key] = plan
    _entries.append((prim.plans, key))
    _shrink(CAPACITY)
    return plan
