"""Functions that make arrays. The default dtype is float32."""

from typing import Any

import numpy as np

from ..context import Context
from ._calls import NUMBERS, apply, operand
from ._shapes import broadcast_to, meshgrid, stack


def _lengths(shape: Any) -> tuple[int, ...]:
    return tuple(map(int, shape)) if np.iterable(shape) else (int(shape),)


def zeros(shape: Any, dtype: Any = None, order: str = "C", ctx: Context | None = None) -> Any:
    return apply("_npi_zeros", shape=_lengths(shape), dtype=dtype, ctx=ctx)


empty = zeros


def ones(shape: Any, dtype: Any = None, order: str = "C", ctx: Context | None = None) -> Any:
    return apply("_npi_ones", shape=_lengths(shape), dtype=dtype, ctx=ctx)


def full(
    shape: Any,
    fill_value: Any,
    dtype: Any = None,
    order: str = "C",
    ctx: Context | None = None,
    out: Any = None,
) -> Any:
    if isinstance(fill_value, NUMBERS):
        dtype = bool if dtype is None and isinstance(fill_value, bool) else dtype
        return apply("_npi_full", shape=_lengths(shape), value=fill_value + 0, dtype=dtype, ctx=ctx, out=out)
    source = operand(fill_value) if dtype is None else operand(fill_value).astype(dtype)
    return apply("_npi_copyto", broadcast_to(source, _lengths(shape)), ctx=ctx, out=out)


def full_like(
    a: Any, fill_value: Any, dtype: Any = None, order: str = "C", ctx: Context | None = None, out: Any = None
) -> Any:
    return apply("_npi_full_like", a, fill_value=fill_value + 0, dtype=dtype, ctx=ctx, out=out)


def zeros_like(
    a: Any, dtype: Any = None, order: str = "C", ctx: Context | None = None, out: Any = None
) -> Any:
    return full_like(a, 0, dtype, order, ctx, out)


empty_like = zeros_like


def ones_like(
    a: Any, dtype: Any = None, order: str = "C", ctx: Context | None = None, out: Any = None
) -> Any:
    return full_like(a, 1, dtype, order, ctx, out)


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None, ctx: Context | None = None) -> Any:
    return apply("_npi_arange", start=start, stop=stop, step=step, dtype=dtype, ctx=ctx)


def linspace(
    start: float, stop: float, num: int = 50, endpoint: bool = True, retstep: bool = False, dtype: Any = None,
    ctx: Context | None = None,
) -> Any:  # fmt: skip
    found = apply("_npi_linspace", start=start, stop=stop, num=num, endpoint=endpoint, dtype=dtype, ctx=ctx)
    return (found, (stop - start) / (num - endpoint)) if retstep else found


def logspace(
    start: float, stop: float, num: int = 50, endpoint: bool = True, base: float = 10.0, dtype: Any = None,
    ctx: Context | None = None,
) -> Any:  # fmt: skip
    return (base ** linspace(start, stop, num, endpoint, dtype="float64", ctx=ctx)).astype(dtype or "float32")


def eye(N: int, M: int | None = None, k: int = 0, dtype: Any = None, ctx: Context | None = None) -> Any:
    return apply("_npi_eye", N=N, M=M, k=k, dtype=dtype, ctx=ctx)


def identity(n: int, dtype: Any = None, ctx: Context | None = None) -> Any:
    return eye(n, dtype=dtype, ctx=ctx)


def indices(dimensions: Any, dtype: Any = None, ctx: Context | None = None) -> Any:
    return stack(meshgrid(*[arange(n, dtype=dtype or "int32", ctx=ctx) for n in dimensions], indexing="ij"))
