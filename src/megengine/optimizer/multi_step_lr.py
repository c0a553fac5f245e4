"""A learning rate that drops at given epochs."""

import bisect
from collections.abc import Sequence
from typing import Any

from tensorkiln.core.errors import ArgumentError

from .lr_scheduler import LRScheduler
from .optimizer import Optimizer

_SAVED = ("milestones", "gamma", "current_epoch")


class MultiStepLR(LRScheduler):
    """Multiplies the rate by `gamma` at each of the epochs `milestones`."""

    def __init__(
        self, optimizer: Optimizer, milestones: Sequence[int], gamma: float = 0.1, current_epoch: int = -1
    ) -> None:
        if list(milestones) != sorted(milestones):
            raise ArgumentError(f"MultiStepLR: the milestones must be in rising order, not {milestones}")
        self.milestones = milestones
        self.gamma = gamma
        super().__init__(optimizer, current_epoch)

    def get_lr(self) -> list[float]:
        drops = bisect.bisect_right(self.milestones, self.current_epoch)
        return [rate * self.gamma**drops for rate in self.base_lrs]

    def state_dict(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in _SAVED}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update({key: state_dict[key] for key in _SAVED})
