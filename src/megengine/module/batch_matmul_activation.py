"""A batch of matrix products with learnt left operands."""

from typing import Any

from ..functional.layer_arguments import choice
from ..functional.math import matmul
from ..functional.nn import relu
from ..tensor import Tensor
from . import init
from .module import Module


class BatchMatMulActivation(Module):
    """`weight @ x + bias`, and ReLU if `nonlinear_mode` is "relu". The weight is (batch, out, in)."""

    def __init__(
        self,
        batch: int,
        in_features: int,
        out_features: int,
        bias: bool = True,
        nonlinear_mode: str = "identity",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.batch = batch
        self.out_features = out_features
        self.in_features = in_features
        self.weight = init.new_parameter((batch, out_features, in_features))
        self.bias = init.new_parameter((out_features,)) if bias else None
        self.nonlinear_mode = choice(
            type(self).__name__, "nonlinear_mode", nonlinear_mode, ("identity", "relu")
        )
        self.reset_parameters()

    def _get_fanin(self) -> int:
        return self.in_features

    def reset_parameters(self) -> None:
        """Draw new weights, and zero the bias."""
        init.reset_layer(self.weight, self.bias, self._get_fanin())

    def _calc_linear(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        out = matmul(weight, x) if bias is None else matmul(weight, x) + bias
        return relu(out) if self.nonlinear_mode == "relu" else out

    def forward(self, x: Tensor) -> Tensor:
        return self._calc_linear(x, self.weight, self.bias)

    def _module_info_string(self) -> str:
        return (
            f"batch={self.batch}, in_features={self.in_features}, out_features={self.out_features}, "
            f"bias={self.bias is not None}"
        )
