"""Pooling layers with a given output size."""

from typing import Any

from ..functional.layer_arguments import Lengths
from ..functional.nn import adaptive_avg_pool2d, adaptive_max_pool2d
from ..tensor import Tensor
from .module import Module


class _AdaptivePoolNd(Module):
    def __init__(self, oshp: Lengths | Tensor, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.oshp = oshp


class AdaptiveMaxPool2d(_AdaptivePoolNd):
    """Max pooling to size `oshp`."""

    def forward(self, inp: Tensor) -> Tensor:
        return adaptive_max_pool2d(inp, self.oshp)


class AdaptiveAvgPool2d(_AdaptivePoolNd):
    """Average pooling to size `oshp`."""

    def forward(self, inp: Tensor) -> Tensor:
        return adaptive_avg_pool2d(inp, self.oshp)
