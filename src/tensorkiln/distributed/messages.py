"""Sending a value from one rank to another. Its gradient travels back during the backward passes."""

import operator
from typing import NamedTuple

from ..core.errors import ArgumentError
from ..core.values import Spec, Value, concrete, spec_of
from . import job as jobs
from .group import collect, post, world
from .ties import MaybeValue, Recordings, tied
from .traced import catch_up
from .transport import transport_name

_HEADER_TAG = 3


class _Header(NamedTuple):
    # None for a gradient that is zero.
    spec: Spec | None
    transport: str
    # For a gradient, the number of the message that it answers. Otherwise 0.
    answers: int
    number: int
    # How many backward passes of the sender will wait for a gradient.
    recordings: int


def _peer(op: str, rank: int) -> int:
    size = jobs.get_world_size()
    if not 0 <= operator.index(rank) < size or rank == jobs.get_rank():
        raise ArgumentError(f"{op}: rank {rank} is not another rank of this job of {size}")
    return operator.index(rank)


def send(x: Value, rank: int, recordings: Recordings, op: str = "send") -> None:
    """Send `x` to `rank`, without waiting for it to receive."""
    _send(op, x, _peer(op, rank), recordings, 0)


def receive(rank: int, recordings: Recordings, op: str = "receive") -> Value:
    """The next value that `rank` sends here."""
    result = _receive(op, _peer(op, rank), recordings, 0)
    assert result is not None
    return result


def _send(op: str, x: MaybeValue, rank: int, recordings: Recordings, answers: int) -> None:
    job = jobs.joined(op)
    number = job.begun["sent", rank, _HEADER_TAG] + 1
    waiting = len(recordings.anchors()) if x is not None and recordings.follow(x) else 0

    def forward(value: MaybeValue) -> None:
        catch_up()
        if value is None:
            post(job, rank, _HEADER_TAG, _Header(None, "", answers, number, 0))
            return
        array = concrete(value)
        name = transport_name(array)
        post(job, rank, _HEADER_TAG, _Header(spec_of(array), name, answers, number, waiting))
        world().channel(op).transport(name).send(array, rank)

    if waiting:
        tied(op, x, forward, lambda _: _receive(f"gradient of {op}", rank, recordings, number), recordings)
    else:
        forward(x)


def _receive(op: str, rank: int, recordings: Recordings, answers: int) -> MaybeValue:
    job = jobs.joined(op)
    catch_up()
    # Gradients and values from one rank may be asked for in another order than they were sent in.
    while (rank, answers) not in job.mailbox:
        header = collect(op, job, rank, _HEADER_TAG)
        array = header.spec and world().channel(op).transport(header.transport).receive(header.spec, rank)
        job.mailbox.setdefault((rank, header.answers), []).append((header, array))
    header, array = job.mailbox[rank, answers].pop(0)
    if not job.mailbox[rank, answers]:
        del job.mailbox[rank, answers]

    def pull(grad: MaybeValue) -> None:
        _send(f"gradient of {op}", grad, rank, recordings, header.number)

    for _ in range(header.recordings - len(recordings.anchors())):
        pull(None)
    return tied(op, None, lambda _: array, pull, recordings) if header.recordings else array
