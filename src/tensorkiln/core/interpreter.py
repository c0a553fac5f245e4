"""The context-local stack of interpreters, and the routing of a primitive to one of them.

Interpreters are ordered by level. A primitive goes to the highest one that owns an operand or sees
constants; that one unwraps its own tracers and applies primitives to what was inside them.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, ClassVar

from .errors import TransformError
from .values import Handle, Spec, Tracer, Value, spec_of

if TYPE_CHECKING:
    from .primitive import Primitive

stack: ContextVar[tuple[Interpreter, ...]] = ContextVar("interpreters", default=())


class Interpreter:
    """Gives primitives another meaning: differentiate, batch, record or cast."""

    name: ClassVar[str]
    # True for one that must also see primitives none of whose operands it owns.
    sees_constants: ClassVar[bool] = False
    # True for one that a backward pass must not see.
    forward_only: ClassVar[bool] = False

    level: int
    alive: bool = True

    def process(self, prim: Primitive[Any], args: Sequence[Value]) -> Any:
        """Apply `prim`. Only interpreters of lower levels are on the stack meanwhile."""
        raise NotImplementedError

    def dispatch(self, prim: Primitive[Any], args: Sequence[Any]) -> Any:
        """Route a call that is made while this interpreter is the innermost. One may know a shortcut."""
        values = prim.operands(args)
        interpreter = responsible_for(values)
        return prim.evaluate(values) if interpreter is None else hand_over(interpreter, prim, values)

    def keep_state(self, handles: Sequence[Handle]) -> None:
        """The outermost interpreter is told when long-lived handles, such as parameters, are rebound."""

    def adapt_key(self, key: tuple[Value, Value]) -> tuple[Value, Value]:
        """The key that a random draw uses in place of `key`."""
        return key

    def check_host_draw(self) -> None:
        """Raise if random numbers cannot be drawn outside primitives."""

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Put this interpreter on top of the stack. Its tracers are invalid afterwards."""
        # Odd levels are left for tapes, one above each transform.
        self.level = top_level() + 2
        try:
            with self.resumed():
                yield
        finally:
            self.alive = False

    def resumed(self) -> contextlib.AbstractContextManager[None]:
        """Be on the stack again inside `process`, to see the primitives of a decomposition."""
        return _using((*stack.get(), self))


@contextlib.contextmanager
def _using(interpreters: tuple[Interpreter, ...]) -> Iterator[None]:
    token = stack.set(interpreters)
    try:
        yield
    finally:
        stack.reset(token)


def top_level() -> int:
    """The level of the innermost transform, or 0."""
    active = stack.get()
    return active[-1].level if active else 0


def check_alive(value: Value) -> None:
    """Raise if `value` belongs to a transform that has ended."""
    if isinstance(value, Tracer) and not value.interpreter.alive:
        raise TransformError(
            f"a {spec_of(value)} value escaped from {value.interpreter.name} and was used after it ended; "
            "return the value from the transformed function instead of storing it"
        )


def responsible_for(args: Sequence[Value]) -> Interpreter | None:
    """The interpreter that processes a primitive with these operands, if there is one."""
    top = None
    for arg in args:
        if isinstance(arg, Tracer):
            owner = arg.interpreter
            if not owner.alive:
                check_alive(arg)
            if top is None or owner.level > top.level:
                top = owner
    for entry in stack.get():
        if entry.sees_constants and (top is None or entry.level > top.level):
            top = entry
    return top


def hand_over(interpreter: Interpreter, prim: Primitive[Any], args: Sequence[Value]) -> Any:
    """Let `interpreter` process `prim`, hiding it and those above it."""
    active = stack.get()
    if not active or active[-1].level < interpreter.level:
        return interpreter.process(prim, args)
    below = [entry for entry in active if entry.level < interpreter.level] if len(active) > 1 else ()
    token = stack.set(tuple(below))
    try:
        return interpreter.process(prim, args)
    finally:
        stack.reset(token)


def no_transforms() -> contextlib.AbstractContextManager[None]:
    """Evaluate eagerly, whatever is on the stack."""
    return _using(())


def for_backward() -> contextlib.AbstractContextManager[None]:
    """Hide the interpreters that are only for forward passes."""
    return _using(tuple(entry for entry in stack.get() if not entry.forward_only))


class _ShapeInference(Interpreter):
    name = "shape inference"
    level = 1 << 30

    def process(self, prim: Primitive[Any], args: Sequence[Value]) -> Any:
        result = prim.infer(*map(spec_of, args))
        return tuple(map(Abstract, result)) if prim.multiple_results else Abstract(result)


class Abstract(Tracer):
    """A shape and dtype with no numbers. Primitives applied to it run only their shape rule."""

    __slots__ = ()
    interpreter = _ShapeInference()

    def __init__(self, like: Value | Spec) -> None:
        self.shape = like.shape
        self.dtype = like.dtype
