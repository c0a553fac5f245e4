"""Convolution layers."""

import math
from typing import Any, ClassVar

from tensorkiln.core.errors import ArgumentError
from tensorkiln.core.values import Shape

from ..functional.layer_arguments import Lengths, choice, per_axis
from ..functional.nn import conv1d, conv2d, conv3d, conv_transpose2d, conv_transpose3d, pad, relu
from ..tensor import Tensor
from . import init
from .module import Module


class _ConvNd(Module):
    """The settings, parameters and initialisation that all convolution layers share."""

    _rank: ClassVar[int] = 2
    # For files from releases that lacked these settings.
    output_padding: Lengths = 0
    padding_mode = "zeros"

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Lengths,
        stride: Lengths,
        padding: Lengths,
        output_padding: Lengths,
        dilation: Lengths,
        groups: int,
        bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ArgumentError(
                f"{type(self).__name__}: in_channels {in_channels} and out_channels {out_channels} "
                f"must be divisible by groups, which is {groups}"
            )
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.kernel_size = self._setting("kernel_size", kernel_size, 1)
        self.stride = self._setting("stride", stride, 1)
        self.padding = self._setting("padding", padding, 0)
        self.output_padding = output_padding
        self.dilation = self._setting("dilation", dilation, 1)
        self.groups = groups
        self.weight = init.new_parameter(self._infer_weight_shape())
        self.bias = init.new_parameter(self._infer_bias_shape()) if bias else None
        self.reset_parameters()

    def _per_axis(self, name: str, given: Lengths) -> Shape:
        return per_axis(type(self).__name__, name, given, self._rank)

    def _setting(self, name: str, given: Lengths, least: int) -> Any:
        """A setting as it is stored: a plain int for one axis, and otherwise a tuple."""
        lengths = self._per_axis(name, given)
        if min(lengths) < least:
            raise ArgumentError(f"{type(self).__name__}: {name} must be at least {least}, not {given}")
        return lengths[0] if self._rank == 1 else lengths

    def _taps(self) -> Shape:
        return self._per_axis("kernel_size", self.kernel_size)

    def _filter_shape(self, first: int, second: int) -> Shape:
        shape = (first // self.groups, second // self.groups, *self._taps())
        return shape if self.groups == 1 else (self.groups, *shape)

    def _infer_weight_shape(self) -> Shape:
        return self._filter_shape(self.out_channels, self.in_channels)

    def _infer_bias_shape(self) -> Shape:
        return (1, self.out_channels) + (1,) * self._rank

    def _get_fanin(self) -> int:
        return math.prod(self._taps()) * self.in_channels

    def reset_parameters(self) -> None:
        """Draw new weights, and zero the bias."""
        init.reset_layer(self.weight, self.bias, self._get_fanin())

    def _pad_width(self) -> tuple[tuple[int, int], ...]:
        return tuple((width, width) for width in (0, 0, *self._per_axis("padding", self.padding)))

    def _padded(self, inp: Tensor) -> tuple[Tensor, Lengths]:
        """The input, and the padding with zeros that is left for the convolution to do."""
        if self.padding_mode == "zeros":
            return inp, self.padding
        mode = choice(
            type(self).__name__, "padding_mode", self.padding_mode, ("zeros", "reflect", "replicate")
        )
        return (inp, self.padding) if mode == "zeros" else (pad(inp, self._pad_width(), mode), 0)

    def _module_info_string(self) -> str:
        parts = [f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}"]
        for name, default in ("stride", 1), ("padding", 0), ("dilation", 1), ("groups", 1):
            if set(self._per_axis(name, setting := getattr(self, name))) != {default}:
                parts.append(f"{name}={setting}")
        return ", ".join(parts + ["bias=False"] * (self.bias is None))


class _PaddedConv(_ConvNd):
    """A convolution whose padding may also "reflect" or "replicate" the edge."""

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
        padding_mode: str = "zeros",
        **kwargs: Any,
    ) -> None:
        self.conv_mode = conv_mode
        self.compute_mode = compute_mode
        self.padding_mode = padding_mode
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, 0, dilation, groups, bias, **kwargs
        )

    def get_pad_witdth(self) -> tuple[tuple[int, int], ...]:
        """The padding in the form that `functional.nn.pad` takes."""
        return self._pad_width()

    def calc_conv(self, inp: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """Apply the layer with other parameters."""
        inp, padding = self._padded(inp)
        convolve = conv1d if self._rank == 1 else conv2d
        return convolve(
            inp,
            weight,
            bias,
            self.stride,
            padding,
            self.dilation,
            self.groups,
            self.conv_mode,
            self.compute_mode,
        )

    def forward(self, inp: Tensor) -> Tensor:
        return self.calc_conv(inp, self.weight, self.bias)


class Conv1d(_PaddedConv):
    """Convolution of (batch, channels, length)."""

    _rank = 1


class Conv2d(_PaddedConv):
    """Convolution of (batch, channels, height, width)."""


class ConvRelu2d(Conv2d):
    """`Conv2d` and then ReLU, which quantization treats as one layer."""

    def forward(self, inp: Tensor) -> Tensor:
        return relu(self.calc_conv(inp, self.weight, self.bias))


class Conv3d(_ConvNd):
    """Convolution of (batch, channels, depth, height, width)."""

    _rank = 3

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
    ) -> None:
        self.conv_mode = conv_mode
        super().__init__(in_channels, out_channels, kernel_size, stride, padding, 0, dilation, groups, bias)

    def calc_conv(self, inp: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """Apply the layer with other parameters."""
        return conv3d(
            inp, weight, bias, self.stride, self.padding, self.dilation, self.groups, self.conv_mode
        )

    def forward(self, inp: Tensor) -> Tensor:
        return self.calc_conv(inp, self.weight, self.bias)


class ConvTranspose2d(_ConvNd):
    """The transpose of `Conv2d`, which enlarges images."""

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
        **kwargs: Any,
    ) -> None:
        self.conv_mode = conv_mode
        self.compute_mode = compute_mode
        extra = self._per_axis("output_padding", output_padding)
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, extra, dilation, groups, bias, **kwargs
        )

    def _get_fanin(self) -> int:
        return math.prod(self._taps()) * self.out_channels

    def _infer_weight_shape(self) -> Shape:
        return self._filter_shape(self.in_channels, self.out_channels)

    def calc_conv_transpose2d(self, inp: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """Apply the layer with other parameters."""
        geometry = self.stride, self.padding, self.output_padding, self.dilation
        return conv_transpose2d(inp, weight, bias, *geometry, self.groups, self.conv_mode, self.compute_mode)

    def forward(self, inp: Tensor) -> Tensor:
        return self.calc_conv_transpose2d(inp, self.weight, self.bias)


class ConvTransposeRelu2d(ConvTranspose2d):
    """`ConvTranspose2d` and then ReLU, which quantization treats as one layer."""

    def forward(self, inp: Tensor) -> Tensor:
        return relu(self.calc_conv_transpose2d(inp, self.weight, self.bias))


class ConvTranspose3d(_ConvNd):
    """The transpose of `Conv3d`, which enlarges volumes."""

    _rank = 3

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
    ) -> None:
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, output_padding, dilation, groups, bias
        )

    def _infer_weight_shape(self) -> Shape:
        return self._filter_shape(self.in_channels, self.out_channels)

    def forward(self, inp: Tensor) -> Tensor:
        geometry = self.stride, self.padding, self.output_padding, self.dilation
        return conv_transpose3d(inp, self.weight, self.bias, *geometry, self.groups)


def __getattr__(name: str) -> Any:
    # These belong to this module by name, but build on it.
    if name in ("DeformableConv2d", "LocalConv2d", "RegionRestrictedConv"):
        from . import varying_conv

        return getattr(varying_conv, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
