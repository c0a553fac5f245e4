"""Convolution layers whose taps or filters differ from place to place."""

from typing import Any

from tensorkiln.core.values import Shape
from tensorkiln.ops.convolution import symmetric_window

from ..functional.layer_arguments import Lengths
from ..functional.nn import deformable_conv2d, local_conv2d, region_restricted_conv
from ..functional.nn import pad as pad_edges
from ..tensor import Tensor
from .conv import Conv2d, _ConvNd


class LocalConv2d(Conv2d):
    """A convolution with a filter of its own for each output pixel, for inputs of one size."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        input_height: int,
        input_width: int,
        kernel_size: Lengths,
        stride: Lengths = 1,
        padding: Lengths = 0,
        dilation: Lengths = 1,
        groups: int = 1,
        conv_mode: str = "cross_correlation",
        **kwargs: Any,
    ) -> None:
        self.input_height = input_height
        self.input_width = input_width
        geometry = kernel_size, stride, padding, dilation
        super().__init__(in_channels, out_channels, *geometry, groups, False, conv_mode, **kwargs)

    def _infer_weight_shape(self) -> Shape:
        window = symmetric_window(self.kernel_size, self.stride, self.padding, self.dilation)
        size = window.output("LocalConv2d", (self.input_height, self.input_width))
        inputs, outputs = self.in_channels // self.groups, self.out_channels // self.groups
        return (self.groups, *size, inputs, *self.kernel_size, outputs)

    def forward(self, inp: Tensor) -> Tensor:
        inp, padding = self._padded(inp)
        return local_conv2d(inp, self.weight, None, self.stride, padding, self.dilation, self.conv_mode)


class DeformableConv2d(_ConvNd):
    """A convolution whose taps are moved by `offset` and scaled by `mask`; see `deformable_conv2d`."""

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
        **kwargs: Any,
    ) -> None:
        self.conv_mode = conv_mode
        self.compute_mode = compute_mode
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, 0, dilation, groups, bias, **kwargs
        )

    def calc_conv(
        self, inp: Tensor, weight: Tensor, offset: Tensor, mask: Tensor, bias: Tensor | None
    ) -> Tensor:
        """Apply the layer with other parameters."""
        settings = self.stride, self.padding, self.dilation, self.groups, self.conv_mode, self.compute_mode
        return deformable_conv2d(inp, weight, offset, mask, bias, *settings)

    def forward(self, inp: Tensor, offset: Tensor, mask: Tensor) -> Tensor:
        return self.calc_conv(inp, self.weight, offset, mask, self.bias)


class RegionRestrictedConv(_ConvNd):
    """A convolution that stays within labelled regions; see `region_restricted_conv`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Lengths,
        groups: int = 1,
        bias: bool = True,
        stride: Lengths = 1,
        padding: Lengths = 0,
        dilation: Lengths = 1,
        conv_mode: str = "cross_correlation",
        compute_mode: str = "default",
        padding_mode: str = "zeros",
        **kwargs: Any,
    ) -> None:
        self.conv_mode = conv_mode
        self.compute_mode = compute_mode
        self.padding_mode = padding_mode
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, 0, dilation, groups, bias, **kwargs
        )

    def _infer_weight_shape(self) -> Shape:
        return (self.groups, *super()._infer_weight_shape()[-4:])

    def get_pad_width(self) -> tuple[tuple[int, int], ...]:
        """The padding in the form that `functional.nn.pad` takes."""
        return self._pad_width()

    def calc_conv(
        self, inp: Tensor, weight: Tensor, rin: Tensor, rout: Tensor, bias: Tensor | None
    ) -> Tensor:
        """Apply the layer with other parameters."""
        inp, padding = self._padded(inp)
        if padding != self.padding:  # Pixels copied from the edge bring their regions with them.
            rin = pad_edges(rin, self._pad_width()[1:], self.padding_mode)
        settings = self.stride, padding, self.dilation, self.groups, self.conv_mode, self.compute_mode
        return region_restricted_conv(inp, weight, rin, rout, bias, *settings)

    def forward(self, inp: Tensor, rin: Tensor, rout: Tensor) -> Tensor:
        return self.calc_conv(inp, self.weight, rin, rout, self.bias)


# Pickles name a class by its module, which for MegEngine is `conv`.
for _layer in LocalConv2d, DeformableConv2d, RegionRestrictedConv:
    _layer.__module__ = Conv2d.__module__
