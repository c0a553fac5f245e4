"""Settings of recomputation in traced functions."""

from dataclasses import dataclass

from tensorkiln.core.errors import ArgumentError
from tensorkiln.passes.recompute import Limits


@dataclass
class DTRConfig:
    """Makes `trace` recompute values of `evictee_minimum_size` bytes or more instead of keeping them.

    It recomputes as little as keeps the graph within `eviction_threshold` bytes, or with 0, saves as much
    memory as it can. The two factors are hints, and have no effect.
    """

    eviction_threshold: int = 0
    evictee_minimum_size: int = 1 << 20
    recomp_memory_factor: float = 1
    recomp_time_factor: float = 1

    def __post_init__(self) -> None:
        for name, setting in vars(self).items():
            if setting < 0:
                raise ArgumentError(f"DTRConfig: {name} must not be negative, but is {setting}")

    def _limits(self) -> Limits:
        return Limits(int(self.eviction_threshold), int(self.evictee_minimum_size))
