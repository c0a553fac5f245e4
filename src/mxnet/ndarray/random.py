"""Random arrays. Parameters are all numbers, or all arrays whose shape leads the result's."""

from typing import Any

from tensorkiln.mxnet_ops import lookup

from ..context import Context
from .dispatch import ArrayFunction, call
from .ndarray import NDArray

__all__ = [
    "exponential",
    "exponential_like",
    "gamma",
    "gamma_like",
    "generalized_negative_binomial",
    "generalized_negative_binomial_like",
    "multinomial",
    "negative_binomial",
    "negative_binomial_like",
    "normal",
    "normal_like",
    "poisson",
    "poisson_like",
    "randint",
    "randn",
    "shuffle",
    "uniform",
    "uniform_like",
]

exponential_like = ArrayFunction("_random_exponential_like", NDArray)
gamma_like = ArrayFunction("_random_gamma_like", NDArray)
generalized_negative_binomial_like = ArrayFunction("_random_generalized_negative_binomial_like", NDArray)
negative_binomial_like = ArrayFunction("_random_negative_binomial_like", NDArray)
normal_like = ArrayFunction("_random_normal_like", NDArray)
poisson_like = ArrayFunction("_random_poisson_like", NDArray)
uniform_like = ArrayFunction("_random_uniform_like", NDArray)


def _draw(
    name: str, parameters: tuple[Any, ...], shape: Any, dtype: Any, ctx: Any, out: Any, others: Any
) -> Any:
    arrays = [isinstance(parameter, NDArray) for parameter in parameters]
    if any(arrays) != all(arrays):
        raise ValueError(f"{name}: the parameters must be all numbers or all NDArrays")
    options = {"shape": shape, "dtype": dtype, "ctx": ctx, "out": out, **others}
    return call(NDArray, lookup(f"_{'sample' if arrays[0] else 'random'}_{name}"), parameters, options)


def uniform(
    low: Any = 0,
    high: Any = 1,
    shape: Any = None,
    dtype: Any = None,
    ctx: Context | None = None,
    out: Any = None,
    **kwargs: Any,
) -> Any:
    """Uniform from `low` up to `high`."""
    return _draw("uniform", (low, high), shape, dtype, ctx, out, kwargs)


def normal(
    loc: Any = 0,
    scale: Any = 1,
    shape: Any = None,
    dtype: Any = None,
    ctx: Context | None = None,
    out: Any = None,
    **kwargs: Any,
) -> Any:
    """Normal with mean `loc` and standard deviation `scale`."""
    return _draw("normal", (loc, scale), shape, dtype, ctx, out, kwargs)


def gamma(
    alpha: Any = 1,
    beta: Any = 1,
    shape: Any = None,
    dtype: Any = None,
    ctx: Context | None = None,
    out: Any = None,
    **kwargs: Any,
) -> Any:
    """Gamma with shape `alpha` and scale `beta`."""
    return _draw("gamma", (alpha, beta), shape, dtype, ctx, out, kwargs)


def exponential(
    scale: Any = 1,
    shape: Any = None,
    dtype: Any = None,
    ctx: Context | None = None,
    out: Any = None,
    **kwargs: Any,
) -> Any:
    """Exponential with mean `scale`."""
    return _draw("exponential", (1.0 / scale,), shape, dtype, ctx, out, kwargs)


def poisson(
    lam: Any = 1,
    shape: Any = None,
    dtype: Any = None,
    ctx: Context | None = None,
    out: Any = None,
    **kwargs: Any,
) -> Any:
    """Poisson counts with mean `lam`, as floats."""
    return _draw("poisson", (lam,), shape, dtype, ctx, out, kwargs)


def negative_binomial(
    k: Any = 1,
    p: Any = 1,
    shape: Any = None,
    dtype: Any = None,
    ctx: Context | None = None,
    out: Any = None,
    **kwargs: Any,
) -> Any:
    """The failures before success number `k`, where a success has probability `p`."""
    return _draw("negative_binomial", (k, p), shape, dtype, ctx, out, kwargs)


def generalized_negative_binomial(
    mu: Any = 1,
    alpha: Any = 1,
    shape: Any = None,
    dtype: Any = None,
    ctx: Context | None = None,
    out: Any = None,
    **kwargs: Any,
) -> Any:
    """Counts with mean `mu` and variance `mu + alpha * mu ** 2`."""
    return _draw("generalized_negative_binomial", (mu, alpha), shape, dtype, ctx, out, kwargs)


def randint(
    low: int,
    high: int,
    shape: Any = None,
    dtype: Any = None,
    ctx: Context | None = None,
    out: Any = None,
    **kwargs: Any,
) -> Any:
    """Integers from `low` up to, but without, `high`."""
    return _draw("randint", (low, high), shape, dtype, ctx, out, kwargs)


def randn(*shape: int, **kwargs: Any) -> Any:
    """`normal`, with the shape as separate arguments."""
    return normal(shape=shape or None, **kwargs)


def multinomial(
    data: NDArray,
    shape: Any = None,
    get_prob: bool = False,
    out: Any = None,
    dtype: Any = "int32",
    **kwargs: Any,
) -> Any:
    """Classes drawn by the probabilities along the last axis; with `get_prob`, their log-likelihoods too."""
    return data._apply("_sample_multinomial", shape=shape, get_prob=get_prob, out=out, dtype=dtype, **kwargs)


def shuffle(data: NDArray, **kwargs: Any) -> Any:
    """The entries of the first axis in a random order."""
    return data._apply("_shuffle", **kwargs)
