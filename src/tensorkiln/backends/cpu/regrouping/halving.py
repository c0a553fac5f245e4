"""Convolutions of stride 2, as Winograd convolutions of stride 1 with half the taps along each side.

Each square of four pixels, and of four taps, becomes one with four times the channels.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence

from ....core.values import Shape
from ....prims.slicing import along
from ....prims.window import Window
from ...buffer import Buffer, channels_last
from .. import winograd
from ..ahead import ahead, is_constant
from ..loops import copy_into, fill
from ..program import Program, ceil_div
from ..tail import NO_FINISH, Finish
from ..windows import filter_order

# Rough cycles for each float that is regrouped, and for the steps that do it.
_COPY_COST, _STEPS_COST = 0.6, 40_000
_UNSHIFTED = 0, 0


def _halved(window: Window) -> Window:
    """The window of stride 1. An odd pixel of padding becomes part of the image."""
    size = tuple(ceil_div(taps, 2) for taps in window.size)
    return Window(size, (1, 1), window.dilation, tuple((before // 2, 0) for before, _ in window.padding))


def applies(window: Window, groups: int) -> bool:
    # Three taps would grow to four, which takes up all of the gain.
    suits = window.stride == (2, 2) and window.size[0] == window.size[1] > 3
    return suits and winograd.applies(_halved(window), groups)


def _shifts(window: Window) -> list[int]:
    return [before % 2 for before, _ in window.padding]


def _grouped_shape(x: Buffer, shifts: Sequence[int]) -> Shape:
    sides = [ceil_div(length + shift, 2) for length, shift in zip(x.shape[2:], shifts, strict=True)]
    return x.shape[0], 4 * x.shape[1], *sides


def _pairs(x: Buffer, grouped: Buffer, shifts: Sequence[int]) -> Iterator[tuple[Buffer, Buffer]]:
    """For each corner of the squares, its elements in `x` and in `grouped`."""
    count, channels = x.shape[:2]
    for number, corner in enumerate(itertools.product((0, 1), repeat=2)):
        starts = [place - shift for place, shift in zip(corner, shifts, strict=True)]
        taken = [range(start % 2, length, 2) for start, length in zip(starts, x.shape[2:], strict=True)]
        placed = [
            range(start < 0, (start < 0) + len(part)) for start, part in zip(starts, taken, strict=True)
        ]
        own = range(number * channels, (number + 1) * channels)
        yield x.sliced((range(count), range(channels), *taken)), grouped.sliced((range(count), own, *placed))


def _grouped(program: Program, x: Buffer, shifts: Sequence[int], order: Sequence[int]) -> Buffer:
    out = program.empty(_grouped_shape(x, shifts), x.dtype, order)
    for axis, shift in enumerate(shifts, 2):
        for edge in [0] * shift + [out.shape[axis] - 1] * ((x.shape[axis] + shift) % 2):
            fill(program, out.sliced(along(out.shape, axis, range(edge, edge + 1))), 0)
    for part, target in _pairs(x, out, shifts):
        copy_into(program, part, target)
    return out


def _grouped_filter(program: Program, w: Buffer) -> Buffer:
    return ahead(program, [w], "halved", lambda side: _grouped(side, w, _UNSHIFTED, filter_order(4)))


def _ungroup(program: Program, grouped: Buffer, shifts: Sequence[int], out: Buffer) -> None:
    for target, part in _pairs(out, grouped, shifts):
        copy_into(program, part, target)


def _pays(program: Program, cycles: float, x: Buffer, w: Buffer, inputs: int, shape: Shape) -> bool:
    copying = (x.size + 2 * w.size * (not is_constant(w))) * _COPY_COST / program.threads + _STEPS_COST
    return cycles + copying < winograd.direct_cycles(program.machine, w.shape[-1], inputs, shape)


def forward(
    program: Program, window: Window, x: Buffer, w: Buffer, y: Buffer, finish: Callable[[], Finish]
) -> bool:
    half = _halved(window)
    plan = winograd.plan_forward(program.machine, half.size[0], 4 * x.shape[1], y.shape, is_constant(w))
    if plan is None or not _pays(program, plan.cycles, x, w, x.shape[1], y.shape):
        return False
    image = _grouped(program, x, _shifts(window), channels_last(4))
    winograd.forward(program, plan, half, image, _grouped_filter(program, w), y, finish())
    return True


def transposed(program: Program, window: Window, y: Buffer, w: Buffer, x: Buffer, _: object) -> bool:
    half, shape = _halved(window), _grouped_shape(x, _shifts(window))
    plan = winograd.plan_forward(program.machine, half.size[0], y.shape[1], shape, is_constant(w))
    if plan is None or not _pays(program, plan.cycles, x, w, y.shape[1], (*x.shape[:2], *shape[2:])):
        return False
    image = program.empty(shape, x.dtype, channels_last(4))
    winograd.transposed(program, plan, half, y, _grouped_filter(program, w), image, NO_FINISH)
    _ungroup(program, image, _shifts(window), x)
    return True


def filter_grad(program: Program, window: Window, x: Buffer, y: Buffer, w: Buffer) -> bool:
    half = _halved(window)
    plan = winograd.plan_filter_grad(program.machine, half.size[0], 4 * x.shape[1], y.shape)
    if plan is None or not _pays(program, plan.cycles, x, w, x.shape[1], y.shape):
        return False
    filters = program.empty(_grouped_shape(w, _UNSHIFTED), w.dtype, filter_order(4))
    image = _grouped(program, x, _shifts(window), channels_last(4))
    winograd.filter_grad(program, plan, half, image, y, filters)
    _ungroup(program, filters, _UNSHIFTED, w)
    return True
