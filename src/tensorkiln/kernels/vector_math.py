"""Special functions of float32 vectors, within a few units in the last place.

LLVM would call the C library once per lane. The polynomials are minimax fits of relative error.
"""

import math
from collections.abc import Sequence

from ..native.types import F32, I32
from ..native.values import Val

# (exp(r) - 1 - r) / r^2 for |r| <= ln(2) / 2.
_EXP = (0.499999982, 0.166665435, 0.0416672005, 0.00836654117, 0.00138825231)
# log(erfc(x)) / x for 0 < x <= 4.
_ERFC = (
    *(-1.12837921, -0.636616491, -0.10281445, 0.0193218254),
    *(-0.00020586461, -0.00125164272, 0.000380964941, -4.07031812e-05),
)
# The high part has few enough bits for its products with exponents to be exact.
_LN2_HIGH = 0.693359375
_LN2_LOW = math.log(2) - _LN2_HIGH
# Adding this rounds to an integer, which then sits in the low bits.
_ROUNDER = 1.5 * 2**23
_BIAS = 127


def _polynomial(x: Val, coefficients: Sequence[float]) -> Val:
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total.mul_add(x, coefficient)
    return total


def _reduce_exponent(x: Val, bias: int) -> tuple[Val, Val]:
    """For exp(x) = 2^n * exp(r): an integer whose low bits are n + `bias`, and r."""
    shifted = x.mul_add(1 / math.log(2), _ROUNDER + bias)
    whole = shifted - (_ROUNDER + bias)
    return shifted.bits_as(I32), whole.mul_add(-_LN2_LOW, whole.mul_add(-_LN2_HIGH, x))


def _power_of_two(biased: Val) -> Val:
    return (biased << 23).bits_as(F32)


def exp(x: Val) -> Val:
    # Underflowing takes a slow path on some processors. Here both factors below are zero instead.
    x = (x < -104.0).select(-2 * _BIAS * math.log(2), x.min(89.0))
    exponent, rest = _reduce_exponent(x, 2 * _BIAS)
    # Two factors, so that results overflow and become subnormal where they should.
    half = exponent >> 1
    return _polynomial(rest, (1.0, 1.0, *_EXP)) * _power_of_two(half) * _power_of_two(exponent - half)


def _moderate_expm1(x: Val) -> Val:
    """For |x| < 80."""
    exponent, rest = _reduce_exponent(x, _BIAS)
    scale = _power_of_two(exponent)
    return _polynomial(rest, _EXP).mul_add(rest * rest, rest).mul_add(scale, scale - 1.0)


def expm1(x: Val) -> Val:
    return (x.intrinsic("fabs") < 1e-30).select(x, (x > 20.0).select(exp(x), _moderate_expm1(x.max(-20.0))))


def tanh(x: Val) -> Val:
    grown = _moderate_expm1(x.intrinsic("fabs").min(10.0) * 2.0)
    return (grown / (grown + 2.0)).intrinsic("copysign", x)


def erf(x: Val) -> Val:
    size = x.intrinsic("fabs").min(4.0)
    return _moderate_expm1(size * _polynomial(size, _ERFC)).intrinsic("copysign", x)


def log(x: Val) -> Val:
    subnormal = x < 2.0**-126
    bits = subnormal.select(x * 2.0**23, x).bits_as(I32)
    # x = 2^exponent * m with m in [sqrt(1/2), sqrt(2)), and log(m) = 2 atanh(s) with s = (m - 1) / (m + 1).
    exponent = bits - x.like(math.sqrt(0.5)).bits_as(I32) >> 23
    excess = (bits - (exponent << 23)).bits_as(F32) - 1.0
    whole = subnormal.select(exponent - 23, exponent).to(F32)
    s = excess / (excess + 2.0)
    series = _polynomial(s * s, (2 / 3, 2 / 5, 2 / 7, 2 / 9)) * (s * s)
    # 2s = excess - s * excess, which keeps the leading term free of the division's rounding.
    result = whole.mul_add(_LN2_HIGH, whole.mul_add(_LN2_LOW, s.mul_add(series - excess, excess)))
    special = x.eq(0.0).select(-math.inf, (x < 0.0).select(math.nan, x))
    return ((x > 0.0) & (x < math.inf)).select(result, special)


def log1p(x: Val) -> Val:
    # The quotient undoes the rounding of the sum.
    total = x + 1.0
    return (total.eq(1.0) | x.eq(math.inf)).select(x, log(total) * (x / (total - 1.0)))
