"""The layer that does nothing."""

from ..functional.tensor import copy
from ..tensor import Tensor
from .module import Module


class Identity(Module):
    """Returns its input, as a new tensor that `+=` can change separately."""

    def forward(self, x: Tensor) -> Tensor:
        return copy(x) if isinstance(x, Tensor) else x
