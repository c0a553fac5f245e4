"""The dropout layer."""

from typing import Any

from ..functional.nn import dropout
from ..tensor import Tensor
from .module import Module


class Dropout(Module):
    """In training, zeroes each element with probability `drop_prob` and scales up the rest."""

    def __init__(self, drop_prob: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.drop_prob = drop_prob

    def forward(self, inputs: Tensor) -> Tensor:
        return dropout(inputs, self.drop_prob) if self.training else inputs

    def _module_info_string(self) -> str:
        return f"drop_prob={self.drop_prob}"
