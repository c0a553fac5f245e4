"""Values in the memory of a GPU."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ...core.dtypes import DType
from ...core.values import Array, Placed, Shape
from ...prims.shape import Arrange
from ..buffer import Block, Buffer
from .driver import Allocation

if TYPE_CHECKING:
    from .device import CudaDevice


class Usage:
    """The bytes that a device's values and workspaces take."""

    def __init__(self) -> None:
        self.allocated = self.peak = self.peak_reserved = 0


class Memory:
    __slots__ = ("_allocation", "_size", "_usage", "address")

    def __init__(self, allocation: Allocation, size: int, usage: Usage) -> None:
        self._allocation, self._size, self._usage, self.address = allocation, size, usage, allocation.ptr
        usage.allocated += size
        usage.peak = max(usage.peak, usage.allocated)

    def __del__(self) -> None:
        self._usage.allocated -= self._size


class DeviceArray(Placed):
    """A strided view of `base`. `address` is that of the first element, and strides count elements."""

    __slots__ = ("address",)

    interpreter: CudaDevice

    def __init__(
        self,
        device: CudaDevice,
        base: Memory,
        address: int,
        shape: Shape,
        strides: tuple[int, ...],
        dtype: DType,
    ) -> None:
        self.interpreter, self.base, self.address = device, base, address
        self.shape, self.strides, self.dtype = shape, strides, dtype

    def over(self, block: Block) -> Buffer:
        return Buffer(block, 0, self.shape, self.strides, self.dtype)

    def extent(self) -> tuple[int, int]:
        """Where the elements begin, relative to the first, and how far they reach, in bytes."""
        if not self.size:
            return 0, 0
        reaches = [step * (length - 1) for step, length in zip(self.strides, self.shape, strict=True)]
        item = self.dtype.itemsize
        return item * sum(min(reach, 0) for reach in reaches), item * (sum(map(abs, reaches)) + 1)

    def arranged(self, order: tuple[int, ...]) -> DeviceArray:
        """A dense copy with the axes in `order`."""
        copy: DeviceArray = self.interpreter.process(Arrange(order), [self])
        return copy

    def copy(self, order: str = "K") -> DeviceArray:
        return self.arranged(self.over(Block()).order() if order == "K" else tuple(range(self.ndim)))

    def row_major(self) -> DeviceArray:
        return self if self.over(Block()).is_dense(range(self.ndim)) else self.copy("C")

    def concrete(self) -> Array:
        start, size = self.extent()
        item = self.dtype.itemsize
        if not size:
            return np.empty(self.shape, self.dtype)
        if size > 2 * self.size * item:  # Mostly gaps.
            return self.copy().concrete()
        data = self.interpreter.download(self.address + start, size)
        return np.ndarray(self.shape, self.dtype, data, -start, [step * item for step in self.strides])
