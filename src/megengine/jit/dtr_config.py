"""Settings of recomputation in traced functions."""

from dataclasses import dataclass

from tensorkiln.core.errors import ArgumentError


@dataclass
class DTRConfig:
    """A hint that `trace` accepts. A compiled graph plans its memory itself, and recomputes nothing."""

    eviction_threshold: int = 0
    evictee_minimum_size: int = 1 << 20
    recomp_memory_factor: float = 1
    recomp_time_factor: float = 1

    def __post_init__(self) -> None:
        for name, setting in vars(self).items():
            if setting < 0:
                raise ArgumentError(f"DTRConfig: {name} must not be negative, but is {setting}")
