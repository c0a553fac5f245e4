"""The modes of the `Elemwise` operator, each as a function of engine values."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tensorkiln.core import dtypes
from tensorkiln.core.dtypes import ALL, FLOATS, INTEGERS, NUMBERS, DType
from tensorkiln.core.errors import ArgumentError
from tensorkiln.core.shapes import broadcast_shapes, common_dtype
from tensorkiln.core.values import Handle, Value, spec_of
from tensorkiln.ops import arithmetic, special
from tensorkiln.prims import activations as act
from tensorkiln.prims import elementwise as ew
from tensorkiln.prims.broadcast import broadcast_to, or_zeros
from tensorkiln.prims.pointwise import cast
from tensorkiln.transforms.forward import jvp

from . import operations
from .operations import Formula
from .promotion import promote


class Mode(NamedTuple):
    arity: int
    function: Callable[..., Value]
    accepts: frozenset[DType] = FLOATS


def _of(arity: int, prim: Formula) -> Mode:
    return Mode(arity, prim, prim.accepts)


def _test(arity: int, predicate: Callable[..., Value]) -> Mode:
    """A predicate that answers with 0 or 1 in the dtype of its operands."""
    return Mode(arity, lambda *args: cast(predicate(*args), args[0].dtype), ALL)


def _rounding(prim: Formula) -> Mode:
    return Mode(1, lambda x: operations.rounded(prim, Handle(x)), ALL)


def _after_add(prim: Formula) -> Mode:
    return Mode(2, lambda x, y: prim(ew.add(x, y)), prim.accepts)


def _slope(prim: Formula) -> Mode:
    """`(x, g)` gives `g` times the slope of `prim`. Where its rule reads the result, `x` is that result."""

    def scale(x: Value, g: Value) -> Value:
        x = broadcast_to(x, broadcast_shapes(prim.name, x.shape, g.shape))
        return or_zeros(prim.jvp([g], [x], x), x)

    return Mode(2, scale, prim.accepts)


def _fast_tanh_slope(x: Value, g: Value) -> Value:
    _, (slope,) = jvp(lambda at: [arithmetic.fast_tanh(at)], [x], [ew.add(ew.mul(x, 0), 1)])
    return ew.mul(slope, g)


def _inverse_erfc(x: Value) -> Value:
    return cast(special.inverse_erf(ew.sub(1, cast(x, dtypes.float64))), x.dtype)


_UNARY: dict[str, Formula] = {
    "ABS": operations.absolute,
    "ACOS": ew.acos,
    "ACOSH": ew.acosh,
    "ASIN": ew.asin,
    "ASINH": ew.asinh,
    "ATANH": ew.atanh,
    "COS": ew.cos,
    "COSH": ew.cosh,
    "ERF": ew.erf,
    "EXP": ew.exp,
    "EXPM1": ew.expm1,
    "FAST_TANH": arithmetic.fast_tanh,
    "GELU": act.gelu,
    "HSIGMOID": act.hard_sigmoid,
    "H_SWISH": act.hard_swish,
    "LOG": ew.log,
    "LOG1P": ew.log1p,
    "LOGSIGMOID": act.log_sigmoid,
    "NEGATE": ew.neg,
    "NOT": ew.bitwise_not,
    "RELU": act.relu,
    "RELU6": act.relu6,
    "SIGMOID": act.sigmoid,
    "SIGN": ew.sign,
    "SILU": act.silu,
    "SIN": ew.sin,
    "SINH": ew.sinh,
    "SOFTPLUS": act.softplus,
    "SQRT": ew.sqrt,
    "SQUARE": arithmetic.square,
    "TAN": ew.tan,
    "TANH": ew.tanh,
}
_BINARY: dict[str, Formula] = {
    "ADD": ew.add,
    "AND": ew.bitwise_and,
    "ATAN2": ew.atan2,
    "FLOOR_DIV": ew.floor_div,
    "LOG_SUM_EXP": arithmetic.logaddexp,
    "MAX": ew.maximum,
    "MIN": ew.minimum,
    "MUL": ew.mul,
    "OR": ew.bitwise_or,
    "POW": ew.power,
    "PRELU": act.prelu,
    "SHL": ew.shift_left,
    "SHR": ew.shift_right,
    "SUB": ew.sub,
    "TRUE_DIV": ew.div,
    "XOR": ew.bitwise_xor,
}
_WITH_SLOPES = "ABS ACOSH ASINH ATANH GELU HSIGMOID H_SWISH RELU6 SIGMOID SILU SOFTPLUS TANH"

MODES = {
    **{name: _of(1, prim) for name, prim in _UNARY.items()},
    **{name: _of(2, prim) for name, prim in _BINARY.items()},
    **{f"{name}_GRAD": _slope(_UNARY[name]) for name in _WITH_SLOPES.split()},
    **{f"FUSE_ADD_{name}": _after_add(_UNARY[name]) for name in ("H_SWISH", "RELU", "SIGMOID", "TANH")},
    "CEIL": _rounding(ew.ceil),
    "FLOOR": _rounding(ew.floor),
    "ROUND": _rounding(ew.round_half_away),
    "EQ": _test(2, ew.equal),
    "NEQ": _test(2, ew.not_equal),
    "LT": _test(2, ew.less),
    "LEQ": _test(2, ew.less_equal),
    "ISINF": _test(1, arithmetic.is_infinite),
    "ISNAN": _test(1, lambda x: ew.not_equal(x, x)),
    "ERFC": Mode(1, lambda x: ew.sub(1, ew.erf(x))),
    "ERFINV": Mode(1, special.inverse_erf),
    "ERFCINV": Mode(1, _inverse_erfc),
    "FAST_TANH_GRAD": Mode(2, _fast_tanh_slope),
    "MOD": Mode(2, lambda x, y: operations.remainder(Handle(x), Handle(y)), NUMBERS),
    "RMULH": Mode(2, arithmetic.rounded_high_product, INTEGERS),
    "SWITCH_GT0": Mode(2, lambda x, y: ew.where(ew.less(0, x), y, 0), NUMBERS),
    "CLIP": _of(3, arithmetic.clip),
    "COND_LEQ_MOV": Mode(3, lambda x, y, z: ew.where(ew.less_equal(x, y), z, 0), NUMBERS),
    "COND_LT_MOV": Mode(3, lambda x, y, z: ew.where(ew.less(x, y), z, 0), NUMBERS),
    "PRELU_GRAD": Mode(3, lambda x, g, slope: ew.where(ew.less(x, 0), ew.mul(g, slope), g)),
    "FUSE_MUL_ADD3": Mode(3, lambda x, y, z: ew.add(ew.mul(x, y), z), NUMBERS),
    "FUSE_MUL_ADD4": Mode(4, lambda x, y, z, w: ew.add(ew.mul(x, y), ew.mul(z, w)), NUMBERS),
}


def compute(mode: Any, operands: Sequence[Any]) -> Value:
    """Apply a mode, given as a member of `Elemwise.Mode` or by name, to tensors or plain data."""
    name = str(getattr(mode, "name", mode)).upper()
    if name not in MODES:
        raise ArgumentError(f"{mode!r} is not an elementwise mode; use one of {', '.join(sorted(MODES))}")
    arity, function, accepts = MODES[name]
    if len(operands) != arity:
        raise ArgumentError(f"elementwise mode {name} takes {arity} operands, not {len(operands)}")
    values = promote(*operands, accepts=accepts)
    common_dtype(name, list(map(spec_of, values)), accepts)
    return function(*values)
