"""Settings of checkpointing in traced functions."""

from dataclasses import dataclass

from tensorkiln.core.errors import ArgumentError


@dataclass
class SublinearMemoryConfig:
    """A hint that `trace` accepts. A compiled graph plans its memory itself, and recomputes nothing."""

    thresh_nr_try: int = 10
    genetic_nr_iter: int = 0
    genetic_pool_size: int = 20
    lb_memory_mb: int = 0
    num_worker: int = 1

    def __post_init__(self) -> None:
        for name, setting in vars(self).items():
            if setting < 0:
                raise ArgumentError(f"SublinearMemoryConfig: {name} must not be negative, but is {setting}")
