"""The dense array."""

from __future__ import annotations

import io
import math
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from tensorkiln.core import dtypes
from tensorkiln.core.errors import ShapeError
from tensorkiln.core.interpreter import top_level
from tensorkiln.core.primitive import Primitive, overwrite
from tensorkiln.core.shapes import broadcast_shapes
from tensorkiln.core.values import Array, Shape, Tracer, concrete, scalar
from tensorkiln.formats.mxnet.arrays import read_record, write_record
from tensorkiln.mxnet_ops import Operator, lookup
from tensorkiln.mxnet_ops.arithmetic import BINARY
from tensorkiln.mxnet_ops.rearranging import resolve_shape
from tensorkiln.ops.host import to_host
from tensorkiln.prims import elementwise
from tensorkiln.prims.broadcast import full
from tensorkiln.prims.shape import stop_gradient
from tensorkiln.runtime import devices, dlpack

from ..base import MXNetError, NDArrayHandle
from ..context import Context, usable
from ..operator_calls import OperatorMethods
from ..util import is_np_shape
from . import indexing
from .cell import Cell, PinnedCell
from .dispatch import ArrayBase, call, invoke, parse
from .recording import Variable, modes

NUMBERS = float, int, np.generic
_SCALAR_NAMES = {"add": "plus", "sub": "minus"}
_MIRRORED = {
    "lesser": "greater",
    "greater": "lesser",
    "lesser_equal": "greater_equal",
    "greater_equal": "lesser_equal",
}


def binary(name: str, reflected: bool = False) -> Callable[[Any, Any], Any]:
    """The method for the arithmetic `name` between an array and an array or a number."""
    word, function = _SCALAR_NAMES.get(name, name), BINARY[name]
    if reflected:
        word = f"r{word}" if name in ("sub", "div", "mod", "power") else _MIRRORED.get(name, word)
    with_array, with_number = lookup(f"broadcast_{name}"), lookup(f"_{word}_scalar")
    direct = not reflected and name != "power"

    def method(self: Any, other: Any) -> Any:
        # The common case skips the table, which costs as much as a small kernel.
        if direct and type(self) is NDArray and not modes.recording and not devices.started:
            if type(other) is NDArray and (x := self._read()).dtype is (y := other._read()).dtype:
                return NDArray._on(Cell(function(x, y), self._cell.ctx))
            if type(other) in (float, int) and (x := self._read()).dtype != dtypes.bool_:
                return NDArray._on(Cell(function(x, scalar(other, x.dtype)), self._cell.ctx))
        if isinstance(other, ArrayBase):
            return invoke(NDArray, with_array, (other, self) if reflected else (self, other), {})
        if isinstance(other, NUMBERS):
            return invoke(NDArray, with_number, (self,), parse(with_number, {"scalar": other}))
        if other is None and name.endswith("equal"):
            return NotImplemented
        raise TypeError(f"type {type(other)} not supported in arithmetic with an NDArray; use mx.nd.array")

    return method


def _in_place(name: str, prim: Primitive[Any] | None = None) -> Callable[[Any, Any], Any]:
    with_array, with_number = lookup(f"broadcast_{name}"), lookup(f"_{_SCALAR_NAMES.get(name, name)}_scalar")

    def method(self: NDArray, other: Any) -> NDArray:
        is_array = isinstance(other, ArrayBase)
        if not is_array and not isinstance(other, NUMBERS):
            raise TypeError(
                f"type {type(other)} not supported in arithmetic with an NDArray; use mx.nd.array"
            )
        mixed = is_array and other._dtype != self._dtype
        mixed = mixed or (is_array and bool(devices.started) and other._cell.ctx != self._cell.ctx)
        if prim is None or mixed or modes.recording or self._dtype not in dtypes.FLOATS:
            if is_array:
                invoke(NDArray, with_array, (self, other), {}, self)
            else:
                invoke(NDArray, with_number, (self,), parse(with_number, {"scalar": other}), self)
            return self
        value, shape = other._read() if is_array else scalar(float(other), self._dtype), self.shape
        if value.shape not in (shape, ()) and broadcast_shapes(name, shape, value.shape) != shape:
            raise ShapeError(f"{name}: an array of shape {shape} cannot take in one of shape {value.shape}")
        self._modify(lambda handle: overwrite(prim, (handle,), value))
        return self

    return method


