"""When Winograd convolution pays, and its blocking."""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...core.settings import settings
from ...core.values import Shape
from ...kernels import winograd as kernels
from ...prims.window import Window
from ..buffer import Buffer, channels_last
from .ahead import ahead, arranged_ahead, is_constant
from .contraction import block_sizes, makespan
from .loops import copy
from .program import Argument, Machine, Program, ceil_div, even_block, round_up
from .reductions import summed
from .tail import Finish
from .windows import filter_order

# Rough cycles to transform one vector of channels, by tile size.
_IMAGE_COST, _OUTPUT_COST, _FILTER_COST = {2: 30, 4: 90}, {2: 22, 4: 65}, {2: 60, 4: 170}
# Rough cycles per float that comes from the last-level cache, and from main memory.
_FAR_COST, _MEMORY_COST = 0.12, 1.3
_LINE_FLOATS = 16
# With more input channels, fetching pixels is a small part of the work.
_MOST_STREAMED = 128
# Tiles per job where each example has its own filter: enough to pay for transforming that.
_STACKED_TILES = 48


def applies(window: Window, groups: int) -> bool:
    plain = window.stride == window.dilation == (1, 1)
    return settings.winograd and groups == 1 and plain and window.size == (3, 3)


def direct_cycles(machine: Machine, pixels: int, inputs: int, outputs: int) -> float:
    lanes = machine.target.lanes
    return 9 * inputs * round_up(outputs, lanes) * (1.1 * pixels / (2 * lanes) + 0.5) / machine.threads


def _plane(floats: int) -> int:
    """An odd number of cache lines, so that the planes of a tile fall into different sets."""
    return (ceil_div(floats, _LINE_FLOATS) | 1) * _LINE_FLOATS


def _tile_count(shape: Shape, size: int) -> int:
    return shape[0] * ceil_div(shape[2], size) * ceil_div(shape[3], size)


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


@functools.lru_cache(1024)
def plan_forward(
    machine: Machine, inputs: int, shape: Shape, constant: bool, examples: int = 1
) -> Forward | None:
    """The cheapest way to compute `examples` results of `shape`, or None if that is direct convolution."""
    target, outputs, choices = machine.target, shape[1], []
    for size, ready in itertools.product((2, 4), (False, True) if examples == 1 else (False,)):
        count = _tile_count(shape, size)
        most = _tiles_per_job(machine, 4 * (size + 2) ** 2 * inputs * outputs) if ready else 96
        most = most if examples == 1 else _STACKED_TILES
        for tiles, width in itertools.product(
            block_sizes(count, most, target.tile_rows, machine.threads),
            block_sizes(outputs, outputs, target.panel, machine.threads),
        ):
            plan = Forward(0, size, tiles, width, ready)
            choices.append(
                plan._replace(cycles=_forward_cycles(machine, plan, inputs, shape, constant, examples))
            )
    best, pixels = min(choices), shape[0] * shape[2] * shape[3]
    return best if best.cycles < examples * direct_cycles(machine, pixels, inputs, outputs) else None


