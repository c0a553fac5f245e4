"""Convolution with batch normalisation, which quantization folds into one layer."""

from typing import Any

from ..functional.layer_arguments import Lengths
from ..functional.nn import relu
from ..tensor import Tensor
from .batchnorm import BatchNorm2d
from .conv import Conv2d
from .module import Module


class _ConvBnActivation2d(Module):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Lengths,
        stride: Lengths = 1,
        padding: Lengths = 0,
        dilation: Lengths = 1,
        groups: int = 1,
        bias: bool = True,
        conv_mode: str = "cross_correlation",
        compute_mode: str = "default",
        eps: float = 1e-5,
        momentum: float = 0.9,
        affine: bool = True,
        track_running_stats: bool = True,
        padding_mode: str = "zeros",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        geometry = kernel_size, stride, padding, dilation
        self.conv = Conv2d(
            in_channels,
            out_channels,
            *geometry,
            groups,
            bias,
            conv_mode,
            compute_mode,
            padding_mode,
            **kwargs,
        )
        self.bn = BatchNorm2d(out_channels, eps, momentum, affine, track_running_stats)


class ConvBn2d(_ConvBnActivation2d):
    """`Conv2d` and then `BatchNorm2d`."""

    def forward(self, inp: Tensor) -> Tensor:
        out: Tensor = self.bn(self.conv(inp))
        return out


class ConvBnRelu2d(_ConvBnActivation2d):
    """`Conv2d`, `BatchNorm2d` and then ReLU."""

    def forward(self, inp: Tensor) -> Tensor:
        out: Tensor = self.bn(self.conv(inp))
        return relu(out)
