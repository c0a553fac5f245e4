"""The arithmetic of loss scaling."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from ..core import dtypes
from ..core.primitive import Composite, overwrite
from ..core.values import Handle, Value, concrete
from ..prims.broadcast import Sum
from ..prims.elementwise import add, mul, sub
from ..prims.pointwise import cast, widen
from ..prims.shape import reshape

# Below this, the inverse of a scale would overflow, and every later step would be skipped.
SMALLEST_SCALE = 2.0**-126


@dataclass(frozen=True)
class _Scaled(Composite[Value]):
    """`x * factor`, where the factor may be out of the range of a half."""

    def decompose(self, x: Value, factor: Value) -> Value:
        wide = widen(x)
        return cast(mul(wide, cast(factor, wide.dtype)), x.dtype)


@dataclass(frozen=True)
class _Probe(Composite[Value]):
    """0 if every element is finite, and otherwise NaN. Unlike a plain sum, it cannot overflow."""

    def decompose(self, x: Value) -> Value:
        wide = widen(x)
        total = Sum(tuple(range(x.ndim)))(sub(wide, wide))
        return cast(reshape(total, ()), dtypes.float32)


scaled = _Scaled()


def rescale(grads: Sequence[Handle], factor: Value) -> None:
    """Multiply each gradient by `factor`, in its own buffer where possible."""
    for grad in grads:
        overwrite(scaled, (grad,), factor)


def all_finite(grads: Sequence[Value]) -> bool:
    """Whether no gradient has an infinity or a NaN. This reads one number."""
    return not grads or bool(concrete(functools.reduce(add, map(_Probe(), grads))) == 0)
