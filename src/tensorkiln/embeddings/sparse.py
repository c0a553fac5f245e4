"""Rearranging sparse features, with FBGEMM's names and arguments.

Where the size or order of a result depends on lengths, they are read on the host.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from megengine.core.tensor.promotion import as_value
from megengine.tensor import Tensor, wrap

from ..core import dtypes
from ..core.errors import ArgumentError, BoundsError, ShapeError
from ..core.values import Array, Handle, Value, concrete
from ..prims.gather import gather
from ..prims.reduce import CumSum
from ..prims.slicing import Concat, Split, pad
from .tables import as_integers


def as_data(data: Any) -> Value:
    """A value as a `Tensor` would hold it, except that an int64 array keeps its 64 bits."""
    if not isinstance(data, Handle) and getattr(data, "dtype", None) == dtypes.int64:
        return np.array(data)
    return as_value(data)


def integers(op: str, what: str, data: Any, ndim: int = 1, stop: int | None = None) -> Array:
    """An array of integers that are at least 0, and below `stop` if it is given."""
    found = concrete(as_integers(op, what, data))
    if found.ndim != ndim:
        raise ShapeError(f"{op}: {what} must have {ndim} axes, not shape {found.shape}")
    wrong = (found < 0) if stop is None else (found < 0) | (found >= stop)
    for at in np.flatnonzero(wrong)[:1]:
        allowed = "at least 0" if stop is None else f"from 0 to {stop - 1}"
        raise BoundsError(f"{op}: {what} must be {allowed}, but has {found.flat[at]} at position {at}")
    return found


def ranges(starts: Array, lengths: Array) -> Array:
    """The ranges with these starts and lengths, one after another."""
    positions: Array = np.repeat(starts - (lengths.cumsum() - lengths), lengths) + np.arange(lengths.sum())
    return positions


def picked_rows(op: str, values: Any, lengths: Array, chosen: Array) -> Tensor:
    """The `chosen` among the stretches of `values` that have these lengths."""
    rows = as_data(values)
    if rows.shape[:1] != (lengths.sum(),):
        raise ShapeError(f"{op}: lengths that add up to {lengths.sum()} do not fit values of {rows.shape}")
    return wrap(gather(rows, ranges((lengths.cumsum() - lengths)[chosen], lengths[chosen])))


def asynchronous_complete_cumsum(lengths: Any) -> Tensor:
    """Offsets from lengths: the running sums along the last axis, after a 0."""
    value = as_data(lengths)
    if not value.ndim:
        raise ShapeError("asynchronous_complete_cumsum: a scalar has no axis to sum along")
    return wrap(CumSum(value.ndim - 1)(pad(value, [(1, 0)])))


complete_cumsum = asynchronous_complete_cumsum


def permute_pooled_embs(
    pooled_embs: Any,
    offset_dim_list: Any,
    permute_list: Any,
    inv_offset_dim_list: Any = None,
    inv_permute_list: Any = None,
) -> Tensor:
    """Reorder the features of (batch, columns), whose columns start at `offset_dim_list`.

    Feature i of the result is feature `permute_list[i]`. The inverse lists are not needed, only checked.
    """
    op, pooled = "permute_pooled_embs", as_value(pooled_embs)
    edges = integers(op, "offset_dim_list", offset_dim_list)
    widths = np.diff(edges)
    if (
        pooled.ndim != 2
        or not widths.size
        or (edges[0], edges[-1]) != (0, pooled.shape[1])
        or widths.min() < 0
    ):
        raise ShapeError(f"{op}: offsets {edges.tolist()} do not cut the columns of shape {pooled.shape}")
    order = integers(op, "permute_list", permute_list, stop=len(widths))
    for given, inverse in (
        (inv_offset_dim_list, np.r_[0, widths[order].cumsum()]),
        (inv_permute_list, order.argsort()),
    ):
        if given is not None and not np.array_equal(found := integers(op, "an inverse list", given), inverse):
            raise ArgumentError(f"{op}: the inverse list {found.tolist()} should be {inverse.tolist()}")
    parts = Split(1, tuple(widths.tolist()))(pooled)
    return wrap(Concat(1)(*[parts[feature] for feature in order]))


def permute_2D_sparse_data(  # noqa: N802
    permute: Any, lengths: Any, values: Any, weights: Any = None, permuted_lengths_sum: int | None = None
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Lengths, values and weights with features reordered or repeated. `lengths` is (features, batch)."""
    op = "permute_2D_sparse_data"
    counts = integers(op, "lengths", lengths, 2)
    order, totals = integers(op, "permute", permute, stop=len(counts)), counts.sum(1)
    if permuted_lengths_sum not in (None, total := totals[order].sum()):
        raise ArgumentError(f"{op}: the permuted lengths add up to {total}, not {permuted_lengths_sum}")
    new_weights = None if weights is None else picked_rows(op, weights, totals, order)
    return wrap(counts[order]), picked_rows(op, values, totals, order), new_weights


def block_bucketize_sparse_features(
    lengths: Any,
    indices: Any,
    bucketize_pos: bool,
    sequence: bool,
    block_sizes: Any,
    my_size: int,
    weights: Any = None,
    batch_size_per_feature: Sequence[int] | None = None,
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None, Tensor | None]:
    """Deal the indices of every bag to `my_size` buckets, each with `block_sizes[feature]` adjacent rows.

    Returns, by bucket and then bag: lengths; indices within the bucket; weights; with `bucketize_pos`, each
    index's position in its old bag; and with `sequence`, where each old index went. An index past all
    blocks goes to bucket `index % my_size` as `index // my_size`.
    """
    op = "block_bucketize_sparse_features"
    counts, rows = integers(op, "lengths", lengths), integers(op, "indices", indices)
    blocks = integers(op, "block_sizes", block_sizes)
    if my_size < 1 or not blocks.size:
        raise ArgumentError(f"{op}: needs at least one bucket and one block size")
    even = [len(counts) // len(blocks)] * len(blocks)
    batches = integers(op, "batch sizes", even if batch_size_per_feature is None else batch_size_per_feature)
    if len(batches) != len(blocks) or batches.sum() != len(counts) or counts.sum() != len(rows):
        raise ShapeError(
            f"{op}: {len(counts)} lengths that add up to {counts.sum()} do not fit {len(blocks)} features "
            f"with batch sizes {batches.tolist()} and {len(rows)} indices"
        )
    bag = np.arange(len(counts)).repeat(counts)
    block = blocks.repeat(batches)[bag].astype(np.int64)
    (bucket, within), inside = np.divmod(rows, np.maximum(block, 1)), rows // my_size < block
    new_bag = np.where(inside, bucket, rows % my_size) * len(counts) + bag
    order = np.argsort(new_bag, kind="stable")
    if weights is not None and (shape := as_data(weights).shape) != rows.shape:
        raise ShapeError(f"{op}: weights of shape {shape} do not fit {len(rows)} indices")
    return (
        wrap(np.bincount(new_bag, minlength=my_size * len(counts)).astype(counts.dtype)),
        wrap(np.where(inside, within, rows // my_size)[order].astype(rows.dtype)),
        None if weights is None else wrap(gather(as_data(weights), order)),
        wrap(ranges(np.zeros_like(counts), counts)[order].astype(rows.dtype)) if bucketize_pos else None,
        wrap(np.argsort(order).astype(rows.dtype)) if sequence else None,
    )
