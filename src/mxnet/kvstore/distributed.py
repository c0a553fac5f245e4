"""The stores of several workers. There are no server processes: the workers share that work."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from tensorkiln import distributed
from tensorkiln.distributed import job

from .. import autograd
from .. import ndarray as nd
from ..base import MXNetError
from ..context import cpu
from ..ndarray import NDArray
from ..optimizer.base import Optimizer, Updater
from ..optimizer.optimizer import SGLD
from .kvstore import Key, KVStore, _by_key

_serials = itertools.count()


def _described(arrays: dict[Key, NDArray]) -> str:
    return ", ".join(f"{key!r} ({array.stype} {list(array.shape)})" for key, array in arrays.items())


class DistributedKVStore(KVStore):
    """Every worker must create the store, and call `init` and `set_optimizer`, in the same order."""

    def __init__(self, handle: str) -> None:
        super().__init__(handle)
        self._job = job.join()
        self._group = distributed.world()

    @property
    def rank(self) -> int:
        return self._job.rank

    @property
    def num_workers(self) -> int:
        return self._job.size

    def _barrier(self) -> None:
        """Wait for all workers."""
        self._group.barrier("KVStore barrier")

    def _compresses(self, arrays: Sequence[NDArray]) -> bool:
        return False

    def _summed(self, name: Key, arrays: list[NDArray], like: NDArray) -> Any:
        total = super()._summed(name, arrays, like)
        if self._threshold is None or total.stype != "default":
            return total
        return self._compressed((name, 0), total, self._threshold)

    def _first_values(self, key: Any, value: Any) -> dict[Key, NDArray]:
        """Worker 0's arrays, once all workers are seen to initialize the same keys."""
        firsts = {name: arrays[0] for name, arrays in _by_key(key, value)}
        self._group.barrier("KVStore.init", f"of {_described(firsts)}")
        dense = [name for name, array in firsts.items() if array.stype == "default"]
        values = distributed.broadcast_many([firsts[name]._read() for name in dense], self._group)
        sparse = {name: array for name, array in firsts.items() if name not in dense and not self.rank}
        return (
            firsts
            | {name: NDArray._wrap(x, firsts[name].context) for name, x in zip(dense, values, strict=True)}
            | self._group.broadcast_object(sparse, "KVStore.init")
        )

    def _set_updater(self, updater: Callable[[Key, NDArray, NDArray], None]) -> None:
        super()._set_updater(updater)
        self._group.barrier("KVStore.set_optimizer")


class SyncKVStore(DistributedKVStore):
    """A push sums over all workers, so all must push the same keys. Each keeps and updates its own copy."""

    def init(self, key: Any, value: Any) -> None:
        """Give keys worker 0's values."""
        firsts = self._first_values(key, value)
        super().init(list(firsts), list(firsts.values()))

    def push(self, key: Any, value: Any, priority: int = 0) -> None:
        """Send each key the sum of all workers' arrays. The keys of one call travel together."""
        with autograd.pause():
            own = {
                name: self._summed(name, arrays, self._stored(name, arrays))
                for name, arrays in _by_key(key, value)
            }
            for name, total in self._over_workers(own).items():
                self._take(name, total)
                if isinstance(self._updater, Updater) and isinstance(self._updater.optimizer, SGLD):
                    # Each worker has drawn other noise.
                    self._arrays.update(self._first_values(name, self._arrays[name]))

    def _over_workers(self, own: dict[Key, NDArray]) -> dict[Key, NDArray]:
        self._group.barrier("KVStore.push", f"of {_described(own)}")
        dense = [name for name, array in own.items() if array.stype != "row_sparse"]
        values = distributed.all_reduce_many([own[name]._read() for name in dense], self._group)
        totals = {name: NDArray._wrap(x, own[name].context) for name, x in zip(dense, values, strict=True)}
        return {name: totals[name] if name in totals else self._rows_of_all(own[name]) for name in own}

    def _rows_of_all(self, array: Any) -> Any:
        numbers, _ = distributed.all_gather_rows(array.indices._read(), self._group)
        rows, _ = distributed.all_gather_rows(array.data._read(), self._group)
        total = nd.sparse.zeros("row_sparse", array.shape, array.context, array.dtype)
        total._store_rows([(numbers, rows)], accumulate=False)
        return total


