"""`ConvTransposeBn2d` and `ConvTransposeBnRelu2d` on integers."""

from ...tensor import Tensor
from .conv import ConvTranspose2d


class ConvTransposeBn2d(ConvTranspose2d):
    """A `ConvTranspose2d` whose weight and bias hold the batch norm."""


class ConvTransposeBnRelu2d(ConvTranspose2d):
    """The same, with ReLU."""

    def forward(self, inp: Tensor) -> Tensor:
        return self.calc_conv_transpose2d_quantized(inp, "relu")
