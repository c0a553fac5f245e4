"""Jagged tensors, with FBGEMM's names and arguments. All have gradients.

A jagged tensor is `values` and offsets: row b is `values[offsets[b]:offsets[b + 1]]`. A list of offsets
nests such rows, outermost first. Products and softmax compute on rows padded to the given length, and
whatever lies past that length counts as zero.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from megengine.tensor import Tensor, wrap

from ..core import dtypes
from ..core.errors import ArgumentError, ShapeError
from ..core.values import Shape, Spec, Value, concrete
from ..ops.products import matmul
from ..prims.broadcast import full, zeros_like
from ..prims.elementwise import add, less, mul, sub, where
from ..prims.gather import CheckRange, Iota, gather, scatter_add, scatter_set
from ..prims.pointwise import cast
from ..prims.reduce import CumSum
from ..prims.shape import Permute, reshape
from ..prims.slicing import Concat, slice_axis
from ..prims.softmax import Softmax
from .sparse import as_data, integers, picked_rows
from .tables import as_integers


def _levels(offsets: Any) -> Sequence[Any]:
    """One vector of offsets stands for a list of one."""
    nested = isinstance(offsets, list | tuple) and len(offsets) > 0 and not np.isscalar(offsets[0])
    return offsets if nested else [offsets]


class _Jagged:
    """Where each of `count` values lies in the padded form, whose jagged axes have `lengths`."""

    def __init__(self, op: str, offsets: Any, count: int | None, lengths: Sequence[int]) -> None:
        self.levels = [as_integers(op, "offsets", level) for level in _levels(offsets)]
        if any(level.ndim != 1 or not level.size for level in self.levels):
            raise ShapeError(f"{op}: offsets must be vectors with at least one entry")
        if len(lengths) != len(self.levels) or min(lengths) < 0:
            raise ShapeError(f"{op}: lengths {tuple(lengths)} do not fit {len(self.levels)} jagged axes")
        self.op, self.count = op, max(int(concrete(self.levels[-1])[-1]), 0) if count is None else count
        self.shape: Shape = (self.levels[0].size - 1, *map(int, lengths))
        self.cells = int(np.prod(self.shape))
        self.places = self._places()

    def _checked(self, offsets: Value, count: int) -> Value:
        """`offsets` without its last entry. Using the result raises unless they rise from 0 to `count`."""
        size, offsets = offsets.size, cast(offsets, dtypes.int64)
        first, last = (slice_axis(offsets, 0, range(at, at + 1)) for at in (0, size - 1))
        starts, stops = (slice_axis(offsets, 0, range(at, at + size - 1)) for at in (0, 1))
        lengths = CheckRange(count + 1, f"{self.op}: offsets are out of order, as a row's length")(
            sub(stops, starts)
        )
        first = CheckRange(1, f"{self.op}: the first offset")(first)
        rest = CheckRange(1, f"{self.op}: the number of entries after the last offset")(sub(count, last))
        return add(sub(stops, lengths), add(first, rest))

    def _places(self) -> Value:
        """The flat cell of each value, or `self.cells` for one that is cut off."""
        places: Value = Iota(self.shape[0], dtypes.int64)()
        counts, cells = [*[level.size - 1 for level in self.levels[1:]], self.count], self.shape[0]
        for level, count, length in zip(self.levels, counts, self.shape[1:], strict=True):
            starts = self._checked(level, count)
            marks = scatter_add(
                full((count + 1,), 0, dtypes.int64), full(starts.shape, 1, dtypes.int64), starts
            )
            rows = sub(slice_axis(CumSum(0)(marks), 0, range(count)), 1)
            within, cells = sub(Iota(count, dtypes.int64)(), gather(starts, rows)), cells * length
            places = add(mul(gather(places, rows), length), within)
            places = where(less(within, length), where(less(places, cells), places, cells), cells)
        return places

    def padded(self, values: Value, fill: float = 0) -> Value:
        serial = Iota(self.count, dtypes.int64)()
        sources = scatter_set(full((self.cells + 1,), self.count, dtypes.int64), serial, self.places)
        rows = Concat(0)(values, full((1, *values.shape[1:]), fill, values.dtype))
        return gather(rows, reshape(slice_axis(sources, 0, range(self.cells)), self.shape))

    def packed(self, dense: Value) -> Value:
        if dense.shape[: len(self.shape)] != self.shape:
            raise ShapeError(f"{self.op}: shape {dense.shape} does not fit offsets for {self.shape[0]} rows")
        inner = dense.shape[len(self.shape) :]
        rows = Concat(0)(reshape(dense, (self.cells, *inner)), zeros_like(Spec((1, *inner), dense.dtype)))
        return gather(rows, self.places)

    @property
    def offsets(self) -> list[Tensor]:
        return list(map(wrap, self.levels))


def _rows(op: str, what: str, data: Any, ndim: int | None = None) -> Value:
    value = as_data(data)
    if value.ndim == 0 or ndim not in (None, value.ndim):
        raise ShapeError(f"{op}: {what} must have {ndim or 'one or more'} axes, not shape {value.shape}")
    return value


def jagged_to_padded_dense(
    values: Any, offsets: Any, max_lengths: int | Sequence[int], padding_value: float = 0
) -> Tensor:
    """(batch, *max_lengths, ...), with longer rows cut and shorter ones padded."""
    op = "jagged_to_padded_dense"
    rows, lengths = _rows(op, "values", values), np.atleast_1d(max_lengths).tolist()
    return wrap(_Jagged(op, offsets, rows.shape[0], lengths).padded(rows, padding_value))


def dense_to_jagged(dense: Any, x_offsets: Any, total_L: int | None = None) -> tuple[Tensor, list[Tensor]]:
    """Values and offsets. Give the number of values, `total_L`, to keep a trace from reading the offsets."""
    op = "dense_to_jagged"
    padded = _rows(op, "dense", dense)
    jagged = _Jagged(op, x_offsets, total_L, padded.shape[1 : 1 + len(_levels(x_offsets))])
    return wrap(jagged.packed(padded)), jagged.offsets


def _beside_dense(op: str, values: Any, offsets: Any, dense: Any) -> tuple[_Jagged, Value, Value]:
    x, y = _rows(op, "x_values", values), _rows(op, "y", dense)
    jagged = _Jagged(op, offsets, x.shape[0], y.shape[1 : 1 + len(_levels(offsets))])
    if y.shape != jagged.shape + x.shape[1:]:
        raise ShapeError(f"{op}: y must have shape {jagged.shape + x.shape[1:]}, not {y.shape}")
    return jagged, x, y


def jagged_dense_elementwise_add(x_values: Any, x_offsets: Any, y: Any) -> Tensor:
    """The padded form of x, plus the dense `y`."""
    jagged, x, dense = _beside_dense("jagged_dense_elementwise_add", x_values, x_offsets, y)
    return wrap(jagged.padded(x)) + wrap(dense)


def jagged_dense_elementwise_add_jagged_output(
    x_values: Any, x_offsets: Any, y: Any
) -> tuple[Tensor, list[Tensor]]:
    """Values and offsets of x plus the dense `y`."""
    jagged, x, dense = _beside_dense("jagged_dense_elementwise_add_jagged_output", x_values, x_offsets, y)
    return wrap(x) + wrap(jagged.packed(dense)), jagged.offsets


def jagged_dense_elementwise_mul(x_values: Any, x_offsets: Any, y: Any) -> tuple[Tensor, list[Tensor]]:
    """Values and offsets of x times the dense `y`."""
    jagged, x, dense = _beside_dense("jagged_dense_elementwise_mul", x_values, x_offsets, y)
    return wrap(x) * wrap(jagged.packed(dense)), jagged.offsets


def jagged_softmax(values: Any, x_offsets: Any, max_L: int) -> tuple[Tensor, Tensor]:
    """Values and offsets of the softmax along each row, for each column of `values`."""
    op = "jagged_softmax"
    x = _rows(op, "values", values)
    if x.dtype not in dtypes.FLOATS:
        raise ArgumentError(f"{op}: values must be floats, not {x.dtype}")
    jagged = _Jagged(op, x_offsets, x.shape[0], [max_L])
    # An empty row gives NaN, which only the padding sees.
    return wrap(jagged.packed(Softmax((1,))(jagged.padded(x, -np.inf)))), jagged.offsets[0]


def jagged_jagged_bmm(x_values: Any, y_values: Any, x_offsets: Any, max_L: int) -> Tensor:
    """`x[b].T @ y[b]` for each row: values of (total, M) and (total, N) give (batch, M, N)."""
    op = "jagged_jagged_bmm"
    x, y = _rows(op, "x_values", x_values, 2), _rows(op, "y_values", y_values, 2)
    if x.shape[0] != y.shape[0]:
        raise ShapeError(f"{op}: shapes {x.shape} and {y.shape} must have as many values")
    jagged = _Jagged(op, x_offsets, x.shape[0], [max_L])
    return wrap(matmul(jagged.padded(x), jagged.padded(y), transpose_a=True))


def jagged_dense_bmm(x_values: Any, x_offsets: Any, y: Any, max_L: int) -> tuple[Tensor, Tensor]:
    """Values and offsets of `x[b] @ y[b]`: (total, K) and (batch, K, N) give (total, N)."""
    op = "jagged_dense_bmm"
    x, dense = _rows(op, "x_values", x_values, 2), _rows(op, "y", y, 3)
    jagged = _Jagged(op, x_offsets, x.shape[0], [max_L])
    if dense.shape[:2] != (start := (jagged.shape[0], x.shape[1])):
        raise ShapeError(f"{op}: the shape of y must start with {start}, not be {dense.shape}")
    return wrap(jagged.packed(matmul(jagged.padded(x), dense))), jagged.offsets[0]


def batched_dense_vec_jagged_2d_mul(v: Any, a_values: Any, a_offsets: Any) -> Tensor:
    """Weighted sums by head: (batch * heads, length) and (total, heads * D) give (batch * heads, D)."""
    op = "batched_dense_vec_jagged_2d_mul"
    vectors, values = _rows(op, "v", v, 2), _rows(op, "a_values", a_values, 2)
    jagged = _Jagged(op, a_offsets, values.shape[0], vectors.shape[1:])
    batch, length = jagged.shape
    heads = max(vectors.shape[0] // max(batch, 1), 1)
    if batch * heads != vectors.shape[0] or values.shape[1] % heads:
        raise ShapeError(
            f"{op}: shapes {vectors.shape} and {values.shape} do not make heads for {batch} rows"
        )
    width = values.shape[1] // heads
    by_head = Permute((0, 2, 1, 3))(reshape(jagged.padded(values), (batch, length, heads, width)))
    return wrap(reshape(matmul(reshape(vectors, (batch, heads, 1, length)), by_head), (batch * heads, width)))


def jagged_index_select(
    values: Any, lengths: Any, indices: Any, num_dense_output_rows: int | None = None
) -> tuple[Tensor, Tensor]:
    """Values and lengths of the rows at `indices`."""
    op = "jagged_index_select"
    counts = integers(op, "lengths", lengths)
    chosen = integers(op, "indices", indices, stop=len(counts))
    if num_dense_output_rows not in (None, total := counts[chosen].sum()):
        raise ArgumentError(f"{op}: the chosen rows have {total} values, not {num_dense_output_rows}")
    return picked_rows(op, values, counts, chosen), wrap(counts[chosen])
