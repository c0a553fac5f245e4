"""Elementwise operations as a layer."""

from typing import Any

from ..functional.elemwise import _elwise
from ..tensor import Tensor
from .module import Module


class Elemwise(Module):
    """The operation that `method` names, such as "add" or "fuse_add_relu", for quantization to replace."""

    def __init__(self, method: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.method = method

    def forward(self, *inps: Tensor) -> Tensor:
        return _elwise(*inps, mode=self.method)
