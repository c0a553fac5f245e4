"""Gathering a batch from several threads."""

import threading
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

from tensorkiln.core.errors import ArgumentError, ShapeError
from tensorkiln.core.values import Array

from .struct import LiteDataType, LiteDeviceType
from .tensor import LiteLayout, LiteTensor


class TensorBatchCollector:
    """A tensor of `shape`, or the given `tensor`, whose rows are filled one at a time."""

    def __init__(
        self,
        shape: Sequence[int],
        dtype: Any = LiteDataType.LITE_INT8,
        device_type: LiteDeviceType = LiteDeviceType.LITE_CUDA,
        device_id: int = 0,
        is_pinned_host: bool = False,
        tensor: LiteTensor | None = None,
    ) -> None:
        layout = LiteLayout(shape, dtype)
        if tensor is not None and (tensor.layout.shapes, tensor.layout.dtype) != (
            layout.shapes,
            layout.dtype,
        ):
            raise ShapeError(f"TensorBatchCollector: the tensor has layout {tensor.layout}, not {layout}")
        self._tensor = tensor or LiteTensor(layout, device_type, device_id, is_pinned_host)
        self._free = list(range(shape[0]))
        self._lock = threading.Lock()
        self._tensor.get_data_by_share()  # Takes the memory now, before threads race to do so.

    def _store(self, batch_id: int | None, data: Any, length: int = 0) -> int:
        item = LiteTensor(self.get_tensor_at(0).layout)
        item.copy_from(data) if isinstance(data, LiteTensor) else item.set_data_by_copy(data, length)
        array, rows = item.get_data_by_share(), self._tensor.get_data_by_share()
        if array.dtype != rows.dtype or array.shape not in (rows.shape[1:], (1, *rows.shape[1:])):
            raise ShapeError(f"TensorBatchCollector: {item.layout} is not a row of {self._tensor.layout}")
        with self._lock:
            if batch_id is None and not self._free:
                warnings.warn("TensorBatchCollector: every row is taken; call free first", stacklevel=3)
                return -1
            row = self._free[0] if batch_id is None else batch_id
            if row not in self._free:
                raise ArgumentError(f"TensorBatchCollector: row {row} is not free")
            self._free.remove(row)
        rows[row : row + 1] = array
        return row

    def collect(self, array: Array | LiteTensor) -> int:
        """Copy into a free row and return its number, or -1 if there is none."""
        return self._store(None, array)

    def collect_id(self, array: Array | LiteTensor, batch_id: int) -> None:
        """Copy into that row, which must be free."""
        self._store(batch_id, array)

    def collect_by_ctypes(self, data: Any, length: int) -> int:
        """Like `collect`, for `length` bytes of ctypes memory."""
        return self._store(None, data, length)

    def free(self, indexes: Iterable[int]) -> None:
        """Let these rows be filled again."""
        with self._lock:
            for row in indexes:
                self.get_tensor_at(row)
                if row not in self._free:
                    self._free.append(row)

    def get(self) -> LiteTensor:
        return self._tensor

    def get_tensor_at(self, idx: int) -> LiteTensor:
        """That row, as a batch of one that shares its memory."""
        return self._tensor.slice([idx], [idx + 1])

    def to_numpy(self) -> Array:
        return self._tensor.to_numpy()
