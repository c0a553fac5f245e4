"""Functions that reduce, order or multiply along axes."""

from typing import Any

from ._calls import NUMBERS, apply, operand


def sum(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False, initial: Any = None
) -> Any:
    return apply("_np_sum", a, axis=axis, dtype=dtype, out=out, keepdims=keepdims, initial=initial)


def prod(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False, initial: Any = None
) -> Any:
    return apply("_np_prod", a, axis=axis, dtype=dtype, out=out, keepdims=keepdims, initial=initial)


def mean(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    return apply("_npi_mean", a, axis=axis, dtype=dtype, out=out, keepdims=keepdims)


def var(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, ddof: int = 0, keepdims: bool = False
) -> Any:
    return apply("_npi_var", a, axis=axis, dtype=dtype, out=out, ddof=ddof, keepdims=keepdims)


def std(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, ddof: int = 0, keepdims: bool = False
) -> Any:
    return apply("_npi_std", a, axis=axis, dtype=dtype, out=out, ddof=ddof, keepdims=keepdims)


def max(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    return apply("_np_max", a, axis=axis, out=out, keepdims=keepdims)


def min(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    return apply("_np_min", a, axis=axis, out=out, keepdims=keepdims)


def all(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    return apply("_np_all", a, axis=axis, out=out, keepdims=keepdims)


def any(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    return apply("_np_any", a, axis=axis, out=out, keepdims=keepdims)


amax, amin, product, sometrue, alltrue = max, min, prod, any, all


def argmax(a: Any, axis: int | None = None, out: Any = None) -> Any:
    return apply("_npi_argmax", a, axis=axis, out=out)


def argmin(a: Any, axis: int | None = None, out: Any = None) -> Any:
    return apply("_npi_argmin", a, axis=axis, out=out)


def average(a: Any, axis: Any = None, weights: Any = None, returned: bool = False, out: Any = None) -> Any:
    a = operand(a)
    weights = apply("_npi_full_like", a, fill_value=1) if weights is None else operand(weights)
    if isinstance(axis, int) and getattr(weights, "ndim", 0) == 1 and a.ndim > 1:
        weights = weights.reshape((-1,) + (1,) * (a.ndim - 1 - axis % a.ndim)) + a * 0
    total = sum(weights, axis)
    found = apply("_npi_true_divide", sum(a * weights, axis), total, out=out)
    return (found, total) if returned else found


def cumsum(a: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any:
    return apply("_np_cumsum", a, axis=axis, dtype=dtype, out=out)


def diff(a: Any, n: int = 1, axis: int = -1) -> Any:
    return apply("_npi_diff", a, n=n, axis=axis)


def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    steps = diff(operand(ary).reshape(-1))
    ends = [x if x is None else operand(x).reshape(-1).astype(steps.dtype) for x in (to_begin, to_end)]
    return apply("_npi_concatenate", *[x for x in (ends[0], steps, ends[1]) if x is not None], axis=0)


def sort(a: Any, axis: int | None = -1, kind: str | None = None) -> Any:
    """Every `kind` is stable."""
    return apply("_npi_sort", a, axis=axis)


def argsort(a: Any, axis: int | None = -1, kind: str | None = None) -> Any:
    """Every `kind` is stable."""
    return apply("_npi_argsort", a, axis=axis, dtype="int64")


def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, out: Any = None) -> Any:
    return apply("_np_trace", a, offset=offset, axis1=axis1, axis2=axis2, out=out)


def dot(a: Any, b: Any, out: Any = None) -> Any:
    return apply("_np_dot", a, b, out=out)


def matmul(a: Any, b: Any, out: Any = None) -> Any:
    return apply("_npi_matmul", a, b, out=out)


def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    if isinstance(axes, NUMBERS):
        return apply("_npi_tensordot_int_axes", a, b, axes=axes)
    left, right = ((part,) if isinstance(part, NUMBERS) else tuple(part) for part in axes)
    return apply("_npi_tensordot", a, b, a_axes_summed=left, b_axes_summed=right)


def inner(a: Any, b: Any) -> Any:
    return tensordot(a, b, (-1, -1))


def outer(a: Any, b: Any) -> Any:
    return tensordot(operand(a).reshape(-1), operand(b).reshape(-1), 0)


def vdot(a: Any, b: Any) -> Any:
    return tensordot(operand(a).reshape(-1), operand(b).reshape(-1), 1)


def einsum(subscripts: str, *operands: Any, out: Any = None, optimize: Any = False) -> Any:
    return apply("_npi_einsum", *operands, subscripts=subscripts, out=out)
