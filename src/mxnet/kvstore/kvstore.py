"""The store of one process."""

import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tensorkiln.formats.atomic import atomic_write

from .. import autograd
from .. import ndarray as nd
from ..base import MXNetError
from ..ndarray import NDArray
from ..optimizer.base import Optimizer, Updater
from .base import KVStoreBase

Key = int | str


def _by_key(keys: Any, values: Any) -> Iterator[tuple[Key, list[NDArray]]]:
    """Each key with its arrays, one for each device. A key that is repeated collects them."""
    if not isinstance(keys, list | tuple):
        keys, values = [keys], [values]
    if len(keys) != len(values):
        raise MXNetError(f"KVStore: {len(keys)} keys came with {len(values)} values")
    grouped: dict[Key, list[NDArray]] = {}
    for key, arrays in zip(keys, values, strict=True):
        grouped.setdefault(key, []).extend([arrays] if isinstance(arrays, NDArray) else arrays)
    return iter(grouped.items())


class KVStore(KVStoreBase):
    """Arrays by key. Pushed arrays are summed; the sum replaces the stored one, or goes to the optimizer.

    Calls finish before they return, so `priority` has nothing to order.
    """

    def __init__(self, handle: str) -> None:
        self.handle = handle
        self._arrays: dict[Key, NDArray] = {}
        self._updater: Callable[[Key, NDArray, NDArray], None] | None = None
        self._threshold: float | None = None
        self._residuals: dict[tuple[Key, int], NDArray] = {}

    @property
    def type(self) -> str:
        return self.handle

    @property
    def rank(self) -> int:
        return 0

    @property
    def num_workers(self) -> int:
        return 1

    @staticmethod
    def is_capable(capability: str) -> bool:
        if capability.lower() != KVStoreBase.OPTIMIZER:
            raise ValueError(f"unknown capability {capability!r}")
        return True

    def _stored(self, key: Key, others: list[NDArray]) -> NDArray:
        if key not in self._arrays:
            raise MXNetError(f"KVStore: key {key!r} has not been initialized")
        stored = self._arrays[key]
        for other in others:
            if other.shape != stored.shape:
                raise MXNetError(f"KVStore: key {key!r} has shape {stored.shape}, not {other.shape}")
        return stored

    def init(self, key: Any, value: Any) -> None:
        """Give keys their first values."""
        for name, arrays in _by_key(key, value):
            if name in self._arrays:
                raise MXNetError(f"KVStore: key {name!r} is already initialized")
            with autograd.pause():
                self._arrays[name] = arrays[0].copy()

    def _compressed(self, slot: tuple[Key, int], array: NDArray, threshold: float) -> Any:
        total = array + self._residuals.get(slot, 0)
        sent = ((total >= threshold) - (total <= -threshold)) * threshold
        self._residuals[slot] = total - sent
        return sent

    def push(self, key: Any, value: Any, priority: int = 0) -> None:
        """Send each key the sum of its arrays."""
        with autograd.pause():
            for name, arrays in _by_key(key, value):
                self._take(name, self._summed(name, arrays, self._stored(name, arrays)))

    def _compresses(self, arrays: Sequence[NDArray]) -> bool:
        return len(arrays) > 1

    def _summed(self, name: Key, arrays: list[NDArray], like: NDArray) -> Any:
        arrays = [array.as_in_context(like.context) for array in arrays]
        if self._threshold is not None and self._compresses(arrays):
            arrays = [self._compressed((name, i), a, self._threshold) for i, a in enumerate(arrays)]
        return functools.reduce(operator.add, arrays)

    def _take(self, name: Key, total: NDArray) -> None:
        if self._updater is None:
            self._arrays[name] = total.copy()
        else:
            self._updater(name, total, self._arrays[name])

    def _fetch(self, names: Iterable[Key]) -> dict[Key, NDArray]:
        return self._arrays

    def _rows(self, name: Key, row_ids: NDArray) -> Any:
        return retained_rows(self._arrays[name], row_ids)

    def pull(self, key: Any, out: Any = None, priority: int = 0, ignore_sparse: bool = True) -> None:
        """Copy each key's value to its arrays in `out`."""
        if out is None:
            raise MXNetError("KVStore.pull needs `out`")
        wanted = []
        for name, targets in _by_key(key, out):
            self._stored(name, targets)
            wanted += [(name, target) for target in targets if target.stype == "default" or not ignore_sparse]
        arrays = self._fetch(name for name, _ in wanted)
        with autograd.pause():
            for name, target in wanted:
                arrays[name].copyto(target)

    def pushpull(self, key: Any, value: Any, out: Any = None, priority: int = 0) -> None:
        """`push`, and then `pull` to `out` or else to `value`."""
        self.push(key, value)
        self.pull(key, value if out is None else out, ignore_sparse=False)

    def broadcast(self, key: Any, value: Any, out: Any, priority: int = 0) -> None:
        """`init`, and then `pull`."""
        self.init(key, value)
        self.pull(key, out, ignore_sparse=False)

    def row_sparse_pull(self, key: Any, out: Any = None, priority: int = 0, row_ids: Any = None) -> None:
        """Copy only the rows `row_ids` of each key's value to row-sparse arrays."""
        if out is None or row_ids is None:
            raise MXNetError("KVStore.row_sparse_pull needs `out` and `row_ids`")
        pairs = [(name, target) for name, targets in _by_key(key, out) for target in targets]
        rows = [row_ids] if isinstance(row_ids, NDArray) else list(row_ids)
        rows = [ids for entry in rows for ids in ([entry] if isinstance(entry, NDArray) else entry)]
        for (name, target), ids in zip(pairs, rows * len(pairs) if len(rows) == 1 else rows, strict=True):
            self._stored(name, [target])
            self._rows(name, ids).copyto(target)

    def set_gradient_compression(self, compression_params: Mapping[str, Any]) -> None:
        """Round each device's gradient to -threshold, 0 or threshold, and carry the error forward."""
        threshold = float(compression_params.get("threshold", 0.5))
        if compression_params.get("type") != "2bit" or threshold <= 0:
            raise MXNetError(
                f"compression needs type '2bit' and a positive threshold, not {compression_params}"
            )
        self._threshold = threshold

    def set_optimizer(self, optimizer: Optimizer) -> None:
        """Treat pushed sums as gradients of the stored arrays."""
        self._set_updater(Updater(optimizer))

    def _set_updater(self, updater: Callable[[Key, NDArray, NDArray], None]) -> None:
        self._updater = updater

    def _barrier(self) -> None:
        """There is no other worker to wait for."""

    def _optimizer_updater(self) -> Updater:
        if not isinstance(self._updater, Updater):
            raise MXNetError("this store has no optimizer; call set_optimizer first")
        return self._updater

    def _states_to_save(self) -> Updater:
        return self._optimizer_updater()

    def save_optimizer_states(self, fname: str, dump_optimizer: bool = False) -> None:
        states = self._states_to_save().get_states(dump_optimizer)
        with atomic_write(fname) as file:
            file.write(states)

    def load_optimizer_states(self, fname: str) -> None:
        self._optimizer_updater().set_states(Path(fname).read_bytes())


class KVStoreServer:
    """Workers are their own servers, so a script never needs one."""

    def __init__(self, kvstore: KVStore) -> None:
        self.kvstore = kvstore

    def run(self) -> None:
        """Do nothing more than serve this worker's keys, until all other workers have finished."""
        from tensorkiln.distributed import job

        job.leave()


def retained_rows(array: NDArray, row_ids: NDArray) -> Any:
    """A row-sparse array with only those rows of `array` that `row_ids` names, in any order."""
    rows = nd.array(sorted(set(row_ids.asnumpy().astype("int64").ravel().tolist())), dtype="int64")
    with autograd.pause():
        return nd.sparse.retain(array if array.stype == "row_sparse" else array.tostype("row_sparse"), rows)
