"""`Elemwise` on integers."""

from typing import Any, Self

from tensorkiln.core.errors import ArgumentError
from tensorkiln.ops import encoded

from ...core.tensor.modes import MODES
from ...core.tensor.promotion import as_value
from ...tensor import Tensor, wrap
from .module import QuantizedModule


class Elemwise(QuantizedModule):
    """The operation that `method` names, of the real numbers in quantized tensors, rounded to `dtype`."""

    def __init__(self, method: str, dtype: Any = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.method = f"q{getattr(method, 'name', method)}"
        self.output_dtype = dtype

    def forward(self, *inps: Tensor) -> Tensor:
        mode = self.method[1:].upper()
        if mode not in MODES or MODES[mode].arity != len(inps):
            raise ArgumentError(
                f"{self._label()}: {self.method[1:]!r} is no operation of {len(inps)} operand(s)"
            )
        return wrap(
            encoded.map_real(mode, MODES[mode].function, list(map(as_value, inps)), self._output_encoding())
        )

    @classmethod
    def from_qat_module(cls, qat_module: Any) -> Self:
        return cls(qat_module.method, qat_module._settled_dtype("act"), name=qat_module.name)
