"""NCCL, through CuPy's bindings."""

from collections.abc import Sequence
from typing import Any

from ...core.dtypes import DType


class Nccl:
    """Implements `driver.Collectives` on one stream."""

    def __init__(self, bindings: Any, communicator: Any, stream: int) -> None:
        self._nccl, self._communicator, self._stream = bindings, communicator, stream

    def _type(self, dtype: DType) -> Any:
        return getattr(self._nccl, f"NCCL_{dtype.name.upper()}")

    def all_reduce(self, source: int, target: int, count: int, dtype: DType) -> None:
        self._communicator.allReduce(
            source, target, count, self._type(dtype), self._nccl.NCCL_SUM, self._stream
        )

    def reduce_scatter(self, source: int, target: int, count: int, dtype: DType) -> None:
        kind = self._type(dtype)
        self._communicator.reduceScatter(source, target, count, kind, self._nccl.NCCL_SUM, self._stream)

    def broadcast(self, source: int, target: int, size: int, root: int) -> None:
        self._communicator.broadcast(source, target, size, self._nccl.NCCL_UINT8, root, self._stream)

    def all_gather(self, source: int, target: int, size: int) -> None:
        self._communicator.allGather(source, target, size, self._nccl.NCCL_UINT8, self._stream)

    def exchange(self, sent: Sequence[tuple[int, int]], received: Sequence[tuple[int, int]]) -> None:
        self._nccl.groupStart()
        try:
            for move, parts in (self._communicator.send, sent), (self._communicator.recv, received):
                for rank, (address, size) in enumerate(parts):
                    if size:
                        move(address, size, self._nccl.NCCL_UINT8, rank, self._stream)
        finally:
            self._nccl.groupEnd()
