"""A linear layer with batch normalisation, which quantization folds into one layer."""

from typing import Any

from ..functional.nn import relu
from ..tensor import Tensor
from . import init
from .batchnorm import BatchNorm1d
from .linear import Linear
from .module import Module


class _LinearBnActivation1d(Module):
    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        compute_mode: str = "default",
        eps: float = 1e-5,
        momentum: float = 0.9,
        affine: bool = True,
        track_running_stats: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.out_features = out_features
        self.in_features = in_features
        # The forward pass does not read this bias, but MegEngine's state dicts hold it.
        self.bias = init.new_parameter((out_features,)) if bias else None
        self.linear = Linear(in_features, out_features, bias, compute_mode, **kwargs)
        self.bn = BatchNorm1d(out_features, eps, momentum, affine, track_running_stats)


class LinearBn1d(_LinearBnActivation1d):
    """`Linear` and then `BatchNorm1d`."""

    def forward(self, inp: Tensor) -> Tensor:
        out: Tensor = self.bn(self.linear(inp))
        return out


class LinearBnRelu1d(_LinearBnActivation1d):
    """`Linear`, `BatchNorm1d` and then ReLU."""

    def forward(self, inp: Tensor) -> Tensor:
        out: Tensor = self.bn(self.linear(inp))
        return relu(out)
