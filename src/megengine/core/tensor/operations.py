"""MegEngine's conventions for the operations that are both tensor methods and functions.

Each function takes tensors or plain data, and returns an engine value.
"""

from typing import Any, TypeAlias

from tensorkiln.core import dtypes
from tensorkiln.core.dtypes import float32
from tensorkiln.core.errors import ArgumentError, ShapeError
from tensorkiln.core.values import Handle, Value, scalar
from tensorkiln.ops import products, rearrange, reductions
from tensorkiln.ops.arithmetic import constant_power
from tensorkiln.ops.encoded import dequantize, encoding_of
from tensorkiln.prims import elementwise
from tensorkiln.prims.broadcast import Sum, broadcast_to
from tensorkiln.prims.elementwise import less, neg, where
from tensorkiln.prims.pointwise import Elementwise, Fused, cast, fused
from tensorkiln.prims.reduce import Mean, Prod
from tensorkiln.prims.shape import reshape
from tensorkiln.transforms.autocast import autocast, current_policy, lowered, raised

from .arguments import as_axes, as_int, as_ints, as_shape
from .promotion import as_value, promote

Formula: TypeAlias = Elementwise | Fused


def unary(prim: Formula, x: Any) -> Value:
    """`prim(x)`, in float32 if it does not take the dtype of `x`."""
    value = x.value if isinstance(x, Handle) else as_value(x)
    return prim(value if value.dtype in prim.accepts or float32 not in prim.accepts else cast(value, float32))


def binary(prim: Formula, x: Any, y: Any) -> Value:
    """`prim(x, y)` after promotion."""
    # Small float32 operations are common enough for promotion to show in their time.
    if isinstance(x, Handle) and x.value.dtype is float32:
        if isinstance(y, Handle):
            if y.value.dtype is float32:
                return prim(x.value, y.value)
        elif type(y) is float or type(y) is int:
            return prim(x.value, scalar(y, float32))
    elif (type(x) is float or type(x) is int) and isinstance(y, Handle) and y.value.dtype is float32:
        return prim(scalar(x, float32), y.value)
    return prim(*promote(x, y, accepts=prim.accepts))


def compare(prim: Formula, x: Any, y: Any) -> Value:
    """Like `binary`, but a Python integer does not wrap around to fit the tensor's dtype."""
    number, other = (x, y) if type(x) is int else (y, x)
    if type(number) is int and isinstance(other, Handle):
        dtype = other.value.dtype
        if dtype in dtypes.INTEGERS and not dtypes.lowest(dtype) <= number <= dtypes.highest(dtype):
            wide = cast(other.value, dtypes.int64)
            number = max(-(1 << 62), min(number, 1 << 62))
            return prim(wide, number) if other is x else prim(number, wide)
    return binary(prim, x, y)


@fused(lambda g, x: where(less(0, x), g, neg(g)), accepts=dtypes.NUMBERS)
def absolute(x: Value) -> Value:
    """MegEngine's slope at 0 is -1."""
    return elementwise.absolute(x)


def rounded(prim: Formula, x: Any) -> Value:
    """A rounding `prim`, which leaves integers as they are."""
    value = as_value(x)
    return prim(value) if value.dtype in dtypes.FLOATS else value


def remainder(x: Any, y: Any) -> Value:
    """It has the sign of the divisor for integers, and that of the dividend for floats."""
    a, b = promote(x, y, accepts=dtypes.NUMBERS)
    return (elementwise.fmod if a.dtype in dtypes.FLOATS else elementwise.mod)(a, b)


def power(x: Any, y: Any) -> Value:
    """Always a float."""
    if type(y) is int or type(y) is float:
        return constant_power(raised(as_float(x)), y)
    return binary(elementwise.power, x, y)


def as_float(x: Any) -> Value:
    """The value of `x`, as float32 unless it is a float already."""
    value = as_value(x)
    return value if value.dtype in dtypes.FLOATS else cast(value, float32)


def matmul(
    a: Any, b: Any, transpose_a: bool = False, transpose_b: bool = False, compute_mode: Any = "default"
) -> Value:
    if compute_mode != "default" and str(getattr(compute_mode, "name", compute_mode)).lower() not in (
        "default",
        "float32",
    ):
        raise ArgumentError(f"matmul: compute_mode must be 'default' or 'float32', not {compute_mode!r}")
    if isinstance(a, Handle) and isinstance(b, Handle) and a.value.dtype is b.value.dtype is float32:
        x, y = a.value, b.value
    elif current_policy() is not None and not (encoding_of(as_value(a)) or encoding_of(as_value(b))):
        x, y = lowered(as_float(a)), lowered(as_float(b))
    else:
        x, y = promote(a, b, accepts=dtypes.NUMBERS)
        if x.dtype in dtypes.INTEGERS and not (encoding_of(x) or encoding_of(y)):
            x, y = cast(x, dtypes.int32), cast(y, dtypes.int32)
    if len(x.shape) == len(y.shape) == 1 and current_policy() is not None:
        with autocast(None):  # This is `dot`, which mixed precision leaves alone.
            return matmul(a, b, transpose_a, transpose_b)
    return products.matmul(x, y, bool(transpose_a), bool(transpose_b))


def reduce(op: str, reducer: reductions.Reducer, x: Value, axis: Any, keepdims: bool) -> Value:
    """A reduction. Averages are float32, sums and products of booleans int32."""
    if x.dtype is not float32:
        if reducer is Mean or reducer is reductions.Variance:
            x = cast(dequantize(x), float32)
        elif x.dtype == dtypes.bool_ and (reducer is Sum or reducer is Prod):
            x = cast(x, dtypes.int32)
    axes = as_axes(axis)
    return reductions.reduce(op, reducer, x, None if not x.shape and axes in (0, -1) else axes, keepdims)


def transpose(x: Value, pattern: Any) -> Value:
    """`pattern` lists the axes in their new order. "x" inserts one; see `dimshuffle`."""
    if isinstance(pattern, tuple | list) and str in map(type, pattern):
        return dimshuffle(x, as_ints([-1 if type(axis) is str and axis == "x" else axis for axis in pattern]))
    order = as_ints(pattern)
    return rearrange.permuter(len(order), order)(x) if len(order) == len(x.shape) else dimshuffle(x, order)


def dimshuffle(x: Value, pattern: tuple[int, ...]) -> Value:
    """Like `transpose`, where -1 inserts an axis, and axes of length 1 may be left out."""
    order = [axis for axis in pattern if axis != -1]
    unnamed = [axis for axis in range(x.ndim) if axis not in order]
    if any(x.shape[axis] != 1 for axis in unnamed) or len(order) + len(unnamed) != x.ndim:
        raise ShapeError(f"transpose: {pattern} is not an order of the axes of shape {x.shape}")
    moved = rearrange.permuter(x.ndim, (*unnamed, *order))(x)
    return reshape(moved, tuple(1 if axis == -1 else x.shape[axis] for axis in pattern))


def flatten(x: Value, start_axis: Any, end_axis: Any) -> Value:
    """Starting just past the last axis merges no axes, which gives one of length 1."""
    start, end = as_int(start_axis), as_int(end_axis)
    return reshape(x, (*x.shape, 1)) if start == x.ndim and end == -1 else rearrange.flatten(x, start, end)


def broadcast(x: Value, shape: Any) -> Value:
    """A length of None keeps that of `x`."""
    if isinstance(shape, tuple | list):
        backwards = enumerate(shape, -len(shape))
        shape = [x.shape[back] if n is None and -back <= x.ndim else n for back, n in backwards]
    return broadcast_to(x, as_shape(shape))
