"""Batches, the base of iterators, and the iterators over arrays and over other iterators."""

from collections import namedtuple
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, Self

import numpy as np

from tensorkiln.core.errors import ArgumentError, ShapeError
from tensorkiln.core.values import Array

from .. import ndarray as nd
from ..ndarray import NDArray

__all__ = ["DataBatch", "DataDesc", "DataIter", "NDArrayIter", "PrefetchingIter", "ResizeIter"]


class DataDesc(namedtuple("DataDesc", ["name", "shape"])):
    """An input's name and shape as a pair, with its `dtype` and `layout` beside them."""

    dtype: Any
    layout: str | None

    def __new__(cls, name: str, shape: Any, dtype: Any = np.float32, layout: str | None = "NCHW") -> Self:
        made = super().__new__(cls, name, shape)
        made.dtype, made.layout = dtype, layout
        return made

    def __repr__(self) -> str:
        return f"DataDesc[{self.name},{self.shape},{self.dtype},{self.layout}]"

    @staticmethod
    def get_batch_axis(layout: str | None) -> int:
        """Where the layout has its N; -1 if nowhere, for an input that every device gets whole."""
        return 0 if layout is None else layout.find("N")

    @staticmethod
    def get_list(shapes: Any, types: Any) -> list["DataDesc"]:
        """Descriptions from pairs of name and shape, and perhaps pairs of name and dtype."""
        return [DataDesc(n, shape, np.float32 if types is None else dict(types)[n]) for n, shape in shapes]


class DataBatch:
    """Lists of data and label arrays, of which the last `pad` samples only fill the batch."""

    def __init__(
        self,
        data: Any,
        label: Any = None,
        pad: int | None = None,
        index: Any = None,
        bucket_key: Any = None,
        provide_data: Any = None,
        provide_label: Any = None,
    ) -> None:
        for name, arrays in (("data", data), ("label", label)):
            if arrays is not None and not isinstance(arrays, list | tuple):
                raise ArgumentError(f"{name} must be a list of NDArrays, not {type(arrays).__name__}")
        self.data, self.label, self.pad, self.index = data, label, pad, index
        self.bucket_key, self.provide_data, self.provide_label = bucket_key, provide_data, provide_label

    def __str__(self) -> str:
        labels = [x.shape for x in self.label] if self.label else None
        return f"{type(self).__name__}: data shapes: {[x.shape for x in self.data]} label shapes: {labels}"


class DataIter:
    """The base of iterators. A subclass defines `next`, or else `iter_next` and the getters."""

    def __init__(self, batch_size: int = 0) -> None:
        self.batch_size = batch_size

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        return self.next()

    def next(self) -> Any:
        if not self.iter_next():
            raise StopIteration
        return DataBatch(self.getdata(), self.getlabel(), self.getpad(), self.getindex())

    def reset(self) -> None:
        """Start another epoch."""

    def iter_next(self) -> bool:
        """Move to the next batch, and say whether there is one."""
        return False

    def getdata(self) -> Any:
        """The current batch's data."""

    def getlabel(self) -> Any:
        """The current batch's labels."""

    def getindex(self) -> Any:
        """The numbers of the current batch's samples, if they are known."""

    def getpad(self) -> Any:
        """How many of the current batch's samples only fill it."""


class BatchHolder(DataIter):
    """An iterator whose `iter_next` leaves a whole batch in `current_batch`."""

    current_batch: Any = None

    def next(self) -> Any:
        if not self.iter_next():
            raise StopIteration
        return self.current_batch

    def getdata(self) -> Any:
        return self.current_batch.data

    def getlabel(self) -> Any:
        return self.current_batch.label

    def getindex(self) -> Any:
        return self.current_batch.index

    def getpad(self) -> Any:
        return self.current_batch.pad


