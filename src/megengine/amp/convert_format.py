"""Labelling tensors as channels-last. The engine stores images that way in any case."""

import copy

from tensorkiln.core.errors import ShapeError

from ..module import Module
from ..tensor import Tensor

__all__ = ["convert_module_format", "convert_tensor_format"]


def convert_tensor_format(x: Tensor, inplace: bool = True) -> Tensor:
    """`x` with the format "nhwc", if it has 4 or 5 axes. Its shape and its numbers stay as they are."""
    if x.ndim not in (4, 5):
        if x.ndim > 5:
            raise ShapeError(f"convert_tensor_format: a tensor of shape {x.shape} has no channels-last form")
        return x
    if not inplace:
        x = Tensor(x)
    x.format = "nhwc"
    return x


def convert_module_format(module: Module, inplace: bool = True) -> Module:
    """`convert_tensor_format` for every parameter and buffer of `module`, or of a copy of it."""
    if not inplace:
        module = copy.deepcopy(module)
    for tensor in module.tensors():
        convert_tensor_format(tensor)
    return module
