"""Choosing, preparing and calling the integer Winograd convolution, for constant filters."""

from typing import NamedTuple

import numpy as np

from ....core import dtypes
from ....core.values import Array, Shape
from ....kernels.elements import stored_type
from ....kernels.integer.dots import UNROLL, Dot, TileShape
from ....kernels.integer.winograd import VARIANTS, integer_winograd
from ....native.types import I16
from ....prims.quantized import IntegerConv
from ....prims.window import Window
from ...buffer import Buffer
from ..program import Program, ceil_div, even_block, round_up
from ..rules import result_spec
from ..tail import Tail
from .operands import Packing, Results, numbers_in, panel_columns, window_table, with_adjacent_channels
from .product import LINE_WORDS, prefetch_pace, product_cycles, tile_shape

# What a core can stream from beyond its own caches, in bytes per cycle.
_BANDWIDTH = 4
_LEAD_BYTES = 4096


class Plan(NamedTuple):
    cycles: float
    side: int
    shape: TileShape
    # The most tiles that a job transforms at once.
    band: int


def _largest_sum(prim: IntegerConv, dtype: dtypes.DType, filters: Array) -> float:
    below, above = prim.zero_point - dtypes.lowest(dtype), dtypes.highest(dtype) - prim.zero_point
    positive = np.maximum(filters, 0).sum((1, 2, 3), np.int64)
    negative = positive - filters.sum((1, 2, 3), np.int64)
    return float(np.maximum(above * positive + below * negative, below * positive + above * negative).max())


def _estimate(program: Program, dot: Dot, side: int, depth: int, out: Shape) -> Plan:
    images, columns, height, width = out
    tiles, positions, lanes = (
        images * ceil_div(height, side) * ceil_div(width, side),
        (side + 2) ** 2,
        program.target.lanes,
    )
    shape = tile_shape(program.target, dot, I16, tiles, columns, (program.target.tile_vectors,))
    weight_bytes = 2 * positions * depth * columns
    is_cached = weight_bytes <= program.cache_bytes * 3 // 4
    band = max(program.cache_bytes // (8 if is_cached else 2) // (2 * positions * depth), shape.rows)
    band = round_up(band, shape.rows)
    vectors = (
        round_up(tiles, shape.rows) * positions * ceil_div(columns, shape.vectors * lanes) * shape.vectors
    )
    multiplying = vectors * (depth * product_cycles(dot) + 4) + tiles * positions * depth / lanes * 2
    streaming = 0 if is_cached else weight_bytes * ceil_div(tiles, band) / _BANDWIDTH
    return Plan(max(multiplying, streaming) + 0.3 * min(multiplying, streaming), side, shape, band)


def plan_for(
    program: Program, dot: Dot, prim: IntegerConv, x: Buffer, w: Buffer, rival: float
) -> Plan | None:
    """The quickest variant that is exact for these filters, if one clearly beats `rival` cycles."""
    window, target = prim.window, program.target
    if (window.size, window.stride, window.dilation, prim.groups) != ((3, 3), (1, 1), (1, 1), 1):
        return None
    if w.shape[1] < 2 * target.lanes or w.shape[0] < target.panel or (filters := numbers_in(w)) is None:
        return None
    largest, out = _largest_sum(prim, x.dtype, filters), result_spec(prim, x, w).shape
    sides = [side for side, variant in VARIANTS.items() if largest < variant.limit]
    plans = [_estimate(program, dot, side, w.shape[1], out) for side in sides]
    return min(
        (plan for plan in plans if plan.cycles < 0.9 * rival), key=lambda plan: plan.cycles, default=None
    )


def _transformed(filters: Array, side: int, packing: Packing) -> Array:
    """For each panel and position, a matrix as `TileShape` has it, which starts from zeros."""
    matrix = np.array(VARIANTS[side].filter_map, np.float32)
    columns = panel_columns(len(filters), packing.span, range(packing.span))
    shape = len(columns), (side + 2) ** 2, 1 + packing.steps, packing.span, 2
    memory = np.zeros(np.prod(shape) + 32, np.int16)
    packed = memory[-memory.ctypes.data % 64 // 2 :][: np.prod(shape)].reshape(shape)
    both_axes, depth = np.kron(matrix, matrix), filters.shape[1]
    padded = np.zeros((packing.span, 2 * packing.steps, 9), np.float32)
    for panel, chosen in zip(packed, columns, strict=True):
        padded[:, :depth] = filters[chosen].reshape(-1, depth, 9)
        pairs = padded.reshape(packing.span, packing.steps, 2, 9).swapaxes(0, 1).reshape(-1, 9)
        panel[:, 1:] = (both_axes @ pairs.T).reshape(-1, packing.steps, packing.span, 2)
    return packed.ravel()


def _targets(side: int, out: Buffer) -> Array:
    images, _, height, width = out.shape
    image, top, left = np.meshgrid(
        np.arange(images), np.arange(0, height, side), np.arange(0, width, side), indexing="ij"
    )
    corners = image * out.strides[0] + top * out.strides[2] + left * out.strides[3]
    return np.stack([corners, np.minimum(height - top, side), np.minimum(width - left, side)], -1).ravel()


def convolve(
    program: Program, plan: Plan, prim: IntegerConv, x: Buffer, w: Buffer, tail: Tail | None
) -> Buffer:
    (cycles, side, shape, band), filters = plan, numbers_in(w)
    assert filters is not None
    x, results = with_adjacent_channels(program, x), Results.of(program, result_spec(prim, x, w).shape, tail)
    out, positions, span = results.buffer, (side + 2) ** 2, shape.vectors * program.target.lanes
    counts = tuple(ceil_div(length, side) for length in out.shape[2:])
    window = Window((side + 2,) * 2, (side,) * 2, (1, 1), prim.window.padding)
    packing = Packing(I16, 2, round_up(w.shape[1], 2 * UNROLL) // 2, span)
    tiles, panels, pitch = (
        out.shape[0] * counts[0] * counts[1],
        ceil_div(w.shape[0], span),
        round_up(packing.steps, LINE_WORDS) | LINE_WORDS,
    )
    band = even_block(tiles, band, shape.rows)
    bands = ceil_div(tiles, band)
    # Cutting the columns repeats the transform of the inputs, so do it only to even out the threads.
    cuts = 1 if bands >= 4 * program.threads or not bands % program.threads else program.threads
    plane, product_plane = band * pitch | LINE_WORDS, round_up(band * span, LINE_WORDS) | LINE_WORDS
    program.call(
        integer_winograd(side, shape, stored_type(x.dtype.name), results.epilogue),
        {"panels": (panels, ceil_div(panels, cuts)), "tiles": (tiles, band)},
        cycles,
        {
            "source": x,
            "depth": w.shape[1],
            "windows": window_table(program, window, x, counts, np.ndarray.tolist),
            "zeros": program.constant(np.full(w.shape[1], prim.zero_point, x.dtype)),
            "zero_point": prim.zero_point,
            "weights": program.constant(_transformed(filters, side, packing)),
            "targets": program.table(_targets(side, out)),
            "row_step": out.strides[2],
            "steps": packing.steps,
            "matrix_bytes": packing.panel_bytes,
            "lead": max(packing.panel_bytes, _LEAD_BYTES),
            "pace": prefetch_pace(shape, packing, band),
            "pitch": pitch,
            "band": band,
            "plane": plane,
            "product_plane": product_plane,
            **results.arguments,
        },
        {"inputs": 4 * positions * plane, "products": 4 * positions * product_plane},
    )
    return out
