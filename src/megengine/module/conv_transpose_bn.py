"""Transposed convolution with batch normalisation, which quantization folds into one layer."""

from typing import Any

from ..functional.layer_arguments import Lengths
from ..functional.nn import relu
from ..tensor import Tensor
from .batchnorm import BatchNorm2d
from .conv import ConvTranspose2d
from .module import Module


class _ConvTransposeBnActivation2d(Module):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Lengths,
        stride: Lengths = 1,
        padding: Lengths = 0,
        output_padding: Lengths = 0,
        dilation: Lengths = 1,
        groups: int = 1,
        bias: bool = True,
        conv_mode: str = "cross_correlation",
        compute_mode: str = "default",
        eps: float = 1e-5,
        momentum: float = 0.9,
        affine: bool = True,
        track_running_stats: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        geometry = kernel_size, stride, padding, output_padding, dilation
        self.conv_transpose2d = ConvTranspose2d(
            in_channels, out_channels, *geometry, groups, bias, conv_mode, compute_mode, **kwargs
        )
        self.bn = BatchNorm2d(out_channels, eps, momentum, affine, track_running_stats)


class ConvTransposeBn2d(_ConvTransposeBnActivation2d):
    """`ConvTranspose2d` and then `BatchNorm2d`."""

    def forward(self, inp: Tensor) -> Tensor:
        out: Tensor = self.bn(self.conv_transpose2d(inp))
        return out


class ConvTransposeBnRelu2d(_ConvTransposeBnActivation2d):
    """`ConvTranspose2d`, `BatchNorm2d` and then ReLU."""

    def forward(self, inp: Tensor) -> Tensor:
        out: Tensor = self.bn(self.conv_transpose2d(inp))
        return relu(out)
