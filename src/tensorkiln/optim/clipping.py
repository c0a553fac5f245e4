"""Limiting the size of gradients."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..core import dtypes
from ..core.primitive import Composite, overwrite
from ..core.values import Handle, Value, scalar
from ..ops.reductions import vector_norm
from ..prims.elementwise import add, div, maximum, minimum, mul
from ..prims.pointwise import cast
from ..prims.shape import reshape
from ..prims.slicing import Concat


@dataclass(frozen=True)
class _Norm(Composite[Value]):
    """The vector norm of all elements, in float32 and with shape (1,)."""

    order: float

    def decompose(self, x: Value) -> Value:
        norm = vector_norm(self.order)(tuple(range(x.ndim)))
        return reshape(norm(cast(x, dtypes.float32)), (1,))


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
