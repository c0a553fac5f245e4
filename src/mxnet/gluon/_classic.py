"""Lets layers that are written with `nd` and `sym` operators serve `mx.np` arrays too."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from ..ndarray import NDArray
from ..symbol import Symbol
from ..util import is_np_array

Method = TypeVar("Method", bound=Callable[..., Any])


def _converted(value: Any, method: str) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(_converted(item, method) for item in value)
    return getattr(value, method)() if isinstance(value, NDArray | Symbol) else value


def classic(method: Method) -> Method:
    """Under `npx.set_np()`, give `method` classic arrays or symbols, and make NumPy ones of its results."""

    @functools.wraps(method)
    def converting(*args: Any, **kwargs: Any) -> Any:
        if not is_np_array():
            return method(*args, **kwargs)
        keywords = {key: _converted(value, "as_nd_ndarray") for key, value in kwargs.items()}
        return _converted(method(*_converted(args, "as_nd_ndarray"), **keywords), "as_np_ndarray")

    return cast(Method, converting)
