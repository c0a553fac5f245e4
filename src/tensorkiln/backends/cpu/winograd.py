"""When Winograd convolution pays, and its blocking."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...core.settings import settings
from ...core.values import Shape
from ...kernels import winograd as kernels
from ...kernels.toom_cook import Tiling
from ...native.target import LINE_FLOATS
from ...prims.window import Window
from ..buffer import Buffer, channels_last
from .ahead import ahead, arranged_ahead, is_constant
from .contraction import block_sizes, makespan
from .loops import copy
from .program import Argument, Machine, Program, ceil_div, even_block, round_up
from .reductions import summed
from .tail import Finish
from .windows import filter_order


class _Costs(NamedTuple):
    """Rough cycles to transform one vector of channels."""

    image: int
    output: int
    filter: int


_COSTS = {
    Tiling(3, 2): _Costs(30, 28, 45),
    Tiling(5, 2): _Costs(90, 85, 130),
    Tiling(2, 3): _Costs(30, 22, 60),
    Tiling(4, 3): _Costs(90, 65, 170),
    Tiling(3, 4): _Costs(90, 55, 200),
    Tiling(2, 5): _Costs(90, 45, 230),
}
# With more input channels, fetching pixels is a small part of the work.
_MOST_STREAMED = 128
# Tiles per job where each example has its own filter: enough to pay for transforming that.
_STACKED_TILES = 48


class _Traffic(NamedTuple):
    # Rough cycles per float that comes from the last-level cache, and from main memory.
    far: float
    memory: float
    # Factors for a filter that a job transforms into the second-level cache: any, and a quick one.
    filter: float
    quick_filter: float


def _traffic(machine: Machine) -> _Traffic:
    return (
        _Traffic(0.3, 1.0, 1.5, 1.5) if machine.target.outruns_its_caches else _Traffic(0.12, 1.3, 1.0, 0.5)
    )


def _tilings(taps: int) -> list[Tiling]:
    return [tiling for tiling in _COSTS if tiling.taps == taps]


def applies(window: Window, groups: int) -> bool:
    plain = window.stride == window.dilation == (1, 1) and window.size[0] == window.size[-1]
    return settings.winograd and groups == 1 and plain and bool(_tilings(window.size[0]))


def direct_cycles(machine: Machine, taps: int, inputs: int, shape: Shape) -> float:
    lanes, pixels = machine.target.lanes, shape[0] * shape[2] * shape[3]
    return taps**2 * inputs * round_up(shape[1], lanes) * (1.1 * pixels / (2 * lanes) + 0.5) / machine.threads


def _plane(floats: int) -> int:
    """An odd number of cache lines, so that the planes of a tile fall into different sets."""
    return (ceil_div(floats, LINE_FLOATS) | 1) * LINE_FLOATS


def _tile_count(shape: Shape, size: int) -> int:
    return shape[0] * ceil_div(shape[2], size) * ceil_div(shape[3], size)


def _images(
    program: Program, x: Buffer, y: Buffer, window: Window, size: int
) -> dict[str, Argument | Sequence[Argument]]:
    x, y = (image if image.has_dense_axis(1) else copy(program, image, channels_last(4)) for image in (x, y))
    return {
        "x": x,
        "y": y,
        "x_geometry": (
            x.strides[0],
            *x.strides[2:],
            *x.shape[2:],
            *[-before for before, _ in window.padding],
        ),
        "y_geometry": (y.strides[0], *y.strides[2:], *y.shape[2:], 0, 0),
        "tiles_down": ceil_div(y.shape[2], size),
        "tiles_across": ceil_div(y.shape[3], size),
        "zeros": program.constant(np.zeros(max(x.shape[1], y.shape[1]) + program.target.lanes, np.float32)),
    }


class Forward(NamedTuple):
    cycles: float
    tiling: Tiling
    tiles: int
    outputs: int
    filters_ready: bool


@functools.lru_cache(1024)
def plan_forward(
    machine: Machine, taps: int, inputs: int, shape: Shape, constant: bool, examples: int = 1
) -> Forward | None:
    """The cheapest way to compute `examples` results of `shape`, or None if that is direct convolution."""
    target, outputs, choices = machine.target, shape[1], []
    for tiling, ready in itertools.product(_tilings(taps), (False, True) if examples == 1 else (False,)):
        count = _tile_count(shape, tiling.size)
        most = _tiles_per_job(machine, 4 * tiling.planes * inputs * outputs) if ready else 96
        most = most if examples == 1 else _STACKED_TILES
        for tiles, width in itertools.product(
            block_sizes(count, most, target.tile_rows, machine.threads),
            block_sizes(outputs, outputs, target.panel, machine.threads),
        ):
            plan = Forward(0, tiling, tiles, width, ready)
            choices.append(
                plan._replace(cycles=_forward_cycles(machine, plan, inputs, shape, constant, examples))
            )
    best = min(choices)
    return best if best.cycles < examples * direct_cycles(machine, taps, inputs, shape) else None


def _tiles_per_job(machine: Machine, filter_bytes: int) -> int:
    """Enough to pay for fetching the transformed filter, and otherwise as few as can be, to stay in cache."""
    if filter_bytes <= machine.cache_bytes * 5 // 4:
        return machine.target.tile_rows
    return max(machine.target.lanes * 3 // 2, 12) if filter_bytes <= 5 * machine.cache_bytes else 48


def _forward_cycles(
    machine: Machine, plan: Forward, inputs: int, shape: Shape, constant: bool, examples: int
) -> float:
    lanes, costs, outputs = machine.target.lanes, _COSTS[plan.tiling], shape[1]
    count, planes = _tile_count(shape, plan.tiling.size), plan.tiling.planes
    tiles, vectors = min(plan.tiles, count), ceil_div(min(plan.outputs, outputs), lanes)
    floats, traffic = planes * inputs * outputs, _traffic(machine)
    each: float = tiles * (ceil_div(inputs, lanes) * costs.image + vectors * costs.output)
    each += planes * max(round_up(tiles, 2), 4) * (inputs + 6) * vectors / 2
    if not plan.filters_ready:
        # A constant filter streams in order, and with 32 registers its larger transforms hardly spill.
        is_quick = constant and machine.target.tile_vectors > 2 and plan.tiling.span > 4
        each += inputs * vectors * costs.filter * (traffic.quick_filter if is_quick else traffic.filter)
    elif 4 * floats > machine.cache_bytes:
        each += inputs * vectors * planes * lanes * traffic.far / 4
    cycles = makespan(machine, examples * ceil_div(count, plan.tiles) * ceil_div(outputs, plan.outputs), each)
    if not plan.filters_ready:
        return cycles
    fetching = floats * traffic.memory / machine.threads
    if constant:  # The fetch from memory mostly overlaps with the arithmetic.
        return max(cycles, fetching) + 0.25 * fetching
    storing = fetching if 4 * floats > 32 * machine.cache_bytes else fetching / 6
    return cycles + storing + inputs * ceil_div(outputs, lanes) * costs.filter / machine.threads


def _raw_filter(w: Buffer, chunk: int) -> dict[str, Argument | Sequence[Argument]]:
    return {"w": w, "w_steps": (*w.strides[2:], w.strides[1], chunk)}


def forward(
    program: Program, plan: Forward, window: Window, x: Buffer, w: Buffer, y: Buffer, finish: Finish
) -> None:
    """Correlate `x` with `w`. Zeros follow `x` as far as `y` needs them.

    With a fifth axis in front, `w` has a filter for each of so many equal runs of images.
    """
    examples = w.shape[0] if w.ndim == 5 else 1
    (outputs, inputs), target, planes = w.shape[-4:-2], program.target, plan.tiling.planes
    ragged = bool(inputs % target.lanes or outputs % target.lanes)
    # With many tiles and a filter that is ready, narrow chunks keep the sums in cache.
    chunk = even_block(plan.outputs, 32 if plan.filters_ready and plan.tiles > 18 else 64, target.panel)
    depth = even_block(inputs, 512 if plan.filters_ready else 64, LINE_FLOATS)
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
        side.call(kernels.winograd_filters(plan.tiling, ragged), extents, 2 * w.size, arguments)
        return filters

    if w.ndim == 5:
        w = w if w.has_dense_axis(1) else arranged_ahead(program, w, (0, 3, 4, 2, 1))
        filter_arguments |= {
            **_raw_filter(w.view(w.shape[1:], w.strides[1:]), chunk),
            "example_step": w.strides[0],
        }
    elif plan.filters_ready:
        filter_arguments["filters"] = ahead(program, [w], ("winograd", plan.tiling, chunk, depth), transform)
    elif is_constant(w) and outputs % chunk == 0:
        # In the order in which it is read, the filter streams from memory.
        w = arranged_ahead(program, w.split(0, outputs // chunk), (0, 2, 3, 4, 1))
        filter_arguments |= {"w": w, "w_steps": (*w.strides[3:], w.strides[2], w.strides[0])}
    else:
        given = w if w.has_dense_axis(0) else arranged_ahead(program, w, filter_order(4))
        filter_arguments |= _raw_filter(given, chunk)
    program.call(
        kernels.winograd(plan.tiling, ragged, plan.filters_ready, finish.epilogue, examples > 1),
        {
            **({"examples": (examples, 1)} if examples > 1 else {}),
            "tiles": (_tile_count(y.shape, plan.tiling.size) // examples, plan.tiles),
            "outputs": (outputs, round_up(plan.outputs, chunk)),
        },
        plan.cycles * program.threads,
        {
            **_images(program, x, y, window, plan.tiling.size),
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


def transposed(
    program: Program, plan: Forward, window: Window, y: Buffer, w: Buffer, x: Buffer, finish: Finish
) -> None:
    """The transpose of `forward`, which is a correlation with the flipped filter."""
    last, stack = window.size[0] - 1, range(w.ndim - 4)
    exchanged = w.flipped(2).permuted((*stack, *[len(stack) + axis for axis in (1, 0, 2, 3)]))
    padding = tuple((last - before, 0) for before, _ in window.padding)
    forward(program, plan, replace(window, padding=padding), y, exchanged, x, finish)


class FilterGrad(NamedTuple):
    cycles: float
    tiling: Tiling
    tiles: int
    inputs: int
    outputs: int


@functools.lru_cache(1024)
def plan_filter_grad(
    machine: Machine, taps: int, inputs: int, shape: Shape, examples: int = 1
) -> FilterGrad | None:
    target, outputs = machine.target, shape[1]
    lanes, choices = target.lanes, []
    rows, width = even_block(inputs, 192, LINE_FLOATS), even_block(outputs, 64, target.panel)
    used, vectors = min(rows, inputs), ceil_div(min(width, outputs), lanes)
    for tiling in _tilings(taps):
        count, planes, costs = _tile_count(shape, tiling.size), tiling.planes, _COSTS[tiling]
        for tiles in block_sizes(count, count, 1, machine.threads) if examples == 1 else [count]:
            each: float = tiles * (ceil_div(used, lanes) * costs.image + vectors * costs.output)
            each += planes * (tiles + 6) * round_up(used, 2) * vectors / 2 + used * vectors * costs.output
            pieces = ceil_div(count, tiles)
            jobs = examples * pieces * ceil_div(inputs, rows) * ceil_div(outputs, width)
            summing = (pieces > 1) * pieces * taps**2 * inputs * outputs * 5 * _traffic(machine).far
            choices.append(FilterGrad(makespan(machine, jobs, each) + summing, tiling, tiles, rows, width))
    best = min(choices)
    return best if best.cycles < examples * direct_cycles(machine, taps, inputs, shape) else None


def filter_grad(program: Program, plan: FilterGrad, window: Window, x: Buffer, y: Buffer, w: Buffer) -> None:
    """Store the gradient in `w`, which is dense in `filter_order`, or has one per block of tiles."""
    (outputs, inputs), lanes, planes = w.shape[-4:-2], program.target.lanes, plan.tiling.planes
    count = _tile_count(y.shape, plan.tiling.size)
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
        kernels.winograd_filter_grad(plan.tiling, bool(inputs % lanes or outputs % lanes)),
        {"tiles": (count, plan.tiles), "inputs": (inputs, plan.inputs), "outputs": (outputs, plan.outputs)},
        plan.cycles * program.threads,
        {
            **_images(program, x, y, window, plan.tiling.size),
            **{"image_plane": sizes["images"], "grad_plane": sizes["grads"], "sum_plane": sizes["sums"]},
            **{"w": partials if pieces > 1 else w, "depth": depth, "image_row": image_row},
        },
        {name: 4 * planes * floats for name, floats in sizes.items()},
    )
    if pieces > 1:
        summed(program, partials, w)
