"""Lowering rules for convolution: depthwise, Winograd, or a contraction over a view of the windows."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from ...core.values import Shape
from ...prims.conv import Conv, ConvFilterGrad, ConvTranspose
from ...prims.slicing import along
from ...prims.window import Window
from . import winograd
from .ahead import arranged_ahead, is_constant
from .buffer import Buffer, channels_last
from .contraction import contract
from .loops import copy, copy_into, fill
from .products import lowers_product
from .program import Program, ceil_div
from .rules import result_spec
from .tail import Tail, take
from .windows import depthwise_filter, filter_order, slide


class _Sweep(NamedTuple):
    """Along one axis, output i and tap j read position `start + i * stride + j * dilation`."""

    start: int
    outputs: int
    stride: int
    taps: int
    dilation: int

    @property
    def stop(self) -> int:
        return self.start + (self.outputs - 1) * self.stride + (self.taps - 1) * self.dilation + 1


def _sweeps(window: Window, outputs: Shape) -> list[_Sweep]:
    starts = [-before for before, _ in window.padding]
    return list(map(_Sweep, starts, outputs, window.stride, window.size, window.dilation))


def _padded(program: Program, x: Buffer, sweeps: Sequence[Sequence[_Sweep]]) -> Buffer:
    """`x` with adjacent channels, and zeros around it as far as the sweeps of each axis reach."""
    before = [max(0, *[-sweep.start for sweep in axis]) for axis in sweeps]
    stops = [
        max(length, *[sweep.stop for sweep in axis]) for axis, length in zip(sweeps, x.shape[2:], strict=True)
    ]
    if not any(before) and tuple(stops) == x.shape[2:]:
        return x if x.has_dense_axis(1) else copy(program, x, channels_last(x.ndim))
    shape = (*x.shape[:2], *[first + stop for first, stop in zip(before, stops, strict=True)])
    inside = program.empty(shape, x.dtype, channels_last(x.ndim))
    for axis, first in enumerate(before, 2):
        end = first + x.shape[axis]
        for border in range(first), range(end, shape[axis]):
            fill(program, inside.sliced(along(inside.shape, axis, border)), 0)
        inside = inside.sliced(along(inside.shape, axis, range(first, end)))
    copy_into(program, x, inside)
    return inside


def _windows(padded: Buffer, sweeps: Sequence[_Sweep], groups: int) -> Buffer:
    """The view (group, image, *outputs, *taps, channel)."""
    (images, channels), (image_step, channel_step, *steps) = padded.shape[:2], padded.strides
    pairs = list(zip(sweeps, steps, strict=True))
    return padded.view(
        (groups, images, *[s.outputs for s in sweeps], *[s.taps for s in sweeps], channels // groups),
        (
            *(channel_step * (channels // groups), image_step),
            *[sweep.stride * step for sweep, step in pairs],
            *[sweep.dilation * step for sweep, step in pairs],
            channel_step,
        ),
        sum(sweep.start * step for sweep, step in pairs),
    )


def _pixels(image: Buffer, groups: int) -> Buffer:
    """The view (group, image, *spatial, channel)."""
    return image.split(1, groups).permuted((1, 0, *range(3, image.ndim + 1), 2))


def _taps(w: Buffer, groups: int, transposed: bool = False) -> Buffer:
    """The view (group, *taps, in, out), or with those two exchanged."""
    return w.split(0, groups).permuted((0, *range(3, w.ndim + 1), *((1, 2) if transposed else (2, 1))))


def _is_depthwise(prim: Conv | ConvTranspose | ConvFilterGrad, w: Buffer) -> bool:
    return prim.window.rank > 0 and w.shape[:2] == (prim.groups, 1)


def _plan_winograd(program: Program, x: Buffer, w: Buffer, out: Buffer) -> winograd.Forward | None:
    return winograd.plan_forward(program.machine, x.shape[1], out.shape, is_constant(w))


@lowers_product(Conv)
def _conv(program: Program, prim: Conv, x: Buffer, w: Buffer, tail: Tail | None) -> Buffer:
    window, groups = prim.window, prim.groups
    out = program.empty(*result_spec(prim, x, w), channels_last(x.ndim))
    finish = take(tail, out, 1)
    if _is_depthwise(prim, w):
        operands = {"filter": arranged_ahead(program, w, filter_order(w.ndim))}
        slide(program, "dot", window, x, out, finish=finish, operands=operands)
    elif winograd.applies(window, groups) and (plan := _plan_winograd(program, x, w, out)):
        winograd.forward(program, plan, x, w, out, [before for before, _ in window.padding], finish)
    else:
        sweeps = _sweeps(window, out.shape[2:])
        windows = _windows(_padded(program, x, [[sweep] for sweep in sweeps]), sweeps, groups)
        contract(program, windows, _taps(w, groups), _pixels(out, groups), 1, finish)
    return out


def _phases(window: Window, axis: int, length: int) -> list[tuple[range, range, _Sweep]]:
    """Positions a stride apart meet the same taps, in a convolution of stride 1: (positions, taps, sweep)."""
    stride, dilation, before = window.stride[axis], window.dilation[axis], window.padding[axis][0]
    tap_step, phases = stride // math.gcd(stride, dilation), []
    for phase in range(min(stride, length)):
        if reached := [
            tap for tap in range(window.size[axis]) if (phase + before - tap * dilation) % stride == 0
        ]:
            start = (phase + before - reached[-1] * dilation) // stride
            sweep = _Sweep(
                start, ceil_div(length - phase, stride), 1, len(reached), tap_step * dilation // stride
            )
            phases.append((range(phase, length, stride), range(reached[-1], -1, -tap_step), sweep))
    return phases


@lowers_product(ConvTranspose)
def _conv_transpose(program: Program, prim: ConvTranspose, y: Buffer, w: Buffer, tail: Tail | None) -> Buffer:
    window, groups = prim.window, prim.groups
    out = program.empty(*result_spec(prim, y, w), channels_last(y.ndim))
    if _is_depthwise(prim, w):
        operands = {"filter": arranged_ahead(program, w, filter_order(w.ndim))}
        slide(program, "dot", window, y, out, True, take(tail, out, 1), operands)
    elif winograd.applies(window, groups) and (plan := _plan_winograd(program, y, w, out)):
        flipped = w.sliced((*map(range, w.shape[:2]), range(2, -1, -1), range(2, -1, -1))).permuted(
            (1, 0, 2, 3)
        )
        winograd.forward(
            program, plan, y, flipped, out, [2 - before for before, _ in window.padding], take(tail, out, 1)
        )
    else:
        _transpose_by_phases(program, prim, y, w, out)
    return out


def _transpose_by_phases(program: Program, prim: ConvTranspose, y: Buffer, w: Buffer, out: Buffer) -> None:
    phases = [_phases(prim.window, axis, length) for axis, length in enumerate(prim.spatial)]
    if math.prod(sum(len(positions) for positions, _, _ in axis) for axis in phases) < math.prod(
        prim.spatial
    ):
        fill(program, out, 0)
    if not all(phases):
        return
    padded = _padded(program, y, [[sweep for _, _, sweep in axis] for axis in phases])
    for chosen in itertools.product(*phases):
        part = out.sliced((*map(range, out.shape[:2]), *[positions for positions, _, _ in chosen]))
        filters = w.sliced((*map(range, w.shape[:2]), *[taps for _, taps, _ in chosen]))
        windows = _windows(padded, [sweep for _, _, sweep in chosen], prim.groups)
        contract(program, windows, _taps(filters, prim.groups, True), _pixels(part, prim.groups), 1)


@lowers_product(ConvFilterGrad)
def _conv_filter_grad(
    program: Program, prim: ConvFilterGrad, x: Buffer, y: Buffer, tail: Tail | None
) -> Buffer:
    window, groups, rank = prim.window, prim.groups, prim.window.rank
    out = program.empty(*result_spec(prim, x, y), filter_order(x.ndim))
    if _is_depthwise(prim, out):
        depthwise_filter(program, window, x, y, out)
    elif winograd.applies(window, groups) and (
        plan := winograd.plan_filter_grad(program.machine, x.shape[1], y.shape)
    ):
        winograd.filter_grad(program, plan, x, y, out, [before for before, _ in window.padding])
    else:
        sweeps = _sweeps(window, y.shape[2:])
        windows = _windows(_padded(program, x, [[sweep] for sweep in sweeps]), sweeps, groups)
        by_tap = windows.permuted((0, *range(rank + 2, 2 * rank + 3), *range(1, rank + 2)))
        y = y if y.has_dense_axis(1) else copy(program, y, channels_last(y.ndim))
        contract(program, by_tap, _pixels(y, groups), _taps(out, groups), 1)
    return out
