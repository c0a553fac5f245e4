"""The array with NumPy's semantics."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorkiln.core import dtypes
from tensorkiln.mxnet_ops import Operator, lookup
from tensorkiln.ops.host import from_host

from ..context import Context, usable
from ..ndarray.dispatch import call
from ..ndarray.ndarray import NDArray
from ._methods import NumpyMethods
from ._protocols import dispatch


def _in_place(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def method(self: ndarray, other: Any) -> Any:
        found = function(self, other)
        if not np.can_cast(found.dtype, self.dtype, "same_kind"):
            raise TypeError(f"a result of dtype {found.dtype} cannot be stored in an array of {self.dtype}")
        return found.copyto(self)

    return method


class ndarray(NumpyMethods, NDArray):  # type: ignore[misc]  # noqa: N801
    """It may have no axes or no elements, arithmetic promotes dtypes, and comparisons give booleans."""

    __slots__ = ()
    __module__ = "mxnet.numpy"
    _scalars = True

    @classmethod
    def _make(cls, name: str, inputs: Sequence[Any], attributes: dict[str, Any]) -> Any:
        return call(cls, lookup(name), inputs, attributes)

    @classmethod
    def _from_host(cls, source: Any, dtype: Any, ctx: Context | None = None) -> ndarray:
        wanted = dtypes.canonical(np.float32 if dtype is None else dtype)
        return cls._wrap(from_host(np.asarray(source, wanted), wanted), usable(ctx))

    def _call(self, op: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return call(ndarray, op, args, kwargs)

    __iadd__, __isub__, __imul__ = _in_place(operator.add), _in_place(operator.sub), _in_place(operator.mul)
    __itruediv__, __imod__ = _in_place(operator.truediv), _in_place(operator.mod)

    @property
    def dtype(self) -> Any:
        return self._dtype

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return dispatch(func, func.__module__, args, kwargs)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method != "__call__":
            return dispatch(getattr(ufunc, method), None, inputs, kwargs)
        if len(kwargs.get("out", ())) == 1:
            (kwargs["out"],) = kwargs["out"]
        return dispatch(ufunc, "numpy", inputs, kwargs)

    def item(self, *args: Any) -> Any:
        return self.asnumpy().item(*args)

    def tolist(self) -> Any:
        return self.asnumpy().tolist()

    def as_nd_ndarray(self) -> Any:
        return self._as(NDArray)

    def as_in_ctx(self, ctx: Context) -> Any:
        return self.as_in_context(ctx)

    def __index__(self) -> int:
        if self.shape or self._dtype not in dtypes.INTEGERS:
            raise TypeError("only an integer array with no axes can serve as an index")
        return int(self)

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec and self.size == 1 else format(str(self), spec)

    def __str__(self) -> str:
        return str(self.asnumpy())

    def __repr__(self) -> str:
        values = self.asnumpy()
        text = np.array2string(values, separator=", ", prefix="array(")
        notes = [f"shape={self.shape}"] * (not self.size and self.ndim > 1)
        notes += [f"dtype={self.dtype}"] * (self.dtype not in (np.float32, np.bool_))
        return f"array({', '.join([text, *notes])})"


def array(object: Any, dtype: Any = None, ctx: Context | None = None) -> ndarray:
    """A copy. The dtype is float32 unless it is given, or the source is an array."""
    if dtype is None and isinstance(object, NDArray | np.ndarray):
        dtype = object.dtype
    return ndarray._from_host(object, dtype, ctx)


def shares_memory(a: ndarray, b: ndarray, max_work: Any = None) -> bool:
    """Whether a write to one could show in the other."""
    first, second = (x._window[0] if x._window else 0 for x in (a, b))
    return a._cell is b._cell and max(first, second) < min(first + a.size, second + b.size)


may_share_memory = shares_memory
