"""A thread in each rank that answers requests and keeps sends moving, whatever the rank is doing."""

import itertools
import pickle
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any

from .errors import RankError

_REQUEST = 0
# Replies take turns among the tags that every MPI has.
_REPLY_TAGS = range(1, 32768)
_SHORTEST_NAP, _LONGEST_NAP = 0.0001, 0.02


class Service:
    """Runs `handlers[name](*args)` for other ranks, one request at a time."""

    def __init__(self, handlers: dict[str, Callable[..., Any]]) -> None:
        self.handlers = handlers
        self._handling, self._sending = threading.RLock(), threading.Lock()
        self._unfinished: list[tuple[Any, object]] = []
        self._tags = itertools.cycle(_REPLY_TAGS)
        self._wake, self._stopping = threading.Event(), False

    def start(self, mpi: Any, communicator: Any) -> None:
        self._mpi, self._communicator = mpi, communicator
        self._thread = threading.Thread(target=self._serve, name="tensorkiln-service", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopping = True
        self._wake.set()
        self._thread.join()

    def handle(self, name: str, args: tuple[Any, ...]) -> Any:
        with self._handling:
            return self.handlers[name](*args)

    def see_through(self, request: Any, buffer: object) -> None:
        """Hold `buffer`, and drive the send `request` until it is complete."""
        if not request.Test():
            with self._sending:
                self._unfinished.append((request, buffer))
            self._wake.set()

    def post(self, communicator: Any, rank: int, tag: int, message: object) -> None:
        """Send an object without waiting."""
        data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        self.see_through(communicator.Isend(data, rank, tag), data)

    def collect(self, communicator: Any, rank: int, tag: int) -> list[Any]:
        """A list with the object that `post` sent, or an empty one if none has come."""
        status = self._mpi.Status()
        found = communicator.Improbe(rank, tag, status)
        if found is None:
            return []
        data = bytearray(status.Get_count())
        found.Recv(data)
        return [pickle.loads(data)]

    def tell(self, rank: int, name: str, args: tuple[Any, ...]) -> None:
        """Make a request that needs no reply."""
        self.post(self._communicator, rank, _REQUEST, (self._communicator.rank, None, name, args))

    def ask(self, rank: int, name: str, args: tuple[Any, ...], wait: Callable[..., None]) -> Any:
        """Make a request, and `wait` for the reply."""
        tag, replies = next(self._tags), list[Any]()
        self.post(self._communicator, rank, _REQUEST, (self._communicator.rank, tag, name, args))
        wait(lambda: replies.extend(self.collect(self._communicator, rank, tag)) or replies)  # type: ignore[func-returns-value]
        failure, result = replies[0]
        if failure:
            raise RankError(f"rank {rank} could not serve a request:\n{failure}")
        return result

    def _serve(self) -> None:
        last_busy = 0.0
        while not self._stopping:
            with self._sending:
                self._unfinished = [entry for entry in self._unfinished if not entry[0].Test()]
            requests = self.collect(self._communicator, self._mpi.ANY_SOURCE, _REQUEST)
            for request in requests:
                self._answer(*request)
            if requests or self._unfinished:
                last_busy = time.perf_counter()
            if not requests:
                idle = time.perf_counter() - last_busy
                self._wake.wait(min(max(idle / 16, _SHORTEST_NAP), _LONGEST_NAP))
                self._wake.clear()

    def _answer(self, rank: int, tag: int | None, name: str, args: tuple[Any, ...]) -> None:
        try:
            reply = None, self.handle(name, args)
        except Exception:
            reply = traceback.format_exc(), None  # type: ignore[assignment]
        if tag is not None:
            self.post(self._communicator, rank, tag, reply)
