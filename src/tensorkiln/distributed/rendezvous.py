"""How ranks find each other, and how they learn that one has failed.

MPICH starts up by asking its process manager questions in the PMI-1 protocol, one line each. A `Rendezvous`
answers those, and our own lines, which are JSON lists. Nothing is authenticated, and nothing is unpickled.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import secrets
import selectors
import socket
import threading
import time
from dataclasses import dataclass, field
from typing import Any

from ..core.errors import ArgumentError
from .errors import RankError
from .store import Store

_LONGEST_LINE = 16 << 20
_MOST_RANKS = 1 << 20
# The only lines that need no state.
_FIXED_ANSWERS = {
    "init": "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0",
    "get_maxes": "cmd=maxes kvsname_max=256 keylen_max=64 vallen_max=1024 rc=0",
    "get_appnum": "cmd=appnum appnum=0 rc=0",
}
# A supervisor knows more of a lost rank than that its connection closed. This is how long it has to say so.
_GRACE = 1.0


def patience() -> float:
    """How many seconds to wait for the other hosts at the start."""
    text = os.environ.get("TENSORKILN_START_TIMEOUT", "").strip() or "600"
    if not text.replace(".", "", 1).isdecimal():
        raise ArgumentError(f"TENSORKILN_START_TIMEOUT must be a number of seconds, not {text!r}")
    return float(text)


@dataclass(eq=False)
class _Peer:
    connection: socket.socket
    # Empty for a peer on this host.
    address: str = ""
    received: bytearray = field(default_factory=bytearray)
    job: _Job | None = None
    # Set from joining until finalising.
    rank: int | None = None

    def say(self, line: str) -> None:
        with contextlib.suppress(OSError):
            self.connection.sendall(line.encode() + b"\n")

    def reply(self, *items: Any) -> None:
        self.say(json.dumps(items))


@dataclass(eq=False)
class _Job:
    size: int
    # MPICH names shared memory after the job, and trips over what a killed job of the same name has left.
    name: str = field(default_factory=lambda: f"kvs_{secrets.token_hex(8)}")
    ranks: dict[int, _Peer] = field(default_factory=dict)
    hosts: dict[int, str] = field(default_factory=dict)
    watchers: list[_Peer] = field(default_factory=list)
    values: dict[str, str] = field(default_factory=dict)
    waiting: int = 0
    finished: int = 0
    # False until a rank starts MPI. Commands that never do may end when they like.
    started: bool = False
    # When to declare the job failed, and why.
    loss: tuple[float, str] | None = None


def _process_mapping(hosts: list[str]) -> str:
    """Which rank is on which host, as blocks of (first host, hosts, ranks on each)."""
    numbers = {host: number for number, host in enumerate(dict.fromkeys(hosts))}
    blocks: list[list[int]] = []
    for host, run in itertools.groupby(hosts):
        count = len(list(run))
        if blocks and blocks[-1][2] == count and sum(blocks[-1][:2]) == numbers[host]:
            blocks[-1][1] += 1
        else:
            blocks.append([numbers[host], 1, count])
    return "(vector," + ",".join(f"({first},{many},{each})" for first, many, each in blocks) + ")"


class Rendezvous:
    """Serves one job after another from a thread, over socket pairs or at the one address it is given."""

    def __init__(self) -> None:
        self._peers: list[_Peer] = []
        self._listener: socket.socket | None = None
        self._thread: threading.Thread | None = None
        self._job: _Job | None = None
        self._store = Store()
        self._closing = False

    def listen(self, host: str, port: int) -> int:
        """Accept connections at this address, once started. Returns the port, for when 0 was asked for."""
        if not host:
            raise ArgumentError("the address to listen at is empty; '0.0.0.0' stands for every address")
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            self._listener = socket.create_server((host, port), family=family, backlog=1024)
        except (OSError, OverflowError) as error:
            raise RankError(f"cannot listen at {host}:{port}: {error}") from None
        return int(self._listener.getsockname()[1])

    def pair(self) -> Link:
        """A connection that needs no listening socket. Call this before `start`."""
        ours, theirs = socket.socketpair()
        self._peers.append(_Peer(ours))
        return Link(theirs)

    def start(self) -> None:
        self._thread = threading.Thread(target=self._serve, name="tensorkiln-rendezvous", daemon=True)
        self._thread.start()

    def close(self, linger: float = 0) -> None:
        """Stop, after giving a job that is under way `linger` seconds to end."""
        deadline = time.monotonic() + linger
        while self._job is not None and time.monotonic() < deadline:
            time.sleep(0.01)
        self._closing = True
        if self._thread is not None:
            self._thread.join()
        for peer in self._peers:
            peer.connection.close()
        if self._listener is not None:
            self._listener.close()

    def _serve(self) -> None:
        with selectors.DefaultSelector() as selector:
            for peer in self._peers:
                selector.register(peer.connection, selectors.EVENT_READ, peer)
            if self._listener is not None:
                selector.register(self._listener, selectors.EVENT_READ)
            while not self._closing:
                for key, _ in selector.select(0.05):
                    if key.data is None:
                        self._accept(selector)
                    elif not self._read(key.data):
                        selector.unregister(key.fileobj)
                        self._drop(key.data)
                if (
                    (job := self._job) is not None
                    and job.started
                    and job.loss
                    and time.monotonic() > job.loss[0]
                ):
                    self._fail(job, job.loss[1])

    def _accept(self, selector: selectors.BaseSelector) -> None:
        assert self._listener is not None
        with contextlib.suppress(OSError):
            connection, address = self._listener.accept()
            _tune(connection)
            # A peer that does not read must not stall the others for good.
            connection.settimeout(5)
            local = address[0] == connection.getsockname()[0] or address[0].startswith("127.")
            self._peers.append(peer := _Peer(connection, "" if local else address[0]))
            selector.register(connection, selectors.EVENT_READ, peer)

    def _read(self, peer: _Peer) -> bool:
        """False if the peer has gone, or speaks neither protocol."""
        try:
            data = peer.connection.recv(1 << 16)
            peer.received += data
            if b"\n" in data:
                *lines, peer.received = peer.received.split(b"\n")
                for line in lines:
                    if line.startswith(b"["):
                        self._answer(peer, *json.loads(line))
                    else:
                        self._answer_mpich(peer, dict(word.split("=", 1) for word in line.decode().split()))
        except (OSError, ValueError, TypeError, LookupError, RecursionError):
            return False
        return bool(data) and len(peer.received) <= _LONGEST_LINE

    def _drop(self, peer: _Peer) -> None:
        self._peers.remove(peer)
        peer.connection.close()
        if (job := peer.job) is not None and peer.rank is not None:
            report = f"rank {peer.rank} ended before the others, was killed, or lost its connection"
            job.loss = job.loss or (time.monotonic() + _GRACE, report)
            if len(job.ranks) < job.size:
                self._fail(job, report)
            elif not job.started:
                self._finish(peer, job)

    def _finish(self, peer: _Peer, job: _Job) -> None:
        peer.rank, job.finished = None, job.finished + 1
        if job.finished == job.size and job is self._job:
            for watcher in job.watchers:
                watcher.reply("ok", None)
            self._job = None

    def _fail(self, job: _Job, report: str) -> None:
        if job is self._job:
            for peer in job.watchers + (list(job.ranks.values()) if len(job.ranks) < job.size else []):
                peer.reply("failed", report)
            self._job = None

    def _answer(self, peer: _Peer, kind: str, *args: Any) -> None:
        if kind == "store":
            peer.reply("ok", self._store.apply(*args))
        elif kind == "fail" and peer.job is not None:
            self._fail(peer.job, str(args[0]))
        elif kind in ("watch", "join") and type(args[0]) is int and 0 < args[0] <= _MOST_RANKS:
            job = self._job = self._job or _Job(args[0])
            peer.job = job
            if kind == "watch":
                job.watchers.append(peer)
                peer.reply("ok", None)
            else:
                self._join(peer, job, *args)
        else:
            raise ValueError(kind)

    def _join(self, peer: _Peer, job: _Job, size: int, rank: int, host: str) -> None:
        if size != job.size or rank in job.ranks or rank not in range(size):
            report = (
                f"rank {rank} of {size} cannot join a job of {job.size} that has ranks {sorted(job.ranks)}"
            )
            peer.reply("failed", report)
            self._fail(job, report)
            return
        peer.rank, job.ranks[rank], job.hosts[rank] = rank, peer, f"{host} {peer.address}"
        if len(job.ranks) == size:
            job.values["PMI_process_mapping"] = _process_mapping([job.hosts[rank] for rank in range(size)])
            for member in job.ranks.values():
                member.reply("ok", len(set(job.hosts.values())))

    def _answer_mpich(self, peer: _Peer, fields: dict[str, str]) -> None:
        job, command = peer.job, fields["cmd"]
        if job is None:
            raise ValueError(command)
        job.started = True
        if command == "get_my_kvsname":
            peer.say(f"cmd=my_kvsname kvsname={job.name} rc=0")
        elif command == "get_universe_size":
            peer.say(f"cmd=universe_size size={job.size} rc=0")
        elif command == "put":
            job.values[fields["key"]] = fields["value"]
            peer.say("cmd=put_result rc=0 msg=success")
        elif command == "get":
            value = job.values.get(fields["key"])
            peer.say("cmd=get_result " + ("rc=1 msg=unknown_key" if value is None else f"rc=0 value={value}"))
        elif command == "barrier_in":
            job.waiting = (job.waiting + 1) % job.size
            for member in () if job.waiting else job.ranks.values():
                member.say("cmd=barrier_out rc=0")
        elif command == "finalize":
            peer.say("cmd=finalize_ack rc=0")
            self._finish(peer, job)
        elif command == "abort":
            self._fail(job, f"rank {peer.rank} aborted the job")
        else:
            peer.say(_FIXED_ANSWERS[command])


def _tune(connection: socket.socket) -> None:
    """Send lines at once, and notice within seconds when the other host vanishes."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in ("TCP_NODELAY", 1), ("TCP_KEEPIDLE", 2), ("TCP_KEEPINTVL", 1), ("TCP_KEEPCNT", 5):
        if hasattr(socket, name):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