class NDArray(ArrayBase, OperatorMethods):
    """An array. Contiguous slices and `reshape` are views, which write through."""

    __slots__ = ()
    __array_priority__ = 1000.0
    # True where a single element has shape () rather than (1,).
    _scalars: ClassVar[bool] = False

    def __init__(self, handle: NDArrayHandle | None, writable: bool = True) -> None:
        self._entry, self.writable = None, writable
        if handle is not None:
            self._cell, self._window = handle.cell, handle.window  # type: ignore[assignment]

    def _call(self, op: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return call(NDArray, op, args, kwargs)

    def _apply(self, name: str, *others: Any, **attributes: Any) -> Any:
        return self._call(lookup(name), (self, *others), attributes)

    @property
    def handle(self) -> NDArrayHandle:
        return NDArrayHandle(self._cell, self._window)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> Any:
        """A NumPy scalar type, such as `numpy.float32`."""
        return self._cell.dtype.type

    @property
    def stype(self) -> str:
        return "default"

    @property
    def context(self) -> Context:
        return self._cell.ctx

    ctx = context

    @property
    def T(self) -> Any:  # noqa: N802
        return self if self.ndim < 2 else self.transpose()

    def __len__(self) -> int:
        if not (shape := self.shape):
            raise TypeError("an array with no axes has no length")
        return shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        return indexing.get_item(self, key, self._scalars or is_np_shape())

    def __setitem__(self, key: Any, value: Any) -> None:
        indexing.set_item(self, key, value)

    def __repr__(self) -> str:
        return f"\n{self.asnumpy()}\n<{type(self).__name__} {'x'.join(map(str, self.shape))} @{self.context}>"

    def __hash__(self) -> int:
        return id(self) // 16

    def __bool__(self) -> bool:
        if self.size > 1:
            raise ValueError("The truth value of an NDArray with multiple elements is ambiguous.")
        return bool(self.size and self.asscalar())

    def __float__(self) -> float:
        return float(self.asscalar())

    def __int__(self) -> int:
        return int(self.asscalar())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("an NDArray becomes a NumPy array only by a copy")
        return np.asarray(self.asnumpy(), dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (None,), self.__getstate__()

    def __getstate__(self) -> dict[str, Any]:
        write_record(file := io.BytesIO(), self._record(), self._scalars or not self.shape)
        return {"handle": bytearray(file.getbuffer())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        from .files import from_record

        self._cell, self._window = from_record(read_record(bytes(state["handle"]))).handle.cell, None

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self._wrap(self._read(), self._cell.ctx)

    def _record(self) -> Any:
        """What a file holds for this array."""
        return concrete(self._read())

    __add__, __radd__, __iadd__ = binary("add"), binary("add"), _in_place("add", elementwise.add)
    __sub__, __rsub__, __isub__ = binary("sub"), binary("sub", True), _in_place("sub", elementwise.sub)
    __mul__, __rmul__, __imul__ = binary("mul"), binary("mul"), _in_place("mul", elementwise.mul)
    __truediv__, __rtruediv__, __itruediv__ = (
        binary("div"),
        binary("div", True),
        _in_place("div", elementwise.div),
    )
    __div__, __rdiv__, __idiv__ = __truediv__, __rtruediv__, __itruediv__
    __mod__, __rmod__, __imod__ = binary("mod"), binary("mod", True), _in_place("mod")
    __pow__, __rpow__ = binary("power"), binary("power", True)
    __eq__, __ne__ = binary("equal"), binary("not_equal")
    __lt__, __le__ = binary("lesser"), binary("lesser_equal")
    __gt__, __ge__ = binary("greater"), binary("greater_equal")

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return self.abs()

    def asnumpy(self) -> Array:
        """A copy as a NumPy array."""
        return to_host(self._read())

    def asscalar(self) -> Any:
        """The only element, as a NumPy scalar."""
        if self.size != 1:
            raise ValueError(f"The current array is not a scalar: it has shape {self.shape}")
        return concrete(self._read()).flat[0]

    def wait_to_read(self) -> None:
        """Wait for the GPUs. On the CPU, operators finish before they return."""
        devices.synchronize()

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        dtype = dtype.dtype if isinstance(dtype, NDArray) else dtype  # NumPy 1 read an array so.
        if not copy and np.dtype(dtype) == self._dtype:
            return self
        return self._apply("Cast", dtype=dtype)

    def copy(self) -> Any:
        return self.copyto(self._cell.ctx)

    def copyto(self, other: NDArray | Context) -> Any:
        """Copy into an array of the same shape, converting to its dtype; or to a new array in a context."""
        if isinstance(other, Context):
            return self._apply("_copyto", ctx=other)
        if not isinstance(other, NDArray):
            raise TypeError(f"copyto does not support type {type(other)}")
        return self._apply("_copyto", out=other)

    def as_in_context(self, context: Context) -> Any:
        return self if self._cell.ctx == context else self.copyto(usable(context))

    def as_nd_ndarray(self) -> NDArray:
        return self

    def as_np_ndarray(self) -> Any:
        """The same storage, and the same place in a recorded graph, as an `mx.np.ndarray`."""
        from ..numpy import ndarray

        return self._as(ndarray)

    def _as(self, cls: type[NDArray]) -> Any:
        made = indexing.view(self, 0, self.shape, cls)
        made._entry = self._entry
        return made

    def tostype(self, stype: str) -> Any:
        return self._apply("cast_storage", stype=stype)

    def reshape(self, *shape: Any, **kwargs: Any) -> Any:
        """A view in another shape, which may use the special codes of `mx.nd.reshape`."""
        codes = shape[0] if len(shape) == 1 and isinstance(shape[0], list | tuple) else shape
        codes, reverse = codes or kwargs.pop("shape", ()), bool(kwargs.pop("reverse", False))
        if kwargs:
            raise TypeError(f"reshape takes the keywords shape and reverse, not {', '.join(kwargs)}")
        lengths = tuple(map(operator.index, codes if np.iterable(codes) else (codes,)))
        return indexing.reshaped(self, resolve_shape(self.shape, lengths, reverse))

    def _rearranged(self, inplace: bool, name: str, **attributes: Any) -> Any:
        made = self._apply(name, **attributes)
        return indexing.reshaped(self, made.shape) if inplace else made

    def expand_dims(self, axis: int, inplace: bool = False) -> Any:
        """With `inplace`, a view."""
        return self._rearranged(inplace, "expand_dims", axis=axis)

    def flatten(self, inplace: bool = False) -> Any:
        """All axes but the first as one. With `inplace`, a view."""
        return self._rearranged(inplace, "Flatten")

    def squeeze(self, axis: Any = None, inplace: bool = False) -> Any:
        """With `inplace`, a view."""
        return self._rearranged(inplace, "squeeze", axis=axis)

    def broadcast_to(self, shape: Shape) -> Any:
        source = indexing.reshaped(self, (1,) * (len(shape) - self.ndim) + self.shape)
        return source._apply("broadcast_to", shape=tuple(shape))

    def split_v2(self, indices_or_sections: Any, axis: int = 0, squeeze_axis: bool = False) -> Any:
        if isinstance(indices_or_sections, int | np.integer):
            return self._apply(
                "_split_v2", axis=axis, squeeze_axis=squeeze_axis, sections=indices_or_sections
            )
        return self._apply(
            "_split_v2", indices=(0, *indices_or_sections), axis=axis, squeeze_axis=squeeze_axis
        )

    def slice_assign(self, rhs: NDArray, begin: Any, end: Any, step: Any) -> Any:
        return self._apply("_slice_assign", rhs, begin=begin, end=end, step=step, out=self)

    def slice_assign_scalar(self, value: float, begin: Any, end: Any, step: Any) -> Any:
        return self._apply("_slice_assign_scalar", scalar=value, begin=begin, end=end, step=step, out=self)

    def _shared_memory(self) -> Array:
        """Pin the cell, so that its memory stays where it is and shows every write."""
        cell = self._cell
        if not isinstance(cell, PinnedCell):
            cell.pin()
        assert isinstance(cell, PinnedCell)
        return cell.part(*(self._window or (0, cell.shape)))

    def __dlpack__(self, **options: Any) -> Any:
        if devices.gpu_of(self._read()) is not None:
            return dlpack.export_from_gpu(self._read(), **options)
        return self._shared_memory().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.device_code(self._read()) if devices.started else (1, 0)

    def to_dlpack_for_read(self) -> Any:
        """A DLPack capsule on this array's memory, or on a GPU, on a copy."""
        return self.__dlpack__()

    def to_dlpack_for_write(self) -> Any:
        """A DLPack capsule on this array's memory."""
        if self.context.device_type == "gpu":
            raise MXNetError("memory on a GPU cannot be shared for writing; use to_dlpack_for_read")
        return self.__dlpack__()

    def attach_grad(self, grad_req: str = "write", stype: str | None = None) -> None:
        """Make this array a variable, with a gradient of zeros. It forgets how it was computed."""
        from .creation import zeros

        if (stype or self.stype) == self.stype == "default":
            grad = self._wrap(full(self.shape, 0, self._dtype), self._cell.ctx)
        else:
            grad = zeros(self.shape, self._cell.ctx, self._dtype, stype or self.stype)
        self._mark(grad, grad_req)

    def _mark(self, grad: NDArray, request: str) -> None:
        if request not in ("write", "add", "null"):
            raise ValueError(f"grad_req must be 'write', 'add' or 'null', not {request!r}")
        if request != "null" and grad.shape != self.shape:
            raise ShapeError(f"a variable of shape {self.shape} cannot have a gradient of shape {grad.shape}")
        variable = Variable(grad, request, self._dtype in dtypes.FLOATS)
        self._entry = variable, 0, variable.node, 0

    @property
    def _variable(self) -> Variable | None:
        step = None if self._entry is None else self._entry[0]
        return step if type(step) is Variable else None

    @property
    def grad(self) -> Any:
        variable = self._variable
        return None if variable is None else variable.grad

    @property
    def _fresh_grad(self) -> bool:
        """Set by each backward pass that reaches this variable. A trainer clears it."""
        variable = self._variable
        return variable is not None and variable.fresh

    @_fresh_grad.setter
    def _fresh_grad(self, fresh: bool) -> None:
        if (variable := self._variable) is not None:
            variable.fresh = bool(fresh)

    def detach(self) -> Self:
        """The same storage, outside any recorded graph."""
        if top_level() and isinstance(value := self._read(), Tracer):
            return self._wrap(stop_gradient(value), self._cell.ctx)
        return indexing.view(self, 0, self.shape)

    def backward(
        self, out_grad: NDArray | None = None, retain_graph: bool = False, train_mode: bool = True
    ) -> None:
        """Give each variable that this array was computed from its gradient."""
        from ..autograd import backward

        backward([self], [out_grad], retain_graph, train_mode)


def __getattr__(name: str) -> Any:
    # The original defines the package's own functions here, and programs import them from here.
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(sys.modules[__package__], name)
