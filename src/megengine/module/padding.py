"""The padding layer."""

from collections.abc import Sequence

from ..functional.nn import pad
from ..tensor import Tensor
from .module import Module


class Pad(Module):
    """Extends the first axes by one (before, after) pair each, as `functional.nn.pad` does."""

    def __init__(
        self, pad_width: Sequence[Sequence[int]], mode: str = "constant", constant_val: float = 0.0
    ) -> None:
        super().__init__()
        self.pad_width = pad_width
        self.mode = mode
        self.pad_val = constant_val

    def forward(self, src: Tensor) -> Tensor:
        return pad(src, self.pad_width, self.mode, self.pad_val)
