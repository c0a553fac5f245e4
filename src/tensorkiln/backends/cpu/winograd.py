"""When Winograd convolution pays, and its blocking."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...core.settings import settings
from ...kernels import winograd as kernels
from ...prims.window import Window
from .ahead import ahead, arranged_ahead, is_constant
from .buffer import Buffer, channels_last
from .contraction import block_sizes, makespan
from .loops import copy
from .program import Argument, Program, ceil_div, even_block, round_up
from .reductions import summed
from .tail import Finish
from .windows import filter_order

# Rough cycles to transform one vector of channels, by tile size.
_IMAGE_COST, _OUTPUT_COST, _FILTER_COST = {2: 30, 4: 90}, {2: 22, 4: 65}, {2: 30, 4: 70}
# Rough cycles per float that goes to or comes from beyond the second-level cache.
_FAR_COST = 0.3
_LINE_FLOATS = 16
TUNE: dict[str, int] = {}


def applies(window: Window, groups: int) -> bool:
    plain = window.stride == window.dilation == (1, 1)
    return settings.winograd and groups == 1 and plain and window.size == (3, 3)


def direct_cycles(program: Program, pixels: int, inputs: int, outputs: int) -> float:
    lanes = program.target.lanes
    return 9 * inputs * round_up(outputs, lanes) * (1.1 * pixels / (2 * lanes) + 0.5) / program.threads


def _plane(floats: int) -> int:
    """An odd number of cache lines, so that the planes of a tile fall into different sets."""
    return (ceil_div(floats, _LINE_FLOATS) | 1) * _LINE_FLOATS


def _tile_count(y: Buffer, size: int) -> int:
    return y.shape[0] * ceil_div(y.shape[2], size) * ceil_div(y.shape[3], size)


def _images(
    program: Program, x: Buffer, y: Buffer, before: Sequence[int], size: int
) -> dict[str, Argument | Sequence[Argument]]:
    x, y = (image if image.has_dense_axis(1) else copy(program, image, channels_last(4)) for image in (x, y))
    return {
        "x": x,
        "y": y,
        "x_geometry": (x.strides[0], *x.strides[2:], *x.shape[2:], -before[0], -before[1]),
        "y_geometry": (y.strides[0], *y.strides[2:], *y.shape[2:], 0, 0),
        "tiles_down": ceil_div(y.shape[2], size),
        "tiles_across": ceil_div(y.shape[3], size),
        "zeros": program.constant(np.zeros(max(x.shape[1], y.shape[1]) + program.target.lanes, np.float32)),
    }


class Forward(NamedTuple):
    cycles: float
    size: int
    tiles: int
    outputs: int
    filters_ready: bool


def plan_forward(program: Program, inputs: int, y: Buffer, w: Buffer) -> Forward | None:
    """The cheapest way to compute `y`, or None if that is direct convolution."""
    target, outputs = program.target, y.shape[1]
    lanes, choices = target.lanes, []
    for size in 2, 4:
        count, planes = _tile_count(y, size), (size + 2) ** 2
        vectors_in = ceil_div(inputs, lanes)
        for ready in False, True:
            # Enough tiles to pay for fetching the filter, and otherwise as few as stay in cache.
            fitting = program.cache_bytes // 2 // (4 * planes * (inputs + min(outputs, 64)))
            most = TUNE.get(
                "tiles",
                max(fitting, 48 if planes * inputs * outputs * 8 > program.cache_bytes else 12)
                if ready
                else 96,
            )
            for tiles in block_sizes(count, most, target.tile_rows, program.threads):
                for width in block_sizes(outputs, outputs, target.panel, program.threads):
                    used, vectors_out = min(tiles, count), ceil_div(min(width, outputs), lanes)
                    each = used * (vectors_in * _IMAGE_COST[size] + vectors_out * _OUTPUT_COST[size])
                    each += planes * max(round_up(used, 2), 4) * (inputs + 6) * vectors_out / 2
                    fetching = (
                        planes * lanes * _FAR_COST if ready else _FILTER_COST[size] + 9 * lanes * _FAR_COST
                    )
                    each += inputs * vectors_out * fetching
                    cycles = makespan(program, ceil_div(count, tiles) * ceil_div(outputs, width), each)
                    preparing = (
                        inputs
                        * ceil_div(outputs, lanes)
                        * (_FILTER_COST[size] + 2 * planes * lanes * _FAR_COST)
                    )
                    choices.append(
                        Forward(cycles + (ready and not is_constant(w)) * preparing / program.threads, size, tiles, width, ready)
                    )
    best = min(
        c
        for c in choices
        if c.size == TUNE.get("size", c.size) and c.filters_ready == TUNE.get("ready", c.filters_ready)
    )
    return best if TUNE or best.cycles < direct_cycles(program, y.size // outputs, inputs, outputs) else None


def forward(
    program: Program, plan: Forward, x: Buffer, w: Buffer, y: Buffer, before: Sequence[int], finish: Finish
) -> None:
    """Correlate `x`, after `before` rows and columns of padding, with `w`."""
    (outputs, inputs), target, planes = w.shape[:2], program.target, (plan.size + 2) ** 2
    if not w.has_dense_axis(0):
        w = arranged_ahead(program, w, filter_order(4))
    ragged, padded = (
        bool(inputs % target.lanes or outputs % target.lanes),
        _plane(inputs) if inputs % 128 == 0 else round_up(inputs, target.lanes),
    )
    if plan.filters_ready:
        chunk, depth = (
            even_block(plan.outputs, TUNE.get("chunk", 64), target.panel),
            even_block(inputs, TUNE.get("depth", 512)),
        )
    else:
        # The sums and the transformed part of the filter share the cache.
        chunk = even_block(
            plan.outputs,
            TUNE.get("chunk", max(program.cache_bytes // 2 // (4 * planes * plan.tiles), 32)),
            target.panel,
        )
        depth = even_block(
            inputs, TUNE.get("depth", max(program.cache_bytes // 3 // (4 * planes * chunk), 16))
        )
    image_plane, filter_plane, sum_plane = (
        _plane(plan.tiles * padded),
        _plane(depth * chunk),
        _plane(plan.tiles * chunk),
    )
    steps = (*w.strides[2:], w.strides[1], chunk)
    if is_constant(w) and not plan.filters_ready and outputs % chunk == 0:
        # In the order in which it is read, the filter streams from memory.
        w = arranged_ahead(program, w.split(0, outputs // chunk), (0, 2, 3, 4, 1))
        steps = (*w.strides[3:], w.strides[2], w.strides[0])
    filter_arguments: dict[str, Argument | Sequence[Argument]] = {
        "w": w,
        "w_steps": steps,
        "filter_plane": filter_plane,
        "chunk": chunk,
    }

    def transform(side: Program) -> Buffer:
        filters = side.empty((ceil_div(outputs, chunk) * ceil_div(inputs, depth), planes, filter_plane), w.dtype)
        extents = {"outputs": (outputs, chunk), "inputs": (inputs, depth)}
        recipe = kernels.winograd_filters(plan.size, ragged)
        side.call(recipe, extents, 2 * w.size, {**filter_arguments, "filters": filters})
        return filters

    if plan.filters_ready:
        filters = ahead(program, [w], ("winograd", plan.size, chunk, depth), transform)
        filter_arguments = {"filters": filters, "filter_plane": filter_plane, "chunk": chunk}
    program.call(
        kernels.winograd(plan.size, ragged, plan.filters_ready, finish.epilogue),
        {"tiles": (_tile_count(y, plan.size), plan.tiles), "outputs": (outputs, round_up(plan.outputs, chunk))},
        plan.cycles * program.threads,
        {
            **_images(program, x, y, before, plan.size),
            **filter_arguments,
            **{"inputs": inputs, "padded_inputs": padded, "depth": depth},
            **{"image_plane": image_plane, "sum_plane": sum_plane, "operand": finish.operands},
        },
        {
            "images": 4 * planes * image_plane,
            "sums": 4 * planes * sum_plane,
            "filters": 4 * planes * filter_plane * (not plan.filters_ready),
            "spare": 4 * chunk,
        },
    )


class FilterGrad(NamedTuple):
    cycles: float
    size: int
    tiles: int
    inputs: int
    outputs: int


def plan_filter_grad(program: Program, inputs: int, y: Buffer) -> FilterGrad | None:
    target, outputs = program.target, y.shape[1]
    lanes, choices = target.lanes, []
    rows, width = (
        even_block(inputs, TUNE.get("rows", 96), _LINE_FLOATS),
        even_block(outputs, TUNE.get("width", 64), target.panel),
    )
    used, vectors = min(rows, inputs), ceil_div(min(width, outputs), lanes)
    for size in 2, 4:
        count, planes = _tile_count(y, size), (size + 2) ** 2
        for tiles in block_sizes(count, count, 1, program.threads):
            each = tiles * (ceil_div(used, lanes) * _IMAGE_COST[size] + vectors * _OUTPUT_COST[size])
            each += (
                planes * (tiles + 6) * round_up(used, 2) * vectors / 2 + used * vectors * _FILTER_COST[size]
            )
            pieces = ceil_div(count, tiles)
            jobs = pieces * ceil_div(inputs, rows) * ceil_div(outputs, width)
            summing = (pieces > 1) * pieces * 9 * inputs * outputs * 2 * _FAR_COST
            choices.append(FilterGrad(makespan(program, jobs, each) + summing, size, tiles, rows, width))
    best = min(c for c in choices if c.size == TUNE.get("size", c.size))
    return best if TUNE or best.cycles < direct_cycles(program, y.size // outputs, inputs, outputs) else None


def filter_grad(
    program: Program, plan: FilterGrad, x: Buffer, y: Buffer, w: Buffer, before: Sequence[int]
) -> None:
    """Store the gradient in `w`, which is dense in `filter_order`."""
    (outputs, inputs), lanes, planes = w.shape[:2], program.target.lanes, (plan.size + 2) ** 2
    count = _tile_count(y, plan.size)
    pieces = ceil_div(count, plan.tiles)
    partials = program.empty((pieces, w.size), w.dtype).view((pieces, *w.shape), (w.size, *w.strides))
    depth = even_block(plan.tiles, TUNE.get("depth", 64 if plan.inputs > 32 else 32))
    image_row = _plane(plan.inputs)
    sizes = {
        "images": _plane(depth * image_row),
        "grads": _plane(depth * plan.outputs),
        "sums": _plane(plan.inputs * plan.outputs),
    }
    program.call(
        kernels.winograd_filter_grad(plan.size, bool(inputs % lanes or outputs % lanes)),
        {"tiles": (count, plan.tiles), "inputs": (inputs, plan.inputs), "outputs": (outputs, plan.outputs)},
        plan.cycles * program.threads,
        {
            **_images(program, x, y, before, plan.size),
            **{"image_plane": sizes["images"], "grad_plane": sizes["grads"], "sum_plane": sizes["sums"]},
            **{"w": partials if pieces > 1 else w, "depth": depth, "image_row": image_row},
        },
        {name: 4 * planes * floats for name, floats in sizes.items()},
    )
    if pieces > 1:
        summed(program, partials, w)
