"""Elementwise formulas beyond the primitives, each one fused kernel."""

import math
from dataclasses import dataclass

from ..core.dtypes import FLOATS, NUMBERS, int64
from ..core.primitive import Composite
from ..core.values import Value, scalar
from ..prims.activations import sigmoid
from ..prims.elementwise import (
    absolute,
    add,
    bitwise_or,
    div,
    equal,
    exp,
    less,
    log1p,
    maximum,
    minimum,
    mul,
    neg,
    power,
    shift_right,
    sqrt,
    sub,
    where,
)
from ..prims.pointwise import cast, fused, widen


@fused(lambda g, x: mul(g, add(x, x)), accepts=NUMBERS)
def square(x: Value) -> Value:
    return mul(x, x)


@fused(lambda g, x: mul(mul(g, 3), mul(x, x)))
def _cube(x: Value) -> Value:
    return mul(mul(x, x), x)


@fused(lambda g, x, out: mul(mul(g, -0.5), div(out, x)))
def _inverse_root(x: Value) -> Value:
    return div(1, sqrt(x))


def constant_power(x: Value, exponent: float) -> Value:
    """`x ** exponent` for float `x`. Common exponents avoid the general power, which costs far more."""
    special = _POWERS.get(exponent)
    if special is not None:
        return special(x)
    if exponent == -1:
        return div(scalar(1, x.dtype), x)
    return x if exponent == 1 else power(x, scalar(exponent, x.dtype))


_POWERS = {2: square, 3: _cube, 0.5: sqrt, -0.5: _inverse_root}


def _gap(x: Value, y: Value) -> Value:
    # Equal infinities have no gap, though their difference is NaN.
    return where(equal(x, y), 0, sub(x, y))


@fused(lambda g, x, y: mul(g, sigmoid(_gap(x, y))), lambda g, x, y: mul(g, sigmoid(_gap(y, x))))
def logaddexp(x: Value, y: Value) -> Value:
    return add(maximum(x, y), log1p(exp(neg(absolute(_gap(x, y))))))


@fused(
    lambda g, x, y, z: where(bitwise_or(less(x, y), less(z, x)), 0, g),
    lambda g, x, y, z: where(less(x, y), where(less(z, y), 0, g), 0),
    lambda g, x, y, z: where(less(z, maximum(x, y)), g, 0),
    accepts=NUMBERS,
)
def clip(x: Value, y: Value, z: Value) -> Value:
    """`x` held between `y` and `z`. On a bound, the derivative goes to `x`."""
    return minimum(maximum(x, y), z)


def is_infinite(x: Value) -> Value:
    return equal(absolute(x), math.inf) if x.dtype in FLOATS else less(x, x)


@dataclass(frozen=True)
class ScaleAndAdd(Composite[Value]):
    """`(x, y, alpha, beta)` gives `alpha * x + beta * y` in the dtype of `x`."""

    def decompose(self, x: Value, y: Value, alpha: Value, beta: Value) -> Value:
        return cast(add(mul(alpha, widen(x)), mul(beta, cast(y, beta.dtype))), x.dtype)


@fused()
def fast_tanh(x: Value) -> Value:
    """A rational approximation, good for magnitudes below 3."""
    return div(mul(x, add(27, mul(x, x))), add(27, mul(9, mul(x, x))))


def rounded_high_product(x: Value, y: Value) -> Value:
    """The product of two fixed-point fractions, which have all but their sign bit after the point."""
    bits = 8 * x.dtype.itemsize - (x.dtype.kind == "i")
    product = mul(cast(x, int64), cast(y, int64))
    return cast(shift_right(add(product, 1 << (bits - 1)), bits), x.dtype)
