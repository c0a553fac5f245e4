"""Samplers choose the indices of each batch."""

import itertools
import numbers
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any

import numpy as np


class Sampler(ABC):
    """The base of all samplers."""

    @abstractmethod
    def __init__(self) -> None: ...


class MapSampler(Sampler):
    """The base of samplers for indexed datasets. A subclass defines `sample`.

    With `world_size` processes, each `rank` gets an equal share of the indices. Both default to
    those of the running process. `drop_last` leaves out a last batch that is short.
    """

    def __init__(
        self,
        dataset: Sized,
        batch_size: int = 1,
        drop_last: bool = False,
        num_samples: int | None = None,
        world_size: int | None = None,
        rank: int | None = None,
        seed: int | None = None,
    ) -> None:
        from megengine import distributed
        from megengine.random.rng import _random_seed_generator

        if not isinstance(drop_last, bool | np.bool_):
            raise ValueError(f"drop_last must be True or False, but got {drop_last!r}")
        self.dataset = dataset
        self.batch_size = _positive("batch_size", batch_size)
        self.drop_last = drop_last
        self.world_size = distributed.get_world_size() if world_size is None else world_size
        _positive("world_size", self.world_size)
        if rank is None:
            rank = distributed.get_rank() if self.world_size > 1 else 0
        if self.world_size > 1 and not 0 <= rank < self.world_size:
            raise ValueError(f"rank must be from 0 to {self.world_size - 1}, but got {rank}")
        self.rank = rank

        total = len(dataset) if num_samples is None else _positive("num_samples", num_samples)
        if total < batch_size:
            raise ValueError(f"batch_size is {batch_size}, but there are only {total} samples")
        self.num_samples = self._share(total)

        if seed is None:
            # All ranks must shuffle alike, or their shares would overlap.
            seed = 0 if self.world_size > 1 else next(_random_seed_generator()) % 2**32
        self.rng = np.random.RandomState(seed)

    def __iter__(self) -> Iterator[list[Any]]:
        return self.batch()

    def __len__(self) -> int:
        full, rest = divmod(self.num_samples, self.batch_size)
        return full + (rest > 0 and not self.drop_last)

    def sample(self) -> Iterable[Any]:
        """Return one epoch's indices, for all ranks together."""
        raise NotImplementedError(f"{type(self).__name__} does not define sample()")

    def scatter(self, indices: Iterable[Any]) -> list[Any]:
        """Return this rank's share of `indices`, reusing the first ones to even the shares out."""
        indices = list(indices)
        total = self._share(len(indices)) * self.world_size
        return list(itertools.islice(itertools.cycle(indices), self.rank, total, self.world_size))

    def batch(self) -> Iterator[list[Any]]:
        """Yield one epoch's batches of indices, for this rank."""
        indices = self.scatter(list(self.sample())) if self.world_size > 1 else self.sample()
        for group in _groups(indices, self.batch_size):
            if len(group) == self.batch_size or not self.drop_last:
                yield group

    def _share(self, total: int) -> int:
        return -(-total // self.world_size)

    def _restrict_to(self, indices: Sequence[Any] | None) -> None:
        self.indices = indices
        if indices is not None:
            _check_sequence("indices", indices)
            self.num_samples = self._share(len(indices))


class StreamSampler(Sampler):
    """Gives the batch size for a stream dataset, which has no indices."""

    def __init__(self, batch_size: int = 1) -> None:
        self.batch_size = _positive("batch_size", batch_size)

    def __iter__(self) -> Iterator[list[int]]:
        return self.batch()

    def sample(self) -> Iterator[int]:
        """Count for ever."""
        return itertools.count()

    def batch(self) -> Iterator[list[int]]:
        """Yield the positions in the stream of each batch."""
        return _groups(self.sample(), self.batch_size)


class SequentialSampler(MapSampler):
    """Visits the dataset, or only `indices`, in order."""

    def __init__(
        self,
        dataset: Sized,
        batch_size: int = 1,
        drop_last: bool = False,
        indices: Sequence[Any] | None = None,
        world_size: int | None = None,
        rank: int | None = None,
    ) -> None:
        super().__init__(dataset, batch_size, drop_last, None, world_size, rank, seed=0)
        self._restrict_to(indices)

    def sample(self) -> Iterable[Any]:
        """Return the indices in order."""
        return iter(range(len(self.dataset))) if self.indices is None else self.indices


class RandomSampler(MapSampler):
    """Visits the dataset, or only `indices`, in a new random order each epoch."""

    def __init__(
        self,
        dataset: Sized,
        batch_size: int = 1,
        drop_last: bool = False,
        indices: Sequence[Any] | None = None,
        world_size: int | None = None,
        rank: int | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(dataset, batch_size, drop_last, None, world_size, rank, seed)
        self._restrict_to(indices)

    def sample(self) -> Iterable[Any]:
        """Return the indices, shuffled."""
        order: list[Any] = self.rng.permutation(
            len(self.dataset) if self.indices is None else self.indices
        ).tolist()
        return order


class ReplacementSampler(MapSampler):
    """Draws `num_samples` indices an epoch with replacement, uniformly or in proportion to `weights`."""

    def __init__(
        self,
        dataset: Sized,
        batch_size: int = 1,
        drop_last: bool = False,
        num_samples: int | None = None,
        weights: Sequence[float] | None = None,
        world_size: int | None = None,
        rank: int | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(dataset, batch_size, drop_last, num_samples, world_size, rank, seed)
        self.weights = None
        if weights is not None:
            _check_sequence("weights", weights)
            values = np.asarray(weights, np.float64)
            if values.shape != (len(dataset),):
                raise ValueError(f"weights has shape {values.shape}, but there are {len(dataset)} samples")
            if not (np.all(values >= 0) and 0 < values.sum() < np.inf):
                raise ValueError("weights must be finite, not negative, and not all zero")
            self.weights = values / values.sum()

    def sample(self) -> Iterable[Any]:
        """Return freshly drawn indices."""
        count = self.num_samples * self.world_size
        drawn: list[int] = self.rng.choice(len(self.dataset), count, p=self.weights).tolist()
        return drawn


class Infinite(MapSampler):
    """Repeats the epochs of another sampler for ever."""

    def __init__(self, sampler: Iterable[list[Any]]) -> None:
        self.sampler = sampler
        self.sampler_iter = iter(sampler)

    def __iter__(self) -> Iterator[list[Any]]:
        return self

    def __next__(self) -> list[Any]:
        for indices in self.sampler_iter:
            return indices
        self.sampler_iter = iter(self.sampler)
        for indices in self.sampler_iter:
            return indices
        raise ValueError("Infinite: the sampler that it repeats gives no batches")

    def __len__(self) -> int:
        return sys.maxsize

    def sample(self) -> Iterable[Any]:
        """Refuse: an endless sampler has no list of indices."""
        raise NotImplementedError("Infinite has no sample(); iterate over it instead")


def _groups(items: Iterable[Any], size: int) -> Iterator[list[Any]]:
    remaining = iter(items)
    while group := list(itertools.islice(remaining, size)):
        yield group


def _positive(name: str, value: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or value <= 0:
        raise ValueError(f"{name} must be a positive integer, but got {value!r}")
    return int(value)


def _check_sequence(name: str, value: object) -> None:
    if not isinstance(value, Sequence | np.ndarray):
        raise ValueError(f"{name} must be None or a sequence, but got {type(value).__name__}")
