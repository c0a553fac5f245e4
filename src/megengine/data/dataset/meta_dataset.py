"""The kinds of dataset."""

import bisect
import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any

from tensorkiln.core.errors import ArgumentError, BoundsError, DTypeError


class Dataset(ABC):
    """A collection of samples that can be read in any order."""

    @abstractmethod
    def __getitem__(self, index: int) -> Any: ...

    @abstractmethod
    def __len__(self) -> int: ...


class StreamDataset(Dataset):
    """Samples that can only be read one after another. A subclass defines `__iter__`."""

    @abstractmethod
    def __iter__(self) -> Iterator[Any]: ...

    def __getitem__(self, idx: int) -> Any:
        raise ArgumentError("a StreamDataset cannot be indexed; iterate over it")

    def __len__(self) -> int:
        # `list(stream)` asks for a length first, and carries on only after a TypeError, which this also is.
        raise DTypeError("a StreamDataset has no length")


class ArrayDataset(Dataset):
    """Sample `i` is the tuple of each array's row `i`."""

    def __init__(self, *arrays: Any) -> None:
        lengths = [len(array) for array in arrays]
        if len(set(lengths)) != 1:
            raise ValueError(f"ArrayDataset needs arrays of one length, but got lengths {lengths}")
        self.arrays = arrays

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        return tuple([array[index] for array in self.arrays])

    def __len__(self) -> int:
        return len(self.arrays[0])


class ConcatDataset(Dataset):
    """Several datasets, end to end."""

    def __init__(self, datasets: Iterable[Dataset]) -> None:
        self.datasets = list(datasets)
        if not self.datasets:
            raise ArgumentError("ConcatDataset needs at least one dataset")
        if any(isinstance(dataset, StreamDataset) for dataset in self.datasets):
            raise ArgumentError("ConcatDataset cannot hold a StreamDataset, which has no length")
        self.cumulative_sizes = list(itertools.accumulate(map(len, self.datasets)))

    def __getitem__(self, idx: int) -> Any:
        if not -len(self) <= idx < len(self):
            raise BoundsError(f"ConcatDataset: index {idx} is out of range for {len(self)} samples")
        idx %= len(self)
        part = bisect.bisect_right(self.cumulative_sizes, idx)
        return self.datasets[part][idx - (self.cumulative_sizes[part - 1] if part else 0)]

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]
