"""Exchanging tensors with other frameworks through DLPack. Both directions copy."""

from typing import Any

import numpy as np

from tensorkiln.core.errors import DTypeError
from tensorkiln.runtime.dlpack import import_from_gpu

from ..tensor import DLPACK_CPU, Tensor

__all__ = ["from_dlpack", "to_dlpack"]


class _Capsule:
    """NumPy reads only objects that export a capsule, and not the capsule itself."""

    def __init__(self, capsule: Any) -> None:
        self._capsule = capsule

    def __dlpack__(self, **options: Any) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CPU


def to_dlpack(tensor: Tensor, stream: Any = None) -> Any:
    """A DLPack capsule with the numbers of `tensor`. It is complete, so any `stream` may read it."""
    return tensor.__dlpack__()


def from_dlpack(ext_tensor: Any, stream: Any = None) -> Tensor:
    """A tensor with the numbers of a capsule, or of an object with `__dlpack__`."""
    if isinstance(ext_tensor, Tensor):
        return ext_tensor.detach()
    if (value := import_from_gpu(ext_tensor)) is not None:
        return Tensor(Tensor.wrap(value))
    if type(ext_tensor).__name__ == "PyCapsule":
        ext_tensor = _Capsule(ext_tensor)
    elif not hasattr(ext_tensor, "__dlpack__"):
        raise DTypeError(f"from_dlpack: a {type(ext_tensor).__name__} does not support DLPack")
    return Tensor(np.from_dlpack(ext_tensor))
