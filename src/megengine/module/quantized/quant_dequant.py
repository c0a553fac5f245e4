"""The two ends of the part of a model that computes with integers."""

from typing import Any, Self

from tensorkiln.ops import encoded

from ...core.tensor.promotion import as_value
from ...tensor import Tensor, wrap
from .module import QuantizedModule


class QuantStub(QuantizedModule):
    """Quantizes its input to `dtype`."""

    def __init__(self, dtype: Any = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.output_dtype = dtype

    def forward(self, inp: Tensor) -> Tensor:
        return wrap(encoded.quantize(as_value(inp), self._output_encoding()))

    @classmethod
    def from_qat_module(cls, qat_module: Any) -> Self:
        return cls(qat_module._settled_dtype("act"), name=qat_module.name)


class DequantStub(QuantizedModule):
    """Turns its input into float32."""

    def forward(self, inp: Tensor) -> Tensor:
        return inp.astype("float32")

    @classmethod
    def from_qat_module(cls, qat_module: Any) -> Self:
        return cls(name=qat_module.name)