class ResizeIter(BatchHolder):
    """Gives `size` batches an epoch, restarting `data_iter` whenever that ends."""

    def __init__(self, data_iter: Any, size: int, reset_internal: bool = True) -> None:
        super().__init__(data_iter.batch_size)
        self.data_iter, self.size, self.reset_internal, self.cur = data_iter, size, reset_internal, 0
        self.provide_data, self.provide_label = data_iter.provide_data, data_iter.provide_label
        if hasattr(data_iter, "default_bucket_key"):
            self.default_bucket_key = data_iter.default_bucket_key

    def reset(self) -> None:
        self.cur = 0
        if self.reset_internal:
            self.data_iter.reset()

    def iter_next(self) -> bool:
        if self.cur >= self.size:
            return False
        try:
            self.current_batch = self.data_iter.next()
        except StopIteration:
            self.data_iter.reset()
            self.current_batch = self.data_iter.next()
        self.cur += 1
        return True


def _fetch(iterator: Any) -> Any:
    try:
        return iterator.next()
    except StopIteration:
        return None


class PrefetchingIter(BatchHolder):
    """Joins the batches of one or more iterators, each of which works one batch ahead in a thread."""

    def __init__(self, iters: Any, rename_data: Any = None, rename_label: Any = None) -> None:
        self.iters = iters if isinstance(iters, list) else [iters]
        if not self.iters:
            raise ArgumentError("PrefetchingIter needs at least one iterator")
        self.n_iter, self.rename_data, self.rename_label = len(self.iters), rename_data, rename_label
        super().__init__(self.provide_data[0][1][0])
        self._pool = ThreadPoolExecutor(self.n_iter)
        self._start()

    def _start(self) -> None:
        self._coming = [self._pool.submit(_fetch, iterator) for iterator in self.iters]

    def _described(self, attribute: str, renames: Any) -> list[Any]:
        groups = [getattr(iterator, attribute) or () for iterator in self.iters]
        if renames is None:
            return [x for group in groups for x in group]
        return [
            DataDesc(names[x[0]], x[1], getattr(x, "dtype", np.float32), getattr(x, "layout", "NCHW"))
            for names, group in zip(renames, groups, strict=True)
            for x in group
        ]

    @property
    def provide_data(self) -> list[Any]:
        return self._described("provide_data", self.rename_data)

    @property
    def provide_label(self) -> list[Any]:
        return self._described("provide_label", self.rename_label)

    def reset(self) -> None:
        wait(self._coming)
        for iterator in self.iters:
            iterator.reset()
        self._start()

    def iter_next(self) -> bool:
        batches = [coming.result() for coming in self._coming]
        if all(batch is None for batch in batches):
            return False
        if any(batch is None or batch.pad != batches[0].pad for batch in batches):
            raise ArgumentError("the iterators of a PrefetchingIter have different numbers of samples")
        data, label = [x for b in batches for x in b.data], [x for b in batches for x in b.label or ()]
        first = batches[0]
        self.current_batch = DataBatch(
            data, label, first.pad, first.index, None, self.provide_data, self.provide_label
        )
        self._start()
        return True


def _is_on_disk(array: Any) -> bool:
    return type(array).__module__.startswith("h5py")


def _named(arrays: Any, default: str) -> list[tuple[str, Any]]:
    if isinstance(arrays, NDArray | np.ndarray) or _is_on_disk(arrays) or hasattr(arrays, "tocsr"):
        arrays = [arrays]
    if isinstance(arrays, list):
        arrays = {default if len(arrays) == 1 else f"_{at}_{default}": x for at, x in enumerate(arrays)}
    if not isinstance(arrays, Mapping):
        raise TypeError(
            f"{default} must be an array, or a list or dict of arrays, not {type(arrays).__name__}"
        )
    return [
        (name, x if isinstance(x, NDArray) or _is_on_disk(x) else nd.array(x))
        for name, x in sorted(arrays.items())
    ]


def gather_csr(values: Array, columns: Array, starts: Array, rows: Array, width: int) -> Any:
    """Some rows of a sparse matrix."""
    lengths = starts[rows + 1] - starts[rows]
    ends = np.concatenate([[0], np.cumsum(lengths)])
    chosen = np.repeat(starts[rows] - ends[:-1], lengths) + np.arange(ends[-1])
    return nd.sparse.csr_matrix(
        (values[chosen], columns[chosen], ends), (len(rows), width), dtype=values.dtype
    )


