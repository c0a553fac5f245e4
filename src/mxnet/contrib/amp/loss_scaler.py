"""The dynamic scale of a loss."""

from collections.abc import Iterable
from typing import Any

from tensorkiln.optim.loss_scaling import SMALLEST_SCALE, all_finite


class LossScaler:
    """Halves the scale after an overflow, and doubles it after 2,000 steps without one."""

    def __init__(self, loss_scale: float = 2.0**16) -> None:
        self._loss_scale, self._max_loss_scale = loss_scale, 2.0**24
        self._scale_seq_len, self._unskipped = 2000, 0

    @property
    def loss_scale(self) -> float:
        return self._loss_scale

    def has_overflow(self, params: Iterable[Any]) -> bool:
        """Whether a gradient is not finite. This also adjusts the scale for the next step."""
        overflow = not all_finite([grad._read() for param in params for grad in param._grad or ()])
        self._unskipped = 0 if overflow else self._unskipped + 1
        if overflow:
            self._loss_scale = max(self._loss_scale / 2, SMALLEST_SCALE)
        elif self._unskipped >= self._scale_seq_len:
            self._loss_scale, self._unskipped = min(self._loss_scale * 2, self._max_loss_scale), 0
        return overflow
