"""Linear layers on integers."""

import math
from typing import Any, Self

from tensorkiln.core.errors import ShapeError
from tensorkiln.ops import encoded
from tensorkiln.prims.matmul import MatMul

from ...functional.layer_arguments import optional
from ...functional.quantized import activation_named
from ...tensor import Tensor, wrap
from .module import WeightedQuantizedModule


class Linear(WeightedQuantizedModule):
    """The product of a quantized input with a quantized `weight`, whose result has `dtype`."""

    def __init__(self, dtype: Any = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.weight = None
        self.bias = None
        self.output_dtype = dtype

    def calc_linear_quantized(self, inp: Tensor, nonlinear_mode: str = "identity") -> Tensor:
        """Apply the layer, with an activation before the result is rounded."""
        bias, activation = optional(self._bias_for(inp)), activation_named("Linear", nonlinear_mode)
        if inp.shape[-1:] != self.weight.shape[-1:]:
            raise ShapeError(f"{self._label()}: input {inp.shape} does not fit weight {self.weight.shape}")
        rows = inp.reshape(math.prod(inp.shape[:-1]), inp.shape[-1]).value
        out = encoded.multiply(
            MatMul(False, True), rows, self.weight.value, bias, self._output_encoding(), activation
        )
        return wrap(out).reshape(*inp.shape[:-1], out.shape[-1])

    def forward(self, inp: Tensor) -> Tensor:
        return self.calc_linear_quantized(inp)

    @classmethod
    def from_qat_module(cls, qat_module: Any) -> Self:
        return cls(name=qat_module.name)._take_parameters(qat_module)


class LinearRelu(Linear):
    """The same, with ReLU."""

    def forward(self, inp: Tensor) -> Tensor:
        return self.calc_linear_quantized(inp, "relu")
