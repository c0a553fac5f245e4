"""`LinearBn1d` and `LinearBnRelu1d` on integers."""

from ...tensor import Tensor
from .linear import Linear


class LinearBn1d(Linear):
    """A `Linear` whose weight and bias hold the batch norm."""


class LinearBnRelu1d(Linear):
    """The same, with ReLU."""

    def forward(self, inp: Tensor) -> Tensor:
        return self.calc_linear_quantized(inp, "relu")