def _rows(array: Any, rows: Array) -> Any:
    if _is_on_disk(array):  # HDF5 takes only increasing indices.
        distinct, inverse = np.unique(rows, return_inverse=True)
        return nd.array(array[distinct][inverse])
    if array.stype == "csr":
        stored = array._record()
        return gather_csr(stored.values, stored.indices[1], stored.indices[0], rows, array.shape[1])
    dense = array if array.stype == "default" else array.tostype("default")
    return type(dense)._wrap(dense._record()[rows], dense.context)


class NDArrayIter(DataIter):
    """Batches from arrays. A short last batch is filled from the start ("pad"), left out ("discard"), or
    kept to begin the next epoch ("roll_over")."""

    def __init__(
        self,
        data: Any,
        label: Any = None,
        batch_size: int = 1,
        shuffle: bool = False,
        last_batch_handle: str = "pad",
        data_name: str = "data",
        label_name: str = "softmax_label",
        layout: str = "NCHW",
    ) -> None:
        super().__init__(batch_size)
        self.data, self.label = _named(data, data_name), _named([] if label is None else label, label_name)
        if not self.data or batch_size < 1:
            raise ArgumentError(f"NDArrayIter needs data and a positive batch_size, which is {batch_size}")
        if last_batch_handle not in ("pad", "discard", "roll_over"):
            raise ArgumentError(
                f"last_batch_handle is 'pad', 'discard' or 'roll_over', not {last_batch_handle!r}"
            )
        self.data_list = [array for _, array in self.data + self.label]
        self.num_data, self.num_source = len(self.data_list[0]), len(self.data_list)
        if any(len(array) < self.num_data for array in self.data_list):
            lengths = {name: len(array) for name, array in self.data + self.label}
            raise ShapeError(f"the arrays have different numbers of samples: {lengths}")
        self.shuffle, self.last_batch_handle, self.layout = shuffle, last_batch_handle, layout
        self.idx = np.arange(self.num_data)
        self.hard_reset()

    def _described(self, arrays: Sequence[tuple[str, Any]], layout: str) -> list[DataDesc]:
        return [DataDesc(name, (self.batch_size, *x.shape[1:]), x.dtype, layout) for name, x in arrays]

    @property
    def provide_data(self) -> list[DataDesc]:
        return self._described(self.data, self.layout)

    @property
    def provide_label(self) -> list[DataDesc]:
        return self._described(self.label, "NCHW")

    def hard_reset(self) -> None:
        """Start another epoch, without samples that were rolled over."""
        self._left_over = self.idx[:0]
        self.reset()

    def reset(self) -> None:
        if self.shuffle:
            np.random.shuffle(self.idx)
        # The cursor is negative in a batch that begins with samples of the last epoch.
        self._carried, self._left_over = self._left_over, self.idx[:0]
        self.cursor = -self.batch_size - len(self._carried)

    def iter_next(self) -> bool:
        self.cursor += self.batch_size
        if self.cursor + self.batch_size <= self.num_data or self.last_batch_handle == "pad":
            return self.cursor < self.num_data
        if self.last_batch_handle == "roll_over" and self.cursor < self.num_data:
            self._left_over = self._current()[: self.num_data - self.cursor]
        return False

    def _current(self) -> Array:
        rows = self.idx[np.arange(max(self.cursor, 0), self.cursor + self.batch_size) % self.num_data]
        return np.concatenate([self._carried, rows]) if self.cursor < 0 else rows

    def getdata(self) -> list[Any]:
        return [_rows(array, self._current()) for _, array in self.data]

    def getlabel(self) -> list[Any]:
        return [_rows(array, self._current()) for _, array in self.label]

    def getpad(self) -> int:
        return max(self.cursor + self.batch_size - self.num_data, -self.cursor, 0)
