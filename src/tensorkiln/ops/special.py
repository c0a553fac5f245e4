"""The gamma function and its relatives, and the inverse error function. They compute in float64."""

import math

from ..core import dtypes
from ..core.values import Value
from ..prims import elementwise as e
from ..prims.pointwise import cast, fused

# The asymptotic series hold to double precision once the argument has been raised by this much.
_SHIFT = 10
# B(2k) / 2k, for the Bernoulli numbers B.
_BERNOULLI = (1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760)


def _series(x: Value, coefficients: tuple[float, ...]) -> Value:
    """The sum of c[k] / x ** (2k + 2)."""
    step = e.div(1, e.mul(x, x))
    total = e.mul(step, coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = e.mul(step, e.add(total, coefficient))
    return total


def _reflected(x: Value) -> tuple[Value, Value, Value]:
    """Where `x` is below a half; `x`, or there `1 - x`; and there the angle pi * x, reduced."""
    wide = cast(x, dtypes.float64)
    low = e.less(wide, 0.5)
    angle = e.mul(e.where(low, e.sub(wide, e.round_half_even(wide)), 0.25), math.pi)
    return low, e.where(low, e.sub(1, wide), wide), angle


@fused()
def digamma(x: Value) -> Value:
    low, z, angle = _reflected(x)
    far = e.add(z, _SHIFT)
    total = e.sub(e.sub(e.log(far), e.div(0.5, far)), _series(far, _BERNOULLI))
    for step in range(_SHIFT):
        total = e.sub(total, e.div(1, e.add(z, step)))
    return cast(e.where(low, e.sub(total, e.div(math.pi, e.tan(angle))), total), x.dtype)


@fused(lambda g, x: e.mul(g, digamma(x)))
def log_gamma(x: Value) -> Value:
    """The logarithm of the gamma function's magnitude, by Stirling's series."""
    low, z, angle = _reflected(x)
    far = e.add(z, _SHIFT)
    tail = e.mul(far, _series(far, tuple(b / (2 * k + 1) for k, b in enumerate(_BERNOULLI))))
    total = e.add(e.sub(e.mul(e.sub(far, 0.5), e.log(far)), far), e.add(tail, math.log(2 * math.pi) / 2))
    for step in range(0, _SHIFT, 2):
        total = e.sub(total, e.log(e.mul(e.add(z, step), e.add(z, step + 1))))
    total = e.where(e.bitwise_or(e.equal(z, 1), e.equal(z, 2)), 0, total)
    total = e.where(e.equal(z, math.inf), z, total)
    mirrored = e.sub(e.log(e.div(math.pi, e.absolute(e.sin(angle)))), total)
    return cast(e.where(low, mirrored, total), x.dtype)


@fused(lambda g, x, out: e.mul(e.mul(g, out), digamma(x)))
def gamma(x: Value) -> Value:
    wide = cast(x, dtypes.float64)
    size, whole, negative = e.exp(log_gamma(wide)), e.floor(wide), e.less(wide, 0)
    signed = e.where(e.bitwise_and(negative, e.equal(e.mod(whole, 2), 1)), e.neg(size), size)
    return cast(e.where(e.bitwise_and(negative, e.equal(whole, wide)), math.nan, signed), x.dtype)


@fused(lambda g, out: e.mul(e.mul(g, math.sqrt(math.pi) / 2), e.exp(e.mul(out, out))))
def inverse_erf(x: Value) -> Value:
    """Winitzki's estimate, refined by Halley's method."""
    wide = cast(x, dtypes.float64)
    logarithm = e.log1p(e.neg(e.mul(wide, wide)))
    middle = e.add(e.mul(logarithm, 0.5), 2 / (math.pi * 0.147))
    root = e.sub(e.sqrt(e.sub(e.mul(middle, middle), e.div(logarithm, 0.147))), middle)
    y = e.mul(e.sign(wide), e.sqrt(e.maximum(root, 0)))
    for _ in range(3):
        step = e.mul(e.mul(e.sub(e.erf(y), wide), math.sqrt(math.pi) / 2), e.exp(e.mul(y, y)))
        y = e.sub(y, e.div(step, e.add(1, e.mul(y, step))))
    return cast(e.where(e.equal(e.absolute(wide), 1), e.mul(wide, math.inf), y), x.dtype)
