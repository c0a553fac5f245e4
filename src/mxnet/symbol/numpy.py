"""`mx.np` for symbols, which a hybridized block sees as `F.np`. The functions are those of `mx.np`."""

import functools
import inspect
from collections.abc import Sequence
from typing import Any

from tensorkiln.mxnet_ops import lookup

from .. import numpy as arrays
from ..numpy._calls import apply, maker
from ..numpy._methods import NumpyMethods
from .core import compose
from .symbol import Symbol


class _Symbol(NumpyMethods, Symbol):  # type: ignore[misc]
    """A symbol with NumPy's semantics."""

    __iadd__, __isub__ = NumpyMethods.__add__, NumpyMethods.__sub__
    __imul__, __itruediv__ = NumpyMethods.__mul__, NumpyMethods.__truediv__

    @classmethod
    def _make(cls, name: str, inputs: Sequence[Any], attributes: dict[str, Any]) -> Any:
        # An operator keeps its NumPy name, which says that a length of 0 is meant as it stands.
        op = lookup(name)
        return compose(
            cls, name if name.startswith("_npi_") else op.name, op, name.split("_", 2)[-1], inputs, attributes
        )

    def as_nd_ndarray(self) -> Symbol:
        return Symbol(self.handle)

    def __iter__(self) -> Any:
        return (type(self)([entry]) for entry in self.handle)

    def __getitem__(self, key: Any) -> Any:
        """One of several outputs; or of a single output, integers, slices, None and an Ellipsis."""
        if len(self.handle) != 1 or isinstance(key, str):
            return super().__getitem__(key)
        items = key if isinstance(key, tuple) else (key,)
        gap = next((at for at, item in enumerate(items) if item is ...), len(items))
        found, axis = self, 0
        for item in items[:gap]:
            found, axis = _index_axis(found, axis, item), axis + (item is None or isinstance(item, slice))
        axis = -1
        for item in items[:gap:-1]:
            found, axis = _index_axis(found, axis, item), axis - (item is None or isinstance(item, slice))
        return found


def _index_axis(x: Any, axis: int, item: Any) -> Any:
    if item is None:
        return arrays.expand_dims(x, axis)
    if isinstance(item, int):
        return arrays.squeeze(_index_axis(x, axis, slice(item, item + 1 or None)), axis)
    if not isinstance(item, slice):
        raise IndexError(f"a symbol cannot be indexed by a {type(item).__name__}; use np.take")
    if item == slice(None):
        return x
    bounds = {"begin": (item.start,), "end": (item.stop,), "step": (item.step,)}
    if axis >= 0:
        return apply("_npi_slice", x, **{key: (None,) * axis + bound for key, bound in bounds.items()})
    return arrays.swapaxes(apply("_npi_slice", arrays.swapaxes(x, axis, 0), **bounds), axis, 0)


class ForSymbols:
    """A module's functions, where those that have no input make symbols instead of arrays."""

    def __init__(self, module: Any) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._module, name)
        if inspect.ismodule(found):
            return ForSymbols(found)
        if not inspect.isfunction(found):
            return found

        @functools.wraps(found)
        def function(*args: Any, **kwargs: Any) -> Any:
            token = maker.set(_Symbol)
            try:
                return found(*args, **kwargs)
            finally:
                maker.reset(token)

        return function


def __getattr__(name: str) -> Any:
    if name.startswith("__") or name in ("array", "ndarray"):
        raise AttributeError(f"module 'mxnet.symbol.numpy' has no attribute {name!r}")
    return getattr(ForSymbols(arrays), name)
