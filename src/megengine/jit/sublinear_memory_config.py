"""Settings of checkpointing in traced functions."""

from dataclasses import dataclass

from tensorkiln.core.errors import ArgumentError
from tensorkiln.passes.recompute import Limits

_WORTH_RECOMPUTING = 1 << 14


@dataclass
class SublinearMemoryConfig:
    """Makes `trace` keep only checkpoints of the forward pass, and recompute the values between them.

    It tries `thresh_nr_try` spacings, and saves no memory below `lb_memory_mb`. The other settings are
    hints, and have no effect.
    """

    thresh_nr_try: int = 10
    genetic_nr_iter: int = 0
    genetic_pool_size: int = 20
    lb_memory_mb: int = 0
    num_worker: int = 1

    def __post_init__(self) -> None:
        for name, setting in vars(self).items():
            if setting < 0:
                raise ArgumentError(f"SublinearMemoryConfig: {name} must not be negative, but is {setting}")

    def _limits(self) -> Limits:
        return Limits(int(self.lb_memory_mb * 2**20), _WORTH_RECOMPUTING, int(self.thresh_nr_try))
