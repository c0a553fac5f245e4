"""Functions that file formats have an operator for, and that an exporter may therefore take in one piece."""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

# While set, it is called instead, with the plain function and then that function's arguments.
interceptor: ContextVar[Callable[..., Any] | None] = ContextVar("interceptor", default=None)


def exported_whole(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    @functools.wraps(function)
    def call(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        intercept = interceptor.get()
        result: _Result = (
            function(*args, **kwargs) if intercept is None else intercept(function, *args, **kwargs)
        )
        return result

    return call
