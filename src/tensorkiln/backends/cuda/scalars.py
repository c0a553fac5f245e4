"""CUDA C for one element: types, conversions and the elementwise primitives. See also `prelude.cuh`."""

from collections.abc import Sequence
from typing import Any

from ...core import dtypes
from ...core.dtypes import DType
from ...prims.pointwise import Cast
from ...prims.quantized import RoundToByte

# In these, {f} is the suffix of a math function, and {u} a type in which integers wrap around.
_LIBRARY = "floor ceil trunc rint round sqrt exp expm1 log log1p erf sin cos tan asin acos atan"
_COMMON = {
    **{name: name + "{f}({0})" for name in f"{_LIBRARY} sinh cosh tanh asinh acosh atanh".split()},
    **{name: name + "{f}({0}, {1})" for name in ("pow", "atan2")},
    **{name: name + "({0}, {1})" for name in ("maximum", "minimum", "shift_left", "shift_right")},
    "fmod": "truncated_mod({0}, {1})",
    "equal": "{0} == {1}",
    "not_equal": "{0} != {1}",
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "where": "{0} ? {1} : {2}",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "threefry": "threefry({0}, {1}, {2})",
}
_FLOAT = _COMMON | {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "neg": "-{0}",
    "abs": "fabs{f}({0})",
    "sign": "{0} > 0 ? 1 : {0} < 0 ? -1 : {0} == 0 ? 0 : {0}",
    "mod": "float_mod({0}, {1})",
    "floor_div": "float_floor_div({0}, {1})",
}
_INTEGER = _COMMON | {
    "add": "({u}){0} + ({u}){1}",
    "sub": "({u}){0} - ({u}){1}",
    "mul": "({u}){0} * ({u}){1}",
    "neg": "0 - ({u}){0}",
    "abs": "{0} < 0 ? 0 - ({u}){0} : ({u}){0}",
    "sign": "({0} > 0) - ({0} < 0)",
    "mod": "integer_mod({0}, {1})",
    "floor_div": "integer_floor_div({0}, {1})",
    "not": "~{0}",
}
_BOOL = _COMMON | {"not": "!{0}"}
# The elementwise operation behind each reduction.
COMBINERS = {"sum": "add", "prod": "mul", "max": "maximum", "min": "minimum"}


def stored_type(dtype: DType) -> str:
    return "uint16" if dtype in dtypes.HALVES else str(dtype.name)


def computed_type(dtype: DType) -> str:
    return str(dtypes.widened(dtype).name)


def decoded(stored: str, dtype: DType) -> str:
    return f"from_{dtype.name}({stored})" if dtype in dtypes.HALVES else stored


def encoded(computed: str, dtype: DType) -> str:
    return f"to_{dtype.name}({computed})" if dtype in dtypes.HALVES else computed


def from_word(word: str, dtype: DType) -> str:
    """The element whose bits are the low ones of a 64-bit argument."""
    if dtype == dtypes.float32:
        return f"__uint_as_float((uint32){word})"
    if dtype == dtypes.float64:
        return f"__longlong_as_double({word})"
    return decoded(f"(({stored_type(dtype)}){word})", dtype)


def literal(number: float, dtype: DType) -> str:
    """A whole or infinite `number`."""
    if abs(number) == float("inf"):
        return f"({computed_type(dtype)})__uint_as_float({'0x7f800000' if number > 0 else '0xff800000'})"
    return f"({computed_type(dtype)}){int(number) % (1 << 64)}ULL"


def identity(reduction: str, dtype: DType) -> str:
    numbers = {"sum": 0, "prod": 1, "max": dtypes.lowest(dtype), "min": dtypes.highest(dtype)}
    return literal(numbers[reduction], dtype)


def operation(name: str, dtype: DType, *args: str) -> str:
    """The named primitive on variables of `dtype`, before any rounding to half precision."""
    table = _FLOAT if dtype in dtypes.FLOATS else _BOOL if dtype == dtypes.bool_ else _INTEGER
    wide = dtype.itemsize == 8
    return table[name].format(*args, f="" if wide else "f", u="uint64" if wide else "uint32")


def rounded(computed: str, dtype: DType) -> str:
    return decoded(encoded(computed, dtype), dtype)


def converted(x: str, source: DType, target: DType) -> str:
    if source not in dtypes.FLOATS or target not in dtypes.INTEGERS:
        return f"({computed_type(target)}){x}"
    via = target if target.itemsize >= 4 else dtypes.int32
    return f"saturated({x}, {identity('max', via)}, {identity('min', via)})"


def formula(op: Any, operand: DType, args: Sequence[str]) -> str:
    """An elementwise primitive whose last operand has the dtype `operand`."""
    if isinstance(op, Cast):
        return converted(args[0], operand, op.dtype)
    if not isinstance(op, RoundToByte):
        return operation(op.name, operand, *args)
    x, low, high, zero = args
    held = f"fminf(fmaxf({x}, {low}), {high})"
    whole = f"rintf({held})" if "even" in op.name else f"truncf({held} + copysignf(0.5f, {held}))"
    least, most = dtypes.lowest(op.dtype), dtypes.highest(op.dtype)
    return f"minimum(maximum((int32){whole} + {zero}, {least}), {most})"
