"""Batches from a data set, made in this process, in threads or in worker processes."""

import contextlib
import itertools
import multiprocessing
import pickle
import traceback
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from multiprocessing.reduction import ForkingPickler as ForkingPickler
from typing import Any

import numpy as np

from tensorkiln.core.errors import ArgumentError, ShapeError
from tensorkiln.data.workers import WorkerError, WorkerPool

from ... import random
from ..._host_arrays import from_host
from ...context import Context, cpu_pinned
from ...ndarray import NDArray
from .sampler import BatchSampler, RandomSampler, SequentialSampler

__all__ = ["DataLoader"]

Batchify = Callable[[list[Any]], Any]
# Arrays pickle themselves, so the standard queues carry them.
Queue, SimpleQueue = multiprocessing.Queue, multiprocessing.SimpleQueue


def default_batchify_fn(data: Any) -> Any:
    """Stack samples into an array; tuples into a list of arrays."""
    if isinstance(data[0], tuple):
        return [default_batchify_fn(column) for column in zip(*data, strict=True)]
    if not isinstance(data[0], NDArray):
        return from_host(data)
    if len(shapes := {sample.shape for sample in data}) > 1:
        raise ShapeError(f"samples of different shapes cannot make one batch: {sorted(shapes)[:4]}")
    rows = [sample._record() if sample.stype == "default" else sample.asnumpy() for sample in data]
    return type(data[0])._wrap(np.stack(rows)) if data[0].stype == "default" else from_host(rows)


default_mp_batchify_fn = default_batchify_fn


def _mapped(function: Callable[[Any], Any], batch: Any) -> Any:
    return (
        type(batch)(_mapped(function, x) for x in batch) if type(batch) in (list, tuple) else function(batch)
    )


def _as_in_context(data: Any, ctx: Context) -> Any:
    return _mapped(lambda x: x.as_in_context(ctx) if isinstance(x, NDArray) else x, data)


@dataclass(frozen=True)
class _Parcel:
    """An array on its way from a worker, as NumPy's, which travels in shared memory."""

    kind: type[NDArray]
    array: Any


@dataclass(frozen=True)
class _Failure:
    error: Exception
    trace: str


def _packed(x: Any) -> Any:
    return (
        _Parcel(type(x), np.asarray(x._record(), order="C"))
        if isinstance(x, NDArray) and x.stype == "default"
        else x
    )


def _unpacked(x: Any) -> Any:
    if isinstance(x, _Failure):
        raise x.error from WorkerError(f"in a loader worker:\n{x.trace}")
    return x.kind._wrap(x.array.copy()) if isinstance(x, _Parcel) else x


@dataclass(frozen=True)
class _Job:
    make: Callable[[Any], Any]

    def start(self, index: int, seed: int) -> None:
        random.seed(seed)

    def __call__(self, task: Any) -> object:
        try:
            return _mapped(_packed, self.make(task))
        except Exception as error:
            # The caller gets the same class of exception, if that survives pickling.
            with contextlib.suppress(Exception):
                return _Failure(pickle.loads(pickle.dumps(error)), traceback.format_exc())
            raise


class DataLoader:
    """Iterates over batches. Workers start with each epoch, and are seeded from NumPy's generator."""

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = None,
        shuffle: bool = False,
        sampler: Any = None,
        last_batch: str | None = None,
        batch_sampler: Any = None,
        batchify_fn: Batchify | None = None,
        num_workers: int = 0,
        pin_memory: bool = False,
        pin_device_id: int = 0,
        prefetch: int | None = None,
        thread_pool: bool = False,
        timeout: float = 120,
        auto_reload: bool = False,
    ) -> None:
        if batch_sampler is not None:
            if shuffle or (batch_size, sampler, last_batch) != (None, None, None):
                raise ArgumentError(
                    "batch_size, shuffle, sampler and last_batch cannot go with batch_sampler"
                )
        elif batch_size is None or (shuffle and sampler is not None):
            raise ArgumentError("give a batch_size or a batch_sampler, and not both shuffle and a sampler")
        else:
            sampler = (
                (RandomSampler if shuffle else SequentialSampler)(len(dataset))
                if sampler is None
                else sampler
            )
            batch_sampler = BatchSampler(sampler, batch_size, last_batch or "keep")
        if timeout <= 0:
            raise ArgumentError(f"timeout must be positive, not {timeout}")
        self._dataset, self._batch_sampler = dataset, batch_sampler
        self._batchify_fn = batchify_fn or default_batchify_fn
        self._num_workers, self._thread_pool, self._timeout = max(num_workers, 0), thread_pool, timeout
        self._pin_memory, self._pin_device_id = pin_memory, pin_device_id
        self._prefetch = 2 * self._num_workers if prefetch is None else max(int(prefetch), 0)

    def __len__(self) -> int:
        return len(self._batch_sampler)

    def _batch(self, indices: Any) -> Any:
        return self._batchify_fn([self._dataset[index] for index in indices])

    def __iter__(self) -> Iterator[Any]:
        batches: Iterator[Any] = (
            map(self._batch, self._batch_sampler)
            if not self._num_workers
            else self._from_threads()
            if self._thread_pool
            else self._from_processes()
        )
        return (
            _as_in_context(x, cpu_pinned(self._pin_device_id)) if self._pin_memory else x for x in batches
        )

    def _from_threads(self) -> Iterator[Any]:
        pool = ThreadPoolExecutor(self._num_workers)
        try:
            futures = (pool.submit(self._batch, indices) for indices in self._batch_sampler)
            coming = deque(itertools.islice(futures, max(self._prefetch, 1)))
            while coming:
                coming.extend(itertools.islice(futures, 1))
                yield coming.popleft().result(self._timeout)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _from_processes(self) -> Iterator[Any]:
        tasks = iter(self._batch_sampler)
        # The sampler draws first, so that a seed gives the same order with and without workers.
        first = list(itertools.islice(tasks, 1))
        pool = WorkerPool(
            _Job(self._batch),
            itertools.chain(first, tasks),
            self._num_workers,
            int(np.random.randint(2**31)),
            self._timeout,
        )
        with contextlib.closing(pool):
            for batch in pool:
                yield _mapped(_unpacked, batch)

    def refresh(self) -> None:
        """Every epoch has new workers, so there is nothing to renew."""

    def clean(self) -> None:
        """Workers end with their epoch, so there is nothing to free."""


