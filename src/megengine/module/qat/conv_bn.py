"""`ConvBn2d` and `ConvBnRelu2d` with simulated quantization."""

from ...functional.nn import relu
from ...tensor import Tensor
from .. import conv_bn as floats
from .folding import FoldingQATModule
from .module import CONV_SETTINGS


class _ConvBnActivation2d(floats._ConvBnActivation2d, FoldingQATModule):
    _layer_name, _layer_method, _settings = "conv", "calc_conv", CONV_SETTINGS

    def calc_conv_bn_qat(self, inp: Tensor, approx: bool = True) -> Tensor:
        """The result before it is rounded. Without `approx`, training folds the batch's own statistics."""
        return self._simulate_folded(inp, approx)


class ConvBn2d(_ConvBnActivation2d):
    """The layer and its batch norm, rounded as the one layer that they will become."""

    def forward(self, inp: Tensor) -> Tensor:
        return self.apply_quant_activation(self.calc_conv_bn_qat(inp))


class ConvBnRelu2d(_ConvBnActivation2d):
    """The same, with ReLU before the result is rounded."""

    def forward(self, inp: Tensor) -> Tensor:
        return self.apply_quant_activation(relu(self.calc_conv_bn_qat(inp)))
