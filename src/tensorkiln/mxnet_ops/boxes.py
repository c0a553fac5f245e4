"""Operators on boxes, which are (x1, y1, x2, y2) as "corner" and (x, y, width, height) as "center"."""

import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from ..core import dtypes
from ..core.errors import ShapeError
from ..core.values import Array, Spec, Value
from ..ops.indexing import along_axis
from ..prims import elementwise as e
from ..prims.boxes import Suppress
from ..prims.broadcast import broadcast_to
from ..prims.gather import gather
from ..prims.pointwise import cast
from ..prims.reduce import ArgSort, Max, Prod
from ..prims.shape import reshape, stop_gradient
from ..prims.slicing import Concat, Split, pad, slice_axis
from .host_calls import HostCall
from .reductions import ranking
from .table import operator

Format: TypeAlias = Literal["center", "corner"]


def _halves(boxes: Value) -> tuple[Value, ...]:
    if boxes.shape[-1:] != (4,):
        raise ShapeError(f"the last axis of boxes must have length 4, not shape {boxes.shape}")
    return Split(boxes.ndim - 1, (2, 2))(boxes)


def joined(*parts: Value) -> Value:
    return Concat(parts[0].ndim - 1)(*parts)


def corners(boxes: Value, given: str = "corner") -> tuple[Value, Value]:
    first, second = _halves(boxes)
    return (first, second) if given == "corner" else _around(first, second)


def _around(centre: Value, size: Value) -> tuple[Value, Value]:
    return e.sub(centre, e.mul(size, 0.5)), e.add(centre, e.mul(size, 0.5))


def centres(boxes: Value, given: str = "corner") -> tuple[Value, Value]:
    first, second = _halves(boxes)
    return (e.mul(e.add(first, second), 0.5), e.sub(second, first)) if given == "corner" else (first, second)


def column(rows: Value, at: int, count: int = 1) -> Value:
    return slice_axis(rows, rows.ndim - 1, range(at, at + count))


def _area(low: Value, high: Value) -> Value:
    return Prod((low.ndim - 1,))(e.maximum(e.sub(high, low), 0))


@operator("_contrib_box_iou _npx_box_iou")
def box_iou(lhs: Value, rhs: Value, *, format: Format = "corner") -> Value:
    left = reshape(stop_gradient(lhs), lhs.shape[:-1] + (1,) * (rhs.ndim - 1) + lhs.shape[-1:])
    first, second = corners(left, format), corners(stop_gradient(rhs), format)
    shared = _area(e.maximum(first[0], second[0]), e.minimum(first[1], second[1]))
    found = e.where(e.less(0, shared), e.div(shared, e.sub(e.add(_area(*first), _area(*second)), shared)), 0)
    return reshape(found, found.shape[:-1] or (1,))


def decoded(offsets: Value, anchors: Value, scales: Sequence[float], given: str, limit: float = -1) -> Value:
    """Corners from the `offsets` that a detector predicts for its anchors."""
    (centre, size), (shift, growth) = (
        centres(anchors, given),
        _halves(e.mul(offsets, np.array(scales, offsets.dtype))),
    )
    growth = e.minimum(growth, limit) if limit > 0 else growth
    return joined(*_around(e.add(centre, e.mul(shift, size)), e.mul(e.exp(growth), size)))


def encoded(boxes: Value, anchors: Value) -> Value:
    (centre, size), (own_centre, own_size) = centres(anchors), centres(boxes)
    return joined(e.div(e.sub(own_centre, centre), size), e.log(e.div(own_size, size)))


@operator("_contrib_box_decode _npx_box_decode")
def box_decode(
    data: Value,
    anchors: Value,
    *,
    std0: float = 1.0,
    std1: float = 1.0,
    std2: float = 1.0,
    std3: float = 1.0,
    clip: float = -1.0,
    format: Format = "center",
) -> Value:
    return decoded(stop_gradient(data), stop_gradient(anchors), (std0, std1, std2, std3), format, clip)


@operator("_contrib_box_encode _npx_box_encode", outputs=2)
def box_encode(
    samples: Value, matches: Value, anchors: Value, refs: Value, means: Value, stds: Value
) -> tuple[Value, Value]:
    """The targets of the anchors whose sample is positive, and a mask of those."""
    if samples.ndim != 2 or matches.shape != samples.shape or refs.ndim != 3:
        raise ShapeError(f"samples {samples.shape}, matches {matches.shape} and refs {refs.shape} do not fit")
    positive = e.less(0.5, samples)
    matched = gather(refs, *along_axis(cast(e.where(positive, matches, 0), dtypes.int32), 1))
    targets, mask = (
        e.div(e.sub(encoded(matched, anchors), means), stds),
        reshape(positive, (*samples.shape, 1)),
    )
    return stop_gradient(e.where(mask, targets, 0)), cast(broadcast_to(mask, targets.shape), targets.dtype)


