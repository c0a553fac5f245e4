"""Elementwise functions. Operands broadcast, and may be tensors, arrays or numbers."""

from typing import Any

from tensorkiln.core.errors import ArgumentError, DTypeError
from tensorkiln.core.values import Value
from tensorkiln.ops import arithmetic
from tensorkiln.prims import elementwise as ew

from ..core.tensor import modes, operations
from ..core.tensor.operations import binary, compare, unary
from ..core.tensor.promotion import as_value, promote
from ..tensor import Tensor, wrap

__all__ = [
    "abs",
    "acos",
    "acosh",
    "add",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "ceil",
    "clip",
    "cos",
    "cosh",
    "div",
    "equal",
    "exp",
    "expm1",
    "floor",
    "floor_div",
    "greater",
    "greater_equal",
    "left_shift",
    "less",
    "less_equal",
    "log",
    "log1p",
    "logaddexp",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "maximum",
    "minimum",
    "mod",
    "mul",
    "neg",
    "not_equal",
    "pow",
    "right_shift",
    "round",
    "sin",
    "sinh",
    "sqrt",
    "square",
    "sub",
    "tan",
    "tanh",
]


def add(x: Any, y: Any) -> Tensor:
    """`x + y`."""
    return wrap(binary(ew.add, x, y))


def sub(x: Any, y: Any) -> Tensor:
    """`x - y`."""
    return wrap(binary(ew.sub, x, y))


def mul(x: Any, y: Any) -> Tensor:
    """`x * y`."""
    return wrap(binary(ew.mul, x, y))


def div(x: Any, y: Any) -> Tensor:
    """`x / y`, always as floats."""
    return wrap(binary(ew.div, x, y))


def floor_div(x: Any, y: Any) -> Tensor:
    """`x / y`, rounded down."""
    return wrap(binary(ew.floor_div, x, y))


def maximum(x: Any, y: Any) -> Tensor:
    """The larger of `x` and `y`. At a tie, the gradient goes to `x`."""
    return wrap(binary(ew.maximum, x, y))


def minimum(x: Any, y: Any) -> Tensor:
    """The smaller of `x` and `y`. At a tie, the gradient goes to `x`."""
    return wrap(binary(ew.minimum, x, y))


def left_shift(x: Any, y: Any) -> Tensor:
    """`x << y`, for integers."""
    return wrap(binary(ew.shift_left, x, y))


def right_shift(x: Any, y: Any) -> Tensor:
    """`x >> y`, for integers."""
    return wrap(binary(ew.shift_right, x, y))


def _logical(op: str, prim: operations.Formula, *operands: Any) -> Value:
    masks = list(map(as_value, operands))
    if any(mask.dtype != bool for mask in masks):
        raise DTypeError(f"{op}: needs bool operands, not {' and '.join(mask.dtype.name for mask in masks)}")
    return prim(*masks)


def logical_and(x: Any, y: Any) -> Tensor:
    """True where both `x` and `y` are."""
    return wrap(_logical("logical_and", ew.bitwise_and, x, y))


def logical_or(x: Any, y: Any) -> Tensor:
    """True where `x` or `y` is."""
    return wrap(_logical("logical_or", ew.bitwise_or, x, y))


def logical_xor(x: Any, y: Any) -> Tensor:
    """True where exactly one of `x` and `y` is."""
    return wrap(_logical("logical_xor", ew.bitwise_xor, x, y))


def mod(x: Any, y: Any) -> Tensor:
    """The remainder of `x / y`. It has the sign of `y` for integers, and of `x` for floats."""
    return wrap(operations.remainder(x, y))


def pow(x: Any, y: Any) -> Tensor:
    """`x ** y`, always as floats."""
    return wrap(operations.power(x, y))


def atan2(y: Any, x: Any) -> Tensor:
    """The angle of the point (x, y), from -pi to pi."""
    return wrap(binary(ew.atan2, y, x))


def logaddexp(x: Any, y: Any) -> Tensor:
    """`log(exp(x) + exp(y))`, without overflow."""
    return wrap(binary(arithmetic.logaddexp, x, y))


def equal(x: Any, y: Any) -> Tensor:
    """`x == y`."""
    return wrap(compare(ew.equal, x, y))


def not_equal(x: Any, y: Any) -> Tensor:
    """`x != y`."""
    return wrap(compare(ew.not_equal, x, y))


