"""Primitives: the operations that interpreters and back ends know."""

from __future__ import annotations

import functools
import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypeAlias, TypeVar

from . import plans
from .devices import device_among
from .interpreter import Abstract, hand_over, no_transforms, responsible_for, stack
from .values import Handle, Operand, Tracer, Value, owns_buffer, spec_of

Out = TypeVar("Out")
# One entry per operand or result, where None stands for zero.
Derivatives: TypeAlias = Sequence[Value | None]

_active_interpreters = stack.get


class Kept(NamedTuple):
    """What a reverse-mode rule reads: the positions of operands and of results."""

    operands: Sequence[int] = ()
    results: Sequence[int] = ()


class _Interned(type):
    # Equal arguments give the same instance, and with it the same table of plans.
    if not TYPE_CHECKING:
        __call__ = functools.lru_cache(maxsize=plans.CAPACITY, typed=True)(type.__call__)


@dataclass(frozen=True)
class Primitive(Generic[Out], metaclass=_Interned):
    """An operation with its static parameters, as hashable fields. Call it on values.

    Rules are written with primitives, so that transforms compose to any order.
    """

    multiple_results: ClassVar[bool] = False
    # True if results share the memory of the first operand whenever its strides allow.
    is_view: ClassVar[bool] = False
    # True if each application counts, as a host callback's or a collective's: it is never folded or merged.
    has_effects: ClassVar[bool] = False
    # True if a traced call may put that effect off until numbers are needed, keeping the order of effects.
    may_wait: ClassVar[bool] = False

    plans: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False, compare=False)
    # What the tape has learnt from `keeps`, by the operands that need gradients.
    tape_rules: dict[int, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    def __call__(self, *args: Operand) -> Out:
        if active := _active_interpreters():
            return active[-1].dispatch(self, args)  # type: ignore[no-any-return]
        plan = self.plans.get(plans.signature(*args))
        if plan is not None:
            return plan(*args)  # type: ignore[no-any-return]
        values = self.operands(args)
        interpreter = responsible_for(values)
        if interpreter is None:
            return self.evaluate(values)
        return hand_over(interpreter, self, values)  # type: ignore[no-any-return]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, f.name) for f in fields(self) if f.init)

    @property
    def name(self) -> str:
        """What error messages and printed graphs call this primitive."""
        return re.sub(r"(?<=.)([A-Z])", r"_\1", type(self).__name__).lower()

    def operands(self, args: Sequence[Any]) -> Sequence[Value]:
        """The arguments of a call as values. Elementwise primitives convert Python numbers here."""
        return args

    def evaluate(self, args: Sequence[Any]) -> Out:
        """Run on bare arrays."""
        plan: Any = plans.plan_for(self, args)
        return plan(*args)  # type: ignore[no-any-return]

    def infer(self, *args: Any, **unused: Any) -> Any:
        """Map the operands' specs to the result's, or raise the user's error."""
        raise NotImplementedError

    def reference(self, *args: Any, **unused: Any) -> Any:
        """The result by NumPy: the definition that every back end is tested against."""
        raise NotImplementedError

    def keeps(self, needed: Sequence[bool]) -> Kept:
        """What `vjp` reads. The tape replaces everything else by an `Abstract`."""
        return Kept(range(len(needed)))

    def vjp(self, grad: Any, args: Sequence[Value], out: Out, needed: Sequence[bool]) -> Derivatives:
        """Cotangents of the needed operands. With multiple results, `grad` is `Derivatives`."""
        raise NotImplementedError

    def jvp(self, tangents: Derivatives, args: Sequence[Value], out: Out) -> Any:
        """The result's tangent. At least one of `tangents` is not None."""
        raise NotImplementedError

    def batch(self, *args: Any, **unused: Any) -> Out:
        """`batch(size, *operands)` applies the primitive along a new first axis.

        That axis has length `size` in results and in mapped operands, and length 1 in the others.
        """
        raise NotImplementedError


@dataclass(frozen=True)
class Composite(Primitive[Out]):
    """A primitive defined by its decomposition, which back ends may fuse or replace by a kernel.

    Every rule is optional: a transform that finds none runs the decomposition instead.
    """

    def decompose(self, *args: Any, **unused: Any) -> Out:
        raise NotImplementedError

    def infer(self, *args: Any, **unused: Any) -> Any:
        with no_transforms():
            result: Any = self.decompose(*map(Abstract, args))
        return tuple(map(spec_of, result)) if self.multiple_results else spec_of(result)

    def expand(self, args: Sequence[Value]) -> Out:
        """The decomposition, after the checks of the shape rule."""
        if self.has_rule("infer"):
            self.infer(*map(spec_of, args))
        return self.decompose(*args)

    def has_rule(self, rule: str) -> bool:
        """Whether this composite brings its own "infer", "vjp", "jvp" or "batch"."""
        return getattr(type(self), rule) is not getattr(Composite, rule)


def overwrite(prim: Primitive[Any], targets: Sequence[Handle], *others: Operand) -> None:
    """Apply `prim` to the targets' values and `others`, and rebind target i to result i.

    Buffers that only their target refers to are reused, so a write costs what it touches.
    """
    reusable = not _active_interpreters() and all(map(owns_buffer, targets))
    args: Any = [*[target.value for target in targets], *others]
    if reusable:
        plan = prim.plans.get((plans.signature(*args),))
        if plan is None:
            args = prim.operands(args)
            if not any(isinstance(arg, Tracer) for arg in args):
                plan = plans.plan_for(prim, args, in_place=True)
            elif (device := device_among(args)) is not None:
                plan = device.plan_in_place(prim, args)
        if plan is not None:
            plan(*args)
            return
    result = prim(*args)
    if prim.multiple_results and (active := _active_interpreters()):
        active[0].keep_state(targets)
    for target, value in zip(targets, result if prim.multiple_results else (result,), strict=True):
        target.value = value
