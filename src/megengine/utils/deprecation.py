"""Warnings about names and defaults that are going away."""

import functools
import importlib
import warnings
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def deprecated_func(version: str, origin: str, name: str, tbd: bool) -> Callable[..., Any]:
    """A function that calls `name` of the module `origin`, and if `tbd` warns that it has moved there."""

    def forward(*args: Any, **kwargs: Any) -> Any:
        if tbd:
            message = f"{name} is deprecated since version {version}; use {origin}.{name}"
            warnings.warn(message, DeprecationWarning, stacklevel=2)
        return getattr(importlib.import_module(origin), name)(*args, **kwargs)

    return forward


def deprecated_kwargs_default(
    version: str, kwargs_name: str, kwargs_pos: int
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """A decorator that warns of calls which leave out an argument. `kwargs_pos` counts from 1."""

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        @functools.wraps(function)
        def wrapper(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            if len(args) < kwargs_pos and kwargs_name not in kwargs:
                message = f"the default of {kwargs_name} changes in version {version}; pass it by keyword"
                warnings.warn(message, PendingDeprecationWarning, stacklevel=2)
            return function(*args, **kwargs)

        return wrapper

    return decorate
