"""`Concat` with simulated quantization."""

from collections.abc import Iterable
from typing import Any, Self

from ...tensor import Tensor
from .. import concat as floats
from .module import QATModule


class Concat(floats.Concat, QATModule):
    """Joins tensors, and rounds them all with one scale."""

    def forward(self, inps: Iterable[Tensor], axis: int = 0) -> Tensor:
        return self.apply_quant_activation(super().forward(inps, axis))

    @classmethod
    def from_float_module(cls, float_module: Any) -> Self:
        return cls(name=float_module.name)
