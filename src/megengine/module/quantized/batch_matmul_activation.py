"""`BatchMatMulActivation` on integers."""

from typing import Any, Self

from ...functional.quantized import batch_conv_bias_activation
from ...functional.tensor import expand_dims, squeeze
from ...tensor import Parameter, Tensor
from .. import batch_matmul_activation as floats
from ..qat.module import BATCH_MATMUL_SETTINGS, settings_of
from .module import WeightedQuantizedModule


class BatchMatMulActivation(floats.BatchMatMulActivation, WeightedQuantizedModule):
    """It runs as a 1x1 convolution, so its weight is (batch, out, in, 1, 1) and its bias (1, out, 1, 1)."""

    def __init__(
        self,
        batch: int,
        in_features: int,
        out_features: int,
        bias: bool = True,
        nonlinear_mode: str = "identity",
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(batch, in_features, out_features, bias, nonlinear_mode, **kwargs)
        self.output_dtype = dtype

    def calc_bmm_quantized(self, inp: Tensor) -> Tensor:
        """Apply the layer."""
        operands = expand_dims(inp, -1), self.weight, self._bias_for(inp)
        return squeeze(
            batch_conv_bias_activation(*operands, self.output_dtype, nonlinear_mode=self.nonlinear_mode), -1
        )

    def forward(self, inp: Tensor) -> Tensor:
        return self.calc_bmm_quantized(inp)

    @classmethod
    def from_qat_module(cls, qat_module: Any) -> Self:
        made = cls(**settings_of(qat_module, *BATCH_MATMUL_SETTINGS))._take_parameters(qat_module)
        made.weight = Parameter(expand_dims(made.weight, (-1, -2)))
        made.bias = None if made.bias is None else Parameter(made.bias.reshape(1, -1, 1, 1))
        return made
