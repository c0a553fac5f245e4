"""Moving arrays between ranks.

This is the seam for other devices. A back end whose arrays MPI cannot read calls `register_transport` with
a class like `MpiTransport`; for NCCL, its constructor shares the unique id through
`communicator.bcast`. Ranks have agreed on the operation, shapes and dtypes before a method is called.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np

from ..core import dtypes, plans
from ..core.values import Array, Spec
from .job import Job

Reducer: TypeAlias = Literal["sum", "prod", "max", "min"]

_TENSOR_TAG = 1


class Transport(Protocol):
    """Operands have any strides and must not be written to. Ranks are positions in the group."""

    def all_reduce(self, x: Array, reducer: Reducer) -> Array: ...

    def reduce_scatter(self, x: Array) -> Array:
        """Entry `rank` along the first axis of the sum. That axis has one entry for each rank."""

    def broadcast(self, x: Array, root: int) -> Array: ...

    def all_gather(self, x: Array) -> Array:
        """The ranks' arrays along a new first axis."""

    def all_to_all(self, x: Array, sent: Sequence[int], received: Sequence[int]) -> Array:
        """Send rank r the next `sent[r]` rows, and join the `received[r]` rows that each rank r sends."""

    def send(self, x: Array, rank: int) -> None:
        """Start sending, and return without waiting for the receiver."""

    def receive(self, spec: Spec, rank: int) -> Array: ...


def _dense(x: Array) -> Array:
    return np.asarray(x, order="C")


def _bytes(x: Array) -> Array:
    return _dense(x).reshape(-1).view(np.uint8)


def _empty(shape: Sequence[int], dtype: dtypes.DType) -> Array:
    return plans.current_backend().empty(tuple(shape), dtype)


def _summable(x: Array) -> Array:
    """MPI has no portable arithmetic on halves, and no maximum of booleans."""
    return np.asarray(x, dtypes.uint8 if x.dtype == dtypes.bool_ else dtypes.widened(x.dtype), order="C")


def narrowed(x: Array, dtype: dtypes.DType) -> Array:
    if x.dtype == dtype:
        return x
    with np.errstate(over="ignore"):
        return x.astype(dtype)


class MpiTransport:
    """For arrays in host memory."""

    def __init__(self, job: Job, communicator: Any) -> None:
        self._job, self._communicator = job, communicator

    def all_reduce(self, x: Array, reducer: Reducer) -> Array:
        wide = _summable(x)
        out = _empty(x.shape, wide.dtype)
        self._communicator.Allreduce(wide, out, getattr(self._job.mpi, reducer.upper()))
        if reducer in ("max", "min") and x.dtype in dtypes.FLOATS:
            # MPI's comparisons drop a NaN or keep it, depending on which rank has it.
            out[self.all_reduce(np.isnan(wide), "max")] = np.nan
        return narrowed(out, x.dtype)

    def reduce_scatter(self, x: Array) -> Array:
        wide = _summable(x)
        out = _empty(x.shape[1:], wide.dtype)
        self._communicator.Reduce_scatter_block(wide, out)
        return narrowed(out, x.dtype)

    def broadcast(self, x: Array, root: int) -> Array:
        out = x if self._communicator.rank == root else _empty(x.shape, x.dtype)
        self._communicator.Bcast(_bytes(out), root)
        return out

    def all_gather(self, x: Array) -> Array:
        out = _empty((self._communicator.size, *x.shape), x.dtype)
        self._communicator.Allgather(_bytes(x), _bytes(out))
        return out

    def all_to_all(self, x: Array, sent: Sequence[int], received: Sequence[int]) -> Array:
        out, row = _empty((sum(received), *x.shape[1:]), x.dtype), math.prod(x.shape[1:]) * x.itemsize
        self._communicator.Alltoallv(
            [_bytes(x), [count * row for count in sent]], [_bytes(out), [count * row for count in received]]
        )
        return out

    def send(self, x: Array, rank: int) -> None:
        data = _bytes(x)
        self._job.service.see_through(self._communicator.Isend(data, rank, _TENSOR_TAG), data)

    def receive(self, spec: Spec, rank: int) -> Array:
        out = _empty(*spec)
        self._communicator.Recv(_bytes(out), rank, _TENSOR_TAG)
        return out


TransportFactory: TypeAlias = Callable[[Job, Any], Transport]

_kinds: dict[type, str] = {}
factories: dict[str, TransportFactory] = {"mpi": MpiTransport}


def register_transport(name: str, array_type: type, factory: TransportFactory) -> None:
    """Move arrays of `array_type` by `factory(job, communicator)`, called once for each group that needs it.

    All ranks of the group call it together, at their first collective on such arrays.
    """
    _kinds[array_type], factories[name] = name, factory


def transport_name(x: object) -> str:
    return next((name for kind, name in _kinds.items() if isinstance(x, kind)), "mpi")
