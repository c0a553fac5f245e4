"""Arithmetic, logic, activations and casts."""

import functools
import math
from collections.abc import Callable

import numpy as np

from ....core import dtypes
from ....core.errors import DTypeError
from ....core.values import Value, concrete, scalar
from ....ops.arithmetic import clip, constant_power
from ....prims import activations
from ....prims import elementwise as ew
from ....prims.broadcast import full
from ....prims.elementwise import add, div, less, mul, sub, where
from ....prims.pointwise import cast, widen
from ....prims.shape import reshape
from ..tensors import dtype_of
from .table import as_scalar, choose, known_number, operator

_UNARY: dict[str, Callable[[Value], Value]] = {
    "Abs": ew.absolute, "Acos": ew.acos, "Acosh": ew.acosh, "Asin": ew.asin, "Asinh": ew.asinh,
    "Atan": ew.atan, "Atanh": ew.atanh, "BitwiseNot": ew.bitwise_not, "Ceil": ew.ceil, "Cos": ew.cos,
    "Cosh": ew.cosh, "Erf": ew.erf, "Exp": ew.exp, "Expm1": ew.expm1, "Floor": ew.floor,
    "HardSwish": activations.hard_swish, "Log": ew.log, "Log1p": ew.log1p, "Neg": ew.neg,
    "Not": ew.bitwise_not, "Relu": activations.relu, "Round": ew.round_half_even,
    "Sigmoid": activations.sigmoid, "Sign": ew.sign, "Sin": ew.sin, "Sinh": ew.sinh,
    "Softplus": activations.softplus, "Sqrt": ew.sqrt, "Tan": ew.tan, "Tanh": ew.tanh,
    "Identity": lambda x: x,
    "IsNaN": lambda x: ew.not_equal(x, x),
    "Mish": lambda x: mul(x, ew.tanh(activations.softplus(x))),
    "Reciprocal": lambda x: div(1, x),
    "Softsign": lambda x: div(x, add(ew.absolute(x), 1)),
}  # fmt: skip


def divide(a: Value, b: Value) -> Value:
    """Integers are divided towards zero."""
    return div(a, b) if a.dtype in dtypes.FLOATS else ew.floor_div(sub(a, ew.fmod(a, b)), b)


def _power(x: Value, y: Value) -> Value:
    if x.dtype not in dtypes.FLOATS:
        return cast(ew.power(cast(x, dtypes.float64), cast(y, dtypes.float64)), x.dtype)
    exponent = known_number(y)
    return ew.power(x, cast(y, x.dtype)) if exponent is None else constant_power(x, exponent)


_BINARY: dict[str, Callable[[Value, Value], Value]] = {
    "Add": add, "Sub": sub, "Mul": mul, "Div": divide, "Pow": _power,
    "And": ew.bitwise_and, "Or": ew.bitwise_or, "Xor": ew.bitwise_xor,
    "BitwiseAnd": ew.bitwise_and, "BitwiseOr": ew.bitwise_or, "BitwiseXor": ew.bitwise_xor,
    "Equal": ew.equal, "Less": less, "LessOrEqual": ew.less_equal,
    "Greater": lambda a, b: less(b, a), "GreaterOrEqual": lambda a, b: ew.less_equal(b, a),
}  # fmt: skip


def _register_unary(name: str, function: Callable[[Value], Value]) -> None:
    operator(name)(lambda x: function(x))


def _register_binary(name: str, function: Callable[[Value, Value], Value]) -> None:
    @operator(name)
    def apply(a: Value, b: Value, *, broadcast: int = 0, axis: int | None = None) -> Value:
        # Before opset 7, `axis` said where the axes of `b` begin among those of `a`.
        if broadcast and axis is not None:
            b = reshape(b, b.shape + (1,) * (a.ndim - axis % a.ndim - b.ndim))
        return function(a, b)


for _name, _unary in _UNARY.items():
    _register_unary(_name, _unary)
for _name, _binary in _BINARY.items():
    _register_binary(_name, _binary)

