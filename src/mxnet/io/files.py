"""Iterators over CSV, LibSVM and MNIST files, and the batching that all iterators over files share."""

import math
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorkiln.core.errors import ArgumentError, ShapeError
from tensorkiln.core.values import Array
from tensorkiln.data.idx import read_idx
from tensorkiln.formats.mxnet.tables import SparseRows, read_csv, read_libsvm

from .. import ndarray as nd
from ._options import Batching, CSVOptions, LibSVMOptions, MNISTOptions, parse
from .io import BatchHolder, DataBatch, DataDesc, gather_csr

__all__ = ["CSVIter", "LibSVMIter", "MNISTIter", "MXDataIter"]


@dataclass(frozen=True)
class Samples:
    """What an `MXDataIter` draws on. `load(rows, seed)` gives the data, labels and ids of some samples."""

    rows: Array
    load: Callable[[Array, int], tuple[Any, Any, Array]]
    batching: Batching
    shuffle: bool = False
    seed: int = 0
    threads: int = 0


def share(count: int, num_parts: int, part_index: int) -> Array:
    """The rows that fall to one of several readers."""
    if not 0 <= part_index < num_parts:
        raise ArgumentError(f"part_index must be from 0 to num_parts - 1 = {num_parts - 1}, not {part_index}")
    return np.arange(count * part_index // num_parts, count * (part_index + 1) // num_parts)


class MXDataIter(BatchHolder):
    """Batches from a file. A short last batch is filled from the start, and `pad` says with how many.

    With `round_batch`, the next epoch goes on from after those.
    """

    def __init__(
        self, handle: Samples, data_name: str = "data", label_name: str = "softmax_label", **_: Any
    ) -> None:
        super().__init__(handle.batching.batch_size)
        if self.batch_size < 1 or not len(handle.rows):
            raise ArgumentError(f"cannot make batches of {self.batch_size} from {len(handle.rows)} samples")
        self.handle, self._random = handle, np.random.default_rng(handle.seed % 2**32)
        self._pool = ThreadPoolExecutor(handle.threads) if handle.threads else None
        self._coming: deque[tuple[Array, int, Future[Any] | None]] = deque()
        self._resume: Array | None = None
        data, label, _ids = handle.load(handle.rows[:1], 0)
        self.provide_data = [
            DataDesc(data_name, (self.batch_size, *data.shape[1:]), np.dtype(data.dtype).type)
        ]
        self.provide_label = [
            DataDesc(label_name, (self.batch_size, *label.shape[1:]), np.dtype(label.dtype).type)
        ]
        self.reset()

    def _order(self) -> Array:
        return self._random.permutation(self.handle.rows) if self.handle.shuffle else self.handle.rows

    def reset(self) -> None:
        for _, _, future in self._coming:
            if future is not None:
                future.cancel()
        self._coming.clear()
        self._waiting, self._resume = self._order() if self._resume is None else self._resume, None

    def _plan(self) -> None:
        rows, self._waiting = self._waiting[: self.batch_size], self._waiting[self.batch_size :]
        if pad := self.batch_size - len(rows):
            following = self._order()
            rows = np.concatenate([rows, np.resize(following, pad)])
            self._rest = following[pad % len(following) :]
        seed = int(self._random.integers(2**32))
        self._coming.append(
            (rows, pad, self._pool.submit(self.handle.load, rows, seed) if self._pool else None)
        )

    def iter_next(self) -> bool:
        ahead = max(self.handle.threads, self.handle.batching.prefetch_buffer) if self._pool else 0
        while len(self._waiting) and len(self._coming) <= ahead:
            self._plan()
        if not self._coming:
            return False
        rows, pad, future = self._coming.popleft()
        if pad and self.handle.batching.round_batch:
            self._resume = self._rest
        data, label, ids = future.result() if future else self.handle.load(rows, 0)
        data, label = (nd.array(x, dtype=x.dtype) if isinstance(x, np.ndarray) else x for x in (data, label))
        self.current_batch = DataBatch([data], [label], pad, ids.astype(np.uint64))
        return True

    def getdata(self) -> Any:
        return self.current_batch.data[0]

    def getlabel(self) -> Any:
        return self.current_batch.label[0]


def _check_lengths(data: int, labels: int) -> None:
    if labels < data:
        raise ShapeError(f"the data has {data} rows, but the labels have only {labels}")


def CSVIter(*args: Any, **kwargs: Any) -> MXDataIter:  # noqa: N802
    """Batches from the rows of `data_csv`, each reshaped to `data_shape`, and of `label_csv` if given."""
    options = parse("CSVIter", CSVOptions, args, kwargs)
    dtype = np.dtype(options.dtype or "float32")
    data = read_csv(options.data_csv, math.prod(options.data_shape), dtype).reshape(-1, *options.data_shape)
    labels = np.zeros((len(data), 1), dtype)
    if options.label_csv != "NULL":
        shape = options.label_shape
        labels = read_csv(options.label_csv, math.prod(shape), dtype).reshape(-1, *shape)
    _check_lengths(len(data), len(labels))
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    return MXDataIter(
        Samples(np.arange(len(data)), lambda rows, _: (data[rows], labels[rows], rows), options), **kwargs
    )


def LibSVMIter(*args: Any, **kwargs: Any) -> MXDataIter:  # noqa: N802
    """CSR batches from `data_libsvm`. Labels are its first column, or the CSR rows of `label_libsvm`."""
    options = parse("LibSVMIter", LibSVMOptions, args, kwargs)
    if len(options.data_shape) != 1 or len(options.label_shape) != 1:
        raise ShapeError(f"LibSVM rows have one axis, not {options.data_shape} and {options.label_shape}")
    if options.label_libsvm == "NULL" and options.label_shape != (1,):
        raise ShapeError(f"label_shape {options.label_shape} needs a label_libsvm file")
    (width,), (label_width,) = options.data_shape, options.label_shape
    data = read_libsvm(options.data_libsvm, width)
    labels = None if options.label_libsvm == "NULL" else read_libsvm(options.label_libsvm, label_width)
    _check_lengths(len(data.labels), len((labels or data).labels))

    def gather(table: SparseRows, rows: Array, columns: int) -> Any:
        return gather_csr(
            table.values.astype(options.dtype or "float32", copy=False), *table[2:], rows, columns
        )

    def load(rows: Array, _: int) -> tuple[Any, Any, Array]:
        return (
            gather(data, rows, width),
            gather(labels, rows, label_width) if labels else data.labels[rows],
            rows,
        )

    return MXDataIter(
        Samples(share(len(data.labels), options.num_parts, options.part_index), load, options), **kwargs
    )


def MNISTIter(*args: Any, **kwargs: Any) -> MXDataIter:  # noqa: N802
    """Whole batches from the IDX files `image` and `label`, with pixels divided by 256."""
    options = parse("MNISTIter", MNISTOptions, args, {"batch_size": 128, **kwargs})
    images, labels = read_idx(options.image, 3), read_idx(options.label, 1)
    _check_lengths(len(images), len(labels))
    images = images.reshape(len(images), -1) if options.flat else images[:, None]
    order = share(len(images), options.num_parts, options.part_index)
    if options.shuffle:
        np.random.default_rng(options.seed % 2**32).shuffle(order)
    dtype = np.dtype(options.dtype or "float32")

    def load(rows: Array, _: int) -> tuple[Any, Any, Array]:
        return (images[rows] / np.float32(256)).astype(dtype), labels[rows].astype(dtype), rows

    return MXDataIter(
        Samples(order[: len(order) - len(order) % max(options.batch_size, 1)], load, options), **kwargs
    )
