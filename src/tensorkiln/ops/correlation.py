"""The cost volume of optical flow: how well patches of one image match displaced patches of another."""

import functools
import itertools

import numpy as np

from ..core.errors import ArgumentError, ShapeError
from ..core.values import Array, Shape, Value
from ..prims.broadcast import Sum
from ..prims.elementwise import absolute, div, sub
from ..prims.shape import reshape
from ..prims.slicing import Concat, Slice, pad
from ..prims.weighted import gather_dot
from ..prims.window import SumPool, Window
from .sampling import check_images, to_rows
from .whole import exported_whole


@functools.lru_cache(maxsize=16)
def _displaced_pixels(size: Shape, rows: range, columns: range, moves: range) -> Array:
    """The (1, displacements, points) index of every point of a grid, moved in every way."""
    y = np.add.outer(np.array(moves), np.array(rows))[:, None, :, None]
    x = np.add.outer(np.array(moves), np.array(columns))[None, :, None, :]
    inside = (y >= 0) & (y < size[0]) & (x >= 0) & (x < size[1])
    index = np.where(inside, y * size[1] + x, -1).astype(np.int32).reshape(1, len(moves) ** 2, -1)
    index.flags.writeable = False
    return index


def _crop(images: Value, rows: range, columns: range, dy: int = 0, dx: int = 0) -> Value:
    """The pixels of a displaced grid, with zeros for those outside the images."""
    widths, region = [], [range(length) for length in images.shape[:2]]
    for taken, move, length in zip((rows, columns), (dy, dx), images.shape[2:], strict=True):
        before = max(0, -(taken[0] + move))
        widths.append((before, max(0, taken[-1] + move + 1 - length)))
        region.append(range(taken[0] + move + before, taken[-1] + move + before + 1, taken.step))
    padded = pad(images, widths)
    return padded if tuple(map(len, region)) == padded.shape else Slice(tuple(region))(padded)


@exported_whole
def correlation(
    first: Value,
    second: Value,
    patch: int,
    reach: int,
    stride: int,
    move_stride: int,
    padding: int,
    multiply: bool = True,
) -> Value:
    """The mean product, or absolute difference, over each patch: (batch, displacements, height, width).

    Displacements are the multiples of `move_stride` up to `reach` in both directions, rows first.
    """
    check_images("correlation", first)
    if first.shape != second.shape:
        raise ShapeError(f"correlation: the inputs must have one shape, not {first.shape} and {second.shape}")
    if patch % 2 == 0 or min(patch, stride, move_stride) < 1 or min(reach, padding) < 0:
        raise ArgumentError(
            f"correlation: the kernel size {patch} must be odd, the strides {stride} and {move_stride} "
            f"positive, and the displacement {reach} and padding {padding} not negative"
        )
    batch, channels, *size = first.shape
    margin = reach - padding
    rows, columns = (range(margin, length - margin, stride if patch == 1 else 1) for length in size)
    if min(len(rows), len(columns)) < patch:
        raise ShapeError(
            f"correlation: size {tuple(size)} with padding {padding} is too small "
            f"for kernel size {patch} and displacement {reach}"
        )
    moves = range(-(reach // move_stride * move_stride), reach + 1, move_stride)
    anchors = _crop(first, rows, columns)
    if multiply:
        index = _displaced_pixels(tuple(size), rows, columns, moves)
        products = gather_dot(to_rows(second), to_rows(anchors), index)
        costs = reshape(products, (batch, len(moves) ** 2, len(rows), len(columns)))
    else:
        moved = (_crop(second, rows, columns, *move) for move in itertools.product(moves, moves))
        costs = Concat(1)(*[Sum((1,))(absolute(sub(anchors, other))) for other in moved])
    if patch > 1:
        costs = SumPool(Window((patch, patch), (stride, stride), (1, 1), ((0, 0), (0, 0))))(costs)
    return div(costs, patch * patch * channels)
