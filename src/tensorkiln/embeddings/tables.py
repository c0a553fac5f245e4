"""What all embedding modules share: laying tables out, and taking a call's arguments."""

import operator
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from megengine.module import Module
from megengine.tensor import Tensor, on_device, wrap

from ..core import dtypes, plans
from ..core.errors import ArgumentError, BoundsError, DTypeError, ShapeError
from ..core.interpreter import no_transforms, stack
from ..core.primitive import overwrite
from ..core.values import Array, Handle, Shape, Value, concrete, owns_buffer, spec_of
from ..ops.host import from_host
from ..prims.effects import host_call
from ..prims.embedding.layout import INDEX_DTYPES, Bags, Table
from ..prims.embedding.optimizers import Rule
from ..prims.embedding.rows import RowFormat
from ..prims.pointwise import cast
from ..prims.slicing import Slice, UpdateSlice
from ..runtime.devices import gpu_of, innermost

POOLINGS = ("sum", "mean", "none")
BOUNDS_CHECKS = ("fatal", "warning", "ignore")
MOST_ROWS = (1 << 31) - 1
_LINE = 64
# Whole tables are made and converted in chunks of this many numbers, so that no second copy is needed.
_CHUNK = 1 << 16


class BoundsWarning(UserWarning):
    """Indices or offsets were wrong, and have been replaced."""


def choice(op: str, what: str, given: Any, options: Sequence[str]) -> str:
    if not isinstance(given, str) or given.lower() not in options:
        raise ArgumentError(f"{op}: {what} must be one of {', '.join(map(repr, options))}, not {given!r}")
    return given.lower()


def table_sizes(op: str, specs: Sequence[Sequence[int]]) -> list[tuple[int, int]]:
    try:
        sizes = [(operator.index(rows), operator.index(width)) for rows, width in specs]
    except (TypeError, ValueError):
        raise ArgumentError(f"{op}: tables are given as a list of (rows, width), not {specs!r}") from None
    if not sizes or any(not 0 < rows <= MOST_ROWS or width < 1 for rows, width in sizes):
        raise ArgumentError(f"{op}: needs tables of 1 to {MOST_ROWS} rows and a positive width, not {sizes}")
    return sizes


def laid_out(
    op: str,
    shapes: Sequence[tuple[int, RowFormat]],
    names: Sequence[str] | None,
    rule: Rule | None = None,
    remapped: Sequence[int | None] | None = None,
) -> tuple[Table, ...]:
    """Tables one after another, each followed by its moments or its remapping. All start on cache lines."""
    if names is not None and len(names) != len(shapes):
        raise ArgumentError(f"{op}: {len(names)} names were given for {len(shapes)} tables")
    tables, end = [], 0

    def take(size: int) -> int:
        nonlocal end
        start, end = end, end + size + -size % _LINE
        return start

    for number, (rows, format) in enumerate(shapes):
        name = str(number if names is None else names[number])
        format.check(f"{op}: table {name}")
        start, widths = take(rows * format.size), rule.moment_widths(format.width) if rule else []
        moments = tuple((take(4 * rows * width), width) for width in widths)
        length = remapped[number] if remapped else None
        tables.append(
            Table(name, rows, format, start, moments, (take(4 * length), length) if length else None)
        )
    return tuple(tables)


def new_storage(tables: Sequence[Table]) -> Tensor:
    storage = plans.current_backend().empty((max(table.end for table in tables),), dtypes.uint8)
    storage.fill(0)
    return wrap(storage)


def writable(storage: Handle) -> Array:
    """The array of `storage`, after giving it one of its own if anything else refers to the old."""
    storage.value = concrete(storage.value)
    if not owns_buffer(storage):
        storage.value = from_host(storage.value, dtypes.uint8)
    return storage.value


def settle(storage: Handle) -> None:
    """Move tables that have been filled to the default device, where parameters are too."""
    storage.value = on_device(storage.value, None)


def read_bytes(storage: Handle, start: int, size: int) -> Array:
    """A part of `storage`, to be read and not written. From a GPU, only that part is copied."""
    if gpu_of(storage.value) is None:
        return concrete(storage.value)[start : start + size]
    with no_transforms():
        return concrete(Slice((range(start, start + size),))(innermost(storage.value)))


def write_bytes(storage: Handle, start: int, raw: Array) -> None:
    """Store rows of bytes from `start` on, on whichever device `storage` is."""
    if gpu_of(storage.value) is None:
        writable(storage)[start : start + raw.size].reshape(raw.shape)[...] = raw
        return
    storage.value = innermost(storage.value)
    with no_transforms():
        overwrite(UpdateSlice((range(start, start + raw.size),)), [storage], raw.ravel())


