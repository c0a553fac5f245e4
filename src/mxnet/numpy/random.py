"""Random arrays. Parameters broadcast against `size`, and get gradients where the draw is smooth."""

import math
from typing import Any

import numpy as np

from ..context import Context
from ..random import seed as seed
from . import _elementwise as _e
from ._calls import NUMBERS, apply, operand
from ._creation import arange, zeros
from .linalg import cholesky


def _blank(size: Any, ctx: Context | None, *parameters: Any) -> Any:
    """Zeros in the shape of the draw."""
    found = zeros(() if size is None else size, ctx=ctx)
    for parameter in parameters:
        if not isinstance(parameter, NUMBERS):
            found = found + apply("_npi_full_like", parameter, fill_value=0, dtype="float32")
    return found


def _standard(kind: str, size: Any, ctx: Context | None, *parameters: Any) -> Any:
    return apply(f"_random_{kind}_like", _blank(size, ctx, *parameters))


def _deliver(found: Any, dtype: Any, out: Any) -> Any:
    return apply("_npi_cast", found, dtype=dtype or "float32", out=out)


def _draw(name: str, size: Any, dtype: Any, ctx: Context | None, out: Any, **parameters: Any) -> Any:
    arrays = [x for x in parameters.values() if not isinstance(x, NUMBERS)]
    numbers = {key: x if isinstance(x, NUMBERS) else None for key, x in parameters.items()}
    size = out.shape if size is None and out is not None else size
    return apply(
        name,
        *arrays,
        size=(size,) if isinstance(size, NUMBERS) else size,
        dtype=dtype,
        ctx=ctx,
        out=out,
        **numbers,
    )


def _positive(name: str, x: Any) -> Any:
    if isinstance(x, NUMBERS) and x < 0:
        raise ValueError(f"{name} must not be negative, but is {x}")
    return x


def uniform(
    low: Any = 0.0,
    high: Any = 1.0,
    size: Any = None,
    dtype: Any = None,
    ctx: Context | None = None,
    out: Any = None,
) -> Any:
    return _draw("_npi_uniform", size, dtype, ctx, out, low=low, high=high)


def normal(
    loc: Any = 0.0,
    scale: Any = 1.0,
    size: Any = None,
    dtype: Any = None,
    ctx: Context | None = None,
    out: Any = None,
) -> Any:
    return _draw("_npi_normal", size, dtype, ctx, out, loc=loc, scale=_positive("scale", scale))


def lognormal(
    mean: Any = 0.0,
    sigma: Any = 1.0,
    size: Any = None,
    dtype: Any = None,
    ctx: Context | None = None,
    out: Any = None,
) -> Any:
    return _e.exp(normal(mean, sigma, size, dtype, ctx), out)


def rand(*size: int, **kwargs: Any) -> Any:
    return uniform(size=size, **kwargs)


def randn(*size: int, **kwargs: Any) -> Any:
    return normal(size=size, **kwargs)


def randint(
    low: int,
    high: int | None = None,
    size: Any = None,
    dtype: Any = None,
    ctx: Context | None = None,
    out: Any = None,
) -> Any:
    low, high = (0, low) if high is None else (low, high)
    shape = () if size is None and out is None else size
    return apply(
        "_npi_random_randint", low=low, high=high, shape=shape, dtype=dtype or "int64", ctx=ctx, out=out
    )


def exponential(scale: Any = 1.0, size: Any = None, ctx: Context | None = None, out: Any = None) -> Any:
    return _deliver(_standard("exponential", size, ctx, scale) * _positive("scale", scale), None, out)


def gumbel(
    loc: Any = 0.0, scale: Any = 1.0, size: Any = None, ctx: Context | None = None, out: Any = None
) -> Any:
    return _deliver(loc - _e.log(_standard("exponential", size, ctx, loc, scale)) * scale, None, out)


def logistic(
    loc: Any = 0.0, scale: Any = 1.0, size: Any = None, ctx: Context | None = None, out: Any = None
) -> Any:
    chance = _standard("uniform", size, ctx, loc, scale)
    return _deliver(_e.log(chance / (1 - chance)) * scale + loc, None, out)


def rayleigh(scale: Any = 1.0, size: Any = None, ctx: Context | None = None, out: Any = None) -> Any:
    return _deliver(_e.sqrt(_standard("exponential", size, ctx, scale)) * scale * math.sqrt(2), None, out)


def weibull(a: Any, size: Any = None, ctx: Context | None = None, out: Any = None) -> Any:
    return _deliver(_standard("exponential", size, ctx, a) ** (1 / _positive("a", a)), None, out)


def pareto(a: Any, size: Any = None, ctx: Context | None = None, out: Any = None) -> Any:
    return _deliver(_e.expm1(_standard("exponential", size, ctx, a) / _positive("a", a)), None, out)


def power(a: Any, size: Any = None) -> Any:
    return _standard("uniform", size, None, a) ** (1 / _positive("a", a))


def gamma(
    shape: Any,
    scale: Any = 1.0,
    size: Any = None,
    dtype: Any = None,
    ctx: Context | None = None,
    out: Any = None,
) -> Any:
    blank = _blank(size, ctx, shape, scale)
    return _deliver(apply("_sample_gamma", blank + shape, blank + 1) * scale, dtype, out)


def chisquare(df: Any, size: Any = None, dtype: Any = None, ctx: Context | None = None) -> Any:
    return gamma(df / 2, 2.0, size, dtype, ctx)


def beta(a: Any, b: Any, size: Any = None, dtype: Any = None, ctx: Context | None = None) -> Any:
    blank = _blank(size, ctx, a, b)
    first = gamma(blank + a)
    return _deliver(first / (first + gamma(blank + b)), dtype, None)


def multivariate_normal(mean: Any, cov: Any, size: Any = None) -> Any:
    mean, cov = operand(mean), operand(cov)
    shape = (
        *np.atleast_1d(() if size is None else size),
        *np.broadcast_shapes(mean.shape, cov.shape[:-1]),
        1,
    )
    return mean + (cholesky(cov) @ normal(size=shape)).squeeze(-1)


def _categories(chances: Any, count: int) -> Any:
    return apply("_sample_multinomial", chances, shape=(count,), dtype="int64")


def multinomial(n: int, pvals: Any, size: Any = None) -> Any:
    """How often each outcome came up in `n` trials."""
    chances, shape = operand(pvals), zeros(() if size is None else size).shape
    draws = _categories(chances, n * math.prod(shape)).reshape(*shape, n, 1)
    return (draws == arange(len(chances), dtype="int64")).sum(axis=-2)


def choice(
    a: Any, size: Any = None, replace: bool = True, p: Any = None, ctx: Context | None = None, out: Any = None
) -> Any:
    pool = arange(a, dtype="int64", ctx=ctx) if isinstance(a, NUMBERS) else operand(a)
    shape = zeros(() if size is None else size).shape
    count, chances = math.prod(shape), zeros(len(pool)) + (1 if p is None else operand(p))
    if replace:
        picks = _categories(chances, count)
    elif count > len(pool):
        raise ValueError(f"cannot choose {count} of {len(pool)} without replacement")
    else:  # The first to finish a race of exponential waiting times.
        picks = (exponential(size=len(pool)) / chances).argsort()[:count]
    return pool.take(picks.reshape(shape), 0, out=out)


def shuffle(x: Any) -> None:
    """Shuffle the first axis in place."""
    apply("_shuffle", x, out=x)
