"""The loader: reads, transforms and collates batches, in this process or in workers."""

import itertools
import os
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from megengine.data.collator import Collator
from megengine.data.dataset.meta_dataset import Dataset, StreamDataset
from megengine.data.sampler import MapSampler, Sampler, SequentialSampler, StreamSampler, _groups
from megengine.data.transform.meta_transform import PseudoTransform, Transform
from megengine.logger import get_logger
from tensorkiln.core.errors import ArgumentError
from tensorkiln.data.deadline import with_timeout

logger = get_logger(__name__)


class WorkerInfo(SimpleNamespace):
    """A worker's number `idx`, the number of workers `worker`, and its `seed`. Read-only."""

    def __setattr__(self, name: str, value: object) -> None:
        raise RuntimeError("WorkerInfo is read-only")


_worker_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """Describe the loader worker that is calling, or return None outside workers."""
    return _worker_info


class DataLoader:
    """Iterates over the batches of a dataset.

    `sampler` picks the samples, `transform` changes them and `collator` merges them. `num_workers`
    processes work ahead, and `timeout` limits the wait for a batch in seconds (0 for no limit).
    `preload` gives tensors on the default device instead of arrays. With `parallel_stream` every worker
    iterates over a stream dataset itself, and picks its share with `get_worker_info`.
    """

    def __init__(
        self,
        dataset: Dataset,
        sampler: Sampler | None = None,
        transform: Transform | None = None,
        collator: Collator | None = None,
        num_workers: int = 0,
        timeout: float = 0,
        preload: bool = False,
        parallel_stream: bool = False,
    ) -> None:
        if num_workers < 0:
            raise ValueError(f"DataLoader: num_workers must not be negative, but got {num_workers}")
        if timeout < 0:
            raise ValueError(f"DataLoader: timeout must not be negative, but got {timeout}")
        if not isinstance(dataset, Dataset):
            raise ArgumentError(f"DataLoader: dataset must be a Dataset, but got {type(dataset).__name__}")
        is_stream = isinstance(dataset, StreamDataset)
        if sampler is None:
            sampler = StreamSampler() if is_stream else SequentialSampler(dataset)
        expected = StreamSampler if is_stream else MapSampler
        if not isinstance(sampler, expected):
            raise ArgumentError(
                f"DataLoader: {type(dataset).__name__} needs a {expected.__name__}, "
                f"but got {type(sampler).__name__}"
            )
        self.dataset: Any = dataset
        self.sampler: Any = sampler
        self.datakind = "stream" if is_stream else "map"
        self.transform = PseudoTransform() if transform is None else transform
        self.collator = Collator() if collator is None else collator
        self.num_workers = num_workers
        self.timeout = timeout
        self.preload = preload
        self.parallel_stream = parallel_stream

    def __iter__(self) -> Iterator[Any]:
        job: _Job
        tasks: Iterator[Any]
        if self.datakind == "map":
            job, tasks = _LoadIndices(self), iter(self.sampler)
        elif self.parallel_stream and self.num_workers:
            job, tasks = _ReadOwnStream(self), itertools.repeat(self.sampler.batch_size)
        else:
            samples = with_timeout(iter(self.dataset), self.timeout) if self.timeout else self.dataset
            job, tasks = _Job(self), _groups(samples, self.sampler.batch_size)
        if not self.num_workers:
            return _Batches(self, map(job, tasks))

        from megengine.random.rng import _random_seed_generator
        from tensorkiln.data.workers import WorkerPool

        seed = next(_random_seed_generator())
        return _Batches(self, WorkerPool(job, tasks, self.num_workers, seed, self.timeout))

    def __len__(self) -> int:
        return len(self.sampler)

    def check_memory_rationality(self) -> None:
        """Load one sample, and warn if the batches that workers hold may not fit in this machine's memory."""
        if not self.num_workers or self.datakind != "map":
            return
        from tensorkiln.data.workers import SLOTS_PER_WORKER

        sizes: list[int] = []
        _map_arrays(lambda array: sizes.append(array.nbytes), _LoadIndices(self)([0]))
        batch_size = getattr(self.sampler, "sampler", self.sampler).batch_size
        needed = sum(sizes) * batch_size * self.num_workers * SLOTS_PER_WORKER
        if needed > os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"):
            logger.warning("Batches may take %.1f GB, more than there is; use fewer workers", needed / 1e9)


class _Batches(Iterator[Any]):
    """One pass over a loader. Dropping it ends its workers."""

    def __init__(self, loader: DataLoader, source: Iterator[Any]) -> None:
        self._loader = loader
        self._source = source

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        batch = next(self._source)
        if not self._loader.preload:
            return batch
        from megengine.tensor import Tensor

        return _map_arrays(Tensor, batch)


class _Job:
    """Makes a batch from a list of a stream's samples."""

    def __init__(self, loader: DataLoader) -> None:
        self.dataset = loader.dataset
        self.transform = loader.transform
        self.collator = loader.collator
        self.num_workers = loader.num_workers

    def start(self, index: int, seed: int) -> None:
        from megengine import random

        global _worker_info
        _worker_info = WorkerInfo(idx=index, worker=self.num_workers, seed=seed)
        random.seed(seed)

    def __call__(self, task: Any) -> Any:
        try:
            return self.collator.apply(self.samples(task))
        except StopIteration as error:
            # Let through, it would end the epoch early without a word.
            raise RuntimeError("a dataset, transform or collator raised StopIteration") from error

    def samples(self, task: Any) -> Any:
        return [self.transform.apply(sample) for sample in task]


class _LoadIndices(_Job):
    """Makes a batch from a list of indices."""

    def samples(self, task: Any) -> Any:
        return self.transform.apply_batch([self.dataset[index] for index in task])


class _ReadOwnStream(_Job):
    """Makes a batch of a given size from the worker's own pass over the stream."""

    def start(self, index: int, seed: int) -> None:
        super().start(index, seed)
        self.stream = iter(self.dataset)

    def samples(self, task: Any) -> Any:
        from tensorkiln.data.workers import ExhaustedError

        if not (samples := list(itertools.islice(self.stream, task))):
            raise ExhaustedError
        return super().samples(samples)


def _map_arrays(function: Any, batch: Any) -> Any:
    """Apply `function` to each numeric array in nested lists, tuples and dicts."""
    if isinstance(batch, np.ndarray) and batch.dtype.kind not in "OSU":
        return function(batch)
    if isinstance(batch, Mapping):
        return {key: _map_arrays(function, value) for key, value in batch.items()}
    if isinstance(batch, list | tuple):
        fields = [_map_arrays(function, field) for field in batch]
        return type(batch)(*fields) if hasattr(batch, "_fields") else type(batch)(fields)
    return batch
