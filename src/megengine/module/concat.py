"""Concatenation as a layer."""

from collections.abc import Iterable

from ..functional.tensor import concat
from ..tensor import Tensor
from .module import Module


class Concat(Module):
    """`functional.concat` as a module, for quantization to replace."""

    def forward(self, inps: Iterable[Tensor], axis: int = 0) -> Tensor:
        return concat(inps, axis)
