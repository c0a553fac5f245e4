"""Windows over row-major images: for those that lie so, or that have too few channels to fill a vector."""

import math
from collections.abc import Sequence

from ...core.values import Shape
from ...kernels.planes import Combine, Patch, planes
from ...native.target import Target
from ...prims.window import Window
from ..buffer import Buffer
from .loops import copy
from .program import Argument, Program, ceil_div, even_block, round_up
from .tail import NO_FINISH, Finish

# A taller window would unroll into too much code. A wider one, or more inputs, would leave the cache.
_TALLEST, _WIDEST, _MOST_INPUTS = 33, 1024, 256
# The floats of a plane that a job stages at once, so that they stay in the nearest cache.
_STAGED = 6144
# Costs in taps: to read or write a vector, to do so through Winograd's transforms, and to change its layout.
_MOVE_TAPS, _WINOGRAD_TAPS, _TRANSPOSE_TAPS = 3, 14, 32


def _patch(target: Target, window: Window, shape: Shape) -> Patch:
    window_rows = math.prod(window.size[:-1])
    if window_rows == 1 and shape[-1] > 2 * target.lanes:
        return Patch(1, 4, 1)
    # The registers hold as many rows of pixels as of results.
    return Patch(8 if target.tile_vectors > 2 else 6, 1, window_rows)


def is_preferred(target: Target, window: Window, groups: int, x: Buffer, shape: Shape) -> bool:
    """Whether a result of `shape` is best computed here, and so stored row-major."""
    if not (
        x.ndim == window.rank + 2 in (3, 4)
        and {*window.stride, *window.dilation[:-1]} == {1}
        and math.prod(window.size[:-1]) <= _TALLEST
        and (window.size[-1] - 1) * window.dilation[-1] <= _WIDEST
        and 0 < x.shape[1] <= groups * _MOST_INPUTS
        and 0 not in shape
    ):
        return False
    lanes, sources, targets, is_row_major = target.lanes, x.shape[1], shape[1], x.has_dense_axis(-1)
    has_long_planes = is_row_major and groups == sources == targets and shape[-1] >= 2 * lanes
    if 2 * targets > lanes and not has_long_planes:
        return False
    patch, height = _patch(target, window, shape), math.prod(shape[2:-1])
    taps = math.prod(window.size) * sources // groups
    # A source in another layout is transposed, and the result most likely back again.
    cost = targets * taps + (sources + targets) * (_MOVE_TAPS + _TRANSPOSE_TAPS * (not is_row_major))
    other_cost = _cost_along_channels(lanes, window, groups, sources, targets)
    other_cost += round_up(sources, lanes) * _TRANSPOSE_TAPS * is_row_major
    covered = round_up(height, patch.rows) * round_up(shape[-1], patch.vectors * lanes)
    return cost * covered < other_cost * height * shape[-1]


def _cost_along_channels(lanes: int, window: Window, groups: int, sources: int, targets: int) -> float:
    """In taps for each pixel, counting the lanes that stay idle."""
    taps, move = math.prod(window.size) * sources / groups, _MOVE_TAPS
    if groups == 1 and sources > 1 and window.size == (3, 3):
        taps, move = taps / 4, _WINOGRAD_TAPS
    used = round_up(targets, lanes) if sources == targets else groups * round_up(targets // groups, lanes)
    return used * (taps + move) + round_up(sources, lanes) * move


def _as_image(x: Buffer) -> Buffer:
    """A sequence is an image of one row."""
    return x if x.ndim == 4 else x.view((*x.shape[:2], 1, x.shape[2]), (*x.strides[:2], 0, x.strides[2]))


def convolve(
    program: Program,
    window: Window,
    groups: int,
    x: Buffer,
    w: Buffer,
    out: Buffer,
    transposed: bool,
    finish: Finish,
) -> None:
    w = _as_image(w).split(0, groups).permuted((0, 2, 1, 4, 3) if transposed else (0, 1, 2, 4, 3))
    if transposed:
        w = w.flipped(2)
    _sweep(program, "dot", window, groups, x, out, transposed, finish, filter=w, filter_steps=w.strides)


def pool(
    program: Program, combine: Combine, window: Window, x: Buffer, out: Buffer, transposed: bool
) -> None:
    _sweep(program, combine, window, x.shape[1], x, out, transposed, NO_FINISH)


def _sweep(
    program: Program,
    combine: Combine,
    window: Window,
    groups: int,
    x: Buffer,
    out: Buffer,
    transposed: bool,
    finish: Finish,
    **operands: Argument | Sequence[Argument],
) -> None:
    """Fill the row-major `out`. If `transposed`, it has the size of the windows' input."""
    patch, lanes = _patch(program.target, window, out.shape), program.target.lanes
    x, out = _as_image(x if x.has_dense_axis(-1) else copy(program, x, range(x.ndim))), _as_image(out)
    down, across = patch.window_rows - 1, (window.size[-1] - 1) * window.dilation[-1]
    top, left = [0, *[-before for before, _ in window.padding]][-2:]
    if transposed:
        top, left = -top - down, -left - across
    inputs, stacks, (height, width) = x.shape[1] // groups, x.shape[0] * groups, out.shape[2:]
    staged = min(_STAGED, program.cache_bytes // 8 // inputs)
    columns = even_block(width, staged // min(3 * patch.rows, height + down), patch.vectors * lanes)
    pitch = round_up(columns + across, lanes)
    rows = even_block(height, max(staged // pitch - down, 2 * down), patch.rows)
    cycles = (out.size * inputs * math.prod(window.size) / 2 + (x.size + out.size) * _MOVE_TAPS) / lanes
    jobs = ceil_div(program.job_count(cycles), ceil_div(height, rows) * ceil_div(width, columns))
    program.call(
        planes(combine, patch, finish.epilogue),
        {"stacks": (stacks, ceil_div(stacks, jobs)), "rows": (height, rows), "columns": (width, columns)},
        cycles,
        {
            **{"source": x, "source_steps": x.strides[:3], "top": top, "left": left},
            **{"source_height": x.shape[2], "source_width": x.shape[3]},
            **{"groups": groups, "inputs": inputs, "outputs": out.shape[1] // groups},
            **{"window_columns": window.size[-1], "dilation": window.dilation[-1]},
            **{"pitch": pitch, "staged_plane": pitch * (rows + down)},
            **{"target": out, "operand": finish.operands},
            **operands,
        },
        {"staged": 4 * inputs * pitch * (rows + down)},
    )
