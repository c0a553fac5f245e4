"""Dropout, with a mask that is drawn again from its key instead of being stored."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..core import dtypes
from ..core.primitive import Composite, Derivatives, Kept
from ..core.values import Value, scalar
from ..prims.elementwise import div, less, mul, sub, where
from ..prims.pointwise import cast, widen
from .random import Key, Uniform


@dataclass(frozen=True)
class Dropout(Composite[Value]):
    """`(x, rate, *key)`. It is linear in `x`, and its own transpose."""

    def decompose(self, x: Value, rate: Value, key0: Value, key1: Value) -> Value:
        wide = widen(x)
        gain = cast(div(1, sub(1, rate)), wide.dtype)
        return cast(where(less(rate, Uniform(x.shape)(key0, key1)), mul(wide, gain), 0), x.dtype)

    def keeps(self, needed: Sequence[bool]) -> Kept:
        return Kept((1, 2, 3))

    def vjp(self, grad: Value, args: Sequence[Value], out: Value, needed: Sequence[bool]) -> Derivatives:
        return [self(grad, *args[1:]), None, None, None]


def dropout(x: Value, rate: float, key: Key) -> Value:
    """Zero each element with probability `rate`, and scale the rest to keep the expected value."""
    return Dropout()(x, scalar(rate, dtypes.float32), *key)
