"""Starting the processes that train together."""

import functools
import operator
from collections.abc import Callable
from typing import Any

from tensorkiln.core.errors import ArgumentError
from tensorkiln.distributed import job

from ..device import get_device_count
from . import group


class launcher:  # noqa: N801
    """Decorates a function so that a call runs it once per rank, and returns the list of results.

    This host runs `n_gpus` of the `world_size` ranks, from `rank_start` on: by default one for each GPU, or
    one. Several hosts meet at `master_ip:port`. Under `mpiexec` or `srun`, the ranks are already there.
    """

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
        if not callable(func):
            raise ArgumentError(f"launcher: expected a function, not {func!r}; give settings by keyword")
        devices = get_device_count(device_type)
        if not group.uses_accelerator(device_type):
            devices = 1
        elif not devices:
            raise ArgumentError(
                f"launcher: there is no {device_type!r} device; use device_type='cpu' or 'xpu'"
            )
        self.func = func
        self._given = n_gpus, world_size
        self.n_gpus = devices if n_gpus is None else operator.index(n_gpus)
        self.world_size = self.n_gpus if world_size is None else operator.index(world_size)
        self.rank_start, self.master_ip, self.port = (
            operator.index(rank_start),
            master_ip,
            operator.index(port),
        )
        self.device_type, self.backend = device_type, group.checked_backend(backend)

    def __call__(self, *args: Any, **kwargs: Any) -> list[Any]:
        from tensorkiln.distributed import launching

        address, managed = (self.master_ip, self.port), launching.is_managed()

        def work() -> Any:
            if managed:
                self._check_job(job.joined("launcher"))
            group.enter(address, self.backend, True, self.device_type, job.get_local_rank())
            return self.func(*args, **kwargs)

        if managed:
            return launching.call_as_rank(work)
        return launching.launch(
            work, launching.Placement(self.n_gpus, self.world_size, self.rank_start, address)
        )

    def _check_job(self, joined: job.Job) -> None:
        count, size = self._given
        if size not in (None, joined.size) or count not in (None, joined.size, len(joined.neighbours)):
            raise ArgumentError(
                f"launcher: n_gpus={count} and world_size={size} do not fit a job that was started with "
                f"{joined.size} ranks, {len(joined.neighbours)} of them on this host"
            )
