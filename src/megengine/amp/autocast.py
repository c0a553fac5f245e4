"""The switch of mixed precision."""

import contextlib
import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

from numpy.typing import DTypeLike

from tensorkiln.core import dtypes
from tensorkiln.transforms import autocast as engine

from .rules import precision_of

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_DEFAULT = engine.Policy(dtypes.float16, dtypes.float32, precision_of)
# The dtypes that `amp.enabled = True` would cast to.
_chosen = ContextVar("amp dtypes", default=_DEFAULT)


def chosen_policy() -> engine.Policy:
    return engine.current_policy() or _chosen.get()


def choose(enabled: bool, low: DTypeLike, high: DTypeLike) -> None:
    """Set this thread's mode until further notice."""
    _chosen.set(_policy(low, high))
    engine.set_policy(_chosen.get() if enabled else None)


def _policy(low: DTypeLike, high: DTypeLike) -> engine.Policy:
    return engine.Policy(dtypes.canonical(low), dtypes.canonical(high), precision_of)


class autocast:  # noqa: N801
    """Run a block, or a decorated function, in mixed precision.

    Products, convolutions and batch norm give `low_prec_dtype`. Division, powers, exponentials and the
    other norms give `high_prec_dtype`. With `enabled=False`, nothing in the block is cast.
    """

    def __init__(
        self,
        enabled: bool = True,
        low_prec_dtype: DTypeLike = "float16",
        high_prec_dtype: DTypeLike = "float32",
    ) -> None:
        _policy(low_prec_dtype, high_prec_dtype)
        self.enabled, self.low_prec_dtype, self.high_prec_dtype = enabled, low_prec_dtype, high_prec_dtype
        self._entered: list[contextlib.AbstractContextManager[None]] = []

    def _block(self) -> contextlib.AbstractContextManager[None]:
        return engine.autocast(_policy(self.low_prec_dtype, self.high_prec_dtype) if self.enabled else None)

    def __enter__(self) -> None:
        self._entered.append(block := self._block())
        block.__enter__()

    def __exit__(self, *args: Any) -> None:
        self._entered.pop().__exit__(None, None, None)

    def __call__(self, func: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
        @functools.wraps(func)
        def wrapper(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
            with self._block():
                return func(*args, **kwargs)

        return wrapper
