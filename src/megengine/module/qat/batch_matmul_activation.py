"""`BatchMatMulActivation` with simulated quantization."""

from ...tensor import Tensor
from .. import batch_matmul_activation as floats
from .module import BATCH_MATMUL_SETTINGS, WeightedQATModule


class BatchMatMulActivation(floats.BatchMatMulActivation, WeightedQATModule):
    """`module.BatchMatMulActivation` with its weight, bias and result rounded."""

    _settings = BATCH_MATMUL_SETTINGS

    def forward(self, inp: Tensor) -> Tensor:
        return self.apply_quant_activation(self._calc_linear(inp, *self._rounded_parameters(inp)))
