"""Pooling regions of interest, which are rows of (image number, x1, y1, x2, y2) and get no gradient."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ..core import dtypes
from ..core.errors import ShapeError
from ..core.values import Shape, Spec, Value, concrete
from ..ops import regions
from ..ops.indexing import take
from ..ops.sampling import check_images, clamp, filter_taps, from_rows, to_rows
from ..prims import elementwise as e
from ..prims.broadcast import Sum, broadcast_to, full
from ..prims.gather import CheckRange, gather, positions, scatter_set
from ..prims.pointwise import cast, widen
from ..prims.reduce import CumSum
from ..prims.shape import reshape, stop_gradient
from ..prims.slicing import pad
from ..prims.weighted import weighted_gather
from .host_calls import opaque
from .table import operator


def _columns(data: Value, rois: Value, size: Shape, width: int = 5) -> list[Value]:
    """Each column as (regions, 1, 1, 1). The image numbers are integers; a negative one marks padding."""
    check_images("pooling", data)
    if rois.shape[1:] != (width,) or len(size) != 2 or min(*size, *data.shape[2:]) < 1:
        raise ShapeError(
            f"cannot pool regions {rois.shape} of {data.shape} to {size}; a region is {width} numbers"
        )
    rows = cast(stop_gradient(rois), dtypes.widened(data.dtype))
    number, *others = [take(rows, (slice(None), at, None, None, None)) for at in range(width)]
    return [cast(number, dtypes.int32), *others]


def _image_of(number: Value, data: Value) -> Value:
    return CheckRange(data.shape[0], "the image number of a region")(e.maximum(number, 0))


@operator("ROIPooling _npx_roi_pooling", hidden=1)
def roi_pooling(data: Value, rois: Value, *, pooled_size: Shape, spatial_scale: float) -> Value:
    number = _columns(data, rois, pooled_size)[0]
    known = e.bitwise_and(e.less_equal(0, number), e.less(number, data.shape[0]))
    found = regions.roi_pool(
        data, e.where(reshape(known, (rois.shape[0], 1)), rois, 0), pooled_size, spatial_scale, False
    )
    return e.where(known, found, 0)


def _within(coordinate: Value, low: float, high: float) -> Value:
    return e.bitwise_and(e.less_equal(low, coordinate), e.less_equal(coordinate, high))


def _sample_means(data: Value, number: Value, y: Value, x: Value, samples: Shape, size: Shape) -> Value:
    """Coordinates broadcast to (*samples, regions, 1, *size). Those over a pixel outside count as zero."""
    batch, channels, height, width = data.shape
    count, per_bin = number.shape[0], math.prod(samples)
    grid = (1, *samples, count, 1, *size)
    counted = e.bitwise_and(
        e.bitwise_and(_within(y, -1, height), _within(x, -1, width)), e.less_equal(0, number)
    )
    rows, columns = (broadcast_to(clamp(at, 0, n - 1), grid) for at, n in ((y, height), (x, width)))
    weight, index = (
        reshape(part, (4, *grid[1:]))
        for part in filter_taps(rows, columns, (height, width), "linear", "replicate")
    )
    index = e.where(counted, e.add(index, e.mul(_image_of(number, data), height * width)), -1)
    taps = (1, 4 * per_bin, count * math.prod(size))
    source = reshape(to_rows(widen(data)), (1, batch * height * width, channels))
    points = weighted_gather(source, reshape(e.div(weight, per_bin), taps), reshape(index, taps))
    return cast(from_rows(points, count, size), data.dtype)


def _spread(axis: int, samples: Shape, size: Shape, like: Value, first: float = 0.5) -> Value:
    """Where each sample lies along `axis`, as a share of the region, in the axes of `_sample_means`."""
    grid = (*samples, 1, 1, *size)
    within = e.div(e.add(positions(grid, axis, like.dtype), first), samples[axis])
    return e.div(e.add(positions(grid, 4 + axis, like.dtype), within), size[axis])


def _extents(columns: Sequence[Value], scale: float, aligned: bool) -> list[tuple[Value, Value]]:
    """The start and the length of each region, down and then across."""
    _, x1, y1, x2, y2 = columns
    pairs = [
        (e.sub(e.mul(a, scale), 0.5 * aligned), e.sub(e.mul(b, scale), 0.5 * aligned))
        for a, b in ((y1, y2), (x1, x2))
    ]
    return [(a, e.sub(b, a) if aligned else e.maximum(e.sub(b, a), 1)) for a, b in pairs]


def _aligned(data: Value, rois: Value, samples: Shape, size: Shape, scale: float, aligned: bool) -> Value:
    columns = _columns(data, rois, size)
    extents = enumerate(_extents(columns, scale, aligned))
    y, x = (
        e.add(start, e.mul(length, _spread(axis, samples, size, start))) for axis, (start, length) in extents
    )
    return _sample_means(data, columns[0], y, x, samples, size)


def _rotated(data: Value, rois: Value, samples: Shape, size: Shape, scale: float, aligned: bool) -> Value:
    number, x, y, width, height, degrees = _columns(data, rois, size, 6)
    down, across = (
        e.mul(e.maximum(e.mul(length, scale), 1), e.sub(_spread(axis, samples, size, length), 0.5))
        for axis, length in enumerate((height, width))
    )
    cos, sin = (f(e.mul(degrees, math.pi / 180)) for f in (e.cos, e.sin))
    y = e.add(e.mul(y, scale), e.sub(e.mul(down, cos), e.mul(across, sin)))
    x = e.add(e.mul(x, scale), e.add(e.mul(across, cos), e.mul(down, sin)))
    return _sample_means(data, number, y, x, samples, size)


def _adaptive(data: Value, rois: Value, size: Shape, scale: float, aligned: bool) -> Sequence[Value]:
    """About one sample per pixel. Regions that need as many are pooled together."""
    rotated = rois.shape[1] == 6
    columns = _columns(data, rois, size, rois.shape[1])
    if rotated:
        lengths = [e.maximum(e.mul(length, scale), 1) for length in columns[4:2:-1]]
    else:
        lengths = [length for _, length in _extents(columns, scale, aligned)]
    wanted = np.stack(
        [concrete(e.div(length, n)).ravel() for length, n in zip(lengths, size, strict=True)], 1
    )
    # More samples than this could only lie off the image, and would exhaust memory for an absurd region.
    counts = np.clip(np.ceil(np.nan_to_num(wanted)), 0, 4 * max(data.shape[2:])).astype(int)
    found = full((rois.shape[0], data.shape[1], *size), 0, data.dtype)
    for samples in np.unique(counts[counts.all(1)], axis=0):
        chosen = np.flatnonzero((counts == samples).all(1))
        part = (_rotated if rotated else _aligned)(
            data, gather(rois, chosen), tuple(samples.tolist()), size, scale, aligned
        )
        found = scatter_set(found, part, chosen)
    return (found,)


def _align(
    data: Value, rois: Value, width: int, ratio: int, size: Shape, scale: float, aligned: bool
) -> Value:
    _columns(data, rois, size, width)
    if ratio > 0:
        return (_rotated if width == 6 else _aligned)(data, rois, (ratio, ratio), size, scale, aligned)
    spec = Spec((rois.shape[0], data.shape[1], *size), data.dtype)
    return opaque(_adaptive, (spec,), size, scale, aligned)(data, rois)[0]


def _own_channels(data: Value, outputs: int, groups: Shape, size: Shape) -> Value:
    """(outputs, *size): the input channel that each output channel reads in each bin."""
    if outputs < 1 or data.shape[1] != outputs * math.prod(groups):
        raise ShapeError(f"shape {data.shape} must have {outputs} channels for each of {groups} positions")
    row, column = (np.arange(n) * count // n for n, count in zip(size, groups, strict=True))
    return np.asarray(
        (np.arange(outputs)[:, None, None] * groups[0] + row[:, None]) * groups[1] + column, np.int32
    )


@operator("_contrib_ROIAlign")
def roi_align(
    data: Value,
    rois: Value,
    *,
    pooled_size: Shape,
    spatial_scale: float,
    sample_ratio: int = -1,
    position_sensitive: bool = False,
    aligned: bool = False,
) -> Value:
    found = _align(data, rois, 5, sample_ratio, pooled_size, spatial_scale, aligned)
    if not position_sensitive:
        return found
    channels = _own_channels(data, data.shape[1] // math.prod(pooled_size), pooled_size, pooled_size)
    return gather(
        found, positions(found.shape, 0), channels, positions(pooled_size, 0), positions(pooled_size, 1)
    )


@operator("_contrib_RROIAlign")
def rotated_roi_align(
    data: Value, rois: Value, *, pooled_size: Shape, spatial_scale: float, sampling_ratio: int = -1
) -> Value:
    """A region is (image number, centre x, centre y, width, height, degrees)."""
    return _align(data, rois, 6, sampling_ratio, pooled_size, spatial_scale, False)


def _whole_extents(columns: Sequence[Value], scale: float, shift: float) -> list[tuple[Value, Value]]:
    """Like `_extents`, for regions of whole pixels that include their far edges."""
    x1, y1, x2, y2 = map(e.round_half_away, columns[1:])
    pairs = [
        (e.sub(e.mul(a, scale), shift), e.sub(e.mul(e.add(b, 1), scale), shift))
        for a, b in ((y1, y2), (x1, x2))
    ]
    return [(a, e.maximum(e.sub(b, a), 0.1)) for a, b in pairs]


@operator("_contrib_PSROIPooling")
def position_sensitive_pooling(
    data: Value, rois: Value, *, spatial_scale: float, output_dim: int, pooled_size: int, group_size: int = 0
) -> Value:
    size = pooled_size, pooled_size
    columns, edges = _columns(data, rois, size), []
    for axis, (start, length) in enumerate(_whole_extents(columns, spatial_scale, 0)):
        at, step = positions(size, axis, start.dtype), e.div(length, pooled_size)
        for edge in e.floor(e.add(e.mul(at, step), start)), e.ceil(e.add(e.mul(e.add(at, 1), step), start)):
            edges.append(clamp(cast(edge, dtypes.int32), 0, data.shape[2 + axis]))
    top, bottom, left, right = edges
    # Any box is four reads of a table of running sums, which float64 keeps from cancelling.
    sums = pad(CumSum(3)(CumSum(2)(cast(data, dtypes.float64))), [(1, 0), (1, 0)])
    plane = (
        _image_of(columns[0], data),
        _own_channels(data, output_dim, (group_size or pooled_size,) * 2, size),
    )
    upper, lower = (
        e.sub(gather(sums, *plane, y, right), gather(sums, *plane, y, left)) for y in (top, bottom)
    )
    area = e.maximum(e.mul(e.sub(bottom, top), e.sub(right, left)), 1)
    return cast(e.div(e.sub(lower, upper), cast(area, dtypes.float64)), data.dtype)


def _read_between(data: Value, plane: Sequence[Value], y: Value, x: Value) -> Value:
    """Bilinear reads at coordinates on the image, each from its own image and channel."""

    def blend(at: Value, read: Callable[[Value], Value]) -> Value:
        below = e.floor(at)
        first, second = (read(cast(edge, dtypes.int32)) for edge in (below, e.ceil(at)))
        return e.add(first, e.mul(e.sub(second, first), e.sub(at, below)))

    return blend(y, lambda row: blend(x, lambda column: gather(data, *plane, row, column)))


@operator(
    "_contrib_DeformablePSROIPooling",
    hidden=1,
    inputs=lambda a: ("data", "rois", "trans")[: 2 if a["no_trans"] else 3],
)
def deformable_pooling(
    data: Value,
    rois: Value,
    trans: Value | None = None,
    *,
    spatial_scale: float,
    output_dim: int,
    group_size: int,
    pooled_size: int,
    part_size: int = 0,
    sample_per_part: int = 1,
    trans_std: float = 0.0,
    no_trans: bool = False,
) -> Value:
    """`trans` moves the bins, with an x and a y channel for each class, in units of the region's size."""
    size, samples = (pooled_size, pooled_size), (sample_per_part, sample_per_part)
    columns, places = _columns(data, rois, size), []
    plane = _image_of(columns[0], data), _own_channels(data, output_dim, (group_size, group_size), size)
    part = np.arange(pooled_size, dtype=np.int32) * (part_size or pooled_size) // pooled_size
    counted: Value = np.array(True)
    for axis, (start, length) in enumerate(_whole_extents(columns, spatial_scale, 0.5)):
        share = _spread(axis, samples, size, start, 0)
        if trans is not None:
            classes = max(trans.shape[1] // 2, 1)
            channel = (
                np.arange(output_dim, dtype=np.int32)[:, None, None] * classes // output_dim * 2 + 1 - axis
            )
            moves = gather(widen(trans), positions(start.shape, 0), channel, part[:, None], part)
            share = e.add(share, e.mul(moves, trans_std))
        at, last = e.add(start, e.mul(length, share)), data.shape[2 + axis] - 1
        counted = e.bitwise_and(counted, _within(at, -0.5, last + 0.5))
        places.append(clamp(at, 0, last))
    values = e.where(counted, _read_between(widen(data), plane, *places), 0)
    found = e.div(Sum((0, 1))(values), e.maximum(Sum((0, 1))(cast(counted, values.dtype)), 1))
    return cast(reshape(found, found.shape[2:]), data.dtype)