def less(x: Any, y: Any) -> Tensor:
    """`x < y`."""
    return wrap(compare(ew.less, x, y))


def less_equal(x: Any, y: Any) -> Tensor:
    """`x <= y`."""
    return wrap(compare(ew.less_equal, x, y))


def greater(x: Any, y: Any) -> Tensor:
    """`x > y`."""
    return wrap(compare(ew.less, y, x))


def greater_equal(x: Any, y: Any) -> Tensor:
    """`x >= y`."""
    return wrap(compare(ew.less_equal, y, x))


def neg(x: Any) -> Tensor:
    """The negation of `x`."""
    return wrap(unary(ew.neg, x))


def abs(x: Any) -> Tensor:
    """The magnitude of `x`."""
    return wrap(unary(operations.absolute, x))


def square(x: Any) -> Tensor:
    """`x` times itself."""
    return wrap(unary(arithmetic.square, x))


def sqrt(x: Any) -> Tensor:
    """The square root of `x`."""
    return wrap(unary(ew.sqrt, x))


def exp(x: Any) -> Tensor:
    """e to the power `x`."""
    return wrap(unary(ew.exp, x))


def expm1(x: Any) -> Tensor:
    """`exp(x) - 1`, accurate near 0."""
    return wrap(unary(ew.expm1, x))


def log(x: Any) -> Tensor:
    """The natural logarithm of `x`."""
    return wrap(unary(ew.log, x))


def log1p(x: Any) -> Tensor:
    """`log(1 + x)`, accurate near 0."""
    return wrap(unary(ew.log1p, x))


def logical_not(x: Any) -> Tensor:
    """True where `x` is false."""
    return wrap(_logical("logical_not", ew.bitwise_not, x))


def sin(x: Any) -> Tensor:
    """The sine of `x`, given in radians."""
    return wrap(unary(ew.sin, x))


def asin(x: Any) -> Tensor:
    """The inverse sine of `x`, in radians."""
    return wrap(unary(ew.asin, x))


def sinh(x: Any) -> Tensor:
    """The hyperbolic sine of `x`."""
    return wrap(unary(ew.sinh, x))


def asinh(x: Any) -> Tensor:
    """The inverse hyperbolic sine of `x`."""
    return wrap(unary(ew.asinh, x))


def cos(x: Any) -> Tensor:
    """The cosine of `x`, given in radians."""
    return wrap(unary(ew.cos, x))


def acos(x: Any) -> Tensor:
    """The inverse cosine of `x`, in radians."""
    return wrap(unary(ew.acos, x))


def cosh(x: Any) -> Tensor:
    """The hyperbolic cosine of `x`."""
    return wrap(unary(ew.cosh, x))


def acosh(x: Any) -> Tensor:
    """The inverse hyperbolic cosine of `x`."""
    return wrap(unary(ew.acosh, x))


def tan(x: Any) -> Tensor:
    """The tangent of `x`, given in radians."""
    return wrap(unary(ew.tan, x))


def atan(x: Any) -> Tensor:
    """The inverse tangent of `x`, in radians."""
    return wrap(unary(ew.atan, x))


def tanh(x: Any) -> Tensor:
    """The hyperbolic tangent of `x`."""
    return wrap(unary(ew.tanh, x))


def atanh(x: Any) -> Tensor:
    """The inverse hyperbolic tangent of `x`."""
    return wrap(unary(ew.atanh, x))


def floor(x: Any) -> Tensor:
    """`x` rounded down."""
    return wrap(operations.rounded(ew.floor, x))


def ceil(x: Any) -> Tensor:
    """`x` rounded up."""
    return wrap(operations.rounded(ew.ceil, x))


def round(x: Any) -> Tensor:
    """The whole number nearest to `x`. Halves go away from zero."""
    return wrap(operations.rounded(ew.round_half_away, x))


def clip(x: Any, lower: Any = None, upper: Any = None) -> Tensor:
    """`x` held between `lower` and `upper`, one of which may be left out."""
    if lower is None and upper is None:
        raise ArgumentError("clip: give `lower`, `upper` or both")
    if lower is None or upper is None:
        return maximum(x, lower) if upper is None else minimum(x, upper)
    return wrap(arithmetic.clip(*promote(x, lower, upper, accepts=arithmetic.clip.accepts)))


def _elwise(*args: Any, mode: Any) -> Tensor:
    """The operation that a member of `Elemwise.Mode`, or its name, stands for."""
    return wrap(modes.compute(mode, args))