class AsyncKVStore(DistributedKVStore):
    """Each key lives on one worker, whose service thread runs the optimizer on every push as it arrives."""

    def __init__(self, handle: str) -> None:
        super().__init__(handle)
        # The keys that live here. `_arrays` has only empty stand-ins, for checking shapes.
        self._own = KVStore("local")
        self._owners: dict[Key, int] = {}
        self._loads = [0] * self.num_workers
        self._service = f"kvstore {next(_serials)}"
        self._job.service.handlers[self._service] = self._serve

    def _serve(self, requests: Iterable[tuple[str, tuple[Any, ...]]]) -> list[Any]:
        with autograd.pause():
            return [getattr(self, f"_serve_{name}")(*args) for name, args in requests]

    def _serve_push(self, name: Key, gradient: NDArray) -> None:
        self._own._take(name, gradient)

    def _serve_pull(self, name: Key) -> Any:
        return self._own._arrays[name].copy()

    def _serve_rows(self, name: Key, row_ids: NDArray) -> Any:
        return self._own._rows(name, row_ids)

    def _serve_states(self) -> Any:
        states = self._own._optimizer_updater().states
        return {name: _copied(state) for name, state in states.items() if name in self._own._arrays}

    def _ask(self, action: str, args: dict[Key, tuple[Any, ...]]) -> dict[Key, Any]:
        """The answer for each key, by one request to each worker that has some of them."""
        answers: dict[Key, Any] = {}
        for owner in dict.fromkeys(self._owners[name] for name in args):
            names = [name for name in args if self._owners[name] == owner]
            requests = [(action, (name, *args[name])) for name in names]
            answers.update(zip(names, self._job.ask(owner, self._service, requests), strict=True))
        return answers

    def init(self, key: Any, value: Any) -> None:
        """Give keys worker 0's values."""
        for name, array in self._first_values(key, value).items():
            super().init(name, nd.sparse.zeros("row_sparse", array.shape, cpu(), array.dtype))
            self._owners[name] = owner = self._loads.index(min(self._loads))
            self._loads[owner] += array.size
            if owner == self.rank:
                self._own.init(name, array.as_in_context(cpu()))
        self._barrier()

    def _set_updater(self, updater: Callable[[Key, NDArray, NDArray], None]) -> None:
        self._own._set_updater(updater)
        super()._set_updater(updater)

    def push(self, key: Any, value: Any, priority: int = 0) -> None:
        """Have the optimizer apply this worker's gradients, whatever the other workers are doing."""
        if self._updater is None:
            raise MXNetError(f"a {self.type!r} store needs set_optimizer before a push")
        with autograd.pause():
            grouped = _by_key(key, value)
            self._ask(
                "push", {k: (self._summed(k, arrays, self._stored(k, arrays)),) for k, arrays in grouped}
            )

    def _fetch(self, names: Iterable[Key]) -> dict[Key, NDArray]:
        return self._ask("pull", dict.fromkeys(names, ()))

    def _rows(self, name: Key, row_ids: NDArray) -> Any:
        return self._ask("rows", {name: (row_ids,)})[name]

    def _states_to_save(self) -> Updater:
        merged = Updater(self._optimizer_updater().optimizer)
        for rank in range(self.num_workers):
            merged.states.update(self._job.ask(rank, self._service, [("states", ())])[0])
        return merged

    def load_optimizer_states(self, fname: str) -> None:
        """Every worker calls this, and takes the states of the keys that live on it."""
        updater, states = self._optimizer_updater(), Path(fname).read_bytes()
        self._barrier()
        old: Optimizer = updater.optimizer
        updater.set_states(states)
        updater.optimizer.param_dict = old.param_dict
        self._barrier()


def _copied(state: Any) -> Any:
    if isinstance(state, list | tuple):
        return type(state)(map(_copied, state))
    return state.copy() if isinstance(state, NDArray) else state
