"""Arithmetic on sparse arrays, at a cost that follows what they store.

Both kinds are handled as entries under rising keys: the rows of a row-sparse array under their
numbers, and the elements of a CSR matrix under their row-major positions.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..core.dtypes import DType
from ..core.errors import ShapeError
from ..core.values import Array, Shape, Value, concrete
from ..formats.mxnet.arrays import SparseArray
from ..prims.broadcast import full
from ..prims.elementwise import mul, where
from ..prims.gather import gather, scatter_add, scatter_set
from ..prims.shape import reshape


def row_numbers(x: SparseArray) -> Array:
    """The row of each entry."""
    return (
        x.indices[0] if x.stype == "row_sparse" else np.repeat(np.arange(x.shape[0]), np.diff(x.indices[0]))
    )


def keys_of(x: SparseArray) -> Array:
    return x.indices[0] if x.stype == "row_sparse" else np.asarray(row_numbers(x) * x.shape[1] + x.indices[1])


def from_keys(stype: str, shape: Shape, keys: Array, values: Value) -> SparseArray:
    if not shape or (stype == "csr" and len(shape) != 2):
        raise ShapeError(f"an array of shape {shape} cannot be stored as {stype}")
    keys = keys.astype(np.int64)
    if stype == "row_sparse":
        return SparseArray(stype, shape, concrete(values), (keys,))
    rows, columns = np.divmod(keys, max(shape[1], 1))
    return SparseArray(
        stype, shape, concrete(values), (np.searchsorted(rows, np.arange(shape[0] + 1)), columns)
    )


def zeros(stype: str, shape: Shape, dtype: DType) -> SparseArray:
    return from_keys(
        stype, shape, np.zeros(0), np.zeros((0, *shape[1:]) if stype == "row_sparse" else 0, dtype)
    )


def summed(stype: str, shape: Shape, keys: Array, values: Value) -> SparseArray:
    """From entries in any order. Those that share a key are added."""
    distinct, places = np.unique(keys, return_inverse=True)
    blank = full((len(distinct), *values.shape[1:]), 0, values.dtype)
    return from_keys(stype, shape, distinct, scatter_add(blank, values, places))


def add(parts: Sequence[SparseArray]) -> SparseArray:
    first = parts[0]
    if any((part.shape, part.values.dtype) != (first.shape, first.values.dtype) for part in parts):
        raise ShapeError(
            f"sparse arrays of {[(part.shape, part.values.dtype.name) for part in parts]} do not fit"
        )
    keys, values = np.concatenate(list(map(keys_of, parts))), np.concatenate([part.values for part in parts])
    return summed(first.stype, first.shape, keys, values)


def from_dense(stype: str, dense: Array) -> SparseArray:
    entries = dense if stype == "row_sparse" else dense.reshape(-1)
    keys = np.flatnonzero((entries != 0).any(tuple(range(1, entries.ndim))))
    return from_keys(stype, dense.shape, keys, entries[keys] if dense.ndim else entries)


def to_dense(x: SparseArray) -> Value:
    places = x.indices if x.stype == "row_sparse" else (row_numbers(x), x.indices[1])
    return scatter_add(full(x.shape, 0, x.values.dtype), x.values, *places)


def locate(keys: Array, wanted: Array) -> tuple[Array, Array]:
    """Where each of `wanted` lies among the rising `keys`, and whether it is there at all."""
    if not len(keys):
        return np.zeros(wanted.shape, np.int64), np.zeros(wanted.shape, bool)
    places = np.asarray(np.minimum(np.searchsorted(keys, wanted), len(keys) - 1))
    return places, np.asarray(keys[places] == wanted)


def entries_at(x: SparseArray, wanted: Array) -> Value:
    """The entries under these keys, with zeros for those that are not stored."""
    (places, stored), rest = locate(keys_of(x), wanted), x.values.shape[1:]
    if not stored.any():
        return full(wanted.shape + rest, 0, x.values.dtype)
    return where(stored.reshape(stored.shape + (1,) * len(rest)), gather(x.values, places), 0)


def with_rows(x: SparseArray, rows: Array, values: Value) -> SparseArray:
    """A row-sparse array with these distinct rows replaced."""
    keys = np.union1d(x.indices[0], rows)
    return from_keys(
        x.stype, x.shape, keys, scatter_set(entries_at(x, keys), values, np.searchsorted(keys, rows))
    )


def retain(x: SparseArray, rows: Array) -> SparseArray:
    keys = np.unique(rows.astype(np.int64))
    if len(keys) and not 0 <= keys[0] <= keys[-1] < x.shape[0]:
        raise ShapeError(f"retain: rows from {keys[0]} to {keys[-1]} do not lie in shape {x.shape}")
    return from_keys(x.stype, x.shape, keys, entries_at(x, keys))


def take_rows(x: SparseArray, rows: Array) -> SparseArray:
    """Rows of a CSR matrix."""
    pointers, columns = x.indices
    counts = pointers[rows + 1] - pointers[rows]
    new = np.concatenate([[0], np.cumsum(counts)])
    places = np.repeat(pointers[rows] - new[:-1], counts) + np.arange(new[-1])
    return SparseArray("csr", (len(rows), x.shape[1]), x.values[places], (new, columns[places]))


def take_columns(x: SparseArray, start: int, stop: int) -> SparseArray:
    inside = (start <= x.indices[1]) & (x.indices[1] < stop)
    keys = row_numbers(x)[inside] * (stop - start) + x.indices[1][inside] - start
    return from_keys("csr", (x.shape[0], stop - start), keys, x.values[inside])


def stack_rows(parts: Sequence[SparseArray]) -> SparseArray:
    """CSR matrices, one below the other."""
    if len({(part.shape[1], part.values.dtype) for part in parts}) > 1:
        raise ShapeError(
            f"concat: matrices of shapes {[part.shape for part in parts]} or their dtypes do not fit"
        )
    pointers = np.concatenate([[0], *[np.diff(part.indices[0]) for part in parts]]).cumsum()
    values, columns = np.concatenate([x.values for x in parts]), np.concatenate([x.indices[1] for x in parts])
    return SparseArray("csr", (len(pointers) - 1, parts[0].shape[1]), values, (pointers, columns))


def with_values(x: SparseArray, values: Value) -> SparseArray:
    return replace(x, values=concrete(values))


def weighted_sums(weights: Array, rows: Value, targets: Array, count: int) -> Value:
    """`count` rows, where row `targets[i]` receives `weights[i] * rows[i]`: a sparse product."""
    terms = mul(rows, reshape(weights, weights.shape + (1,) * (rows.ndim - 1)))
    return scatter_add(full((count, *rows.shape[1:]), 0, rows.dtype), terms, targets)