operator("Sum")(lambda *terms: functools.reduce(add, terms))
operator("Max")(lambda *terms: functools.reduce(ew.maximum, terms))
operator("Min")(lambda *terms: functools.reduce(ew.minimum, terms))
operator("Mean")(lambda *terms: div(functools.reduce(add, terms), len(terms)))
operator("Where")(lambda condition, x, y: where(condition, x, y))


@operator("Mod")
def _remainder(a: Value, b: Value, *, fmod: int = 0) -> Value:
    return ew.fmod(a, b) if fmod else ew.mod(a, b)


@operator("BitShift")
def _shift(x: Value, y: Value, *, direction: str) -> Value:
    return choose("direction", direction, {"LEFT": ew.shift_left, "RIGHT": ew.shift_right})(x, y)


@operator("IsInf")
def _is_infinite(x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    signs = [sign for sign, wanted in ((-1, detect_negative), (1, detect_positive)) if wanted]
    tests = [ew.equal(x, sign * math.inf) for sign in signs]
    return functools.reduce(ew.bitwise_or, tests) if tests else full(x.shape, 0, dtypes.bool_)


@operator("Clip")
def _clip(x: Value, min: Value | float | None = None, max: Value | float | None = None) -> Value:
    low, high = (
        None if end is None else scalar(end, x.dtype) if isinstance(end, int | float) else as_scalar(end)
        for end in (min, max)
    )
    if low is not None and high is not None:
        return (
            activations.relu6(x) if (known_number(low), known_number(high)) == (0, 6) else clip(x, low, high)
        )
    if low is not None:
        return ew.maximum(x, low)
    return x if high is None else ew.minimum(x, high)


@operator("Cast")
def _cast(x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    # The last two concern only 8-bit floats.
    return cast(x, dtype_of(to))


@operator("CastLike")
def _cast_like(x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    if isinstance(x, np.ndarray) and x.dtype in dtypes.FLOATS and like.dtype in dtypes.FLOATS:
        # A constant must stay one, although `like` is not.
        with np.errstate(over="ignore"):
            return x.astype(like.dtype, copy=False)
    return cast(x, like.dtype)


@operator("BitCast")
def _reinterpret(x: Value, *, to: int) -> Value:
    if dtype_of(to).itemsize != x.dtype.itemsize:
        raise DTypeError(f"{x.dtype} and {dtype_of(to)} differ in size")
    bits = np.array(concrete(x))
    return np.asarray(bits.view(np.uint8) != 0) if dtype_of(to) == dtypes.bool_ else bits.view(dtype_of(to))


@operator("LeakyRelu")
def leaky_relu(x: Value, *, alpha: float = 0.01) -> Value:
    return activations.prelu(x, scalar(alpha, x.dtype))


@operator("PRelu")
def _prelu(x: Value, slope: Value, *, opset: int) -> Value:
    if opset < 7 and slope.ndim == 1:
        slope = reshape(slope, slope.shape + (1,) * (x.ndim - 2))
    return activations.prelu(x, slope) if x.dtype in dtypes.FLOATS else where(less(x, 0), mul(x, slope), x)


@operator("Elu")
def elu(x: Value, *, alpha: float = 1.0) -> Value:
    return where(less(x, 0), mul(ew.expm1(x), alpha), x)


@operator("Selu")
def _selu(x: Value, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Value:
    return mul(elu(x, alpha=alpha), gamma)


@operator("HardSigmoid")
def hard_sigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return clip(add(mul(x, alpha), beta), 0, 1)


@operator("ThresholdedRelu")
def thresholded_relu(x: Value, *, alpha: float = 1.0) -> Value:
    return where(less(alpha, x), x, 0)


def _tanh_gelu(x: Value) -> Value:
    wide = widen(x)
    inner = mul(add(wide, mul(constant_power(wide, 3), 0.044715)), math.sqrt(2 / math.pi))
    return cast(mul(mul(wide, 0.5), add(ew.tanh(inner), 1)), x.dtype)


@operator("Gelu")
def _gelu(x: Value, *, approximate: str = "none") -> Value:
    forms: dict[str, Callable[[Value], Value]] = {"none": activations.gelu, "tanh": _tanh_gelu}
    return choose("approximate", approximate, forms)(x)
