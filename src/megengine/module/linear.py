"""Fully connected layers."""

from typing import Any

from ..functional.nn import linear, relu
from ..tensor import Tensor
from . import init
from .module import Module


class Linear(Module):
    """`x @ weight.T + bias` on the last axis."""

    compute_mode = "default"

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        compute_mode: str = "default",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.out_features = out_features
        self.in_features = in_features
        self.weight = init.new_parameter((out_features, in_features))
        self.bias = init.new_parameter((out_features,)) if bias else None
        self.compute_mode = compute_mode
        self.reset_parameters()

    def _get_fanin(self) -> int:
        return self.in_features

    def reset_parameters(self) -> None:
        """Draw new weights, and zero the bias."""
        init.reset_layer(self.weight, self.bias, self._get_fanin())

    def calc_linear(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """Apply the layer with other parameters."""
        return linear(x, weight, bias, self.compute_mode)

    def forward(self, x: Tensor) -> Tensor:
        return self.calc_linear(x, self.weight, self.bias)

    def _module_info_string(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, bias={self.bias is not None}"
        )


class LinearRelu(Linear):
    """`Linear` and then ReLU, which quantization treats as one layer."""

    def forward(self, inp: Tensor) -> Tensor:
        return relu(self.calc_linear(inp, self.weight, self.bias))
