"""The family of linear primitives, whose derivatives in both modes follow from a transpose."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..core.primitive import Derivatives, Kept, Primitive
from ..core.values import Value


@dataclass(frozen=True)
class Linear(Primitive[Value]):
    """Linear in the first operand. Any others are indices."""

    def transpose(self, *args: Any, **unused: Any) -> Value:
        """`transpose(grad, x, *indices)`, where only the shape and dtype of `x` may be read."""
        raise NotImplementedError

    def keeps(self, needed: Sequence[bool]) -> Kept:
        return Kept(range(1, len(needed)))

    def vjp(self, grad: Value, args: Sequence[Value], out: Value, needed: Sequence[bool]) -> Derivatives:
        return [self.transpose(grad, *args), *[None] * (len(args) - 1)]

    def jvp(self, tangents: Derivatives, args: Sequence[Value], out: Value) -> Value | None:
        return None if tangents[0] is None else self(tangents[0], *args[1:])


@dataclass(frozen=True)
class NonDifferentiable(Primitive[Value]):
    """Has an integer result, or one that counts as a constant."""

    def keeps(self, needed: Sequence[bool]) -> Kept:
        return Kept()

    def vjp(self, grad: Value, args: Sequence[Value], out: Value, needed: Sequence[bool]) -> Derivatives:
        return [None] * len(args)

    def jvp(self, tangents: Derivatives, args: Sequence[Value], out: Value) -> None:
        return None
