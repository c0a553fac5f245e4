"""Watching over the ranks of one host, so that all of them end when one fails."""

import contextlib
import os
import select
import signal
import socket
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from . import mpi
from .errors import RankError
from .rendezvous import Link

RESULT, TRACEBACK = b"R", b"T"


@dataclass(eq=False)
class Rank:
    """A process that leads a process group. It may write `RESULT` or `TRACEBACK` and a text to `reports`."""

    number: int
    pid: int
    exit_code: Callable[[], int | None]
    reports: socket.socket | None = None
    report: bytearray = field(default_factory=bytearray)

    def read(self) -> None:
        """Take in what has been written so far."""
        with contextlib.suppress(BlockingIOError):
            while self.reports is not None:
                data = self.reports.recv(1 << 20, socket.MSG_DONTWAIT)
                self.report += data
                if not data:
                    self.reports.close()
                    self.reports = None

    def failure(self, code: int) -> str:
        self.read()
        if self.report.startswith(TRACEBACK):
            return f"rank {self.number} failed:\n{self.report[1:].decode(errors='replace').rstrip()}"
        if code < 0:
            return f"rank {self.number} was killed by signal {-code} ({signal.strsignal(-code)})"
        return f"rank {self.number} exited with code {code}"


def kill(ranks: Sequence[Rank]) -> None:
    """End the ranks, and whatever they have started."""
    for rank in ranks:
        mpi.unlink_shared_memory(rank.pid)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(rank.pid, signal.SIGKILL)


@contextlib.contextmanager
def guarded(ranks: Sequence[Rank]) -> Iterator[None]:
    """Keep a process that ends the ranks if this one is killed. A pipe that closes tells it."""
    watched, held = os.pipe()
    guard = os.fork()
    if not guard:
        try:
            os.setpgid(0, 0)
            os.closerange(0, watched)
            os.closerange(watched + 1, os.sysconf("SC_OPEN_MAX"))
            os.read(watched, 1)
            kill(ranks)
        finally:
            os._exit(0)
    os.close(watched)
    try:
        yield
    finally:
        os.kill(guard, signal.SIGKILL)
        os.waitpid(guard, 0)
        os.close(held)


def supervise(ranks: Sequence[Rank], watcher: Link | None) -> None:
    """Return when all ranks have succeeded, or raise as soon as one has failed, here or on another host."""
    news: RankError | None = None
    while True:
        codes = [(rank.exit_code(), rank) for rank in ranks]
        # A rank that was killed comes first: it is the cause of what the others raise.
        if failed := sorted(((code, rank) for code, rank in codes if code), key=lambda pair: pair[0] > 0):
            code, rank = failed[0]
            report = rank.failure(code)
            if watcher is not None:
                watcher.send("fail", report)
            raise RankError(report)
        if all(code == 0 for code, _ in codes):
            for rank in ranks:
                rank.read()
            return
        if news is not None:
            raise news
        poller = select.poll()
        for source in [rank.reports for rank in ranks] + [watcher.connection if watcher else None]:
            if source is not None:
                poller.register(source, select.POLLIN)
        ready = dict(poller.poll(20))
        for rank in ranks:
            rank.read()
        if watcher is not None and watcher.connection.fileno() in ready:
            try:
                watcher.receive()
                watcher = None
            except RankError as error:
                news = error
