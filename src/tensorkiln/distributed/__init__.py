"""Training in several processes, on MPI.

`launch(function, 2)` forks two ranks. In a process that `mpiexec` or `tensorkiln launch` started, `join()`
makes it one. Collectives take engine values, and a `Group` that defaults to all ranks. A process that has
joined no job is rank 0 of 1, and needs no MPI. `transport.py` is the seam for devices.
"""

from typing import TYPE_CHECKING, Any

from .buckets import all_reduce_many, broadcast_many
from .collectives import (
    all_gather,
    all_gather_rows,
    all_reduce,
    all_to_all,
    all_to_all_rows,
    broadcast,
    reduce_scatter,
)
from .errors import MismatchError, RankError
from .group import Group, world
from .job import get_local_rank, get_rank, get_world_size, join
from .transport import Transport, register_transport

if TYPE_CHECKING:
    from .launching import Placement, launch

__all__ = [
    "Group",
    "MismatchError",
    "Placement",
    "RankError",
    "Transport",
    "all_gather",
    "all_gather_rows",
    "all_reduce",
    "all_reduce_many",
    "all_to_all",
    "all_to_all_rows",
    "broadcast",
    "broadcast_many",
    "get_local_rank",
    "get_rank",
    "get_world_size",
    "join",
    "launch",
    "reduce_scatter",
    "register_transport",
    "world",
]


def __getattr__(name: str) -> Any:
    # Starting ranks needs modules that are slow to import.
    if name in ("Placement", "launch"):
        from . import launching

        return getattr(launching, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
