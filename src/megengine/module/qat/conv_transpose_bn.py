"""`ConvTransposeBn2d` and `ConvTransposeBnRelu2d` with simulated quantization."""

from ...functional.nn import relu
from ...tensor import Tensor
from .. import conv_transpose_bn as floats
from .folding import FoldingQATModule
from .module import CONV_TRANSPOSE_SETTINGS


class _ConvTransposeBnActivation2d(floats._ConvTransposeBnActivation2d, FoldingQATModule):
    _layer_name, _layer_method, _settings = (
        "conv_transpose2d",
        "calc_conv_transpose2d",
        CONV_TRANSPOSE_SETTINGS,
    )

    def calc_conv_transpose2d_bn_qat(self, inp: Tensor, approx: bool = True) -> Tensor:
        """The result before it is rounded. Without `approx`, training folds the batch's own statistics."""
        return self._simulate_folded(inp, approx)


class ConvTransposeBn2d(_ConvTransposeBnActivation2d):
    """The layer and its batch norm, rounded as the one layer that they will become."""

    def forward(self, inp: Tensor) -> Tensor:
        return self.apply_quant_activation(self.calc_conv_transpose2d_bn_qat(inp))


class ConvTransposeBnRelu2d(_ConvTransposeBnActivation2d):
    """The same, with ReLU before the result is rounded."""

    def forward(self, inp: Tensor) -> Tensor:
        return self.apply_quant_activation(relu(self.calc_conv_transpose2d_bn_qat(inp)))
