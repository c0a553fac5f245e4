"""Starting the ranks of a job: as forks that call a function, as commands, or one by one by hand."""

import contextlib
import multiprocessing
import os
import pickle
import socket
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from ..core.errors import ArgumentError
from . import job as jobs
from . import mpi
from .errors import RankError
from .group import world
from .rendezvous import Link, Rendezvous
from .supervisor import RESULT, TRACEBACK, Rank, guarded, kill, supervise

Result = TypeVar("Result")

# How long the first host stays for the others, which all finish together with it.
_LINGER = 10.0

_inside_launch = False


@dataclass(frozen=True)
class Placement:
    """This host runs `count` of the job's `size` ranks, from `first` on. Rank 0's host is at `address`."""

    count: int
    size: int
    first: int = 0
    address: tuple[str, int] = ("localhost", 0)

    def __post_init__(self) -> None:
        if self.count < 1 or self.first < 0 or self.first + self.count > self.size:
            raise ArgumentError(
                f"cannot start {self.count} ranks from rank {self.first} on, in a job of {self.size}"
            )
        if self.count < self.size and not 0 < self.address[1] < 65536:
            raise ArgumentError(
                f"this host starts {self.count} of {self.size} ranks, so it needs the port where all hosts "
                f"meet: a number from 1 to 65535, not {self.address[1]}"
            )


# Starts a rank from its number, the environment for MPI, and its connection to the rendezvous.
_Starter = Callable[[int, dict[str, str], list[int]], Rank]


def _run_job(placement: Placement, start: _Starter) -> list[Rank]:
    if os.name != "posix":
        raise ArgumentError("starting ranks needs Linux or macOS")
    numbers = range(placement.first, placement.first + placement.count)
    ranks: list[Rank] = []
    with contextlib.ExitStack() as cleanup:
        watcher, links, hosts = _meet(placement, numbers, cleanup) if placement.size > 1 else (None, [], 1)
        try:
            if placement.size == 1:
                ranks.append(start(0, {}, []))
            for number, link in enumerate(links, placement.first):
                descriptor = link.connection.fileno()
                settings = mpi.settings_for(descriptor, number, placement.size, hosts)
                ranks.append(start(number, settings, [descriptor]))
                link.connection.close()
            with guarded(ranks):
                supervise(ranks, watcher)
        except BaseException as error:
            if watcher is not None:
                watcher.send("fail", f"the launcher of rank {placement.first} stopped: {error!r}")
            kill(ranks)
            while any(rank.exit_code() is None for rank in ranks):
                time.sleep(0.005)
            raise
        finally:
            for rank in ranks:
                if rank.reports is not None:
                    rank.reports.close()
    return ranks


def _meet(
    placement: Placement, numbers: range, cleanup: contextlib.ExitStack
) -> tuple[Link, list[Link], int]:
    """A connection for news of the job, one for each rank of this host, and the number of hosts."""
    mpi.require()
    if placement.first:
        links = [Link.to(*placement.address) for _ in range(len(numbers) + 1)]
    else:
        rendezvous = Rendezvous()
        if placement.count < placement.size:
            rendezvous.listen(*placement.address)
        links = [rendezvous.pair() for _ in range(len(numbers) + 1)]
        rendezvous.start()
        cleanup.push(lambda kind, error, trace: rendezvous.close(_LINGER if error is None else 0.5))
    for link in links:
        cleanup.callback(link.connection.close)
    watcher, *links = links
    watcher.ask("watch", placement.size)
    for number, link in zip(numbers, links, strict=True):
        link.offer(number, placement.size)
    return watcher, links, max(link.admitted() for link in links)


def _flush() -> None:
    for stream in sys.stdout, sys.stderr:
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()


def _call(function: Callable[[], Result]) -> Result | None:
    global _inside_launch
    _inside_launch = True
    try:
        return function()
    except SystemExit as stop:
        if stop.code:
            raise
        return None
    finally:
        _inside_launch = False


