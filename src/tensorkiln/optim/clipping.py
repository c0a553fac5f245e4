"""Limiting the size of gradients."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ..core import dtypes
from ..core.primitive import Composite, overwrite
from ..core.values import Handle, Value, scalar
from ..prims.broadcast import Sum
from ..prims.elementwise import absolute, add, div, maximum, minimum, mul, not_equal, power, sqrt
from ..prims.pointwise import cast
from ..prims.reduce import Max, Min
from ..prims.shape import reshape
from ..prims.slicing import Concat


@dataclass(frozen=True)
class _Norm(Composite[Value]):
    """The vector norm of all elements, in float32 and with shape (1,)."""

    order: float

    def decompose(self, x: Value) -> Value:
        x, axes = cast(x, dtypes.float32), tuple(range(x.ndim))
        if self.order == 2:
            norm = sqrt(Sum(axes)(mul(x, x)))
        elif self.order == 0:
            norm = Sum(axes)(cast(not_equal(x, 0), x.dtype))
        elif math.isinf(self.order):
            norm = (Max if self.order > 0 else Min)(axes)(absolute(x))
        else:
            norm = power(Sum(axes)(power(absolute(x), self.order)), 1 / self.order)
        return reshape(norm, (1,))


def clip_by_norm(grads: Sequence[Handle], limit: Value, order: float, eps: float) -> Value:
    """Scale all `grads` by `limit / (norm + eps)` if that shrinks them, and return their joint norm."""
    norm = _Norm(order)
    norms = [norm(grad.value) for grad in grads if grad.value.size]
    if not norms:
        return scalar(0, dtypes.float32)
    joint = reshape(norm(Concat(0)(*norms)), ())
    factor = minimum(div(limit, add(joint, eps)), 1)
    for grad in grads:
        overwrite(mul, (grad,), cast(factor, grad.value.dtype))
    return joint


def clip_by_value(grads: Sequence[Handle], lower: Value, upper: Value) -> None:
    """Bring every element of `grads` within the bounds."""
    for grad in grads:
        overwrite(minimum, (grad,), cast(upper, grad.value.dtype))
        overwrite(maximum, (grad,), cast(lower, grad.value.dtype))