class Link:
    """A connection to a rendezvous."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self._lock = threading.Lock()

    @classmethod
    def to(cls, host: str, port: int) -> Link:
        """Connect, trying again while the other side starts."""
        if not 0 < port < 65536:
            raise ArgumentError(f"the port of the first host must be from 1 to 65535, not {port}")
        deadline = time.monotonic() + (seconds := patience())
        while True:
            try:
                connection = socket.create_connection((host, port), timeout=5)
            except OSError as error:
                if time.monotonic() > deadline or error.errno == socket.EAI_NONAME:
                    raise RankError(
                        f"cannot reach {host}:{port} (the limit is {seconds:g} s): {error}"
                    ) from None
                time.sleep(0.1)
            else:
                connection.settimeout(None)
                _tune(connection)
                return cls(connection)

    def send(self, *items: Any) -> None:
        line = json.dumps(items).encode() + b"\n"
        if len(line) > _LONGEST_LINE:
            raise ArgumentError(f"a value for a server may take {_LONGEST_LINE} bytes, not {len(line)}")
        # If the connection is lost, the next `receive` says so.
        with contextlib.suppress(OSError):
            self.connection.sendall(line)

    def receive(self) -> Any:
        """The next answer. Raises if the job has failed."""
        line = bytearray()
        with contextlib.suppress(ConnectionError):
            # Reads no further than the line, since MPICH takes the connection over.
            while not line.endswith(b"\n") and (ahead := self.connection.recv(1 << 16, socket.MSG_PEEK)):
                line += self.connection.recv(ahead.find(b"\n") + 1 or len(ahead))
        if not line.endswith(b"\n"):
            raise RankError("the connection to the first host was lost")
        status, result = json.loads(line)
        if status != "ok":
            raise RankError(result)
        return result

    def ask(self, *items: Any) -> Any:
        with self._lock:
            self.send(*items)
            return self.receive()

    def offer(self, rank: int, size: int) -> None:
        """Announce a rank. `admitted` then waits for all the others."""
        self.send("join", size, rank, socket.gethostname())

    def admitted(self) -> int:
        """The number of hosts in the job, once all its ranks have been announced."""
        self.connection.settimeout(seconds := patience())
        try:
            return int(self.receive())
        except TimeoutError:
            raise RankError(f"the other ranks did not start within {seconds:g} s") from None
        finally:
            self.connection.settimeout(None)
