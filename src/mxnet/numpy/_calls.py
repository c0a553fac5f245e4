"""Applying an operator to NumPy-style arrays or symbols, so that one set of functions serves both."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

from tensorkiln.mxnet_ops import lookup
from tensorkiln.mxnet_ops.numpy_arithmetic import REVERSIBLE

from ..operator_calls import OperatorMethods

NUMBERS: Any = float, int, np.generic
_MIRRORED = {
    "less": "greater",
    "greater": "less",
    "less_equal": "greater_equal",
    "greater_equal": "less_equal",
}

# The class whose `_make` runs operators that have no inputs. `mx.sym.np` sets it; the default is `ndarray`.
maker: ContextVar[Any] = ContextVar("maker", default=None)


def _array_class() -> Any:
    from .multiarray import ndarray

    return ndarray


def operand(x: Any) -> Any:
    """An array or a symbol as it is, and anything else as an array."""
    if isinstance(x, OperatorMethods):
        return x
    return _array_class()._from_host(x, getattr(x, "dtype", None))


def apply(name: str, *inputs: Any, **attributes: Any) -> Any:
    """The operator `name`, on arrays or on symbols."""
    if not inputs:
        return (maker.get() or _array_class())._make(name, (), attributes)
    operands = list(map(operand, inputs))
    return type(operands[0].as_np_ndarray())._make(name, operands, attributes)


def listed(found: Any) -> list[Any]:
    """The outputs of an operator that may have one or several."""
    return found if isinstance(found, list) else list(found) if hasattr(found, "list_outputs") else [found]


def unary(name: str) -> Callable[..., Any]:
    def function(x: Any, out: Any = None) -> Any:
        return getattr(np, name)(x) if isinstance(x, NUMBERS) else apply(f"_npi_{name}", x, out=out)

    function.__name__, function.__doc__ = name, f"NumPy's `{name}`."
    return function


def binary(name: str) -> Callable[..., Any]:
    lookup(f"_npi_{name}")
    number_first = f"r{name}" if name in REVERSIBLE else _MIRRORED.get(name, name)

    def function(x1: Any, x2: Any, out: Any = None) -> Any:
        if isinstance(x2, NUMBERS):
            if isinstance(x1, NUMBERS):
                return getattr(np, name)(x1, x2)
            word, array, number = name, x1, x2
        elif isinstance(x1, NUMBERS):
            word, array, number = number_first, x2, x1
        else:
            return apply(f"_npi_{name}", x1, x2, out=out)
        whole = not isinstance(number, float | np.floating)
        return apply(
            f"_npi_{word}_scalar",
            array,
            scalar=int(number) if whole else float(number),
            is_int=whole,
            out=out,
        )

    function.__name__, function.__doc__ = name, f"NumPy's `{name}`."
    return function