DataLoaderV1 = DataLoader


class _MultiWorkerIter:
    """Batches from a `multiprocessing` pool of the caller's. GluonCV's and GluonNLP's loaders build on it."""

    def __init__(
        self,
        worker_pool: Any,
        batchify_fn: Batchify,
        batch_sampler: Any,
        pin_memory: bool = False,
        pin_device_id: int = 0,
        worker_fn: Any = None,
        prefetch: int = 0,
        dataset: Any = None,
        data_loader: Any = None,
        timeout: float = 120,
    ) -> None:
        self._worker_pool, self._batchify_fn, self._batch_sampler = worker_pool, batchify_fn, batch_sampler
        self._worker_fn, self._dataset, self._data_loader = worker_fn, dataset, data_loader
        self._pin_memory, self._pin_device_id, self._timeout = pin_memory, pin_device_id, timeout
        self._iter, self._sent_idx, self._rcvd_idx = iter(batch_sampler), 0, 0
        self._data_buffer: dict[int, Any] = {}
        for _ in range(prefetch):
            self._push_next()

    def _push_next(self) -> None:
        for indices in itertools.islice(self._iter, 1):
            arguments = indices, self._batchify_fn, self._dataset
            self._data_buffer[self._sent_idx] = self._worker_pool.apply_async(self._worker_fn, arguments)
            self._sent_idx += 1

    def __len__(self) -> int:
        return len(self._batch_sampler)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        self._push_next()
        if self._rcvd_idx not in self._data_buffer:
            raise StopIteration
        batch = self._data_buffer.pop(self._rcvd_idx).get(self._timeout)
        self._rcvd_idx += 1
        batch = pickle.loads(batch) if self._dataset is None else batch
        return _as_in_context(batch, cpu_pinned(self._pin_device_id)) if self._pin_memory else batch

    next = __next__


class ConnectionWrapper:
    """A connection that sends objects as pickled bytes."""

    def __init__(self, conn: Any) -> None:
        self._conn = conn

    def send(self, obj: Any) -> None:
        self._conn.send_bytes(ForkingPickler.dumps(obj))

    def recv(self) -> Any:
        return pickle.loads(self._conn.recv_bytes())

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_conn"), name)


def reduce_ndarray(data: Any) -> tuple[Any, ...]:
    """A function and arguments that make `data` again in another process."""
    return rebuild_ndarray if type(data) is NDArray else rebuild_np_ndarray, (
        0,
        data.asnumpy().tobytes(),
        data.shape,
        data.dtype,
    )


reduce_np_ndarray = reduce_ndarray


def rebuild_ndarray(pid: int, fd: bytes, shape: Any, dtype: Any) -> Any:
    return NDArray._wrap(np.frombuffer(fd, dtype).reshape(shape).copy())


def rebuild_np_ndarray(pid: int, fd: bytes, shape: Any, dtype: Any) -> Any:
    return rebuild_ndarray(pid, fd, shape, dtype).as_np_ndarray()


def worker_loop_v1(dataset: Any, key_queue: Any, data_queue: Any, batchify_fn: Batchify) -> None:
    """Answer each (number, indices) with (number, batch), until the number is None."""
    while (task := key_queue.get())[0] is not None:
        data_queue.put((task[0], batchify_fn([dataset[index] for index in task[1]])))


def fetcher_loop_v1(
    data_queue: Any,
    data_buffer: Any,
    pin_memory: bool = False,
    pin_device_id: int = 0,
    data_buffer_lock: Any = None,
) -> None:
    """File each (number, batch) in `data_buffer`, until the number is None."""
    while (result := data_queue.get())[0] is not None:
        with data_buffer_lock or contextlib.nullcontext():
            data_buffer[result[0]] = (
                _as_in_context(result[1], cpu_pinned(pin_device_id)) if pin_memory else result[1]
            )
