"""Starting the processes that train together."""

import functools
from collections.abc import Callable
from typing import Any

from tensorkiln.core.errors import ArgumentError


class launcher:  # noqa: N801
    """Decorates a function so that a call runs it once per process, and returns the list of results."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        return super().__new__(cls) if args or "func" in kwargs else functools.partial(cls, **kwargs)

    def __init__(
        self,
        func: Callable[..., Any],
        n_gpus: int | None = None,
        world_size: int | None = None,
        rank_start: int = 0,
        master_ip: str = "localhost",
        port: int = 0,
        device_type: str = "xpu",
        backend: str = "nccl",
    ) -> None:
        self.func = func
        self.n_gpus = 1 if n_gpus is None else n_gpus
        self.world_size = self.n_gpus if world_size is None else world_size
        self.rank_start = rank_start

    def __call__(self, *args: Any, **kwargs: Any) -> list[Any]:
        if (self.n_gpus, self.world_size, self.rank_start) != (1, 1, 0):
            raise ArgumentError("launcher: only one process is supported; pass n_gpus=1")
        return [self.func(*args, **kwargs)]
