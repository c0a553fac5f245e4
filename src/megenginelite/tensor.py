"""Lite's tensors: mutable host memory that networks read and fill."""

from __future__ import annotations

import builtins
import ctypes
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tensorkiln.core.errors import ArgumentError, DTypeError, ShapeError
from tensorkiln.core.values import Array

from .base import require_host
from .struct import LiteDataType, LiteDeviceType

MAX_DIM = 7

_NUMPY_TYPES: dict[int, Any] = dict(
    zip(LiteDataType, (np.float32, np.float16, np.int32, np.int16, np.int8, np.uint8, np.uint16), strict=True)
)
# The original has no booleans. Here a network's may be read and written, under the number for bytes.
_LITE_TYPES = {np.dtype(kind): lite for lite, kind in _NUMPY_TYPES.items()} | {
    np.dtype(bool): LiteDataType.LITE_UINT8
}


def lite_dtype_2_numpy(dtype: LiteDataType) -> Any:
    """The NumPy scalar type of a `LiteDataType`."""
    return _NUMPY_TYPES[LiteDataType(dtype)]


def _as_dtype(given: Any) -> np.dtype[Any]:
    dtype: np.dtype[Any] = np.dtype(
        lite_dtype_2_numpy(LiteDataType(given)) if isinstance(given, int) else given
    )
    if (dtype := np.dtype(dtype.name)) not in _LITE_TYPES:
        raise DTypeError(f"Lite has no dtype {dtype}; use one of {', '.join(map(str, _LITE_TYPES))}")
    return dtype


class LiteLayout:
    """A shape and a dtype, which is given by name, NumPy type or `LiteDataType`."""

    def __init__(self, shape: Iterable[int] | None = None, dtype: Any = None) -> None:
        self.shapes = [] if shape is None else list(shape)
        self.dtype = np.float32 if dtype is None else dtype

    @property
    def shapes(self) -> list[int]:
        return list(self._shape)

    @shapes.setter
    def shapes(self, shape: Iterable[int]) -> None:
        lengths = tuple(map(operator.index, shape))
        if len(lengths) > MAX_DIM or min(lengths, default=0) < 0:
            raise ShapeError(f"LiteLayout: {lengths} is not a shape of at most {MAX_DIM} axes")
        self._shape = lengths

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @ndim.setter
    def ndim(self, ndim: int) -> None:
        self.shapes = [*self._shape, *[0] * ndim][:ndim]

    @property
    def dtype(self) -> Any:
        return self._dtype.type

    @dtype.setter
    def dtype(self, dtype: Any) -> None:
        self._dtype = _as_dtype(dtype)

    @property
    def data_type(self) -> int:
        return _LITE_TYPES[self._dtype]

    @data_type.setter
    def data_type(self, data_type: int) -> None:
        self.dtype = data_type

    def __repr__(self) -> str:
        return repr({"shapes": self.shapes, "ndim": self.ndim, "data_type": self.dtype})


