"""Tensors: mutable handles on the engine's immutable values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

from numpy.typing import DTypeLike

from tensorkiln.core.dtypes import DType, float32
from tensorkiln.core.primitive import Primitive, overwrite
from tensorkiln.core.values import Array, Handle, Shape, Value, concrete, scalar
from tensorkiln.ops.host import to_host
from tensorkiln.prims import elementwise
from tensorkiln.prims.shape import stop_gradient

from .core.tensor.promotion import as_value, promote

_allocate = object.__new__


def _operator(prim: Primitive[Value], floating: bool = False) -> Callable[[Tensor, Any], Tensor]:
    def method(self: Tensor, value: Any) -> Tensor:
        x = self.value
        out = _allocate(Tensor)
        # Small float32 operations are common enough for promotion to show in their time.
        if x.dtype is float32 and isinstance(value, Tensor) and value.value.dtype is float32:
            out.value = prim(x, value.value)
        elif x.dtype is float32 and type(value) is float:
            out.value = prim(x, scalar(value, float32))
        else:
            out.value = prim(*promote(self, value, floating=floating))
        return out

    return method


def _in_place(prim: Primitive[Value], floating: bool = False) -> Callable[[Tensor, Any], Tensor]:
    def method(self: Tensor, value: Any) -> Tensor:
        x, y = promote(self, value, floating=floating)
        if x is self.value:
            del x  # The handle must be the buffer's only owner.
            overwrite(prim, (self,), y)
        else:
            self.value = prim(x, y)
        return self

    return method


class Tensor(Handle):
    """An n-dimensional array that takes part in automatic differentiation."""

    grad: Tensor | None = None

    def __new__(
        cls,
        data: Any = None,
        dtype: DTypeLike | None = None,
        device: Any = None,
        is_const: bool = False,
        no_cache: bool = False,
        name: str | None = None,
        format: str = "default",
    ) -> Self:
        self = _allocate(cls)
        self.value = as_value([] if data is None else data, dtype)
        return self

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    @staticmethod
    def wrap(value: Value) -> Tensor:
        """A new handle on an engine value."""
        out = _allocate(Tensor)
        out.value = value
        return out

    @property
    def shape(self) -> Shape:
        return self.value.shape

    @property
    def ndim(self) -> int:
        return len(self.value.shape)

    @property
    def dtype(self) -> DType:
        return self.value.dtype

    def numpy(self) -> Array:
        return to_host(self.value)

    def item(self, *args: Any) -> Any:
        return concrete(self.value).item(*args)

    def detach(self) -> Tensor:
        return Tensor.wrap(stop_gradient(self.value))

    def _reset(self, other: Any) -> None:
        self.value = as_value(other)

    __add__ = _operator(elementwise.add)
    __sub__ = _operator(elementwise.sub)
    __mul__ = _operator(elementwise.mul)
    __truediv__ = _operator(elementwise.div, floating=True)
    __iadd__ = _in_place(elementwise.add)


class Parameter(Tensor):
    """A tensor that modules list among their trainable weights."""


tensor = Tensor
