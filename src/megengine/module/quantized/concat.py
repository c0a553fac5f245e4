"""`Concat` on integers."""

from collections.abc import Iterable
from typing import Any, Self

from tensorkiln.ops import encoded

from ...core.tensor.promotion import as_value
from ...functional.tensor import concat
from ...tensor import Tensor, wrap
from .module import QuantizedModule


class Concat(QuantizedModule):
    """Brings quantized tensors to `dtype`, and joins them."""

    def __init__(self, dtype: Any = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.output_dtype = dtype

    def forward(self, inps: Iterable[Tensor], axis: int = 0) -> Tensor:
        parts = [encoded.require("the layer", "input", as_value(inp)) for inp in inps]
        return concat([wrap(encoded.quantize(part, self._output_encoding())) for part in parts], axis)

    @classmethod
    def from_qat_module(cls, qat_module: Any) -> Self:
        return cls(qat_module._settled_dtype("act"), name=qat_module.name)