def _tiles_per_job(machine: Machine, filter_bytes: int) -> int:
    """Enough to pay for fetching the transformed filter, and otherwise as few as can be, to stay in cache."""
    if filter_bytes <= machine.cache_bytes * 5 // 4:
        return machine.target.tile_rows
    return max(machine.target.lanes * 3 // 2, 12) if filter_bytes <= 5 * machine.cache_bytes else 48


def _forward_cycles(
    machine: Machine, plan: Forward, inputs: int, shape: Shape, constant: bool, examples: int
) -> float:
    lanes, size, outputs = machine.target.lanes, plan.size, shape[1]
    count, planes = _tile_count(shape, size), (size + 2) ** 2
    tiles, vectors = min(plan.tiles, count), ceil_div(min(plan.outputs, outputs), lanes)
    floats = planes * inputs * outputs
    each: float = tiles * (ceil_div(inputs, lanes) * _IMAGE_COST[size] + vectors * _OUTPUT_COST[size])
    each += planes * max(round_up(tiles, 2), 4) * (inputs + 6) * vectors / 2
    if not plan.filters_ready:
        each += inputs * vectors * _FILTER_COST[size]
    elif 4 * floats > machine.cache_bytes:
        each += inputs * vectors * planes * lanes * _FAR_COST / 4
    cycles = makespan(machine, examples * ceil_div(count, plan.tiles) * ceil_div(outputs, plan.outputs), each)
    if not plan.filters_ready:
        return cycles
    fetching = floats * _MEMORY_COST / machine.threads
    if constant:  # The fetch from memory mostly overlaps with the arithmetic.
        return max(cycles, fetching) + 0.25 * fetching
    storing = fetching if 4 * floats > 32 * machine.cache_bytes else fetching / 6
    return cycles + storing + inputs * ceil_div(outputs, lanes) * _FILTER_COST[size] / machine.threads


def _raw_filter(w: Buffer, chunk: int) -> dict[str, Argument | Sequence[Argument]]:
    return {"w": w, "w_steps": (*w.strides[2:], w.strides[1], chunk)}


def forward(
    program: Program, plan: Forward, x: Buffer, w: Buffer, y: Buffer, before: Sequence[int], finish: Finish
) -> None:
    """Correlate `x`, after `before` rows and columns of padding, with `w`.

    With a fifth axis in front, `w` has a filter for each of so many equal runs of images.
    """
    examples = w.shape[0] if w.ndim == 5 else 1
    (outputs, inputs), target, planes = w.shape[-4:-2], program.target, (plan.size + 2) ** 2
    ragged = bool(inputs % target.lanes or outputs % target.lanes)
    # With many tiles and a filter that is ready, narrow chunks keep the sums in cache.
    chunk = even_block(plan.outputs, 32 if plan.filters_ready and plan.tiles > 18 else 64, target.panel)
    depth = even_block(inputs, 512 if plan.filters_ready else 64, _LINE_FLOATS)
    padded = _plane(depth) if depth % 128 == 0 else round_up(depth, target.lanes)
    image_plane, filter_plane, sum_plane = (
        _plane(plan.tiles * padded),
        _plane(depth * chunk),
        _plane(plan.tiles * chunk),
    )
    filter_arguments: dict[str, Argument | Sequence[Argument]] = {
        "filter_plane": filter_plane,
        "chunk": chunk,
    }

    def transform(side: Program) -> Buffer:
        blocks = ceil_div(outputs, chunk) * ceil_div(inputs, depth)
        filters = side.empty((blocks, planes, filter_plane), w.dtype)
        extents = {"outputs": (outputs, chunk), "inputs": (inputs, depth)}
        given = w if w.has_dense_axis(0) else copy(side, w, filter_order(4))
        arguments = {**filter_arguments, **_raw_filter(given, chunk), "filters": filters}
        side.call(kernels.winograd_filters(plan.size, ragged), extents, 2 * w.size, arguments)
        return filters

    if w.ndim == 5:
        w = w if w.has_dense_axis(1) else arranged_ahead(program, w, (0, 3, 4, 2, 1))
        filter_arguments |= {
            **_raw_filter(w.view(w.shape[1:], w.strides[1:]), chunk),
            "example_step": w.strides[0],
        }
    elif plan.filters_ready:
        filter_arguments["filters"] = ahead(program, [w], ("winograd", plan.size, chunk, depth), transform)
    elif is_constant(w) and outputs % chunk == 0:
        # In the order in which it is read, the filter streams from memory.
        w = arranged_ahead(program, w.split(0, outputs // chunk), (0, 2, 3, 4, 1))
        filter_arguments |= {"w": w, "w_steps": (*w.strides[3:], w.strides[2], w.strides[0])}
    else:
        given = w if w.has_dense_axis(0) else arranged_ahead(program, w, filter_order(4))
        filter_arguments |= _raw_filter(given, chunk)
    program.call(
        kernels.winograd(plan.size, ragged, plan.filters_ready, finish.epilogue, examples > 1),
        {
            **({"examples": (examples, 1)} if examples > 1 else {}),
            "tiles": (_tile_count(y.shape, plan.size) // examples, plan.tiles),
            "outputs": (outputs, round_up(plan.outputs, chunk)),
        },
        plan.cycles * program.threads,
        {
            **_images(program, x, y, before, plan.size),
            **filter_arguments,
            **{
                "inputs": inputs,
                "padded_inputs": padded,
                "streams": int(inputs <= _MOST_STREAMED),
                "depth": depth,
            },
            **{"image_plane": image_plane, "sum_plane": sum_plane, "operand": finish.operands},
        },
        {
            "images": 4 * planes * image_plane * ceil_div(inputs, depth),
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


@functools.lru_cache(1024)
def plan_filter_grad(machine: Machine, inputs: int, shape: Shape, examples: int = 1) -> FilterGrad | None:
    target, outputs = machine.target, shape[1]
    lanes, choices = target.lanes, []
    rows, width = even_block(inputs, 192, _LINE_FLOATS), even_block(outputs, 64, target.panel)
    used, vectors = min(rows, inputs), ceil_div(min(width, outputs), lanes)
    for size in 2, 4:
        count, planes = _tile_count(shape, size), (size + 2) ** 2
        for tiles in block_sizes(count, count, 1, machine.threads) if examples == 1 else [count]:
            each: float = tiles * (ceil_div(used, lanes) * _IMAGE_COST[size] + vectors * _OUTPUT_COST[size])
            each += (
                planes * (tiles + 6) * round_up(used, 2) * vectors / 2 + used * vectors * _OUTPUT_COST[size]
            )
            pieces = ceil_div(count, tiles)
            jobs = examples * pieces * ceil_div(inputs, rows) * ceil_div(outputs, width)
            summing = (pieces > 1) * pieces * 9 * inputs * outputs * 5 * _FAR_COST
            choices.append(FilterGrad(makespan(machine, jobs, each) + summing, size, tiles, rows, width))
    best, pixels = min(choices), shape[0] * shape[2] * shape[3]
    return best if best.cycles < examples * direct_cycles(machine, pixels, inputs, outputs) else None


def filter_grad(
    program: Program, plan: FilterGrad, x: Buffer, y: Buffer, w: Buffer, before: Sequence[int]
) -> None:
    """Store the gradient in `w`, which is dense in `filter_order`, or has one per block of tiles."""
    (outputs, inputs), lanes, planes = w.shape[-4:-2], program.target.lanes, (plan.size + 2) ** 2
    count = _tile_count(y.shape, plan.size)
    pieces = 1 if w.ndim == 5 else ceil_div(count, plan.tiles)
    partials = program.empty((pieces, w.size), w.dtype).view((pieces, *w.shape), (w.size, *w.strides))
    depth = even_block(plan.tiles, 64 if plan.inputs > 64 else 32)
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
