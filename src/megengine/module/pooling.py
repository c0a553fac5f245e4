"""Pooling layers with windows of a given size."""

from typing import Any

from ..functional.layer_arguments import Lengths
from ..functional.nn import avg_pool2d, max_pool2d
from ..tensor import Tensor
from .module import Module


class _PoolNd(Module):
    def __init__(
        self, kernel_size: Lengths, stride: Lengths | None = None, padding: Lengths = 0, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.kernel_size = kernel_size
        self.stride = stride or kernel_size
        self.padding = padding

    def _module_info_string(self) -> str:
        return f"kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding}"


class MaxPool2d(_PoolNd):
    """The largest element of each window. The stride defaults to the kernel size."""

    def forward(self, inp: Tensor) -> Tensor:
        return max_pool2d(inp, self.kernel_size, self.stride, self.padding)


class AvgPool2d(_PoolNd):
    """The mean of each window. With `mode="average"` the padding counts as zeros."""

    # For files from releases that lacked this setting.
    mode = "average_count_exclude_padding"

    def __init__(
        self,
        kernel_size: Lengths,
        stride: Lengths | None = None,
        padding: Lengths = 0,
        mode: str = "average_count_exclude_padding",
        **kwargs: Any,
    ) -> None:
        super().__init__(kernel_size, stride, padding, **kwargs)
        self.mode = mode

    def forward(self, inp: Tensor) -> Tensor:
        return avg_pool2d(inp, self.kernel_size, self.stride, self.padding, self.mode)

    def _module_info_string(self) -> str:
        return f"{super()._module_info_string()}, mode={self.mode}"
