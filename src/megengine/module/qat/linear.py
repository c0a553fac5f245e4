"""Linear layers with simulated quantization."""

from ...functional.nn import relu
from ...tensor import Tensor
from .. import linear as floats
from .module import LINEAR_SETTINGS, WeightedQATModule


class Linear(floats.Linear, WeightedQATModule):
    """`module.Linear` with its weight, bias and result rounded."""

    _settings = LINEAR_SETTINGS

    def calc_linear_qat(self, inp: Tensor) -> Tensor:
        """The result before it is rounded."""
        return self.calc_linear(inp, *self._rounded_parameters(inp))

    def forward(self, inp: Tensor) -> Tensor:
        return self.apply_quant_activation(self.calc_linear_qat(inp))


class LinearRelu(Linear):
    """The same, with ReLU before the result is rounded."""

    def forward(self, inp: Tensor) -> Tensor:
        return self.apply_quant_activation(relu(self.calc_linear_qat(inp)))
