"""The operators and methods that NumPy-style arrays and symbols share."""

from collections.abc import Callable
from typing import Any

from . import _elementwise as _e
from . import _reductions as _r
from . import _shapes as _s
from ._calls import apply


def _pair(function: Callable[..., Any]) -> tuple[Callable[[Any, Any], Any], Callable[[Any, Any], Any]]:
    return lambda self, other: function(self, other), lambda self, other: function(other, self)


def _equality(function: Callable[..., Any]) -> Callable[[Any, Any], Any]:
    return lambda self, other: (
        NotImplemented if other is None or isinstance(other, str) else function(self, other)
    )


class NumpyMethods:
    __slots__ = ()

    __add__, __radd__ = _pair(_e.add)
    __sub__, __rsub__ = _pair(_e.subtract)
    __mul__, __rmul__ = _pair(_e.multiply)
    __truediv__, __rtruediv__ = _pair(_e.true_divide)
    __floordiv__, __rfloordiv__ = _pair(_e.floor_divide)
    __mod__, __rmod__ = _pair(_e.mod)
    __pow__, __rpow__ = _pair(_e.power)
    __matmul__, __rmatmul__ = _pair(_r.matmul)
    __and__, __rand__ = _pair(_e.bitwise_and)
    __or__, __ror__ = _pair(_e.bitwise_or)
    __xor__, __rxor__ = _pair(_e.bitwise_xor)
    __lt__, __gt__ = _pair(_e.less)[0], _pair(_e.greater)[0]
    __le__, __ge__ = _pair(_e.less_equal)[0], _pair(_e.greater_equal)[0]
    __eq__, __ne__ = _equality(_e.equal), _equality(_e.not_equal)
    __hash__ = object.__hash__
    __neg__, __abs__, __invert__ = _e.negative, _e.absolute, _e.invert

    sum, prod, mean, var, std, max, min = _r.sum, _r.prod, _r.mean, _r.var, _r.std, _r.max, _r.min
    all, any, argmax, argmin, argsort, sort = _r.all, _r.any, _r.argmax, _r.argmin, _r.argsort, _r.sort
    cumsum, dot, round, nonzero = _r.cumsum, _r.dot, _e.around, _e.nonzero
    flatten, ravel, squeeze, swapaxes, repeat, take = (
        _s.ravel,
        _s.ravel,
        _s.squeeze,
        _s.swapaxes,
        _s.repeat,
        _s.take,
    )
    diagonal, tile, broadcast_to, expand_dims = _s.diagonal, _s.tile, _s.broadcast_to, _s.expand_dims

    @property
    def T(self) -> Any:  # noqa: N802
        return _s.transpose(self)

    def transpose(self, *axes: Any) -> Any:
        return _s.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def reshape(self, *shape: Any, order: str = "C") -> Any:
        return _s.reshape(self, shape[0] if len(shape) == 1 else shape, order)

    def clip(self, min: Any = None, max: Any = None, out: Any = None) -> Any:
        return _e.clip(self, min, max, out)

    def astype(
        self, dtype: Any, order: str = "K", casting: str = "unsafe", subok: bool = True, copy: bool = True
    ) -> Any:
        if casting != "unsafe":
            raise ValueError(f"astype supports only casting='unsafe', not {casting!r}")
        return (
            self
            if not copy and getattr(self, "dtype", None) == dtype
            else apply("_npi_cast", self, dtype=dtype)
        )

    def as_np_ndarray(self) -> Any:
        return self
