"""Elementwise functions."""

import math
from typing import Any

import numpy as np

from ._calls import NUMBERS, apply, binary, operand, unary

absolute = unary("absolute")
sign = unary("sign")
negative = unary("negative")
square = unary("square")
ceil = unary("ceil")
floor = unary("floor")
trunc = unary("trunc")
fix = unary("fix")
rint = unary("rint")
reciprocal = unary("reciprocal")
sqrt = unary("sqrt")
cbrt = unary("cbrt")
exp = unary("exp")
expm1 = unary("expm1")
log = unary("log")
log1p = unary("log1p")
log2 = unary("log2")
log10 = unary("log10")
sin = unary("sin")
cos = unary("cos")
tan = unary("tan")
arcsin = unary("arcsin")
arccos = unary("arccos")
arctan = unary("arctan")
sinh = unary("sinh")
cosh = unary("cosh")
tanh = unary("tanh")
arcsinh = unary("arcsinh")
arccosh = unary("arccosh")
arctanh = unary("arctanh")
degrees = unary("degrees")
radians = unary("radians")
bitwise_not = unary("bitwise_not")
logical_not = unary("logical_not")
isnan = unary("isnan")
isinf = unary("isinf")
isposinf = unary("isposinf")
isneginf = unary("isneginf")
isfinite = unary("isfinite")
add = binary("add")
subtract = binary("subtract")
multiply = binary("multiply")
true_divide = binary("true_divide")
floor_divide = binary("floor_divide")
mod = binary("mod")
power = binary("power")
maximum = binary("maximum")
minimum = binary("minimum")
hypot = binary("hypot")
arctan2 = binary("arctan2")
copysign = binary("copysign")
ldexp = binary("ldexp")
bitwise_and = binary("bitwise_and")
bitwise_or = binary("bitwise_or")
bitwise_xor = binary("bitwise_xor")
equal = binary("equal")
not_equal = binary("not_equal")
less = binary("less")
less_equal = binary("less_equal")
greater = binary("greater")
greater_equal = binary("greater_equal")
abs = fabs = absolute
divide, remainder, invert, rad2deg, deg2rad = true_divide, mod, bitwise_not, degrees, radians


def logical_and(x1: Any, x2: Any, out: Any = None) -> Any:
    return bitwise_and(not_equal(x1, 0), not_equal(x2, 0), out)


def logical_or(x1: Any, x2: Any, out: Any = None) -> Any:
    return bitwise_or(not_equal(x1, 0), not_equal(x2, 0), out)


def logical_xor(x1: Any, x2: Any, out: Any = None) -> Any:
    return bitwise_xor(not_equal(x1, 0), not_equal(x2, 0), out)


def clip(a: Any, a_min: Any, a_max: Any, out: Any = None) -> Any:
    if a_min is None and a_max is None:
        raise ValueError("clip: at least one of a_min and a_max is needed")
    low, high = -math.inf if a_min is None else a_min, math.inf if a_max is None else a_max
    if not isinstance(a, NUMBERS) and isinstance(low, NUMBERS) and isinstance(high, NUMBERS):
        return apply("_npi_clip", a, a_min=low, a_max=high, out=out)
    return minimum(maximum(a, low), high, out)


def around(x: Any, decimals: int = 0, out: Any = None) -> Any:
    return (
        np.around(x, decimals)
        if isinstance(x, NUMBERS)
        else apply("_npi_around", x, decimals=decimals, out=out)
    )


round = round_ = around


def nan_to_num(
    x: Any, copy: bool = True, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Any:
    return apply("_npi_nan_to_num", x, nan=nan, posinf=posinf, neginf=neginf, out=None if copy else x)


def nonzero(a: Any) -> tuple[Any, ...]:
    return tuple(apply("_npx_nonzero", a).T)


def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    if x is None and y is None:
        return nonzero(condition)
    if isinstance(condition, NUMBERS):
        return x if condition else y
    if isinstance(x, NUMBERS) and isinstance(y, NUMBERS):
        return apply("_npi_where_scalar2", condition, x=x, y=y)
    if isinstance(y, NUMBERS):
        return apply("_npi_where_rscalar", condition, x, scalar=y)
    if isinstance(x, NUMBERS):
        return apply("_npi_where_lscalar", condition, y, scalar=x)
    return apply("_npi_where", condition, x, y)


def polyval(p: Any, x: Any) -> Any:
    total = operand(x) * 0
    for coefficient in operand(p):
        total = total * x + coefficient
    return total
