"""Markers for the part of a model to be quantized."""

from ..tensor import Tensor
from .module import Module


class QuantStub(Module):
    """Marks where values become quantized. A float model passes them through."""

    def forward(self, inp: Tensor) -> Tensor:
        return inp


class DequantStub(Module):
    """Marks where values become floats again. A float model passes them through."""

    def forward(self, inp: Tensor) -> Tensor:
        return inp
