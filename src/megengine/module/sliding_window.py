"""Layers that cut images into windows and put them together again."""

from typing import Any

from ..functional.layer_arguments import Lengths
from ..functional.nn import sliding_window, sliding_window_transpose
from ..tensor import Tensor
from .module import Module


class _Windowed(Module):
    def __init__(
        self,
        kernel_size: Lengths,
        padding: Lengths = 0,
        stride: Lengths = 1,
        dilation: Lengths = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.kernel_size = kernel_size
        self.padding = padding
        self.stride = stride
        self.dilation = dilation


class SlidingWindow(_Windowed):
    """Every window of (batch, channels, height, width), as (batch, channels, rows, columns, kh, kw)."""

    def forward(self, inp: Tensor) -> Tensor:
        return sliding_window(inp, self.kernel_size, self.padding, self.stride, self.dilation)


class SlidingWindowTranspose(_Windowed):
    """Adds windows, shaped as `SlidingWindow` gives them, back into images of `output_size`."""

    def __init__(
        self,
        output_size: Lengths,
        kernel_size: Lengths,
        padding: Lengths = 0,
        stride: Lengths = 1,
        dilation: Lengths = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(kernel_size, padding, stride, dilation, **kwargs)
        self.output_size = output_size

    def forward(self, inp: Tensor) -> Tensor:
        return sliding_window_transpose(
            inp, self.output_size, self.kernel_size, self.padding, self.stride, self.dilation
        )
