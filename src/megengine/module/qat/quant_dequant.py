"""The two ends of the part of a model whose quantization is simulated."""

from typing import Any, Self

from ...tensor import Tensor
from .. import quant_dequant as floats
from .module import QATModule


class QuantStub(floats.QuantStub, QATModule):
    """Observes and rounds its input."""

    with_weight = False

    def forward(self, inp: Tensor) -> Tensor:
        return self.apply_quant_activation(inp)

    @classmethod
    def from_float_module(cls, float_module: Any) -> Self:
        return cls(name=float_module.name)


class DequantStub(floats.DequantStub, QATModule):
    """Passes its input through, which is float all along."""

    with_weight = with_act = False

    @classmethod
    def from_float_module(cls, float_module: Any) -> Self:
        return cls(name=float_module.name)
