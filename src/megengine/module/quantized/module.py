"""The base class of layers that compute with integers."""

from abc import abstractmethod
from typing import Any, Self

from tensorkiln.core.encoding import Encoding, QuantizationError
from tensorkiln.core.errors import ArgumentError
from tensorkiln.ops import encoded
from tensorkiln.ops.quantized import product_encoding

from ...core.tensor.dtype import encoding_in
from ...core.tensor.promotion import as_value
from ...tensor import Parameter, Tensor, wrap
from ..module import Module
from ..qat.folding import FoldingQATModule


class QuantizedModule(Module):
    """A layer from quantized tensors to quantized tensors. It runs in evaluation mode only."""

    output_dtype: Any

    def __call__(self, *inputs: Any, **kwargs: Any) -> Any:
        if self.training:
            raise ArgumentError(f"{self._label()} is quantized, and only does inference; call eval() first")
        return super().__call__(*inputs, **kwargs)

    def __repr__(self) -> str:
        return f"Quantized.{super().__repr__()}"

    def _output_encoding(self) -> Encoding:
        if (encoding := encoding_in(self.output_dtype)) is None:
            raise QuantizationError(f"output_dtype must be a quantized dtype, not {self.output_dtype}")
        return encoding

    @classmethod
    @abstractmethod
    def from_qat_module(cls, qat_module: Any) -> Self:
        """The counterpart of a `QATModule`, with the scales that it has found."""


class WeightedQuantizedModule(QuantizedModule):
    """A layer with a quantized `weight`. Its `bias` stays float, since its scale depends on the input's."""

    weight: Any
    bias: Any

    def _take_parameters(self, qat_module: Any) -> Self:
        self.output_dtype = qat_module._settled_dtype("act")
        if isinstance(qat_module, FoldingQATModule):
            weight, bias = qat_module.fold_weight_bias(qat_module.bn.running_mean, qat_module.bn.running_var)
            layer = qat_module._layer
        else:
            weight, bias, layer = qat_module.weight, qat_module.bias, qat_module
        self.weight = Parameter(weight.astype(qat_module._settled_dtype("weight")), name=layer.weight.name)
        self.bias = None if bias is None else Parameter(bias.numpy(), name=getattr(layer.bias, "name", None))
        return self

    def _bias_for(self, inp: Tensor) -> Tensor | None:
        """The bias as int32 sums for this input, which must be quantized."""
        x = encoded.require("the layer", "input", as_value(inp))
        w = encoded.require("the layer", "weight", as_value(self.weight))
        if self.bias is None:
            return None
        return wrap(encoded.quantize(self.bias.value, product_encoding(x.encoding, w.encoding)))
