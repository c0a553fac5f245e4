"""`Elemwise` with simulated quantization."""

from typing import Any, Self

from ...tensor import Tensor
from .. import elemwise as floats
from .module import QATModule


class Elemwise(floats.Elemwise, QATModule):
    """`module.Elemwise` with its result rounded."""

    with_weight = False

    def forward(self, *inps: Tensor) -> Tensor:
        return self.apply_quant_activation(super().forward(*inps))

    @classmethod
    def from_float_module(cls, float_module: Any) -> Self:
        return cls(float_module.method, name=float_module.name)