class LiteTensor:
    """An array whose shape follows what is put into it. A new one holds zeros."""

    device_type, device_id, is_pinned_host = LiteDeviceType.LITE_CPU, 0, False

    def __init__(
        self,
        layout: LiteLayout | None = None,
        device_type: LiteDeviceType = LiteDeviceType.LITE_CPU,
        device_id: int = 0,
        is_pinned_host: bool = False,
        shapes: Iterable[int] | None = None,
        dtype: Any = None,
        physic_construct: bool = True,
    ) -> None:
        require_host("LiteTensor", device_type)
        self.device_id, self.is_pinned_host = device_id, is_pinned_host
        layout = layout or LiteLayout(shapes, dtype)
        # Memory is taken on first use, since a file may ask for any amount.
        self._shape, self._dtype = layout._shape, layout._dtype
        self._memory: Array | None = None

    @property
    def _array(self) -> Array:
        if self._memory is None:
            self._memory = np.zeros(self._shape or (0,), self._dtype)
        return self._memory

    def _share(self, array: Array) -> None:
        self._memory, self._shape, self._dtype = array, array.shape, array.dtype

    def _fill(self, array: Array) -> None:
        """Copy `array`, into the present memory if it fits, so that those who share that memory see it."""
        if array.shape != self._shape or array.dtype != self._dtype:
            self.layout = LiteLayout(array.shape or (1,), array.dtype)
        np.copyto(self._array, array)

    @property
    def layout(self) -> LiteLayout:
        """A copy: assign a layout to change it."""
        return LiteLayout(self._shape, self._dtype)

    @layout.setter
    def layout(self, layout: LiteLayout | Sequence[int]) -> None:
        new = layout if isinstance(layout, LiteLayout) else LiteLayout(layout, self._dtype)
        if (new._shape, new._dtype) != (self._shape, self._dtype):
            old, size = self._memory, math.prod(new._shape) * new._dtype.itemsize
            fits = old is not None and new.ndim > 0 and old.nbytes == size and old.flags.c_contiguous
            self._memory = (
                old.reshape(-1).view(new._dtype).reshape(new._shape) if old is not None and fits else None
            )
            self._shape, self._dtype = new._shape, new._dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self._shape or (0,)) * self._dtype.itemsize

    @property
    def is_continue(self) -> bool:
        """Whether the elements lie side by side, in row-major order."""
        return self._memory is None or self._memory.flags.c_contiguous

    def update(self) -> None:
        """Nothing is left to do: the layout is always up to date."""

    def copy_from(self, src_tensor: LiteTensor) -> None:
        self._fill(src_tensor._array)

    def share_memory_with(self, src_tensor: LiteTensor) -> None:
        self._share(src_tensor._array)

    def reshape(self, shape: Iterable[int]) -> None:
        """Change the shape in place. One length may be -1."""
        if not self.is_continue:
            raise ShapeError("LiteTensor.reshape: the tensor is not contiguous")
        lengths = tuple(shape)
        try:
            self._share(self._array.reshape(lengths))
        except ValueError:
            raise ShapeError(f"LiteTensor.reshape: shape {self._shape} cannot become {lengths}") from None

    def slice(
        self, start: Sequence[int], end: Sequence[int], step: Sequence[int] | None = None
    ) -> LiteTensor:
        """A tensor that shares a part of this one's memory, given for the first axes."""
        steps = [1] * len(start) if step is None else step
        bounds = list(zip(start, end, steps, self._shape, strict=False))
        if {len(start), len(end), len(steps)} != {len(bounds)} or not all(
            0 <= first <= stop <= length and stride > 0 for first, stop, stride, length in bounds
        ):
            raise ShapeError(
                f"LiteTensor.slice: {start} to {end} by {steps} does not fit shape {self._shape}"
            )
        part = LiteTensor()
        part._share(self._array[tuple(builtins.slice(*bound[:3]) for bound in bounds)])
        return part

    def fill_zero(self) -> None:
        self._array.fill(0)

    def get_ctypes_memory(self) -> ctypes.c_void_p:
        """The address of the first element, which is valid until the layout changes."""
        return ctypes.c_void_p(self._array.ctypes.data)

    def get_data_by_share(self) -> Array:
        """The tensor's own memory. The next run of a network overwrites that of its outputs."""
        return self._array.view()

    def to_numpy(self) -> Array:
        """A copy."""
        return self._array.copy()

    def _foreign(self, op: str, data: Any, length: int, layout: LiteLayout | None) -> Array:
        """The memory behind a ctypes object or a buffer, as this tensor's layout or else `layout` sees it."""
        layout = layout or self.layout
        size = math.prod(layout._shape) * layout._dtype.itemsize
        if isinstance(data, ctypes.c_void_p | ctypes._Pointer):
            address = ctypes.cast(data, ctypes.c_void_p).value
            if not address or length != size:
                raise ArgumentError(f"{op}: {layout} needs a pointer to {size} bytes, and their number")
            data = (ctypes.c_byte * size).from_address(address)
        given = np.frombuffer(data, np.uint8)
        if not layout.ndim or (length or given.size) != size or given.size < size:
            raise ShapeError(f"{op}: {layout} takes {size} bytes, but {length or given.size} were given")
        return given[:size].view(layout._dtype).reshape(layout._shape)

    def set_data_by_copy(self, data: Any, data_length: int = 0, layout: LiteLayout | None = None) -> None:
        """Copy an array, whose shape and dtype the tensor takes; or a list or bytes to fill its layout."""
        if isinstance(data, np.ndarray):
            self._fill(data)
        elif isinstance(data, list | tuple):
            layout = layout or self.layout
            array = np.array(data, layout._dtype)
            if array.size != math.prod(layout._shape):
                raise ShapeError(f"set_data_by_copy: {array.size} numbers do not fill shape {layout.shapes}")
            self._fill(array.reshape(layout._shape))
        else:
            self._fill(self._foreign("set_data_by_copy", data, data_length, layout))

    def set_data_by_share(self, data: Any, length: int = 0, layout: LiteLayout | None = None) -> None:
        """Use the memory of a contiguous array, or of a ctypes object of `length` bytes."""
        array = (
            data if isinstance(data, np.ndarray) else self._foreign("set_data_by_share", data, length, layout)
        )
        if not (array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative):
            raise ArgumentError("set_data_by_share: the array must be contiguous; use set_data_by_copy")
        described = LiteLayout(array.shape or (1,), array.dtype)
        self._share(np.asarray(array).view(described._dtype).reshape(described._shape))

    def __repr__(self) -> str:
        fields = "layout", "device_type", "device_id", "is_pinned_host"
        return repr({name: getattr(self, name) for name in fields})


def LiteTensorConcat(  # noqa: N802
    tensors: Sequence[LiteTensor],
    dim: int,
    device_type: LiteDeviceType = LiteDeviceType.LITE_DEVICE_DEFAULT,
    device_id: int = -1,
) -> LiteTensor:
    """A new tensor that joins `tensors` along axis `dim`."""
    joined = LiteTensor(device_type=device_type, device_id=max(device_id, 0))
    try:
        joined._share(np.concatenate([tensor._array for tensor in tensors], dim, casting="no"))
    except (ValueError, TypeError):
        layouts = [tensor.layout for tensor in tensors]
        raise ShapeError(f"LiteTensorConcat: {layouts} cannot be joined along axis {dim}") from None
    return joined
