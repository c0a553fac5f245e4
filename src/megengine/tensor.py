"""Tensors: mutable handles on the engine's immutable values."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from tensorkiln.core.dtypes import DType, float32
from tensorkiln.core.errors import DTypeError, ShapeError
from tensorkiln.core.primitive import overwrite
from tensorkiln.core.values import Array, Handle, Shape, Value, concrete, scalar
from tensorkiln.ops import encoded, indexing, rearrange
from tensorkiln.ops.host import to_host
from tensorkiln.ops.reductions import Reducer
from tensorkiln.prims import elementwise
from tensorkiln.prims.broadcast import Sum, zeros_like
from tensorkiln.prims.pointwise import cast
from tensorkiln.prims.reduce import Max, Mean, Min, Prod
from tensorkiln.prims.shape import stop_gradient
from tensorkiln.runtime import devices, dlpack

from .core.tensor import operations
from .core.tensor.arguments import as_index, as_ints
from .core.tensor.dtype import dtype_for, encoding_in
from .core.tensor.operations import Formula, binary, compare, unary
from .core.tensor.promotion import as_dtype, as_value, promote

if TYPE_CHECKING:
    from .device import CompNode

_Method: TypeAlias = Callable[["Tensor", Any], "Tensor"]

_allocate = object.__new__
# With fewer elements, a new buffer costs less than finding out whether the old one is shared.
_WORTH_REUSING = 1 << 12
DLPACK_CPU = (1, 0)
_NO_REQUIRES_GRAD = "tensors have no requires_grad; use GradManager.attach, and Tensor.detach to opt out"


def as_device(device: Any) -> CompNode:
    from .device import as_device

    return as_device(device)


def on_device(value: Value, device: CompNode | None) -> Value:
    """See `device.placed`. Without a GPU, a device is only a label."""
    if not devices.gpu_count():
        return value
    from .device import placed

    return placed(value, device)


def _is_placeable(tensor: Tensor) -> bool:
    """Whether `tensor` may be on a device. Complex and symbolic tensors have no value of their own."""
    return bool(devices.gpu_count()) and type(tensor).value is Handle.value  # type: ignore[misc]


def _beside(old: Tensor, new: Value) -> Value:
    """`new` on the device of the value that it replaces."""
    device = devices.device_of(old.value) if _is_placeable(old) else None
    return new if device is None else devices.place(new, device)


def wrap(value: Value) -> Tensor:
    """A new handle on an engine value."""
    out = _allocate(Tensor)
    out.value = value
    return out


def _repeats_into(shape: Shape, target: Shape) -> bool:
    """Whether `shape` has fewer axes than `target`, and broadcasts to it."""
    pairs = zip(shape[::-1], target[::-1], strict=False)
    return len(shape) < len(target) and all(length in (1, wanted) for length, wanted in pairs)


def _in_place(prim: Formula) -> _Method:
    def method(self: Tensor, value: Any) -> Tensor:
        if self.value.size < _WORTH_REUSING:
            self.value = binary(prim, self, value)
            return self
        x, y = promote(self, value, accepts=prim.accepts)
        if x is self.value and (not y.shape or y.shape == x.shape):
            del x  # The handle must be the buffer's only owner.
            overwrite(prim, (self,), y)
        else:
            self.value = prim(x, y)
        return self

    return method


def _arithmetic(prim: Formula) -> tuple[_Method, _Method, _Method]:
    """The plain, reflected and in-place operators of a primitive."""

    def plain(self: Tensor, value: Any) -> Tensor:
        x = self.value
        out = _allocate(Tensor)
        # Small float32 operations are common enough for one more call to show in their time.
        if x.dtype is float32 and isinstance(value, Tensor) and value.value.dtype is float32:
            out.value = prim(x, value.value)
        elif x.dtype is float32 and type(value) is float:
            out.value = prim(x, scalar(value, float32))
        else:
            out.value = binary(prim, self, value)
        return out

    return plain, lambda self, value: wrap(binary(prim, value, self)), _in_place(prim)


def _operators(compute: Callable[[Any, Any], Value]) -> tuple[_Method, _Method, _Method]:
    """The plain, reflected and in-place operators of a function."""

    def in_place(self: Tensor, value: Any) -> Tensor:
        self.value = compute(self, value)
        return self

    return (
        lambda self, value: wrap(compute(self, value)),
        lambda self, value: wrap(compute(value, self)),
        in_place,
    )


def _comparison(prim: Formula, swapped: bool = False) -> _Method:
    if swapped:
        return lambda self, value: wrap(compare(prim, value, self))
    return lambda self, value: wrap(compare(prim, self, value))


def _reduction(op: str, reducer: Reducer, summary: str) -> Callable[..., Tensor]:
    def method(self: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
        return wrap(operations.reduce(op, reducer, self.value, axis, keepdims))

    method.__name__, method.__doc__ = op, f"The {summary} along `axis`, or of all elements."
    return method


class Tensor(Handle):
    """An n-dimensional array that takes part in automatic differentiation.

    `data` is copied, and 64-bit types narrow to 32 bits. `is_const` and `no_cache` have no effect.
    """

    # NumPy's operators give way to ours.
    __array_priority__: ClassVar[int] = 1001
    # While a checkpoint loads, this may map the devices that it names to others.
    dmap_callback: ClassVar[Callable[[str], str] | None] = None

    grad: Tensor | None = None
    name: str = ""
    # A label for the memory layout that was asked for. The engine chooses layouts itself.
    format: str = "default"
    _device: CompNode | None = None
    _qparams: Any = None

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
        try:
            self.value = as_value([] if data is None else data, dtype)
        except DTypeError:
            from .core.tensor.complex import from_data

            if (pair := from_data(data, dtype)) is None:
                raise
            return pair  # type: ignore[return-value]
        if device is None and isinstance(data, Tensor):
            device = data._device
        if device is not None:
            remap = cls.dmap_callback
            self._device = as_device(remap(device) if remap and isinstance(device, str) else device)
        self.value = on_device(self.value, self._device)
        if name:
            self.name = name
        if format != "default":
            self.format = format
        return self

    def __init__(
        self,
        data: Any = None,
        dtype: DTypeLike | None = None,
        device: Any = None,
        is_const: bool = False,
        no_cache: bool = False,
        name: str | None = None,
        format: str = "default",
    ) -> None:
        """Unpickling skips this, so `__new__` does the work."""

    wrap = staticmethod(wrap)

    @property
    def shape(self) -> Shape:
        return self.value.shape

    _tuple_shape = shape

    @property
    def ndim(self) -> int:
        return len(self.value.shape)

    @property
    def size(self) -> int:
        return self.value.size

    @property
    def dtype(self) -> DType:
        x = self.value
        return dtype_for(x.encoding) if type(x) is encoded.Encoded else x.dtype

    @property
    def qparams(self) -> Any:
        """How this float tensor is to be quantized. A `QATModule` fills it in for its result."""
        if self._qparams is None:
            from .quantization.utils import create_qparams

            self._qparams = create_qparams()
        return self._qparams

    @property
    def device(self) -> CompNode:
        """The device that this tensor is on, or else the default one."""
        from .device import location

        label = as_device(self._device)
        return location(self.value, label) if _is_placeable(self) else label

    @property
    def T(self) -> Tensor:  # noqa: N802
        return self.transpose()

    @property
    def requires_grad(self) -> NoReturn:
        raise AttributeError(_NO_REQUIRES_GRAD)

    @requires_grad.setter
    def requires_grad(self, value: bool) -> None:
        raise AttributeError(_NO_REQUIRES_GRAD)

    def value_id(self) -> int:
        """A number that tensors share while they are handles on the same value."""
        return id(self.value)

    def var(self) -> Any:
        """The graph variable behind a symbolic tensor. Any other tensor raises."""
        raise DTypeError("this tensor is not a variable of a graph; for the variance, use functional.var")

    def graph(self) -> Any:
        """The graph of `var()`."""
        return self.var().graph

    def numpy(self) -> Array:
        """A copy as a row-major NumPy array."""
        x = self.value
        return to_host(x).view(self.dtype) if type(x) is encoded.Encoded else to_host(x)

    def _dev_tensor(self) -> Tensor:
        """What a loaded graph's `InputNode.set_value` takes."""
        return self

    def tolist(self) -> Any:
        """The elements as nested lists of Python numbers."""
        return concrete(self.value).tolist()

    def item(self, *args: Any) -> Any:
        """The only element, or the one at the given position, as a Python number."""
        if not args and self.value.size != 1:
            raise ShapeError(f"a tensor of shape {self.shape} is not one number; reduce or index it first")
        return concrete(self.value).item(*args)

    def detach(self) -> Tensor:
        """The same numbers, through which no gradient flows."""
        return wrap(stop_gradient(self.value))

    def astype(self, dtype: DTypeLike) -> Tensor:
        """Convert to `dtype`. To or from a quantized one, it is the real numbers that are kept."""
        if (encoding := encoding_in(dtype)) is not None:
            return wrap(encoded.quantize(self.value, encoding))
        value = cast(encoded.dequantize(self.value), as_dtype(dtype))
        return self if value is self.value else wrap(value)

    def to(self, device: Any, *, _borrow: bool = False) -> Tensor:
        """The same numbers on `device`."""
        target = as_device(device)
        out = wrap(on_device(self.value, target))
        out._device = target
        return out

    def _reset(self, other: Any) -> None:
        """Take on the value of `other`, with its shape and dtype."""
        self.value = _beside(self, as_value(other))

    def set_value(self, value: Any) -> None:
        """Replace the contents. Plain data takes this tensor's dtype."""
        self.value = _beside(self, as_value(value, None if isinstance(value, Tensor) else self.dtype))

    def reset_zero(self) -> None:
        """Set every element to zero."""
        self.value = zeros_like(self.value)

    def _isscalar(self) -> bool:
        return not self.value.shape

    def reshape(self, *args: Any) -> Tensor:
        """The same elements under another shape, one of whose lengths may be -1."""
        x = self.value
        out = _allocate(Tensor)
        out.value = rearrange.reshaper(x.shape, as_ints(args[0] if len(args) == 1 else args))(x)
        return out

    def transpose(self, *args: Any) -> Tensor:
        """Put the axes in the given order, or reverse them."""
        pattern = args[0] if len(args) == 1 else args or range(self.ndim)[::-1]
        return wrap(operations.transpose(self.value, pattern))

    def flatten(self, start_axis: int = 0, end_axis: int = -1) -> Tensor:
        """Merge the axes from `start_axis` to `end_axis`."""
        return wrap(operations.flatten(self.value, start_axis, end_axis))

    def _broadcast(self, *args: Any) -> Tensor:
        return wrap(operations.broadcast(self.value, args[0] if len(args) == 1 else args))

    sum = _reduction("sum", Sum, "sum")
    prod = _reduction("prod", Prod, "product")
    mean = _reduction("mean", Mean, "average")
    max = _reduction("max", Max, "maximum")
    min = _reduction("min", Min, "minimum")

    def __getitem__(self, index: Any) -> Tensor:
        out = _allocate(Tensor)
        out.value = indexing.take(self.value, as_index(index))
        return out

    def __setitem__(self, index: Any, value: Any) -> None:
        source = value if isinstance(value, Tensor) else Handle(as_value(value, self.dtype))
        # As in MegEngine, `x[...] = y` takes on the shape and dtype of `y`, unless `y` is meant to repeat.
        if index is ... and not _repeats_into(source.value.shape, self.value.shape):
            self.value = _beside(self, source.value)
        elif type(self.value) is encoded.Encoded and isinstance(value, Tensor):
            indexing.assign(self, as_index(index), Handle(encoded.quantize(value.value, self.value.encoding)))
        else:
            indexing.assign(self, as_index(index), source)

    def __len__(self) -> int:
        if not self.value.shape:
            raise DTypeError("a scalar tensor has no length")
        return self.value.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(concrete(compare(elementwise.equal, self, value)).any())

    __add__, __radd__, __iadd__ = _arithmetic(elementwise.add)
    __sub__, __rsub__, __isub__ = _arithmetic(elementwise.sub)
    __mul__, __rmul__, __imul__ = _arithmetic(elementwise.mul)
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic(elementwise.div)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _arithmetic(elementwise.floor_div)
    __and__, __rand__, __iand__ = _arithmetic(elementwise.bitwise_and)
    __or__, __ror__, __ior__ = _arithmetic(elementwise.bitwise_or)
    __xor__, __rxor__, __ixor__ = _arithmetic(elementwise.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _arithmetic(elementwise.shift_left)
    __rshift__, __rrshift__, __irshift__ = _arithmetic(elementwise.shift_right)
    __mod__, __rmod__, __imod__ = _operators(operations.remainder)
    __pow__, __rpow__, __ipow__ = _operators(operations.power)

    def __matmul__(self, other: Any) -> Tensor:
        return wrap(operations.matmul(self, other))

    def __rmatmul__(self, other: Any) -> Tensor:
        return wrap(operations.matmul(other, self))

    def __imatmul__(self, value: Any) -> Self:
        self.value = operations.matmul(self, value)
        return self

    __lt__ = _comparison(elementwise.less)
    __le__ = _comparison(elementwise.less_equal)
    __gt__ = _comparison(elementwise.less, swapped=True)
    __ge__ = _comparison(elementwise.less_equal, swapped=True)
    __eq__ = _comparison(elementwise.equal)  # type: ignore[assignment]
    __ne__ = _comparison(elementwise.not_equal)  # type: ignore[assignment]

    def __hash__(self) -> int:
        return id(self)

    def __pos__(self) -> Self:
        return self

    def __neg__(self) -> Tensor:
        return wrap(unary(elementwise.neg, self))

    def __abs__(self) -> Tensor:
        return wrap(unary(operations.absolute, self))

    def __invert__(self) -> Tensor:
        return wrap(elementwise.bitwise_not(self.value))

    def __round__(self) -> Tensor:
        return wrap(operations.rounded(elementwise.round_half_away, self))

    def __floor__(self) -> Tensor:
        return wrap(operations.rounded(elementwise.floor, self))

    def __ceil__(self) -> Tensor:
        return wrap(operations.rounded(elementwise.ceil, self))

    def __trunc__(self) -> Tensor:
        return wrap(operations.rounded(elementwise.trunc, self))

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self) -> int:
        if self.value.dtype.kind not in "biu" or self.value.size != 1:
            raise DTypeError(f"only one integer can be an index, not {self.dtype} of shape {self.shape}")
        return int(self.item())

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a tensor can become a NumPy array only by a copy")
        return self.numpy() if dtype is None else self.numpy().astype(dtype, copy=False)

    def __array_wrap__(self, array: Array, context: Any = None, return_scalar: bool = False) -> Tensor:
        return Tensor(array)

    def __dlpack__(self, stream: Any = None, **options: Any) -> Any:
        """Export a copy, since the consumer may write to it."""
        if devices.gpu_of(self.value) is not None:
            return dlpack.export_from_gpu(self.value, stream=stream, **options)
        return self.numpy().__dlpack__(stream=stream, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.device_code(self.value)

    def __repr__(self) -> str:
        with np.printoptions(precision=4, suppress=True):
            try:
                numbers = str(concrete(self.value))
            except RuntimeError:  # Under a transform that has no numbers.
                numbers = f"shape={self.shape}"
        dtype = "" if self.dtype == float32 else f", dtype={self.dtype.name}"
        return f"{type(self).__name__}({numbers}{dtype}, device={self.device})"

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def __getnewargs__(self) -> tuple[Array, DType, str]:
        return self.numpy(), self.dtype, self.device.logical_name

    def __getstate__(self) -> dict[str, Any]:
        return {} if self._qparams is None else {"qparams": self._qparams}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "data" in state:  # Older files keep the contents here.
            old = Tensor(state["data"], state.get("dtype"), state.get("device"))
            self.value, self._device = old.value, old._device
        if (qparams := state.get("qparams", state.get("qdict"))) is not None:
            self._qparams = qparams


class Parameter(Tensor):
    """A tensor that modules list among their trainable weights."""


tensor = Tensor
