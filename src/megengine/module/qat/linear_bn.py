"""`LinearBn1d` and `LinearBnRelu1d` with simulated quantization."""

from ...functional.nn import relu
from ...tensor import Tensor
from .. import linear_bn as floats
from .folding import FoldingQATModule
from .module import LINEAR_SETTINGS


class _LinearBnActivation1d(floats._LinearBnActivation1d, FoldingQATModule):
    _layer_name, _layer_method, _settings = "linear", "calc_linear", LINEAR_SETTINGS

    def calc_linear_bn_qat(self, inp: Tensor, approx: bool = True) -> Tensor:
        """The result before it is rounded. Without `approx`, training folds the batch's own statistics."""
        return self._simulate_folded(inp, approx)


class LinearBn1d(_LinearBnActivation1d):
    """The layer and its batch norm, rounded as the one layer that they will become."""

    def forward(self, inp: Tensor) -> Tensor:
        return self.apply_quant_activation(self.calc_linear_bn_qat(inp))


class LinearBnRelu1d(_LinearBnActivation1d):
    """The same, with ReLU before the result is rounded."""

    def forward(self, inp: Tensor) -> Tensor:
        return self.apply_quant_activation(relu(self.calc_linear_bn_qat(inp)))
