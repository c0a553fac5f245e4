"""Groups of processes, and this process's place in them."""

import contextlib
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tensorkiln.core.errors import ArgumentError
from tensorkiln.distributed import group as engine
from tensorkiln.distributed import job

from ..device import get_default_device, is_cuda_available, set_default_device
from .server import Client

_BACKENDS = ("auto", "nccl", "rccl", "cncl", "shm", "mpi")


@dataclass
class _Membership:
    address: tuple[str, int]
    backend: str
    # False if a `Server` listens at the address.
    launched: bool
    client: Client | None = None


_membership: _Membership | None = None


def _member(op: str) -> _Membership:
    if _membership is None:
        raise ArgumentError(f"{op}: please call init_process_group first, or use launcher")
    return _membership


def checked_backend(name: str) -> str:
    """A back end's name is a hint: where a tensor lives decides how it travels."""
    if name not in _BACKENDS:
        raise ArgumentError(f"the back end must be one of {', '.join(_BACKENDS)}, not {name!r}")
    return name


def uses_accelerator(device_type: str) -> bool:
    return device_type != "cpu" and (device_type != "xpu" or is_cuda_available())


def enter(address: tuple[str, int], backend: str, launched: bool, device_type: str, device: int) -> None:
    """Take on the settings of a rank, once the engine has joined its job."""
    global _membership
    if uses_accelerator(device_type):
        set_default_device(f"{device_type}{device}")
    _membership = _Membership(address, backend, launched)


def is_launched_at(master_ip: str, port: int) -> bool:
    return _membership is not None and _membership.launched and _membership.address == (master_ip, port)


def init_process_group(
    master_ip: str,
    port: int,
    world_size: int,
    rank: int,
    device: int,
    backend: str = "auto",
    device_type: str = "xpu",
) -> None:
    """Join the processes that meet at the `Server` at `master_ip:port`, as number `rank` of `world_size`."""
    from tensorkiln.distributed.launching import join_at

    if not isinstance(master_ip, str):
        raise TypeError(f"init_process_group: master_ip must be a string, not {master_ip!r}")
    port, world_size, rank, device = map(operator.index, (port, world_size, rank, device))
    if _membership is not None:
        raise ArgumentError("init_process_group: this process has already joined a group")
    checked_backend(backend)
    has_server = join_at(master_ip, port, rank, world_size)
    enter((master_ip, port), backend, not has_server, device_type, device)


def get_rank() -> int:
    """The number of this process among all."""
    return job.get_rank()


def get_world_size() -> int:
    """How many processes train together."""
    return job.get_world_size()


def is_distributed() -> bool:
    """Whether this process has joined a process group."""
    return _membership is not None or job.get_world_size() > 1


def get_backend() -> str:
    """The name that the group was started with."""
    return _member("get_backend").backend


@contextlib.contextmanager
def override_backend(new_backend: str) -> Iterator[None]:
    """Change the name of the back end for a while."""
    membership = _member("override_backend")
    old, membership.backend = membership.backend, checked_backend(new_backend)
    try:
        yield
    finally:
        membership.backend = old


def get_py_server_addr() -> tuple[str, int]:
    """The address that the group was started with. Under a launcher, only its ranks can use it."""
    return _member("get_py_server_addr").address


def get_mm_server_addr() -> tuple[str, int]:
    """The same as `get_py_server_addr`."""
    return _member("get_mm_server_addr").address


def get_client() -> Client:
    """The client through which the ranks share small values."""
    membership = _member("get_client")
    if membership.client is None:
        membership.client = Client(*membership.address)
    return membership.client


class Group:
    """The processes with the ranks `proc_ranks`, which take part in a collective. With none, all of them."""

    _ranks: tuple[int, ...] = ()

    def __init__(self, proc_ranks: Sequence[int]) -> None:
        if len(proc_ranks):
            self.reset(proc_ranks)

    def reset(self, proc_ranks: Sequence[int]) -> None:
        """Stand for other processes from now on."""
        self.check(proc_ranks)
        self._ranks = tuple(map(operator.index, proc_ranks))

    def check(self, proc_ranks: Sequence[int]) -> None:
        """Raise unless the ranks exist and include this process."""
        engine.Group(tuple(map(operator.index, proc_ranks)))

    def __getstate__(self) -> dict[str, Any]:
        return {"proc_ranks": list(self._ranks) or None, "stream": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._ranks = tuple(state["proc_ranks"] or ())

    @property
    def _engine(self) -> engine.Group:
        return engine.Group(self._ranks) if self._ranks else engine.world()

    @property
    def proc_ranks(self) -> list[int]:
        return list(self._ranks or range(get_world_size()))

    @property
    def size(self) -> int:
        return len(self._ranks) or get_world_size()

    @property
    def key(self) -> str:
        return ",".join(map(str, self.proc_ranks))

    @property
    def rank(self) -> int:
        """The position of this process in the group."""
        return self._engine.rank

    @property
    def comp_node(self) -> str:
        return get_default_device()

    @property
    def is_single_machine(self) -> bool:
        joined = job.current()
        return joined is None or set(self.proc_ranks) <= set(joined.neighbours)


WORLD = Group([])


def ranks_of(op: str, group: Group) -> engine.Group:
    """The engine's form of `group`."""
    if not isinstance(group, Group):
        raise ArgumentError(f"{op}: expected a Group, not {type(group).__name__}")
    return group._engine


def new_group(proc_ranks: Sequence[int]) -> Group:
    """A group of some of the processes. Only its members call this."""
    return Group(proc_ranks)


def group_barrier(group: Group = WORLD) -> None:
    """Wait until every process of `group` has come here."""
    ranks_of("group_barrier", group).barrier("group_barrier")
