"""Elementwise operators. Operands share one dtype, which is also that of the result, comparisons included."""

import functools
import math
from collections.abc import Callable
from typing import Literal, TypeAlias

from ..core import dtypes
from ..core.dtypes import ALL, FLOATS, NUMBERS, DType
from ..core.errors import ShapeError
from ..core.values import Value, scalar
from ..ops import arithmetic, special
from ..prims import activations
from ..prims import elementwise as e
from ..prims.pointwise import Fused, cast, fused, unchanged
from ..prims.shape import stop_gradient
from .table import define, operator, same_shapes

Unary: TypeAlias = Callable[[Value], Value]
Binary: TypeAlias = Callable[[Value, Value], Value]


def through_floats(function: Callable[..., Value]) -> Callable[..., Value]:
    """Extend a function of floats to integers, whose results are truncated."""

    def extended(*args: Value) -> Value:
        dtype = args[0].dtype
        if dtype in FLOATS or args[-1].dtype != dtype:
            return function(*args)
        return cast(function(*[cast(arg, dtypes.float64) for arg in args]), dtype)

    return extended


def _rounding(function: Unary) -> Unary:
    return lambda x: function(x) if x.dtype in FLOATS else x


@fused(lambda g, out: e.div(g, e.mul(3, e.mul(out, out))))
def cube_root(x: Value) -> Value:
    return e.mul(e.sign(x), e.power(e.absolute(x), 1 / 3))


@fused(lambda g, x: e.div(g, arithmetic.square(e.add(1, e.absolute(x)))))
def softsign(x: Value) -> Value:
    return e.div(x, e.add(1, e.absolute(x)))


@fused(lambda g, x, out: e.mul(g, e.div(x, out)), lambda g, y, out: e.mul(g, e.div(y, out)))
def hypot(x: Value, y: Value) -> Value:
    wide_x, wide_y = cast(x, dtypes.float64), cast(y, dtypes.float64)
    return cast(e.sqrt(e.add(e.mul(wide_x, wide_x), e.mul(wide_y, wide_y))), x.dtype)


@fused(None)
def _round_half_down(x: Value) -> Value:
    below = e.floor(x)
    return e.where(e.less_equal(e.sub(x, below), 0.5), below, e.ceil(x))


@fused(unchanged, lambda g, x, y: e.neg(e.mul(g, e.floor_div(x, y))), accepts=NUMBERS)
def _modulo(x: Value, y: Value) -> Value:
    return e.where(e.equal(y, 0), 0, e.mod(x, y))


def divide(x: Value, y: Value) -> Value:
    """Integers round towards zero."""
    return e.div(x, y) if x.dtype in FLOATS else e.floor_div(e.sub(x, e.fmod(x, y)), y)


def truth(x: Value) -> Value:
    return x if x.dtype == dtypes.bool_ else e.not_equal(x, scalar(0, x.dtype))


def _indicator(name: str, test: Callable[..., Value], arity: int = 2) -> Fused:
    return Fused(name, test, (None,) * arity, ALL)


# Each has a sparse form too.
UNARY: dict[str, Unary] = {
    "abs": e.absolute,
    "sign": e.sign,
    "negative": e.neg,
    "square": arithmetic.square,
    "relu": activations.relu,
    "ceil": _rounding(e.ceil),
    "floor": _rounding(e.floor),
    "trunc": _rounding(e.trunc),
    "fix": _rounding(e.trunc),
    "round": _rounding(e.round_half_away),
    "rint": _rounding(_round_half_down),
}
OF_FLOATS: dict[str, Unary] = {
    "sqrt": e.sqrt,
    "rsqrt": lambda x: arithmetic.constant_power(x, -0.5),
    "cbrt": cube_root,
    "exp": e.exp,
    "expm1": e.expm1,
    "log": e.log,
    "log1p": e.log1p,
    "log2": lambda x: e.div(e.log(x), math.log(2)),
    "log10": lambda x: e.div(e.log(x), math.log(10)),
    "sin": e.sin,
    "cos": e.cos,
    "tan": e.tan,
    "arcsin": e.asin,
    "arccos": e.acos,
    "arctan": e.atan,
    "sinh": e.sinh,
    "cosh": e.cosh,
    "tanh": e.tanh,
    "arcsinh": e.asinh,
    "arccosh": e.acosh,
    "arctanh": e.atanh,
    "degrees": lambda x: e.mul(x, 180 / math.pi),
    "radians": lambda x: e.mul(x, math.pi / 180),
    "sigmoid": activations.sigmoid,
    "gamma": special.gamma,
    "gammaln": special.log_gamma,
}
_DENSE_ONLY: dict[str, Unary] = {
    "erf _npx_erf": through_floats(e.erf),
    "erfinv _npx_erfinv": through_floats(special.inverse_erf),
    "rcbrt": through_floats(lambda x: e.div(1, cube_root(x))),
    "reciprocal": through_floats(lambda x: e.div(scalar(1, x.dtype), x)),
    "softsign": through_floats(softsign),
    "logical_not": _indicator("logical_not", lambda x: e.equal(x, 0), 1),
    "_copy identity _np_copy": unchanged,
    "_copyto _npi_copyto": unchanged,
    "BlockGrad stop_gradient _sparse_stop_gradient _npx_stop_gradient": stop_gradient,
    "_contrib_round_ste": Fused("round_ste", e.round_half_away, (unchanged,)),
    "_contrib_sign_ste": Fused("sign_ste", e.sign, (unchanged,)),
}