def survivors(boxes: Value, valid: Value, classes: Value | None, threshold: float) -> Value:
    """Which of (batch, count, 4) corners, best first, no better one of their class suppresses.

    `valid` and `classes` are (batch, count, 1), as is the result. Invalid boxes come last.
    """
    dtype = dtypes.widened(boxes.dtype) if classes is None else dtypes.float64
    low, high = corners(cast(stop_gradient(boxes), dtype))
    wide = e.where(valid, joined(low, e.maximum(low, high)), 0)
    if classes is not None and wide.size:
        # Each class is moved to a place of its own, which float32 would round.
        finite = e.where(e.less(e.absolute(wide), 1e9), e.absolute(wide), 0)
        wide = e.add(
            wide, e.mul(e.trunc(cast(classes, dtypes.float64)), e.add(e.mul(Max((1, 2))(finite), 2), 1))
        )
    # Invalid boxes coincide, so that the first removes the others at once.
    found = Suppress(threshold, boxes.shape[1])(e.where(valid, wide, np.array([0, 0, 1, 1], dtype)))
    return e.bitwise_and(reshape(found, valid.shape), valid)


def chosen_first(rows: Value, chosen: Value) -> Value:
    """The `chosen` ones of (batch, count, width) rows in their order, followed by rows of -1."""
    order = ArgSort(1)(reshape(cast(e.bitwise_not(chosen), dtypes.int32), rows.shape[:2]))
    return gather(e.where(chosen, rows, -1), *along_axis(order, 1))


def best_first(rows: Value, scores: Value, valid: Value, limit: int) -> tuple[Value, Value]:
    """At most `limit` rows by falling score, the valid ones first; and which are valid."""
    keys = reshape(e.where(valid, stop_gradient(scores), -math.inf), rows.shape[:2])
    order = along_axis(ranking(keys, 1, min(limit, rows.shape[1]) if limit > 0 else rows.shape[1], False), 1)
    return gather(rows, *order), gather(valid, *order)


@operator(
    "_contrib_box_nms _contrib_box_non_maximum_suppression _npx_box_nms", outputs=("output0",), hidden=1
)
def box_nms(
    data: Value,
    *,
    overlap_thresh: float = 0.5,
    valid_thresh: float = 0.0,
    topk: int = -1,
    coord_start: int = 2,
    score_index: int = 1,
    id_index: int = -1,
    background_id: int = -1,
    force_suppress: bool = False,
    in_format: Format = "corner",
    out_format: Format = "corner",
) -> Value:
    if (
        data.ndim < 2
        or min(coord_start, score_index) < 0
        or max(coord_start + 3, score_index, id_index) >= data.shape[-1]
    ):
        raise ShapeError(
            f"rows of shape {data.shape} lack one of the columns {coord_start + 3, score_index, id_index}"
        )
    rows = reshape(data, (math.prod(data.shape[:-2]), *data.shape[-2:]))
    valid = e.less(valid_thresh, scores := column(rows, score_index))
    if id_index >= 0:
        valid = e.bitwise_and(valid, e.not_equal(column(rows, id_index), background_id))
    rows, valid = best_first(rows, scores, valid, topk)
    boxes = column(rows, coord_start, 4)
    classes = None if force_suppress or id_index < 0 else column(rows, id_index)
    kept = survivors(joined(*corners(boxes, in_format)), valid, classes, overlap_thresh)
    if in_format != out_format:
        converted = (corners if out_format == "corner" else centres)(boxes, in_format)
        rows = joined(
            column(rows, 0, coord_start),
            *converted,
            column(rows, coord_start + 4, rows.shape[2] - coord_start - 4),
        )
    return reshape(
        pad(chosen_first(rows, kept), [(0, data.shape[-2] - rows.shape[1]), (0, 0)], -1), data.shape
    )


def greedy_pairs(scores: Array, threshold: float, limit: int) -> tuple[Array, Array]:
    """Pair rows with columns, largest score first. Each row's column and each column's row, or -1."""
    left = np.where(scores > threshold, scores, -np.inf)
    columns, rows = np.full(scores.shape[0], -1), np.full(scores.shape[1], -1)
    for _ in range(min(*scores.shape, limit if limit > 0 else scores.size)):
        row, best = np.unravel_index(left.argmax(), left.shape)
        if left[row, best] == -np.inf:
            break
        columns[row], rows[best] = best, row
        left[row], left[:, best] = -np.inf, -np.inf
    return columns, rows


def _matching(data: Array, sign: int, threshold: float, limit: int) -> Sequence[list[Array]]:
    found = [greedy_pairs(sign * data[at], sign * threshold, limit) for at in np.ndindex(data.shape[:-2])]
    return [pair[0] for pair in found], [pair[1] for pair in found]


@operator("_contrib_bipartite_matching _npx_bipartite_matching", outputs=2)
def bipartite_matching(
    data: Value, *, is_ascend: bool = False, threshold: float, topk: int = -1
) -> tuple[Value, ...]:
    if data.ndim < 2:
        raise ShapeError(f"scores must be matrices, not shape {data.shape}")
    specs = Spec(data.shape[:-1], data.dtype), Spec(data.shape[:-2] + data.shape[-1:], data.dtype)
    return HostCall(_matching, specs, (-1 if is_ascend else 1, threshold, topk))(data)
