"""Pooling regions of interest to a fixed size.

Regions are rows of (image number, x1, y1, x2, y2), which `scale` converts to the images' pixels. They get
no gradient. Results are (regions, channels, *size).
"""

import math
from dataclasses import dataclass

import numpy as np

from ..core import dtypes
from ..core.errors import ArgumentError, ShapeError
from ..core.primitive import Composite
from ..core.shapes import common_dtype
from ..core.values import Shape, Value, spec_of
from ..prims import elementwise as ew
from ..prims.boxes import BoxArgMax, Suppress
from ..prims.broadcast import Sum, broadcast_to
from ..prims.elementwise import add, div, less, mul, sub, where
from ..prims.gather import CheckRange, gather, positions
from ..prims.pointwise import cast, widen
from ..prims.reduce import ArgExtreme, ArgSort, CumSum
from ..prims.shape import permute, reshape, stop_gradient
from ..prims.slicing import Concat, Split, pad, slice_axis
from ..prims.weighted import MAX_ROWS, weighted_gather
from .indexing import nonzero
from .sampling import check_images, clamp, filter_taps, from_rows, to_rows, unstack
from .whole import exported_whole


def _prepare(op: str, images: Value, regions: Value, *sizes: Shape) -> tuple[Value, Value, Value]:
    """The images in the dtype of the work, the (regions, 1) image numbers and the (regions, 4) corners."""
    check_images(op, images)
    common_dtype(op, [spec_of(images)], dtypes.FLOATS)
    if regions.ndim != 2 or regions.shape[1] != 5:
        raise ShapeError(f"{op}: rois must be rows of (image, x1, y1, x2, y2), not shape {regions.shape}")
    for size in (*sizes, images.shape[2:]):
        if min(size) < 1:
            raise ArgumentError(f"{op}: sizes and sample counts must be positive, not {size}")
    images = widen(images)
    number, corners = Split(1, (1, 4))(cast(stop_gradient(regions), images.dtype))
    return images, CheckRange(images.shape[0], f"{op}: image number")(cast(number, dtypes.int32)), corners


def _all_rows(images: Value) -> Value:
    """The pixels of all images as one source for `weighted_gather`."""
    batch, channels, height, width = images.shape
    return reshape(to_rows(images), (1, batch * height * width, channels))


def _grid(samples: Shape, count: int, size: Shape) -> Shape:
    """The axes that sample coordinates are laid out in."""
    return (*samples, count, *size)


def _per_region(columns: Value) -> list[Value]:
    """Each column of a (regions, n) value, to broadcast against a `_grid`."""
    return [reshape(column, (columns.shape[0], 1, 1)) for column in unstack(columns, 1)]


def _bilinear_taps(y: Value, x: Value, number: Value, grid: Shape, image: Shape) -> tuple[Value, Value]:
    """Weights and rows of `_all_rows`, each of shape (4, *grid). Images are surrounded by zeros."""
    y, x = (broadcast_to(part, (1, *grid)) for part in (y, x))
    weight, index = (reshape(part, (4, *grid)) for part in filter_taps(y, x, image, "linear", "constant"))
    return weight, where(less(index, 0), -1, add(index, mul(*_per_region(number), math.prod(image))))


@dataclass(frozen=True)
class _AlignTaps(Composite[tuple[Value, Value]]):
    multiple_results = True
    image: Shape
    size: Shape
    samples: Shape
    scale: float
    shift: float
    average: bool

    def decompose(self, number: Value, corners: Value) -> tuple[Value, Value]:
        grid = _grid(self.samples, corners.shape[0], self.size)
        x1, y1, x2, y2 = _per_region(sub(mul(corners, self.scale), self.shift))
        coordinates = []
        for axis, (start, stop) in enumerate([(y1, y2), (x1, x2)]):
            within = div(add(positions(grid, axis, corners.dtype), 0.5), self.samples[axis])
            step = div(ew.maximum(sub(stop, start), 0), self.size[axis])
            coordinates.append(add(start, mul(step, add(positions(grid, 3 + axis, corners.dtype), within))))
        weight, index = _bilinear_taps(coordinates[0], coordinates[1], number, grid, self.image)
        return div(weight, math.prod(self.samples)) if self.average else weight, index


