"""Dilated convolutions, as Winograd convolutions of the smaller images of pixels a dilation apart."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

from ....core.values import Shape
from ....prims.window import Window
from ...buffer import Buffer, channels_last
from .. import winograd
from ..ahead import is_constant
from ..loops import copy_into, fill
from ..program import Program, ceil_div
from ..tail import NO_FINISH

# Rough cycles for each float that is regrouped, and for the steps that do it.
_COPY_COST, _STEPS_COST = 0.8, 60_000


def applies(window: Window, groups: int) -> bool:
    if window.rank != 2 or window.dilation == (1, 1):
        return False
    # Other padding would make an output's smaller image differ from that of its inputs.
    is_whole = all(
        before % step == 0 for (before, _), step in zip(window.padding, window.dilation, strict=True)
    )
    return is_whole and winograd.applies(_undilated(window), groups)


def _undilated(window: Window) -> Window:
    padding = tuple(
        (before // step, 0) for (before, _), step in zip(window.padding, window.dilation, strict=True)
    )
    return replace(window, dilation=(1, 1), padding=padding)


def _dealt_shape(x: Buffer, window: Window) -> Shape:
    return x.shape[0] * math.prod(window.dilation), x.shape[1], *map(ceil_div, x.shape[2:], window.dilation)


def _pairs(x: Buffer, dealt: Buffer, window: Window) -> Iterator[tuple[Buffer, Buffer]]:
    """Matching parts of the two, as (image, channel, row, its phase, column, its phase)."""
    down, across = window.dilation
    by_phase = dealt.split(0, x.shape[0]).split(1, down).permuted((0, 3, 4, 1, 5, 2))
    by_pixel = x.view(
        by_phase.shape,
        (*x.strides[:2], x.strides[2] * down, x.strides[2], x.strides[3] * across, x.strides[3]),
    )
    pieces = [
        [
            (range(length // step), range(step)),
            (range(length // step, ceil_div(length, step)), range(length % step)),
        ]
        for length, step in zip(x.shape[2:], window.dilation, strict=True)
    ]
    for rows, columns in itertools.product(*pieces):
        region = (*map(range, x.shape[:2]), *rows, *columns)
        yield by_pixel.sliced(region), by_phase.sliced(region)


def _new_dealt(program: Program, x: Buffer, window: Window) -> Buffer:
    return program.empty(_dealt_shape(x, window), x.dtype, channels_last(4))


def _dealt(program: Program, x: Buffer, window: Window) -> Buffer:
    if (out := _new_dealt(program, x, window)).size > x.size:
        fill(program, out, 0)
    for part, target in _pairs(x, out, window):
        copy_into(program, part, target)
    return out


def _pays(program: Program, cycles: float, window: Window, source: Buffer, result: Buffer) -> bool:
    copying = (source.size + result.size) * _COPY_COST / program.threads + _STEPS_COST
    return cycles + copying < winograd.direct_cycles(
        program.machine, window.size[0], source.shape[1], result.shape
    )


def _convolve(
    program: Program, window: Window, source: Buffer, w: Buffer, out: Buffer, is_transposed: bool
) -> bool:
    plan = winograd.plan_forward(
        program.machine, window.size[0], source.shape[1], _dealt_shape(out, window), is_constant(w)
    )
    if plan is None or not _pays(program, plan.cycles, window, source, out):
        return False
    convolve, results = (
        winograd.transposed if is_transposed else winograd.forward,
        _new_dealt(program, out, window),
    )
    convolve(program, plan, _undilated(window), _dealt(program, source, window), w, results, NO_FINISH)
    for target, part in _pairs(out, results, window):
        copy_into(program, part, target)
    return True


def forward(program: Program, window: Window, x: Buffer, w: Buffer, y: Buffer, _: object) -> bool:
    return _convolve(program, window, x, w, y, False)


def transposed(program: Program, window: Window, y: Buffer, w: Buffer, x: Buffer, _: object) -> bool:
    return _convolve(program, window, y, w, x, True)


def filter_grad(program: Program, window: Window, x: Buffer, y: Buffer, w: Buffer) -> bool:
    plan = winograd.plan_filter_grad(program.machine, window.size[0], x.shape[1], _dealt_shape(y, window))
    if plan is None or not _pays(program, plan.cycles, window, x, y):
        return False
    images, grads = _dealt(program, x, window), _dealt(program, y, window)
    winograd.filter_grad(program, plan, _undilated(window), images, grads, w)
    return True
