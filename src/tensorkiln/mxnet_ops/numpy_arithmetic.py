"""The elementwise operators of `mx.np`. They promote dtypes, and tests give booleans."""

import math

import numpy as np

from ..core import dtypes
from ..core.dtypes import FLOATS, DType
from ..core.values import Value, scalar
from ..ops.arithmetic import constant_power, is_infinite
from ..prims import elementwise as e
from ..prims.pointwise import cast
from .arithmetic import (
    BINARY,
    OF_FLOATS,
    UNARY,
    Binary,
    Unary,
    define_unary,
    through_floats,
    truth,
    with_number,
)
from .table import define, operator


def promoted(*values: Value) -> list[Value]:
    """In one dtype. An integer never widens a float."""
    kinds = {x.dtype for x in values}
    if len(kinds) == 1:
        return list(values)
    dtype: DType = np.result_type(*(kinds & FLOATS or kinds))
    return [cast(x, dtype) for x in values]


def floating(x: Value) -> Value:
    return x if x.dtype in FLOATS else cast(x, dtypes.float32)


def _of_floats(function: Unary) -> Unary:
    return lambda x: function(floating(x))


def _infinity(sign: int) -> Unary:
    return lambda x: e.equal(floating(x), sign * math.inf)


_UNARY: dict[str, Unary] = {
    **{name: UNARY[name] for name in ("sign", "negative", "square", "ceil", "floor", "trunc", "fix")},
    **{
        name: _of_floats(f)
        for name, f in OF_FLOATS.items()
        if name not in ("rsqrt", "sigmoid", "gamma", "gammaln")
    },
    "absolute _npi_abs": e.absolute,
    "rint": through_floats(e.round_half_even),
    "reciprocal": through_floats(lambda x: e.div(1, x)),
    "bitwise_not": e.bitwise_not,
    "logical_not": lambda x: e.bitwise_not(truth(x)),
    "isnan": lambda x: e.not_equal(x, x),
    "isinf": is_infinite,
    "isposinf": _infinity(1),
    "isneginf": _infinity(-1),
    "isfinite": lambda x: e.less(e.absolute(floating(x)), math.inf),
}
for _name, _unary in _UNARY.items():
    define_unary(f"_npi_{_name}", _unary)


def _numeric(function: Binary, of_booleans: Binary) -> Binary:
    return lambda x, y: (of_booleans if x.dtype == dtypes.bool_ else function)(x, y)


def _copysign(x: Value, y: Value) -> Value:
    return e.where(e.less(y, 0), e.neg(e.absolute(x)), e.absolute(x))


_BINARY: dict[str, Binary] = {
    **{name: BINARY[name] for name in ("mod", "power", "maximum", "minimum", "hypot")},
    "add": _numeric(e.add, e.bitwise_or),
    "subtract": e.sub,
    "multiply": _numeric(e.mul, e.bitwise_and),
    "true_divide": lambda x, y: e.div(floating(x), floating(y)),
    "floor_divide": e.floor_div,
    "arctan2": lambda x, y: e.atan2(floating(x), floating(y)),
    "copysign": _copysign,
    "ldexp": lambda x, y: e.mul(floating(x), e.power(2, floating(y))),
    "bitwise_and": e.bitwise_and,
    "bitwise_or": e.bitwise_or,
    "bitwise_xor": e.bitwise_xor,
    "equal": e.equal,
    "not_equal": e.not_equal,
    "less": e.less,
    "less_equal": e.less_equal,
    "greater": lambda x, y: e.less(y, x),
    "greater_equal": lambda x, y: e.less_equal(y, x),
}
# Those whose operands cannot trade places, and so have a form with the number first.
REVERSIBLE = "subtract", "true_divide", "floor_divide", "mod", "power", "arctan2", "copysign", "ldexp"


def _define_binary(name: str, function: Binary) -> None:
    def operands(data: Value, number: float, is_int: bool) -> tuple[Value, Value]:
        if name.startswith("bitwise") and data.dtype == dtypes.bool_:
            return data, scalar(number, data.dtype)
        return with_number(floating(data) if name == "true_divide" or not is_int else data, number, is_int)

    def of_arrays(lhs: Value, rhs: Value) -> Value:
        return function(*promoted(lhs, rhs))

    def with_scalar(data: Value, *, scalar: float = 1.0, is_int: bool = True) -> Value:
        if name == "power" and data.dtype in FLOATS:
            return constant_power(data, scalar)
        return function(*operands(data, scalar, is_int))

    def scalar_first(data: Value, *, scalar: float = 1.0, is_int: bool = True) -> Value:
        return function(*operands(data, scalar, is_int)[::-1])

    define(f"_npi_{name}", of_arrays)
    define(f"_npi_{name}_scalar", with_scalar)
    if name in REVERSIBLE:
        define(f"_npi_r{name}_scalar", scalar_first)


for _name, _binary in _BINARY.items():
    _define_binary(_name, _binary)


@operator("_npi_where")
def where(condition: Value, x: Value, y: Value) -> Value:
    return e.where(truth(condition), *promoted(x, y))


@operator("_npi_where_rscalar")
def where_else_number(condition: Value, x: Value, *, scalar: float = 0.0) -> Value:
    return where(condition, x, np.array(scalar).astype(x.dtype))


@operator("_npi_where_lscalar")
def where_number_else(condition: Value, y: Value, *, scalar: float = 0.0) -> Value:
    return where(condition, np.array(scalar).astype(y.dtype), y)


@operator("_npi_where_scalar2")
def where_numbers(condition: Value, *, x: float = 0.0, y: float = 0.0) -> Value:
    return where(condition, scalar(x, dtypes.float32), scalar(y, dtypes.float32))


@operator("_npi_around")
def around(x: Value, *, decimals: int = 0) -> Value:
    return through_floats(lambda wide: e.div(e.round_half_even(e.mul(wide, 10.0**decimals)), 10.0**decimals))(
        x
    )


@operator("_npi_nan_to_num")
def nan_to_num(
    data: Value,
    *,
    copy: bool = True,
    nan: float = 0.0,
    posinf: float | None = None,
    neginf: float | None = None,
) -> Value:
    if data.dtype not in FLOATS:
        return data
    largest = float(np.finfo(data.dtype).max)
    found = e.where(e.equal(data, math.inf), largest if posinf is None else posinf, data)
    found = e.where(e.equal(data, -math.inf), -largest if neginf is None else neginf, found)
    return e.where(e.equal(data, data), found, nan)
