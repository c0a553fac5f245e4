"""Depthwise convolution and max pooling of bytes."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from ....core import dtypes
from ....kernels.elements import stored_type
from ....kernels.integer.dots import Dot
from ....kernels.integer.window import MOST_UNROLLED_TAPS, byte_max_pool, depthwise, paired_order
from ....native.kernel import Recipe
from ....native.types import I16
from ....prims.quantized import BYTES, IntegerConv
from ....prims.window import MaxPool, Window
from ...buffer import Buffer, channels_last
from ..program import Argument, Program, UnsupportedError, ceil_div
from ..rules import lowers, result_spec
from ..tail import Tail
from .operands import Packing, Results, packed_weights, panel_columns, window_table, with_adjacent_channels


def _unrolled(window: Window) -> int | None:
    return taps if (taps := math.prod(window.size)) <= MOST_UNROLLED_TAPS else None


def _slide(
    program: Program,
    recipe: Recipe,
    window: Window,
    images: tuple[Buffer, Buffer],
    padding: float,
    arguments: Mapping[str, Argument | Sequence[Argument]],
) -> None:
    x, out = with_adjacent_channels(program, images[0]), images[1]
    pixels, taps = out.size // out.shape[1], math.prod(window.size)
    cycles = out.size * (0.4 + 0.07 * taps)
    common: dict[str, Argument] = {
        "source": x,
        "windows": window_table(program, window, x, out.shape[2:], np.ndarray.tolist),
        "zeros": program.constant(np.full(x.shape[1], padding, x.dtype)),
        "taps": taps,
    }
    blocks = {"pixels": (pixels, ceil_div(pixels, program.job_count(cycles)))}
    program.call(recipe, blocks, cycles, {**common, **arguments})


def convolve_depthwise(
    program: Program, dot: Dot, prim: IntegerConv, x: Buffer, w: Buffer, tail: Tail | None
) -> Buffer:
    results, lanes = Results.of(program, result_spec(prim, x, w).shape, tail), program.target.lanes
    width, packing = (
        min(2 * lanes, x.shape[1]),
        Packing(I16, 2, ceil_div(math.prod(w.shape[2:]), 2), 2 * lanes),
    )
    places = panel_columns(x.shape[1], width, paired_order(lanes))
    arguments = {
        "weights": packed_weights(program, w, places, packing, prim.zero_point),
        "panels": len(places),
        "panel_bytes": packing.panel_bytes,
        **results.arguments,
    }
    recipe = depthwise(dot, stored_type(x.dtype.name), _unrolled(prim.window), width, results.epilogue)
    _slide(program, recipe, prim.window, (x, results.buffer), prim.zero_point, arguments)
    return results.buffer


@lowers(MaxPool, only=BYTES)
def _max_pool(program: Program, prim: MaxPool, x: Buffer) -> Buffer:
    if x.ndim != prim.window.rank + 2 or not x.size:
        raise UnsupportedError
    out = program.empty(*result_spec(prim, x), channels_last(x.ndim))
    width = min(4 * program.target.lanes, 1 << x.shape[1].bit_length() - 1)
    recipe = byte_max_pool(stored_type(x.dtype.name), _unrolled(prim.window), width)
    _slide(
        program,
        recipe,
        prim.window,
        (x, out),
        dtypes.lowest(x.dtype),
        {"target": out, "channels": x.shape[1]},
    )
    return out
