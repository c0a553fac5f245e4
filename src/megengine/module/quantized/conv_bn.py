"""`ConvBn2d` and `ConvBnRelu2d` on integers."""

from ...tensor import Tensor
from .conv import Conv2d


class ConvBn2d(Conv2d):
    """A `Conv2d` whose weight and bias hold the batch norm."""


class ConvBnRelu2d(Conv2d):
    """The same, with ReLU."""

    def forward(self, inp: Tensor) -> Tensor:
        return self.calc_conv_quantized(inp, "relu")
