"""Blocking and calling the integer product."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from ....core.values import Array
from ....kernels.elements import stored_type
from ....kernels.integer.dots import UNROLL, Dot, TileShape
from ....kernels.integer.product import PADDING, integer_product
from ....native.target import Target
from ....native.types import I8, I16, Type
from ....prims.quantized import IntegerConv
from ...buffer import Buffer
from ..program import Program, ceil_div, even_block, round_up
from ..rules import result_spec
from ..tail import Tail
from .operands import Packing, Results, packed_weights, panel_columns, window_table, with_adjacent_channels

# Gathered rows of this size stay in the nearest cache, beside a panel of weights.
_NEAR_BYTES = 12 << 10
LINE_WORDS = 16


def product_cycles(dot: Dot) -> float:
    """Roughly what one vector of sums takes for each level of depth."""
    return 0.33 if dot.unit == 2 else 0.26 if dot.pairs_first else 0.13


def tile_shape(
    target: Target, dot: Dot, weight: Type, rows: int, columns: int, widths: Sequence[int] = ()
) -> TileShape:
    """The one that wastes least on ragged edges. Small tiles load more for each product."""

    def cost(shape: TileShape) -> float:
        covered = round_up(rows, shape.rows) * round_up(columns, shape.vectors * target.lanes)
        return covered * (1 + 0.15 / shape.vectors + 0.5 / shape.rows)

    # The instruction that adds pairs first needs a register for a vector of ones.
    registers = (target.tile_rows + 1) * target.tile_vectors - bool(dot.pairs_first)
    shapes = [
        TileShape(dot, weight, height, vectors)
        for vectors in widths or range(1, target.tile_vectors + 2)
        for height in range(1, target.tile_rows + 1)
        if (height + 1) * vectors <= registers
    ]
    return min(shapes, key=cost)


def prefetch_pace(shape: TileShape, packing: Packing, rows: int) -> int:
    """Bytes to advance in each turn of a tile's loop, so that the next panel comes just in time."""
    return min(ceil_div(packing.panel_bytes * UNROLL, packing.steps * ceil_div(rows, shape.rows)), 64)


def _runs(length: int, taps: Array) -> list[int]:
    """Taps of `length` bytes each, merged where they are adjacent."""
    runs: list[list[int]] = []
    for offset in taps.tolist():
        if runs and (offset == runs[-1][0] == PADDING or offset == sum(runs[-1])):
            runs[-1][1] += length
        else:
            runs.append([offset, length])
    return [len(runs), *[word for run in runs for word in run]]


def multiply(
    program: Program, dot: Dot, prim: IntegerConv, x: Buffer, w: Buffer, tail: Tail | None
) -> Buffer:
    spec, groups, source = result_spec(prim, x, w), prim.groups, stored_type(x.dtype.name)
    x, results = with_adjacent_channels(program, x), Results.of(program, spec.shape, tail)
    rows, columns, depth = spec.size // spec.shape[1], w.shape[0] // groups, math.prod(w.shape[1:])
    # Widening weights ahead saves an instruction, and is worth their doubled size if they stay in cache.
    weight = I16 if dot.unit == 2 and 2 * columns * depth <= program.cache_bytes // 2 and rows > 64 else I8
    shape = tile_shape(program.target, dot, weight, rows, columns)
    span = shape.vectors * program.target.lanes
    width, packing = (
        min(span, columns),
        Packing(weight, dot.unit, round_up(depth, dot.unit * UNROLL) // dot.unit, span),
    )
    places = np.add.outer(np.arange(groups) * columns, panel_columns(columns, width, range(span)))
    panels, pitch = places.shape[1], round_up(packing.steps, LINE_WORDS) | LINE_WORDS
    cycles = groups * rows * panels * shape.vectors * (depth * product_cycles(dot) + 3)
    jobs = ceil_div(program.job_count(cycles), groups)
    if panels * packing.panel_bytes <= program.cache_bytes // 2:
        band, row_jobs = _NEAR_BYTES // (4 * pitch), min(jobs, ceil_div(rows, 2 * shape.rows))
    else:
        # Each band fetches the weights from afar, and each job gathers its rows again: few of both.
        band = max(program.cache_bytes // 2 // (4 * pitch), 1)
        row_jobs = min(jobs, ceil_div(rows, band))
        jobs = min(jobs, round_up(row_jobs * ceil_div(panels, 16), program.threads))
    row_block = even_block(rows, round_up(ceil_div(rows, row_jobs), shape.rows), shape.rows)
    band = even_block(row_block, band, shape.rows)
    program.call(
        integer_product(shape, source, width, results.epilogue),
        {
            "groups": (groups, 1),
            "panels": (panels, ceil_div(panels, ceil_div(jobs, row_jobs))),
            "rows": (rows, row_block),
        },
        cycles,
        {
            "source": x,
            "group_step": w.shape[1] * x.strides[1],
            "windows": window_table(
                program, prim.window, x, spec.shape[2:], functools.partial(_runs, w.shape[1])
            ),
            "zeros": program.constant(np.full(depth, prim.zero_point, x.dtype)),
            "weights": packed_weights(program, w, places, packing, prim.zero_point + dot.shift(source)),
            "columns": columns,
            "steps": packing.steps,
            "panel_bytes": packing.panel_bytes,
            "pace": prefetch_pace(shape, packing, band),
            "pitch": pitch,
            "band": band,
            **results.arguments,
        },
        {"gathered": 4 * band * pitch},
    )
    return results.buffer
