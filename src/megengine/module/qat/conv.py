"""Convolutions with simulated quantization."""

from ...functional.nn import relu
from ...tensor import Tensor
from .. import conv as floats
from .module import CONV_SETTINGS, CONV_TRANSPOSE_SETTINGS, WeightedQATModule


class Conv2d(floats.Conv2d, WeightedQATModule):
    """`module.Conv2d` with its weight, bias and result rounded."""

    _settings = CONV_SETTINGS

    def calc_conv_qat(self, inp: Tensor) -> Tensor:
        """The result before it is rounded."""
        return self.calc_conv(inp, *self._rounded_parameters(inp))

    def forward(self, inp: Tensor) -> Tensor:
        return self.apply_quant_activation(self.calc_conv_qat(inp))


class ConvRelu2d(Conv2d):
    """The same, with ReLU before the result is rounded."""

    def forward(self, inp: Tensor) -> Tensor:
        return self.apply_quant_activation(relu(self.calc_conv_qat(inp)))


class ConvTranspose2d(floats.ConvTranspose2d, WeightedQATModule):
    """`module.ConvTranspose2d` with its weight, bias and result rounded."""

    _settings = CONV_TRANSPOSE_SETTINGS

    def calc_conv_transpose2d_qat(self, inp: Tensor) -> Tensor:
        """The result before it is rounded."""
        return self.calc_conv_transpose2d(inp, *self._rounded_parameters(inp))

    def forward(self, inp: Tensor) -> Tensor:
        return self.apply_quant_activation(self.calc_conv_transpose2d_qat(inp))


class ConvTransposeRelu2d(ConvTranspose2d):
    """The same, with ReLU before the result is rounded."""

    def forward(self, inp: Tensor) -> Tensor:
        return self.apply_quant_activation(relu(self.calc_conv_transpose2d_qat(inp)))