def _be_rank(function: Callable[[], object], settings: dict[str, str], reports: socket.socket) -> None:
    os.setpgid(0, 0)
    try:
        jobs.forget()
        mpi.forget_manager()
        os.environ.update(settings)
        jobs.join()
        result = pickle.dumps(_call(function))
        _flush()
        jobs.leave()
        reports.sendall(RESULT + result)
    except BaseException:
        _flush()
        reports.sendall(TRACEBACK + traceback.format_exc().encode(errors="replace"))
        os._exit(1)


def launch(function: Callable[[], Any], placement: Placement | int) -> list[Any]:
    """Call `function` in a forked process for each rank of this host, and return their results.

    A number stands for that many ranks, all on this host. Raises `RankError` if any rank fails.
    """
    if _inside_launch or jobs.get_world_size() > 1:
        raise ArgumentError("a rank cannot launch ranks of its own")
    if "mpi4py.MPI" in sys.modules:
        raise ArgumentError(
            "ranks cannot be forked once mpi4py.MPI is imported; import it inside the launched function"
        )

    def start(number: int, settings: dict[str, str], descriptors: list[int]) -> Rank:
        ours, theirs = socket.socketpair()
        process = multiprocessing.get_context("fork").Process(
            target=_be_rank, args=(function, settings, theirs), name=f"rank-{number}"
        )
        with theirs:
            process.start()
        assert process.pid is not None
        # The child does the same, so that it holds whichever of the two runs first.
        with contextlib.suppress(OSError):
            os.setpgid(process.pid, process.pid)
        return Rank(number, process.pid, lambda: process.exitcode, ours)

    ranks = _run_job(Placement(placement, placement) if isinstance(placement, int) else placement, start)
    for rank in ranks:
        if not rank.report.startswith(RESULT):
            raise RankError(f"rank {rank.number} exited without a result")
    return [pickle.loads(memoryview(rank.report)[1:]) for rank in ranks]


def launch_command(command: Sequence[str], placement: Placement) -> None:
    """Run `command` once for each rank of this host. It joins the job as it would under `mpiexec`."""

    def start(number: int, settings: dict[str, str], descriptors: list[int]) -> Rank:
        process = subprocess.Popen(
            command,
            env=os.environ | settings,
            stdin=subprocess.DEVNULL,
            pass_fds=descriptors,
            process_group=0,
        )
        return Rank(number, process.pid, process.poll)

    mpi.forget_manager()
    _run_job(placement, start)


def is_managed() -> bool:
    """Whether something else, such as `mpiexec`, has started this process as one rank of several."""
    return not _inside_launch and (jobs.get_world_size() > 1 or mpi.managed_size() > 1)


def call_as_rank(function: Callable[[], Any]) -> list[Any]:
    """Call `function` in a process that `is_managed`, and return the results of all ranks."""
    job = jobs.join()
    try:
        return world().all_gather_objects(_call(function), "the end of the launched function")
    except BaseException:
        report = traceback.format_exc()
        print(f"rank {job.rank} failed:\n{report}", file=sys.stderr)
        job.abort(report)


def join_at(host: str, port: int, rank: int, size: int) -> bool:
    """Join ranks that were started by hand, at the `Rendezvous` there. False if none was needed."""
    if not 0 <= rank < size:
        raise ArgumentError(f"the rank must be from 0 to {size - 1}, not {rank}")
    if size == 1 or mpi.managed_size() > 1:
        job = jobs.join()
        if (job.rank, job.size) != (rank, size):
            raise ArgumentError(
                f"this process was started as rank {job.rank} of {job.size}, not {rank} of {size}"
            )
        return False
    mpi.require()
    watcher, link = Link.to(host, port), Link.to(host, port)
    watcher.ask("watch", size)
    link.offer(rank, size)
    hosts = link.admitted()

    def watch() -> None:
        try:
            watcher.receive()
        except (RankError, OSError) as error:
            print(f"rank {rank} stops, because {error}", file=sys.stderr)
            _flush()
            os._exit(1)

    threading.Thread(target=watch, name="tensorkiln-watcher", daemon=True).start()
    os.environ.update(mpi.settings_for(link.connection.detach(), rank, size, hosts))
    jobs.forget()
    job = jobs.join()
    job.on_failure = lambda report: watcher.send("fail", report)
    return True
