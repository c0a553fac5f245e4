"""Random symbols. A distribution's parameters are all numbers, or all symbols."""

from typing import Any

from tensorkiln.mxnet_ops import OPERATORS

from .core import SymbolFunction
from .symbol import Symbol


def _call(name: str, *args: Any, **kwargs: Any) -> Any:
    return SymbolFunction(name, Symbol, name)(*args, **kwargs)


def _draw(
    distribution: str, parameters: dict[str, Any], shape: Any, dtype: Any, kwargs: dict[str, Any]
) -> Any:
    symbolic = [isinstance(value, Symbol) for value in parameters.values()]
    if not any(symbolic):
        return _call(f"_random_{distribution}", **parameters, shape=shape, dtype=dtype, **kwargs)
    if not all(symbolic):
        raise ValueError(f"the parameters of {distribution} must be all numbers or all symbols")
    return _call(f"_sample_{distribution}", *parameters.values(), shape=shape, dtype=dtype, **kwargs)


def uniform(low: Any = 0, high: Any = 1, shape: Any = None, dtype: Any = None, **kwargs: Any) -> Any:
    return _draw("uniform", {"low": low, "high": high}, shape, dtype, kwargs)


def normal(loc: Any = 0, scale: Any = 1, shape: Any = None, dtype: Any = None, **kwargs: Any) -> Any:
    return _draw("normal", {"loc": loc, "scale": scale}, shape, dtype, kwargs)


def randn(*shape: int, **kwargs: Any) -> Any:
    return normal(shape=shape, **kwargs)


def poisson(lam: Any = 1, shape: Any = None, dtype: Any = None, **kwargs: Any) -> Any:
    return _draw("poisson", {"lam": lam}, shape, dtype, kwargs)


def exponential(scale: Any = 1, shape: Any = None, dtype: Any = None, **kwargs: Any) -> Any:
    return _draw("exponential", {"lam": 1.0 / scale}, shape, dtype, kwargs)


def gamma(alpha: Any = 1, beta: Any = 1, shape: Any = None, dtype: Any = None, **kwargs: Any) -> Any:
    return _draw("gamma", {"alpha": alpha, "beta": beta}, shape, dtype, kwargs)


def negative_binomial(k: Any = 1, p: Any = 1, shape: Any = None, dtype: Any = None, **kwargs: Any) -> Any:
    return _draw("negative_binomial", {"k": k, "p": p}, shape, dtype, kwargs)


def generalized_negative_binomial(
    mu: Any = 1, alpha: Any = 1, shape: Any = None, dtype: Any = None, **kwargs: Any
) -> Any:
    return _draw("generalized_negative_binomial", {"mu": mu, "alpha": alpha}, shape, dtype, kwargs)


def randint(low: int, high: int, shape: Any = None, dtype: Any = None, **kwargs: Any) -> Any:
    return _draw("randint", {"low": low, "high": high}, shape, dtype, kwargs)


def multinomial(
    data: Symbol, shape: Any = None, get_prob: bool = True, dtype: Any = "int32", **kwargs: Any
) -> Any:
    """Class numbers, and with `get_prob` their log-probabilities."""
    return _call("_sample_multinomial", data, shape=shape, get_prob=get_prob, dtype=dtype, **kwargs)


def shuffle(data: Symbol, **kwargs: Any) -> Any:
    return _call("_shuffle", data, **kwargs)


def __getattr__(name: str) -> SymbolFunction:
    """The operators that need no wrapper, such as `uniform_like` and `pdf_normal`."""
    if f"_random_{name}" not in OPERATORS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return SymbolFunction(f"_random_{name}", Symbol)
