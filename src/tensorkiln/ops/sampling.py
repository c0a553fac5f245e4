"""Reading images between their pixels: at given coordinates, or through a warp.

Images are (batch, channels, height, width), and the centre of pixel i has coordinate i.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..core import dtypes
from ..core.dtypes import DType
from ..core.errors import ShapeError
from ..core.primitive import Composite
from ..core.values import Shape, Value
from ..prims import elementwise as ew
from ..prims.broadcast import Sum
from ..prims.elementwise import add, div, less, mul, sub, where
from ..prims.gather import positions
from ..prims.pointwise import cast, fused
from ..prims.shape import permute, reshape, stop_gradient
from ..prims.slicing import Split
from ..prims.weighted import weighted_gather
from .whole import exported_whole

# What lies outside "abcd": aa|abcd|dd, ba|abcd|dc, cb|abcd|cb, cd|abcd|ab, or one value.
BORDERS = ("replicate", "reflect", "reflect_101", "wrap", "constant")
# The positions of a filter's taps, from the pixel at or before the coordinate.
TAPS = {"nearest": range(1), "linear": range(2), "cubic": range(-1, 3), "lanczos4": range(-3, 5)}
# Keys' cubic filter has this slope one pixel from its centre.
CUBIC_SLOPE = -0.75
# MegEngine warps NHWC images of at most this many channels in fixed point.
_FIXED_POINT_CHANNELS = 3


def check_images(op: str, images: Value) -> None:
    if images.ndim != 4:
        raise ShapeError(f"{op}: the input must have four axes, but has shape {images.shape}")


def to_rows(images: Value) -> Value:
    """(batch, channels, *spatial) as (batch, pixels, channels)."""
    batch, channels, *spatial = images.shape
    return reshape(permute(images, (0, *range(2, images.ndim), 1)), (batch, math.prod(spatial), channels))


def from_rows(rows: Value, batch: int, spatial: Shape) -> Value:
    """The inverse of `to_rows`."""
    last = len(spatial) + 1
    return permute(reshape(rows, (batch, *spatial, rows.shape[-1])), (0, last, *range(1, last)))


def unstack(x: Value, axis: int) -> tuple[Value, ...]:
    """The entries along `axis`, which stays with length 1."""
    return Split(axis, (1,) * x.shape[axis])(x)


def clamp(x: Value, low: float, high: float) -> Value:
    return ew.minimum(ew.maximum(x, low), high)


def as_floats(images: Value) -> Value:
    """`images` in a float type of at least 32 bits that holds their values."""
    wide = images.dtype.itemsize >= 4 and images.dtype != dtypes.float32
    return cast(images, dtypes.float64 if wide else dtypes.float32)


def as_pixels(x: Value, dtype: DType) -> Value:
    """Undo `as_floats`. Integers are rounded, and saturate."""
    if dtype not in dtypes.FLOATS:
        x = clamp(ew.round_half_away(x), dtypes.lowest(dtype), dtypes.highest(dtype))
    return cast(x, dtype)


@fused(lambda g, y: where(ew.equal(y, 0), ew.neg(g), g), None)
def _linear_weight(coordinate: Value, tap: Value) -> Value:
    fraction = sub(coordinate, ew.floor(coordinate))
    return where(ew.equal(tap, 0), sub(1, fraction), fraction)


@fused()
def _cubic_weight(coordinate: Value, tap: Value) -> Value:
    d = ew.absolute(sub(sub(coordinate, ew.floor(coordinate)), tap))
    near = add(mul(mul(sub(mul(d, CUBIC_SLOPE + 2), CUBIC_SLOPE + 3), d), d), 1)
    far = mul(sub(mul(add(mul(sub(d, 5), d), 8), d), 4), CUBIC_SLOPE)
    return where(less(1, d), far, near)


@fused()
def _lanczos_lobe(coordinate: Value, tap: Value) -> Value:
    angle = mul(sub(sub(coordinate, ew.floor(coordinate)), tap), math.pi)
    centre = less(ew.absolute(angle), 1e-6)
    angle = where(centre, 1, angle)
    return where(centre, 0.25, div(mul(ew.sin(angle), ew.sin(mul(angle, 0.25))), mul(angle, angle)))


def tap_weights(method: str, coordinate: Value) -> Value:
    """(batch, 1, points) coordinates to the (batch, taps, points) weights along one axis."""
    tap = np.array(TAPS[method], coordinate.dtype).reshape(-1, 1)
    if method == "lanczos4":
        lobes = _lanczos_lobe(coordinate, tap)
        return div(lobes, Sum((1,))(lobes))
    return (_linear_weight if method == "linear" else _cubic_weight)(coordinate, tap)


def _inside(position: Value, length: int, border: str) -> Value:
    """The pixel that stands in for each integer position, or -1."""
    if border == "constant":
        return where(ew.bitwise_and(less(-1, position), less(position, length)), position, -1)
    if border == "replicate" or length == 1:
        return clamp(position, 0, length - 1)
    if border == "wrap":
        return ew.mod(position, length)
    period, mirror = (2 * length, 2 * length - 1) if border == "reflect" else (2 * length - 2,) * 2
    phase = ew.mod(position, period)
    return ew.minimum(phase, sub(mirror, phase))


def _outer(combine: Callable[[Value, Value], Value], down: Value, across: Value) -> Value:
    """Every pair of the (batch, taps, points) entries of two axes, as (batch, pairs, points)."""
    batch, taps, points = down.shape
    pairs = combine(reshape(down, (batch, taps, 1, points)), reshape(across, (batch, 1, taps, points)))
    return reshape(pairs, (batch, taps * taps, points))


def pixel_number(row: Value, column: Value, width: int) -> Value:
    """`row * width + column`, or -1 where either is negative."""
    return where(less(ew.minimum(row, column), 0), -1, add(mul(row, width), column))


@dataclass(frozen=True)
class _TapIndex(Composite[Value]):
    size: Shape
    method: str
    border: str

    def decompose(self, y: Value, x: Value) -> Value:
        tap = np.array(TAPS[self.method], np.int32).reshape(-1, 1)
        whole = ew.round_half_even if self.method == "nearest" else ew.floor
        rows, columns = (
            _inside(add(cast(whole(coordinate), dtypes.int32), tap), length, self.border)
            for coordinate, length in zip((y, x), self.size, strict=True)
        )
        return _outer(lambda row, column: pixel_number(row, column, self.size[1]), rows, columns)


def filter_taps(y: Value, x: Value, size: Shape, method: str, border: str) -> tuple[Value, Value]:
    """The weight and index with which `weighted_gather` reads an image at (batch, ...) coordinates."""
    y, x = (reshape(part, (part.shape[0], 1, math.prod(part.shape[1:]))) for part in (y, x))
    index = _TapIndex(size, method, border)(stop_gradient(y), stop_gradient(x))
    if method == "nearest":
        # A formula in the coordinates, so that they get a gradient of zero rather than none.
        return where(np.array(True), 1, add(y, x)), index
    return _outer(ew.mul, tap_weights(method, y), tap_weights(method, x)), index


def sample(op: str, images: Value, y: Value, x: Value, method: str, border: str, fill: float = 0) -> Value:
    """`images` at coordinates of one shape (batch, *spatial).

    `method` is one of `TAPS`, where "nearest" rounds ties to even, and `border` one of `BORDERS`.
    """
    check_images(op, images)
    if y.shape[0] != images.shape[0]:
        raise ShapeError(f"{op}: {images.shape[0]} images cannot be read with {y.shape[0]} maps or matrices")
    if 0 in images.shape[2:]:
        raise ShapeError(f"{op}: images of shape {images.shape} have no pixels")
    rows = to_rows(as_floats(images))
    weight, index = filter_taps(cast(y, rows.dtype), cast(x, rows.dtype), images.shape[2:], method, border)
    points = weighted_gather(rows, weight, index)
    if border == "constant" and fill != 0:
        outside = less(index, 0)
        if not math.isfinite(fill):  # It must not reach points whose taps outside weigh nothing.
            outside = ew.bitwise_and(outside, ew.not_equal(weight, 0))
        share = Sum((1,))(where(outside, mul(weight, fill), 0))
        points = add(points, permute(share, (0, 2, 1)))
    return as_pixels(from_rows(points, y.shape[0], y.shape[1:]), images.dtype)


def warp_terms(matrix: Value, size: Shape) -> list[tuple[Value, Value]]:
    """Per row of (batch, rows, 3) matrices, its product with (x, y, 1) on a grid, as two terms to add.

    The first varies across the grid, and the second down it.
    """
    batch, rows, _ = matrix.shape
    entries = unstack(reshape(matrix, (batch, rows * 3, 1)), 1)
    y, x = (positions((1, *size), axis, matrix.dtype) for axis in (1, 2))
    return [
        (mul(entries[at], x), add(mul(entries[at + 1], y), entries[at + 2])) for at in range(0, rows * 3, 3)
    ]


def warp_coordinates(matrix: Value, size: Shape) -> tuple[Value, Value]:
    """The y and x that 2x3 or 3x3 matrices send each pixel of a grid to."""
    x, y, *depth = (add(*terms) for terms in warp_terms(matrix, size))
    return (div(y, *depth), div(x, *depth)) if depth else (y, x)


@fused(lambda g: g, None)
def _moved_to(coordinate: Value, target: Value) -> Value:
    return target


def fixed_point_coordinates(matrix: Value, size: Shape, method: str) -> tuple[Value, Value]:
    """`warp_coordinates` rounded to 1/32 pixel as OpenCV does, with the gradient of the exact ones."""
    steps = 1 if method == "nearest" else 32
    constant = cast(stop_gradient(matrix), dtypes.float64)
    if matrix.shape[1] == 3:
        y, x = (ew.round_half_even(mul(part, steps)) for part in warp_coordinates(constant, size))
    else:
        # Each term is first rounded to 1/1024 pixel.
        x, y = (
            ew.floor(add(mul(add(*[ew.round_half_even(mul(t, 1024)) for t in terms]), steps / 1024), 0.5))
            for terms in warp_terms(constant, size)
        )
    exact_y, exact_x = warp_coordinates(matrix, size)
    y, x = (cast(div(part, steps), matrix.dtype) for part in (y, x))
    return _moved_to(exact_y, y), _moved_to(exact_x, x)


@exported_whole
def remap(images: Value, coordinates: Value, method: str, border: str, fill: float) -> Value:
    """`images` at the (x, y) pairs in `coordinates`, which is (batch, height, width, 2)."""
    if coordinates.ndim != 4 or coordinates.shape[3] != 2:
        raise ShapeError(f"remap: map_xy must have shape (N, height, width, 2), not {coordinates.shape}")
    x, y = (reshape(part, part.shape[:3]) for part in unstack(coordinates, 3))
    return sample("remap", images, y, x, method, border, fill)


@exported_whole
def warp(
    op: str,
    images: Value,
    matrix: Value,
    size: Shape,
    method: str,
    border: str,
    fill: float,
    channels_last: bool,
) -> Value:
    """`images` at the places that 2x3 or 3x3 matrices send a grid of `size` to."""
    check_images(op, images)
    if channels_last and images.shape[3] <= _FIXED_POINT_CHANNELS:
        y, x = fixed_point_coordinates(matrix, size, method)
    else:
        y, x = warp_coordinates(matrix, size)
    warped = sample(
        op, permute(images, (0, 3, 1, 2)) if channels_last else images, y, x, method, border, fill
    )
    return permute(warped, (0, 2, 3, 1)) if channels_last else warped
