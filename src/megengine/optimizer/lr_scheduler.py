"""The base class of learning-rate schedules."""

from typing import Any

from tensorkiln.core import host_state
from tensorkiln.core.errors import DTypeError

from .optimizer import Optimizer


class LRScheduler:
    """Sets the "lr" of each group from `get_lr`, which subclasses define. `current_epoch` resumes."""

    def __init__(self, optimizer: Optimizer, current_epoch: int = -1) -> None:
        if not isinstance(optimizer, Optimizer):
            raise DTypeError(f"{type(self).__name__}: expected an Optimizer, not {type(optimizer).__name__}")
        self.optimizer = optimizer
        self.current_epoch = current_epoch
        for index, group in enumerate(optimizer.param_groups):
            if current_epoch == -1:
                group.setdefault("initial_lr", group["lr"])
            elif "initial_lr" not in group:
                raise KeyError(f"to resume a schedule, parameter group {index} needs an 'initial_lr'")
        self.base_lrs = [group["initial_lr"] for group in optimizer.param_groups]
        self.step()

    def get_lr(self) -> list[float]:
        """The rate of each group at `current_epoch`."""
        raise NotImplementedError(f"{type(self).__name__} must define get_lr")

    def state_dict(self) -> dict[str, Any]:
        """What `load_state_dict` needs."""
        raise NotImplementedError(f"{type(self).__name__} must define state_dict")

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Continue from where `state_dict` was taken."""
        raise NotImplementedError(f"{type(self).__name__} must define load_state_dict")

    def step(self, epoch: int | None = None) -> None:
        """Move to the next epoch, or to `epoch`, and set the rates."""
        host_state.needs_python()
        self.current_epoch = self.current_epoch + 1 if epoch is None else epoch
        for group, rate in zip(self.optimizer.param_groups, self.get_lr(), strict=False):
            group["lr"] = rate
