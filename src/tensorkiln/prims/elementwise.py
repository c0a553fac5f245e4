"""Elementwise primitives: arithmetic, comparison, logic and special functions."""

import math
from dataclasses import dataclass

import numpy as np

from ..core import dtypes
from ..core.dtypes import ALL, BOOLS, INTEGERS, NUMBERS
from ..core.errors import DTypeError
from ..core.shapes import broadcast_shapes, common_dtype
from ..core.values import Array, Spec, Value
from .pointwise import Elementwise, Predicate, unchanged
from .pointwise import add as add


@dataclass(frozen=True)
class _Select(Elementwise):
    def infer(self, *args: Spec) -> Spec:
        mask, *choices = args
        if mask.dtype != dtypes.bool_:
            raise DTypeError(f"where: the mask must be bool, not {mask}")
        shape = broadcast_shapes(self.name, *[arg.shape for arg in args])
        return Spec(shape, common_dtype(self.name, choices, ALL))


def _round_half_away(x: Array) -> Array:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _erf(x: Array) -> Array:
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(x), x.dtype)


def _power_by_base(g: Value, x: Value, y: Value) -> Value:
    # x**0 is constant, also where x**-1 is infinite.
    return mul(mul(g, y), power(x, where(equal(y, 0), 1, sub(y, 1))))


def _power_by_exponent(g: Value, x: Value, out: Value) -> Value:
    # 0**y is constant for positive y, though log(0) is infinite.
    return mul(mul(g, out), log(where(equal(x, 0), 1, x)))


def _hypot_squared(x: Value, y: Value) -> Value:
    return add(mul(x, x), mul(y, y))


# Arithmetic. Integer division by zero gives zero.
neg: Elementwise = Elementwise("neg", np.negative, (lambda g: neg(g),), NUMBERS)
sub = Elementwise("sub", np.subtract, (unchanged, lambda g: neg(g)), NUMBERS)
mul: Elementwise = Elementwise("mul", np.multiply, (lambda g, y: mul(g, y), lambda g, x: mul(g, x)), NUMBERS)
div: Elementwise = Elementwise(
    "div", np.divide, (lambda g, y: div(g, y), lambda g, y, out: neg(mul(g, div(out, y))))
)
floor_div = Elementwise("floor_div", np.floor_divide, (), NUMBERS)
# `mod` takes the sign of the divisor, as Python's % does, and `fmod` that of the dividend.
mod = Elementwise("mod", np.mod, (unchanged, lambda g, x, y: neg(mul(g, floor_div(x, y)))), NUMBERS)
fmod = Elementwise("fmod", np.fmod, (unchanged, lambda g, x, y: neg(mul(g, trunc(div(x, y))))), NUMBERS)
power: Elementwise = Elementwise("pow", np.power, (_power_by_base, _power_by_exponent))
absolute = Elementwise("abs", np.abs, (lambda g, x: mul(g, sign(x)),), NUMBERS)
sign: Elementwise = Elementwise("sign", np.sign, (), NUMBERS)
# NaN wins. At a tie the derivative goes to the first operand.
maximum = Elementwise(
    "maximum",
    np.maximum,
    (lambda g, x, y: where(less(x, y), 0, g), lambda g, x, y: where(less(x, y), g, 0)),
    ALL,
)
minimum = Elementwise(
    "minimum",
    np.minimum,
    (lambda g, x, y: where(less(y, x), 0, g), lambda g, x, y: where(less(y, x), g, 0)),
    ALL,
)
floor = Elementwise("floor", np.floor)
ceil = Elementwise("ceil", np.ceil)
trunc: Elementwise = Elementwise("trunc", np.trunc)
round_half_even = Elementwise("rint", np.rint)
round_half_away = Elementwise("round", _round_half_away)

# Comparison and logic.
equal = Predicate("equal", np.equal, (), ALL)
not_equal = Predicate("not_equal", np.not_equal, (), ALL)
less: Predicate = Predicate("less", np.less, (), ALL)
less_equal = Predicate("less_equal", np.less_equal, (), ALL)
where: Elementwise = _Select(
    "where", np.where, (None, lambda g, x: where(x, g, 0), lambda g, x: where(x, 0, g)), ALL
)
bitwise_and = Elementwise("and", np.bitwise_and, (), INTEGERS | BOOLS)
bitwise_or = Elementwise("or", np.bitwise_or, (), INTEGERS | BOOLS)
bitwise_xor = Elementwise("xor", np.bitwise_xor, (), INTEGERS | BOOLS)
bitwise_not = Elementwise("not", np.invert, (), INTEGERS | BOOLS)
shift_left = Elementwise("shift_left", np.left_shift, (), INTEGERS)
shift_right = Elementwise("shift_right", np.right_shift, (), INTEGERS)

# Special functions.
sqrt = Elementwise("sqrt", np.sqrt, (lambda g, out: div(mul(g, 0.5), out),))
exp = Elementwise("exp", np.exp, (lambda g, out: mul(g, out),))
expm1 = Elementwise("expm1", np.expm1, (lambda g, x: mul(g, exp(x)),))
log = Elementwise("log", np.log, (lambda g, x: div(g, x),))
log1p = Elementwise("log1p", np.log1p, (lambda g, x: div(g, add(x, 1)),))
erf = Elementwise("erf", _erf, (lambda g, x: mul(mul(g, 2 / math.sqrt(math.pi)), exp(neg(mul(x, x)))),))
sin: Elementwise = Elementwise("sin", np.sin, (lambda g, x: mul(g, cos(x)),))
cos: Elementwise = Elementwise("cos", np.cos, (lambda g, x: neg(mul(g, sin(x))),))
tan = Elementwise("tan", np.tan, (lambda g, out: mul(g, add(1, mul(out, out))),))
asin = Elementwise("asin", np.arcsin, (lambda g, x: div(g, sqrt(sub(1, mul(x, x)))),))
acos = Elementwise("acos", np.arccos, (lambda g, x: neg(div(g, sqrt(sub(1, mul(x, x))))),))
atan = Elementwise("atan", np.arctan, (lambda g, x: div(g, add(1, mul(x, x))),))
atan2 = Elementwise(
    "atan2",
    np.arctan2,
    (
        lambda g, x, y: div(mul(g, y), _hypot_squared(x, y)),
        lambda g, x, y: neg(div(mul(g, x), _hypot_squared(x, y))),
    ),
)
sinh: Elementwise = Elementwise("sinh", np.sinh, (lambda g, x: mul(g, cosh(x)),))
cosh: Elementwise = Elementwise("cosh", np.cosh, (lambda g, x: mul(g, sinh(x)),))
tanh = Elementwise("tanh", np.tanh, (lambda g, out: mul(g, sub(1, mul(out, out))),))
asinh = Elementwise("asinh", np.arcsinh, (lambda g, x: div(g, sqrt(add(mul(x, x), 1))),))
acosh = Elementwise("acosh", np.arccosh, (lambda g, x: div(g, sqrt(sub(mul(x, x), 1))),))
atanh = Elementwise("atanh", np.arctanh, (lambda g, x: div(g, sub(1, mul(x, x))),))
