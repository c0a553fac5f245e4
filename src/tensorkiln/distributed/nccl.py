"""Collectives on values that are on a device: by NCCL, or else by way of the host and MPI."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from ..core import dtypes
from ..core.values import Shape, Spec
from ..prims.pointwise import cast
from ..prims.reduce import Max, Min, Prod
from ..prims.shape import reshape
from .job import Job
from .transport import MpiTransport, Reducer


class DeviceTransport:
    """A `Transport` for `Placed` values. Messages between two ranks always go by way of the host."""

    def __init__(self, job: Job, communicator: Any) -> None:
        self._communicator, self._host = communicator, MpiTransport(job, communicator)
        self._joined: dict[object, Any] = {}

    def _nccl(self, x: Any) -> Any:
        """The ranks decide together, at their first collective."""
        device, ranks = x.interpreter, self._communicator
        if device not in self._joined:
            self._joined[device] = None
            if all(ranks.allgather(hasattr(device, "driver"))):
                with device.lock, device.driver.active():
                    self._joined[device] = device.driver.collectives(ranks.size, ranks.rank, ranks.allgather)
        return self._joined[device]

    def _staged(self, move: Callable[..., Any], x: Any, *details: Any) -> Any:
        return x.interpreter.put(move(x.concrete(), *details))

    def _queue(self, x: Any, shape: Shape, call: Callable[[int, int], None]) -> Any:
        device, source = x.interpreter, x.row_major()
        out = device.empty(shape, x.dtype)
        with device.lock, device.driver.active():
            call(source.address, out.address)
        return out

    def _sum(self, x: Any, shape: Shape, call: Callable[..., None]) -> Any:
        # NCCL has no 16-bit integers, and would round halves at every step.
        dtype = (
            x.dtype if x.dtype.itemsize >= 4 else dtypes.float32 if x.dtype in dtypes.HALVES else dtypes.int32
        )
        total = self._queue(cast(x, dtype), shape, lambda *ends: call(*ends, math.prod(shape), dtype))
        return cast(total, x.dtype)

    def all_reduce(self, x: Any, reducer: Reducer) -> Any:
        if (nccl := self._nccl(x)) is None:
            return self._staged(self._host.all_reduce, x, reducer)
        if reducer == "sum":
            return self._sum(x, x.shape, nccl.all_reduce)
        # NCCL's comparisons may drop a NaN.
        return reshape({"max": Max, "min": Min, "prod": Prod}[reducer]((0,))(self.all_gather(x)), x.shape)

    def reduce_scatter(self, x: Any) -> Any:
        if (nccl := self._nccl(x)) is None:
            return self._staged(self._host.reduce_scatter, x)
        return self._sum(x, x.shape[1:], nccl.reduce_scatter)

    def broadcast(self, x: Any, root: int) -> Any:
        if (nccl := self._nccl(x)) is None:
            return self._staged(self._host.broadcast, x, root)
        return self._queue(x, x.shape, lambda *ends: nccl.broadcast(*ends, x.size * x.dtype.itemsize, root))

    def all_gather(self, x: Any) -> Any:
        if (nccl := self._nccl(x)) is None:
            return self._staged(self._host.all_gather, x)
        shape = (self._communicator.size, *x.shape)
        return self._queue(x, shape, lambda *ends: nccl.all_gather(*ends, x.size * x.dtype.itemsize))

    def all_to_all(self, x: Any, sent: Sequence[int], received: Sequence[int]) -> Any:
        if (nccl := self._nccl(x)) is None:
            return self._staged(self._host.all_to_all, x, sent, received)
        row = math.prod(x.shape[1:]) * x.dtype.itemsize

        def parts(address: int, counts: Sequence[int]) -> list[tuple[int, int]]:
            starts = itertools.accumulate(counts, initial=0)
            return [
                (address + start * row, count * row) for start, count in zip(starts, counts, strict=False)
            ]

        shape = (sum(received), *x.shape[1:])
        return self._queue(x, shape, lambda old, new: nccl.exchange(parts(old, sent), parts(new, received)))

    def send(self, x: Any, rank: int) -> None:
        self._host.send(x.concrete(), rank)

    def receive(self, spec: Spec, rank: int) -> Any:
        return self._host.receive(spec, rank)