def chunks(rows: int, width: int) -> Iterator[slice]:
    step = max(_CHUNK // width, 1)
    return (slice(first, min(first + step, rows)) for first in range(0, rows, step))


def as_array(data: Any) -> Array:
    """The numbers of a tensor, an array or lists, to be read and not written."""
    return concrete(data.value) if isinstance(data, Handle) else np.asarray(data)


def as_integers(op: str, what: str, data: Any) -> Value:
    """An int32 or int64 value. Unlike `Tensor`, this does not wrap int64 around."""
    value = data.value if isinstance(data, Handle) else np.asarray(data)
    if value.dtype not in dtypes.INTEGERS and value.size:
        raise DTypeError(f"{op}: {what} must be integers, not {value.dtype}")
    dtype = value.dtype if value.dtype in INDEX_DTYPES else dtypes.int64
    return cast(value, dtype) if isinstance(data, Handle) else from_host(concrete(value), dtype)


def as_floats(data: Any) -> Value:
    if isinstance(data, Handle):
        return cast(data.value, dtypes.float32)
    return from_host(np.asarray(data), dtypes.float32)


class Request(NamedTuple):
    """The arguments of one call."""

    bags: Bags
    indices: Value
    offsets: Value
    # The per-sample weights, if there are any.
    weights: tuple[Value, ...]
    shape: Shape


def _padded(request: Request) -> Request:
    """With the number of indices rounded up, so that ragged batches share plans."""
    bags, indices, offsets, weights, shape = request
    count, bag_count = indices.size, offsets.size - 1
    # Bags of one length tend to keep it. Traces and other back ends see the call as it was made.
    if bags.pooling == "none" or not bag_count or count % bag_count == 0:
        return request
    if stack.get() or plans.current_backend().name != "cpu":
        return request
    if any(type(x) is not np.ndarray for x in (indices, offsets, *weights)) or concrete(offsets)[-1] != count:
        return request
    size = count + -count % (1 << max(count.bit_length() - 3, 6))

    def longer(vector: Value) -> Array:
        out = np.empty(size, vector.dtype)
        out[:count], out[count:] = vector, 0
        return out

    return Request(bags._replace(padded=True), longer(indices), offsets, tuple(map(longer, weights)), shape)


class Tables(Module):
    """Tables that one call looks up. Feature f reads table `feature_table_map[f]`."""

    def __init__(
        self,
        tables: tuple[Table, ...],
        feature_table_map: Sequence[int] | None,
        pooling: str | None,
        check: str,
    ) -> None:
        super().__init__()
        op, count = type(self).__name__, len(tables)
        features = tuple(
            map(operator.index, range(count) if feature_table_map is None else feature_table_map)
        )
        if not features or not all(0 <= table < count for table in features):
            raise ArgumentError(f"{op}: feature_table_map must list tables from 0 to {count - 1}: {features}")
        bags = Bags(tables, features, choice(op, "pooling", "none" if pooling is None else pooling, POOLINGS))
        if bags.pooling == "none" and len(widths := set(bags.widths)) > 1:
            raise ShapeError(f"{op}: without pooling all widths must be equal, not {sorted(widths)}")
        self._bags, self._bounds_check = bags, choice(op, "bounds_check", check, BOUNDS_CHECKS)

    def _table(self, number: int) -> Table:
        if not -(count := len(self._bags.tables)) <= operator.index(number) < count:
            raise BoundsError(f"{type(self).__name__}: there are {count} tables, and no table {number}")
        return self._bags.tables[number]

    @property
    def specs(self) -> list[tuple[int, int]]:
        """(rows, width) of each table."""
        return [(table.limit, table.format.width) for table in self._bags.tables]

    @property
    def feature_table_map(self) -> list[int]:
        return list(self._bags.features)

    @property
    def pooling(self) -> str:
        return self._bags.pooling

    def forward(
        self,
        indices: Any,
        offsets: Any,
        per_sample_weights: Any = None,
        batch_size_per_feature_per_rank: Sequence[Sequence[int] | int] | None = None,
    ) -> Tensor:
        """Pool the bags `indices[offsets[b]:offsets[b + 1]]`: all of feature 0, then all of feature 1...

        The result is (batch, sum of the features' widths), or without pooling (indices, width). With
        batch sizes for each feature, pooled results are flat, in the order of rank, feature and bag.
        """
        request = self._request(indices, offsets, per_sample_weights, batch_size_per_feature_per_rank)
        return wrap(self._look_up(_padded(request)))

    def _look_up(self, request: Request) -> Value:
        raise NotImplementedError

    def _request(self, indices: Any, offsets: Any, weights: Any, batches: Sequence[Any] | None) -> Request:
        op, bags = type(self).__name__, self._bags
        if batches is not None:
            sizes = tuple(tuple(map(operator.index, np.atleast_1d(as_array(row)))) for row in batches)
            if (
                len(sizes) != len(bags.features)
                or len(set(map(len, sizes))) > 1
                or min(min(row, default=-1) for row in sizes) < 0
            ):
                raise ShapeError(
                    f"{op}: {sizes} are not batch sizes by rank for {len(bags.features)} features"
                )
            bags = bags._replace(batches=sizes)
        pair = as_integers(op, "indices", indices), as_integers(op, "offsets", offsets)
        extra = () if weights is None else (as_floats(weights),)
        shape = bags.result_shape(op, *map(spec_of, pair + extra))
        if self._bounds_check == "fatal":
            return Request(bags, *pair, extra, shape)

        def repair(indices: Array, offsets: Array) -> tuple[Array, Array]:
            indices, offsets, fault = bags.repaired(indices, offsets)
            if fault and self._bounds_check == "warning":
                remedy = "Offsets are clamped, and indices out of range read row 0"
                warnings.warn(f"{fault}. {remedy}", BoundsWarning, stacklevel=2)
            return indices, offsets

        indices, offsets = host_call("repair_bags", repair, pair, list(map(spec_of, pair)))
        return Request(bags, indices, offsets, extra, shape)

    def __getstate__(self) -> dict[str, Any]:
        # Plain tuples, since `megengine.load` admits no classes but modules and tensors.
        tables = tuple((*table[:2], tuple(table.format), *table[3:]) for table in self._bags.tables)
        return vars(self) | {"_bags": (tables, self._bags.features, self.pooling)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        plain, features, pooling = state["_bags"]
        tables = tuple(Table(name, rows, RowFormat(*format), *rest) for name, rows, format, *rest in plain)
        Tables.__init__(self, tables, features, pooling, state["_bounds_check"])
        super().__setstate__(state | {"_bags": self._bags})

    def _module_info_string(self) -> str:
        return f"{self.specs}, pooling={self.pooling!r}"
