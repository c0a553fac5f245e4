"""Activation layers."""

from typing import Any

from ..functional.nn import gelu, leaky_relu, prelu, relu, sigmoid, silu, softmax
from ..tensor import Tensor
from .init import new_parameter
from .module import Module


class ReLU(Module):
    """`max(x, 0)`."""

    def forward(self, x: Tensor) -> Tensor:
        return relu(x)


class Sigmoid(Module):
    """`1 / (1 + exp(-x))`."""

    def forward(self, inputs: Tensor) -> Tensor:
        return sigmoid(inputs)


class SiLU(Module):
    """`x * sigmoid(x)`."""

    def forward(self, inputs: Tensor) -> Tensor:
        return silu(inputs)


class GELU(Module):
    """`x` times the standard normal distribution function at `x`."""

    def forward(self, inputs: Tensor) -> Tensor:
        return gelu(inputs)


class Softmax(Module):
    """Exponentials that sum to one along `axis`, with the default of `functional.softmax`."""

    def __init__(self, axis: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.axis = axis

    def forward(self, inputs: Tensor) -> Tensor:
        return softmax(inputs, self.axis)

    def _module_info_string(self) -> str:
        return f"axis={self.axis}"


class LeakyReLU(Module):
    """Multiplies negative inputs by `negative_slope`."""

    def __init__(self, negative_slope: float = 0.01, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.negative_slope = negative_slope

    def forward(self, inputs: Tensor) -> Tensor:
        return leaky_relu(inputs, self.negative_slope)


class PReLU(Module):
    """Multiplies negative inputs by a learnt slope: one for all, or one for each channel of an image."""

    def __init__(self, num_parameters: int = 1, init: float = 0.25, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_parameters = num_parameters
        self.weight = new_parameter((1, num_parameters, 1, 1) if num_parameters > 1 else (1,), init)

    def forward(self, inputs: Tensor) -> Tensor:
        return prelu(inputs, self.weight)