def _gather_grid(images: Value, weight: Value, index: Value, taps: int) -> Value:
    shape = (1, taps, index.size // taps)
    return weighted_gather(_all_rows(images), reshape(weight, shape), reshape(index, shape))


@exported_whole
def roi_align(
    images: Value, regions: Value, size: Shape, samples: Shape, scale: float, aligned: bool, average: bool
) -> Value:
    """The mean or the largest of bilinear `samples` spread over each bin, with zeros around the images.

    If `aligned`, regions count from the images' outer edge, and otherwise from the centre of pixel 0.
    """
    wide, number, corners = _prepare("roi_align", images, regions, size, samples)
    count, per_bin = regions.shape[0], math.prod(samples)
    taps = _AlignTaps(images.shape[2:], size, samples, scale, 0.5 * aligned, average)(number, corners)
    points = _gather_grid(wide, *taps, 4 * per_bin if average else 4)
    if not average:
        points = reshape(points, (per_bin, count * math.prod(size), images.shape[1]))
        first = ew.equal(ArgExtreme(0, True)(stop_gradient(points)), positions(points.shape, 0))
        points = Sum((0,))(where(first, points, 0))
    return cast(from_rows(points, count, size), images.dtype)


@dataclass(frozen=True)
class _Bins(Composite[tuple[Value, ...]]):
    """The top, bottom, left and right edge of every bin in whole pixels, each (regions, *size)."""

    multiple_results = True
    image: Shape
    size: Shape
    scale: float

    def decompose(self, corners: Value) -> tuple[Value, ...]:
        shape = (corners.shape[0], *self.size)
        x1, y1, x2, y2 = _per_region(ew.round_half_away(mul(corners, self.scale)))
        edges = []
        for axis, (start, last) in enumerate([(y1, y2), (x1, x2)]):
            step = div(ew.maximum(add(sub(last, start), 1), 1), self.size[axis])
            at = positions(shape, 1 + axis, corners.dtype)
            for edge in ew.floor(mul(at, step)), ew.ceil(mul(add(at, 1), step)):
                edges.append(clamp(cast(add(edge, start), dtypes.int32), 0, self.image[axis]))
        return tuple(broadcast_to(edge, shape) for edge in edges)


def _bin_maxima(images: Value, number: Value, bins: tuple[Value, ...]) -> Value:
    batch, channels, height, width = images.shape
    rows = _all_rows(images)
    # The images are stacked into one tall one.
    edges = [add(edge, mul(*_per_region(number), height)) for edge in bins[:2]] + list(bins[2:])
    boxes = Concat(2)(*[reshape(edge, (1, edge.size, 1)) for edge in edges])
    found = BoxArgMax()(reshape(stop_gradient(rows), (1, batch * height, width, channels)), boxes)
    peaks = gather(reshape(rows, rows.shape[1:]), found, positions(found.shape, 2))
    return where(less(found, 0), 0, peaks)


def _bin_means(images: Value, number: Value, bins: tuple[Value, ...]) -> Value:
    # Any box is four reads of a table of running sums, which float64 keeps from cancelling.
    sums = pad(CumSum(3)(CumSum(2)(cast(images, dtypes.float64))), [(1, 0), (1, 0)])
    height, width = sums.shape[2:]
    top, bottom, left, right = bins
    first_row = mul(*_per_region(number), height)
    corners = [add(mul(add(first_row, y), width), x) for y in (top, bottom) for x in (left, right)]
    area = cast(ew.maximum(mul(sub(bottom, top), sub(right, left)), 1), dtypes.float64)
    weight = div(np.array([1.0, -1.0, -1.0, 1.0]).reshape(4, 1, 1, 1), area)
    return _gather_grid(sums, weight, Concat(0)(*corners), 4)


@exported_whole
def roi_pool(images: Value, regions: Value, size: Shape, scale: float, average: bool) -> Value:
    """The mean or the largest of the whole pixels that each bin touches, or zero if it touches none."""
    wide, number, corners = _prepare("roi_pooling", images, regions, size)
    bins = _Bins(images.shape[2:], size, scale)(corners)
    points = (_bin_means if average else _bin_maxima)(wide, number, bins)
    return cast(from_rows(points, regions.shape[0], size), images.dtype)


def _bin_shifts(shifts: Value, count: int, size: Shape, parts: int) -> tuple[Value, ...]:
    """The x and y shift of every bin, each (1, regions, *size), from those of `parts` x `parts` cells."""
    if shifts.ndim != 4 or shifts.shape[:2] != (count, 2) or not 0 < parts <= min(shifts.shape[2:]):
        raise ShapeError(
            f"deformable_psroi_pooling: trans must have shape {(count, 2, parts, parts)}, not {shifts.shape}"
        )
    row, column = (np.arange(length, dtype=np.int32) * parts // length for length in size)
    per_bin = gather(permute(shifts, (2, 3, 1, 0)), row[:, None], column)
    return unstack(permute(per_bin, (2, 3, 0, 1)), 0)


@exported_whole
def deformable_roi_pool(
    images: Value, regions: Value, shifts: Value | None, size: Shape, parts: int, samples: int, scale: float
) -> Value:
    """The mean of those of each bin's samples that fall on the image.

    `shifts` moves the bins, in units of their region's width and height.
    """
    wide, number, corners = _prepare("deformable_psroi_pooling", images, regions, size, (samples,))
    count, image = regions.shape[0], images.shape[2:]
    grid = _grid((samples, samples), count, size)
    x1, y1, x2, y2 = _per_region(ew.round_half_away(corners))
    moves = () if shifts is None else _bin_shifts(cast(shifts, wide.dtype), count, size, parts)[::-1]
    coordinates, on_image = [], []
    for axis, (first, last) in enumerate([(y1, y2), (x1, x2)]):
        start = sub(mul(first, scale), 0.5)
        extent = ew.maximum(sub(sub(mul(add(last, 1), scale), 0.5), start), 0.1)
        at = add(positions(grid, 3 + axis, wide.dtype), div(positions(grid, axis, wide.dtype), samples))
        coordinate = add(start, mul(at, div(extent, size[axis])))
        if moves:
            coordinate = add(coordinate, mul(moves[axis], extent))
        on_image += [ew.less_equal(-0.5, coordinate), ew.less_equal(coordinate, image[axis] - 0.5)]
        coordinates.append(clamp(coordinate, 0, image[axis] - 1))
    counted = ew.bitwise_and(ew.bitwise_and(*on_image[:2]), ew.bitwise_and(*on_image[2:]))
    total = ew.maximum(Sum((0, 1))(cast(counted, wide.dtype)), 1)
    weight, index = _bilinear_taps(coordinates[0], coordinates[1], number, grid, image)
    points = _gather_grid(wide, div(weight, total), where(counted, index, -1), 4 * samples**2)
    return cast(from_rows(points, count, size), images.dtype)


@exported_whole
def suppress_overlaps(boxes: Value, scores: Value, threshold: float, limit: int | None = None) -> Value:
    """The indices of the boxes that `Suppress` keeps, best first. Of equal scores the later is better."""
    if boxes.ndim != 2 or boxes.shape[1] != 4 or scores.shape != boxes.shape[:1]:
        raise ShapeError(
            f"nms: boxes must be (count, 4) and scores (count,), not {boxes.shape}, {scores.shape}"
        )
    if limit is not None and limit < 0:
        raise ArgumentError(f"nms: max_output must not be negative, but is {limit}")
    order = slice_axis(ArgSort(0)(stop_gradient(scores)), 0, range(boxes.shape[0])[::-1])
    suppress = Suppress(threshold, MAX_ROWS if limit is None else min(limit, MAX_ROWS))
    return gather(order, *nonzero(suppress(gather(stop_gradient(boxes), order))))