def define_unary(names: str, function: Unary) -> None:
    def apply(data: Value) -> Value:
        return function(data)

    define(names, apply)


for _name, _unary in (UNARY | {name: through_floats(f) for name, f in OF_FLOATS.items()}).items():
    _npx = f" _npx_{_name}" if _name in ("relu", "sigmoid", "gamma", "gammaln") else ""
    define_unary(f"{_name} _sparse_{_name}{_npx}", _unary)
for _name, _unary in _DENSE_ONLY.items():
    define_unary(_name, _unary)

BINARY: dict[str, Binary] = {
    "add": e.add,
    "sub": e.sub,
    "mul": e.mul,
    "div": divide,
    "mod": _modulo,
    "power": through_floats(e.power),
    "maximum": e.maximum,
    "minimum": e.minimum,
    "hypot": through_floats(hypot),
    "equal": _indicator("equal", e.equal),
    "not_equal": _indicator("not_equal", e.not_equal),
    "lesser": _indicator("lesser", e.less),
    "lesser_equal": _indicator("lesser_equal", e.less_equal),
    "greater": _indicator("greater", lambda x, y: e.less(y, x)),
    "greater_equal": _indicator("greater_equal", lambda x, y: e.less_equal(y, x)),
    "logical_and": _indicator("logical_and", lambda x, y: e.bitwise_and(truth(x), truth(y))),
    "logical_or": _indicator("logical_or", lambda x, y: e.bitwise_or(truth(x), truth(y))),
    "logical_xor": _indicator("logical_xor", lambda x, y: e.bitwise_xor(truth(x), truth(y))),
}
_SIGNS = {"add": "plus", "sub": "minus", "mul": "mul", "div": "div"}


def _define_binary(name: str, function: Binary) -> None:
    def broadcasting(lhs: Value, rhs: Value) -> Value:
        return function(lhs, rhs)

    def alike(lhs: Value, rhs: Value) -> Value:
        if lhs.shape != rhs.shape:
            raise ShapeError(f"shapes {lhs.shape} and {rhs.shape} differ; broadcast_{name} can broadcast")
        return function(lhs, rhs)

    def with_scalar(data: Value, *, scalar: float = 1.0, is_int: bool = True) -> Value:
        if name == "power" and data.dtype in FLOATS:
            return arithmetic.constant_power(data, scalar)
        return function(*with_number(data, scalar, is_int))

    def scalar_first(data: Value, *, scalar: float = 1.0, is_int: bool = True) -> Value:
        return function(*with_number(data, scalar, is_int)[::-1])

    sign = _SIGNS.get(name, name)
    spellings, old = dict.fromkeys((name, sign)), sign.title()
    wide, same = [f"broadcast_{word}" for word in spellings], [f"_{word}" for word in (*spellings, old)]
    if name in _SIGNS:
        wide += [f"_sparse_{word}" for word in wide]
        same = [f"elemwise_{name}", f"_sparse_elemwise_{name}", *same]
    define(" ".join(wide), broadcasting)
    define(" ".join(same + ["_grad_add"] * (name == "add")), alike, shapes=same_shapes("lhs", "rhs"))
    define(f"_{sign}_scalar _{old.replace('_', '')}Scalar", with_scalar)
    if name in ("sub", "div", "mod", "power"):
        define(f"_r{sign}_scalar _R{old}Scalar", scalar_first)


