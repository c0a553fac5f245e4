"""The pixel shuffling layer."""

from typing import Any

from ..functional.nn import pixel_shuffle
from ..tensor import Tensor
from .module import Module


class PixelShuffle(Module):
    """Trades channels for `upscale_factor` times the height and width."""

    def __init__(self, upscale_factor: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.upscale_factor = upscale_factor

    def forward(self, x: Tensor) -> Tensor:
        return pixel_shuffle(x, self.upscale_factor)
