"""NumPy's own functions on our arrays: `numpy.exp(x)` is `mx.np.exp(x)`, and has its gradient."""

import functools
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..ndarray.ndarray import NDArray

_MODULES = {"numpy": "mxnet.numpy", "numpy.linalg": "mxnet.numpy.linalg"}
_WRITERS = np.copyto, np.put, np.place, np.putmask, np.put_along_axis, np.fill_diagonal
_signature = functools.cache(inspect.signature)


def _on_host(x: Any) -> Any:
    if type(x) in (list, tuple):
        return type(x)(map(_on_host, x))
    return x.asnumpy() if isinstance(x, NDArray) else x


def _has_host_array(x: Any) -> bool:
    return any(map(_has_host_array, x)) if type(x) in (list, tuple) else isinstance(x, np.ndarray)


def _accepts(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    try:
        _signature(function).bind(*args, **kwargs)
    except TypeError:
        return False
    return not isinstance(kwargs.get("out"), np.ndarray)


def dispatch(
    function: Callable[..., Any], module: str | None, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Our function of the same name if it takes these arguments, and otherwise NumPy's, on copies."""
    ours = vars(sys.modules[_MODULES[module]]).get(function.__name__) if module in _MODULES else None
    # Libraries such as Matplotlib mix in arrays of their own, of any dtype, and expect NumPy's back.
    mixed = not isinstance(function, np.ufunc) and _has_host_array(args)
    if ours is not None and not mixed and _accepts(ours, args, kwargs):
        return ours(*args, **kwargs)
    target = kwargs.get("out", args[0] if function in _WRITERS or function.__name__ == "at" else None)
    if any(isinstance(x, NDArray) for x in (target if type(target) is tuple else (target,))):
        raise TypeError(f"NumPy's {function.__name__} cannot write into an mx.np array; use x.asnumpy()")
    return function(*_on_host(args), **{key: _on_host(x) for key, x in kwargs.items()})
