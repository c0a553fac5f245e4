"""Complex tensors. The engine has no complex dtype, so each is a pair of float32 tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn, TypeAlias

import numpy as np

from tensorkiln.core.dtypes import DType, float32
from tensorkiln.core.errors import DTypeError
from tensorkiln.core.shapes import broadcast_shapes
from tensorkiln.core.values import Array, Shape
from tensorkiln.prims.broadcast import broadcast_to, zeros_like

from ...tensor import Tensor, wrap
from .promotion import as_value

_Pair: TypeAlias = tuple[Tensor, Tensor]
_COMPLEX64 = np.dtype(np.complex64)


def parts_of(data: Any) -> _Pair:
    """New handles on the real and the imaginary part of a tensor or of plain data."""
    tensor = data if isinstance(data, Tensor) else Tensor(data)
    if isinstance(tensor, ComplexTensor):
        return wrap(tensor._parts[0].value), wrap(tensor._parts[1].value)
    return wrap(tensor.value), wrap(zeros_like(tensor.value))


def from_data(data: Any, dtype: Any) -> ComplexTensor | None:
    """A complex tensor, if that is what the arguments of `Tensor` ask for."""
    if dtype is not None and dtype is not complex and "complex" not in str(dtype):
        return None
    if isinstance(data, Tensor):
        return ComplexTensor.of(*parts_of(data))
    array = np.asarray(data)
    wanted = array.dtype.kind == "c" or (dtype is not None and array.dtype.kind in "biuf")
    return ComplexTensor.of(array.real, array.imag) if wanted else None


def _product(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> _Pair:
    return a * c - b * d, a * d + b * c


def _quotient(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> _Pair:
    (real, imag), norm = _product(a, b, c, -d), c * c + d * d
    return real / norm, imag / norm


def _operators(formula: Callable[[Tensor, Tensor, Tensor, Tensor], _Pair]) -> tuple[Any, Any, Any]:
    """The plain, reflected and in-place operators of a formula on the parts of two operands."""

    def plain(left: Any, right: Any) -> ComplexTensor:
        return ComplexTensor.of(*formula(*parts_of(left), *parts_of(right)))

    def in_place(self: ComplexTensor, other: Any) -> ComplexTensor:
        self._parts = plain(self, other)._parts
        return self

    return plain, lambda self, other: plain(other, self), in_place


def _on_each_part(method: Callable[..., Tensor]) -> Any:
    return lambda self, *args, **kwargs: ComplexTensor.of(*[method(x, *args, **kwargs) for x in self._parts])


class ComplexTensor(Tensor):
    """A complex64 tensor. It has no single `value`, so whatever is not defined here refuses it."""

    _parts: _Pair

    @classmethod
    def of(cls, real: Any, imag: Any) -> ComplexTensor:
        x, y = as_value(real, float32), as_value(imag, float32)
        shape = broadcast_shapes("complex", x.shape, y.shape)
        self = object.__new__(cls)
        self._parts = wrap(broadcast_to(x, shape)), wrap(broadcast_to(y, shape))
        return self

    @property
    def value(self) -> NoReturn:  # type: ignore[override]
        raise DTypeError("this operation needs real tensors; apply it to functional.real and functional.imag")

    @property
    def shape(self) -> Shape:
        return self._parts[0].shape

    @property
    def ndim(self) -> int:
        return self._parts[0].ndim

    @property
    def size(self) -> int:
        return self._parts[0].size

    @property
    def dtype(self) -> DType:
        return _COMPLEX64

    def numpy(self) -> Array:
        array = np.empty(self.shape, _COMPLEX64)
        array.real, array.imag = (part.numpy() for part in self._parts)
        return array

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def item(self, *args: Any) -> Any:
        return self.numpy().item(*args)

    def __len__(self) -> int:
        return len(self._parts[0])

    def __repr__(self) -> str:
        with np.printoptions(precision=4, suppress=True):
            return f"Tensor({self.numpy()}, dtype=complex64, device={self.device})"

    __add__, __radd__, __iadd__ = _operators(lambda a, b, c, d: (a + c, b + d))
    __sub__, __rsub__, __isub__ = _operators(lambda a, b, c, d: (a - c, b - d))
    __mul__, __rmul__, __imul__ = _operators(_product)
    __truediv__, __rtruediv__, __itruediv__ = _operators(_quotient)
    __neg__ = _on_each_part(Tensor.__neg__)
    __getitem__ = _on_each_part(Tensor.__getitem__)
    detach = _on_each_part(Tensor.detach)
    reshape = _on_each_part(Tensor.reshape)
    transpose = _on_each_part(Tensor.transpose)
    flatten = _on_each_part(Tensor.flatten)
    sum = _on_each_part(Tensor.sum)
    mean = _on_each_part(Tensor.mean)
