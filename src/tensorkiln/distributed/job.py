"""This process's place in a job: joining it, waiting for other ranks, and leaving it."""

from __future__ import annotations

import collections
import os
import sys
import time
import traceback
from collections.abc import Callable, Hashable, Iterable, Sequence
from types import FrameType
from typing import Any, NoReturn

from ..core.errors import ArgumentError
from ..runtime import threads
from . import mpi
from .errors import RankError
from .service import Service
from .store import Store, StoreClient

# Ranks that keep step meet within this many seconds. After that, waiting gives the core away.
_SPINNING = 0.02
_LONGEST_NAP = 0.002

_current: Job | None = None


class Job:
    """The processes that train together. A job of one rank needs no MPI."""

    def __init__(self, alone: bool) -> None:
        self.process = os.getpid()
        self.rank, self.size = 0, 1
        # The ranks on this host.
        self.neighbours: Sequence[int] = (0,)
        # How many exchanges this rank has begun, by their subject; and the final counts of ranks that left.
        self.begun: collections.Counter[Hashable] = collections.Counter()
        self.departed: dict[int, collections.Counter[Hashable]] = {}
        self.channels: dict[tuple[int, ...], Any] = {}
        # Messages that have arrived before they were asked for.
        self.mailbox: dict[Hashable, list[Any]] = {}
        # Told why this rank fails, before the job is aborted.
        self.on_failure: Callable[[str], None] | None = None
        self.mpi: Any = None
        self.service = Service({"store": Store().apply, "departure": self.departed.__setitem__})
        if not alone:
            self.mpi = mpi.start()
            self.world = self.mpi.COMM_WORLD.Dup()
            self.rank, self.size = self.world.rank, self.world.size
            host = self.world.Split_type(self.mpi.COMM_TYPE_SHARED)
            self.neighbours, masks = zip(*host.allgather((self.rank, _affinity())), strict=True)
            mpi.unlink_shared_memory()
            _take_share_of_cores(masks)
            self.service.start(self.mpi, self.world.Dup())

    def wait(self, done: Callable[[], object], check: Callable[[], None] = lambda: None) -> None:
        """Poll `done`. Unlike MPI's own waiting, this sleeps, sees Ctrl-C, and lets `check` raise."""
        start = time.perf_counter()
        while not done():
            if (waited := time.perf_counter() - start) < _SPINNING:
                os.sched_yield()
            else:
                time.sleep(min(waited / 32, _LONGEST_NAP))
                check()

    def check_present(self, op: str, ranks: Iterable[int], subject: Hashable, count: int) -> None:
        """Raise if one of `ranks` left before it began exchange number `count` on `subject`."""
        for rank in ranks if self.departed else ():
            if rank in self.departed and self.departed[rank][subject] < count:
                raise RankError(f"{op}: rank {self.rank} waits for rank {rank}, which has finished")

    def ask(self, rank: int, name: str, *args: Any) -> Any:
        """The result of the handler `name` in the service of `rank`."""
        if rank == self.rank:
            return self.service.handle(name, args)
        return self.service.ask(rank, name, args, self.wait)

    def end(self) -> None:
        """Keep serving until every rank has finished, and then shut MPI down."""
        if self.mpi is not None:
            for rank in range(self.size):
                if rank != self.rank:
                    self.service.tell(rank, "departure", (self.rank, self.begun))
            self.wait(lambda: len(self.departed) == self.size - 1)
            self.service.stop()
            self.wait(self.world.Ibarrier().Test)
            self.mpi.Finalize()

    def abort(self, report: str) -> NoReturn:
        """End every rank, because this one has failed."""
        sys.stdout.flush()
        sys.stderr.flush()
        if self.on_failure is not None:
            self.on_failure(f"rank {self.rank} failed:\n{report}")
        elif self.mpi is not None:
            # A process manager drops the output that it has not yet passed on.
            time.sleep(0.2)
            self.mpi.COMM_WORLD.Abort(1)
        os._exit(1)


def _affinity() -> frozenset[int]:
    return frozenset(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else [0])


def _take_share_of_cores(masks: Sequence[frozenset[int]]) -> None:
    if not os.environ.get("OMP_NUM_THREADS", "").strip():
        own = _affinity()
        share = max(threads.usable_cpus() // sum(not own.isdisjoint(mask) for mask in masks), 1)
        threads.set_num_threads(min(share, threads.get_num_threads()))


def current() -> Job | None:
    """The job that this process, or the one it was forked from, has joined."""
    return _current


def joined(op: str) -> Job:
    """The job in which this very process can communicate."""
    if _current is None:
        raise ArgumentError(f"{op}: this process has joined no job; start it with a launcher")
    if _current.process != os.getpid():
        raise ArgumentError(f"{op}: only a rank can communicate, not a process that it has forked")
    return _current


def store_client() -> StoreClient:
    """A client of the job's own store, which rank 0 holds."""

    def apply(*args: Any) -> Any:
        return joined("the job's store").ask(0, "store", *args)

    job = joined("the job's store")
    return StoreClient(apply, lambda: len(job.departed) == job.size - 1)


def get_rank() -> int:
    """The number of this process in its job, or 0."""
    return 0 if _current is None else _current.rank


def get_world_size() -> int:
    """The number of processes in the job, or 1."""
    return 1 if _current is None else _current.size


def get_local_rank() -> int:
    """The number of this process among the ranks on its host."""
    return 0 if _current is None else _current.neighbours.index(_current.rank)


def join() -> Job:
    """Join the job that the environment describes, until the process ends; if there is none, a job of one."""
    global _current
    if _current is None:
        from multiprocessing.util import Finalize

        _current = Job(alone=mpi.managed_size() < 2)
        # Unlike `atexit`, this also runs at the end of a `multiprocessing.Process`.
        Finalize(None, _at_exit, (_start_of_child(),), exitpriority=-100)
    return _current


def leave() -> None:
    """Wait for the other ranks to finish. A job of several cannot be joined again."""
    global _current
    if _current is not None and _current.process == os.getpid():
        job, _current = _current, None
        job.end()


def forget() -> None:
    """In a new rank, drop the job of one that its parent was in."""
    global _current
    _current = None


def _start_of_child() -> FrameType | None:
    """In a `multiprocessing.Process`, the frame that called its target, and later holds its exit code."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if (frame.f_globals.get("__name__"), frame.f_code.co_name) == (
            "multiprocessing.process",
            "_bootstrap",
        ):
            return frame
    return None


def _at_exit(start: FrameType | None) -> None:
    error = sys.exception() or getattr(sys, "last_value", None)
    # Newer versions of `multiprocessing` have printed and dropped the exception by now.
    if error is None and start is not None and (code := start.f_locals.get("exitcode")):
        error = SystemExit(code)
    if isinstance(error, SystemExit) and not error.code:
        error = None
    if error is not None and _current is not None and _current.size > 1:
        report = "".join(traceback.format_exception(error))
        shown = sys.exception() is None
        print(f"rank {_current.rank} failed" + ("" if shown else f":\n{report}"), file=sys.stderr)
        _current.abort(report)
    leave()
