"""Groups of ranks, and the check that they all mean the same collective."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from ..core import dtypes
from ..core.errors import ArgumentError
from ..core.values import Array, Shape, Spec, spec_of
from . import job as jobs
from .errors import MismatchError
from .traced import catch_up
from .transport import Transport, factories, narrowed, transport_name

Item = TypeVar("Item")

_GREETING_TAG = 2
# A sum of up to this many numbers travels with the check. More would slow every other collective.
_MOST_CARRIED = 2048
_CARRIED_DTYPES = dtypes.float64, dtypes.float32
_NOTHING = np.zeros(0)


@dataclass(frozen=True)
class Group:
    """Some ranks of the job, this one among them. The first is the root."""

    ranks: tuple[int, ...]

    def __post_init__(self) -> None:
        size, rank = jobs.get_world_size(), jobs.get_rank()
        if len(set(self.ranks)) != len(self.ranks) or rank not in self.ranks or not (
            min(self.ranks) >= 0 and max(self.ranks) < size
        ):  # fmt: skip
            raise ArgumentError(
                f"Group: ranks {list(self.ranks)} must differ, lie below the world size {size}, "
                f"and include this process's rank {rank}"
            )

    @property
    def size(self) -> int:
        return len(self.ranks)

    @property
    def rank(self) -> int:
        """The position of this process in the group."""
        return self.ranks.index(jobs.get_rank())

    def channel(self, op: str) -> Channel:
        job = jobs.joined(op)
        if (found := job.channels.get(self.ranks)) is None:
            found = job.channels[self.ranks] = Channel(op, job, self.ranks)
        return found

    def _meet(self, op: str, details: str = "") -> Any:
        catch_up()
        channel = self.channel(op)
        channel.agree(f"{op} {details}".strip())
        return channel.communicator

    def barrier(self, op: str = "barrier", details: str = "") -> None:
        """Wait for every rank, and raise unless all give the same `op` and `details`."""
        if self.size > 1:
            self._meet(op, details)

    def all_gather_objects(self, item: Item, op: str = "all_gather_objects") -> list[Item]:
        """Every rank's `item`, which is pickled."""
        return [item] if self.size == 1 else self._meet(op).allgather(item)

    def broadcast_object(self, item: Item, op: str = "broadcast_object") -> Item:
        """The root's `item`."""
        return item if self.size == 1 else self._meet(op).bcast(item)

    def all_to_all_objects(self, items: Sequence[Item], op: str = "all_to_all_objects") -> list[Item]:
        """Send rank r `items[r]`, and return what each rank sent here."""
        if len(items) != self.size:
            raise ArgumentError(f"{op}: {self.size} ranks need as many parts, not {len(items)}")
        return list(items) if self.size == 1 else self._meet(op).alltoall(items)


def world() -> Group:
    """All ranks of the job."""
    return _first_ranks(jobs.get_world_size())


@functools.cache
def _first_ranks(size: int) -> Group:
    return Group(tuple(range(size)))


@functools.lru_cache(maxsize=4096)
def _description(op: str, operand: str | Spec, transport: str) -> str:
    return f"{op} of {operand}" + ("" if transport == "mpi" else f" through {transport}")


@functools.lru_cache(maxsize=4096)
def _description_of_sum(op: str, shape: Shape, dtype: dtypes.DType) -> str:
    return _description(op, Spec(shape, dtype), "mpi")


@functools.lru_cache(maxsize=4096)
def _fingerprint(description: str) -> float:
    """A whole number that 65,536 ranks can add up exactly."""
    return float(int.from_bytes(hashlib.blake2b(description.encode(), digest_size=5).digest()) >> 3)


class Channel:
    """The communicator of a group, and its transports."""

    def __init__(self, op: str, job: jobs.Job, ranks: tuple[int, ...]) -> None:
        self._job, self._ranks = job, ranks
        self._transports: dict[str, Transport] = {}
        # The numbers that each check carries. It changes only once the ranks agree, so is the same in all.
        self._room = 0
        if ranks == tuple(range(job.size)):
            self.communicator = job.world
        else:
            self._greet(op)
            self.communicator = job.world.Create_group(job.world.group.Incl(ranks))

    def _greet(self, op: str) -> None:
        """Making a communicator blocks inside MPI, so first see that everyone has come for this one."""
        job, others = self._job, [rank for rank in self._ranks if rank != self._job.rank]
        for rank in others:
            post(job, rank, _GREETING_TAG, self._ranks)
        for rank in others:
            if (theirs := collect(op, job, rank, _GREETING_TAG)) != self._ranks:
                raise MismatchError(
                    f"{op}: rank {job.rank} is in the group {list(self._ranks)}, "
                    f"but rank {rank} is in the group {list(theirs)}"
                )

    def agree(self, description: str, carried: Array = _NOTHING) -> Array:
        """Wait for all ranks, and raise in each of them unless their descriptions are equal.

        Returns the sum of `carried`, in float64. Whatever a rank means to do, it sends a message of one
        size, so that ranks which disagree never confuse MPI.
        """
        job, ranks, message = self._job, self._ranks, np.zeros(1 + self._room)
        message[0] = own = _fingerprint(description)
        total = np.ndarray(carried.shape, message.dtype, message, message.itemsize)
        total[...] = carried
        job.begun[ranks] += 1
        request = self.communicator.Iallreduce(job.mpi.IN_PLACE, (message, job.mpi.DOUBLE))
        job.wait(request.Test, lambda: job.check_present(description, ranks, ranks, job.begun[ranks]))
        if message[0] != own * len(ranks):
            callers: dict[str, int] = {}
            for rank, theirs in zip(self._ranks, self.communicator.allgather(description), strict=True):
                callers.setdefault(theirs, rank)
            calls = "; ".join(f"rank {rank} called {call}" for call, rank in callers.items())
            raise MismatchError(
                f"the ranks must make the same call with the same shape and dtype, but {calls}"
            )
        return total

    def sum(self, op: str, x: Array) -> Array:
        """The sum over the ranks, which must agree on `op`. Small ones take one round of messages."""
        if type(x) is not np.ndarray or x.size > _MOST_CARRIED or x.dtype not in _CARRIED_DTYPES:
            return self.ready(op, x).all_reduce(x, "sum")
        description = _description_of_sum(op, x.shape, x.dtype)
        if x.size > self._room:
            self.agree(description)
            self._room = x.size
        return narrowed(self.agree(description, x), x.dtype)

    def transport(self, name: str) -> Transport:
        if name not in self._transports:
            self._transports[name] = factories[name](self._job, self.communicator)
        return self._transports[name]

    def ready(self, op: str, x: Array, details: str | None = None) -> Transport:
        """Agree on `op` and on `details`, by default the shape and dtype of `x`; then give its transport."""
        name = transport_name(x)
        self.agree(_description(op, details or spec_of(x), name))
        return self.transport(name)


def post(job: jobs.Job, rank: int, tag: int, message: object) -> None:
    """Send an object to one rank, without waiting."""
    job.begun["sent", rank, tag] += 1
    job.service.post(job.world, rank, tag, message)


def collect(op: str, job: jobs.Job, rank: int, tag: int) -> Any:
    """Wait for the next object that `rank` posts here."""
    job.begun["received", rank, tag] += 1
    found: list[Any] = []

    def arrived() -> bool:
        found.extend(job.service.collect(job.world, rank, tag))
        return bool(found)

    count = job.begun["received", rank, tag]
    check: Callable[[], None] = functools.partial(
        job.check_present, op, [rank], ("sent", job.rank, tag), count
    )
    job.wait(arrived, check)
    return found[0]
