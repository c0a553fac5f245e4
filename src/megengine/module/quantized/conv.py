"""Convolutions on integers."""

from typing import Any, Self

from ...functional import quantized
from ...functional.layer_arguments import Lengths, choice
from ...functional.nn import relu
from ...tensor import Parameter, Tensor
from .. import conv as floats
from ..qat.module import CONV_SETTINGS, CONV_TRANSPOSE_SETTINGS, settings_of
from .module import WeightedQuantizedModule


def _settings(qat_module: Any, names: tuple[str, ...]) -> dict[str, Any]:
    return {**settings_of(getattr(qat_module, "_layer", qat_module), *names), "name": qat_module.name}


class Conv2d(floats.Conv2d, WeightedQuantizedModule):
    """Convolution of a quantized input with a quantized weight, whose result has `dtype`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Lengths,
        stride: Lengths = 1,
        padding: Lengths = 0,
        dilation: Lengths = 1,
        groups: int = 1,
        conv_mode: str = "cross_correlation",
        compute_mode: str = "default",
        dtype: Any = None,
        padding_mode: str = "zeros",
        **kwargs: Any,
    ) -> None:
        geometry = kernel_size, stride, padding, dilation, groups
        super().__init__(
            in_channels, out_channels, *geometry, True, conv_mode, compute_mode, padding_mode, **kwargs
        )
        self.output_dtype = dtype

    def calc_conv_quantized(self, inp: Tensor, nonlinear_mode: str = "identity") -> Tensor:
        """Apply the layer, with an activation before the result is rounded."""
        bias, (inp, padding) = self._bias_for(inp), self._padded(inp)
        geometry = self.stride, padding, self.dilation, self.groups
        return quantized.conv_bias_activation(
            inp,
            self.weight,
            bias,
            self.output_dtype,
            *geometry,
            nonlinear_mode,
            self.conv_mode,
            self.compute_mode,
        )

    def forward(self, inp: Tensor) -> Tensor:
        return self.calc_conv_quantized(inp, "identity")

    @classmethod
    def from_qat_module(cls, qat_module: Any) -> Self:
        made = cls(**_settings(qat_module, CONV_SETTINGS))
        zeros: Parameter | None = made.bias
        if made._take_parameters(qat_module).bias is None:
            made.bias = zeros
        return made


class ConvRelu2d(Conv2d):
    """The same, with ReLU."""

    def forward(self, inp: Tensor) -> Tensor:
        return self.calc_conv_quantized(inp, "relu")


class ConvTranspose2d(floats.ConvTranspose2d, WeightedQuantizedModule):
    """Transposed convolution of a quantized input with a quantized weight, whose result has `dtype`."""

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
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        geometry = kernel_size, stride, padding, output_padding, dilation, groups
        super().__init__(in_channels, out_channels, *geometry, bias, conv_mode, compute_mode, **kwargs)
        self.output_dtype = dtype

    def calc_conv_transpose2d_quantized(self, inp: Tensor, nonlinear_mode: str) -> Tensor:
        """Apply the layer, and ReLU if `nonlinear_mode` is "relu"."""
        mode = choice(type(self).__name__, "nonlinear_mode", nonlinear_mode, ("identity", "relu"))
        geometry = self.stride, self.padding, self.output_padding, self.dilation, self.groups
        out = quantized.conv_transpose2d(
            inp,
            self.weight,
            self._bias_for(inp),
            self.output_dtype,
            *geometry,
            self.conv_mode,
            self.compute_mode,
        )
        return relu(out) if mode == "relu" else out

    def forward(self, inp: Tensor) -> Tensor:
        return self.calc_conv_transpose2d_quantized(inp, "identity")

    @classmethod
    def from_qat_module(cls, qat_module: Any) -> Self:
        return cls(**_settings(qat_module, CONV_TRANSPOSE_SETTINGS))._take_parameters(qat_module)


class ConvTransposeRelu2d(ConvTranspose2d):
    """The same, with ReLU."""

    def forward(self, inp: Tensor) -> Tensor:
        return self.calc_conv_transpose2d_quantized(inp, "relu")