def with_number(data: Value, number: float, is_int: bool) -> tuple[Value, Value]:
    if data.dtype not in FLOATS and (not is_int or data.dtype == dtypes.bool_):
        data = cast(data, dtypes.int64 if is_int else dtypes.float64)
    return data, scalar(number, data.dtype)


for _name, _binary in BINARY.items():
    _define_binary(_name, _binary)


@operator("add_n ElementWiseSum _sparse_add_n _sparse_ElementWiseSum", shapes=same_shapes())
def add_n(*args: Value, num_args: int = 0) -> Value:
    if len(shapes := {arg.shape for arg in args}) > 1:
        raise ShapeError(f"the inputs must have one shape, not {sorted(shapes)}")
    return functools.reduce(e.add, args)


@operator("_identity_with_attr_like_rhs", shapes=same_shapes("lhs", "rhs"))
def identity_like(lhs: Value, rhs: Value) -> Value:
    return lhs


@operator("clip _sparse_clip _npi_clip")
def clip(data: Value, *, a_min: float, a_max: float) -> Value:
    if data.dtype not in FLOATS:
        low, high = dtypes.lowest(data.dtype), dtypes.highest(data.dtype)
        a_min, a_max = min(max(a_min, low), high), min(max(a_max, low), high)
    return arithmetic.clip(data, scalar(a_min, data.dtype), scalar(a_max, data.dtype))


@operator("Cast cast _npx_cast _npi_cast")
def cast_to(data: Value, *, dtype: DType) -> Value:
    return cast(data, dtype)


@operator("amp_cast")
def cast_floats(data: Value, *, dtype: DType) -> Value:
    return cast(data, dtype) if data.dtype in FLOATS else data


@operator("amp_multicast", outputs=lambda a: a["num_outputs"])
def cast_alike(*data: Value, num_outputs: int, cast_narrow: bool = False) -> tuple[Value, ...]:
    floats = sorted((x.dtype for x in data if x.dtype in FLOATS), key=lambda dtype: dtype.itemsize)
    return tuple(cast(x, floats[0 if cast_narrow else -1]) if x.dtype in FLOATS else x for x in data)


@operator("cast_storage _sparse_cast_storage")
def cast_storage(data: Value, *, stype: Literal["csr", "default", "row_sparse"]) -> Value:
    """The numbers stay as they are. Storage is a matter of the array that holds them."""
    return data


@fused(lambda g, x, y: e.mul(g, arithmetic.clip(e.mul(x, y), -1, 1)), None)
def _smooth_l1(x: Value, y: Value) -> Value:
    size, knee = e.absolute(x), e.div(1, y)
    return e.where(e.less(knee, size), e.sub(size, e.mul(knee, 0.5)), e.mul(e.mul(x, x), e.mul(y, 0.5)))


@operator("smooth_l1 _npx_smooth_l1")
def smooth_l1(data: Value, *, scalar: float = 1.0) -> Value:
    return _smooth_l1(data, scalar * scalar)


@fused(lambda g, y, out: e.where(e.bitwise_and(e.less(0, out), e.less(out, 1)), e.mul(g, y), 0), None, None)
def _hard_sigmoid(x: Value, y: Value, z: Value) -> Value:
    return e.minimum(e.maximum(e.add(e.mul(x, y), z), 0), 1)


@operator("hard_sigmoid")
def hard_sigmoid(data: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return _hard_sigmoid(data, alpha, beta)


@fused(lambda g, y: e.mul(g, y), None)
def _scale_gradient(x: Value, y: Value) -> Value:
    return x


@operator("_contrib_gradientmultiplier")
def gradient_multiplier(data: Value, *, scalar: float = 1.0, is_int: bool = True) -> Value:
    return _scale_gradient(data, scalar)


@operator("_contrib_backward_gradientmultiplier")
def multiplied_gradient(data: Value, *, scalar: float = 1.0, is_int: bool = True) -> Value:
    return e.mul(data, scalar)


@operator("_contrib_quadratic")
def quadratic(data: Value, *, a: float = 0.0, b: float = 0.0, c: float = 0.0) -> Value:
    return e.add(e.mul(data, e.add(e.mul(data, a), b)), c)


@operator("_contrib_div_sqrt_dim")
def divide_by_root_of_width(data: Value) -> Value:
    return e.div(data, math.sqrt(data.shape[-1]))
