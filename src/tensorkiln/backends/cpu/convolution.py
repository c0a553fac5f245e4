"""Lowering rules for convolution: planes, depthwise, Winograd, or a contraction over a view of the windows.

Here `w` is a stack of filters, one for each of as many equal runs of images. Mostly there is just one.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any, NamedTuple

from ...core.shapes import shifted
from ...core.values import Shape
from ...prims.conv import Conv, ConvFilterGrad, ConvTranspose, EachExample
from ...prims.slicing import along
from ...prims.window import Window
from ..buffer import Buffer, channels_last
from . import planes, regrouping, winograd
from .ahead import arranged_ahead, is_constant
from .contraction import contract
from .loops import copy, copy_into, fill, reshaped
from .products import lowers_product
from .program import Program, ceil_div
from .rules import result_spec
from .tail import NO_FINISH, Finish, Tail, take
from .windows import depthwise_filter, filter_order, is_narrow, slide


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


def _by_example(view: Buffer, w: Buffer) -> Buffer:
    """(group, image, ...) as (example, group, image, ...)."""
    return view.split(1, w.shape[0]).permuted((1, 0, *range(2, view.ndim + 1)))


def _taps(w: Buffer, groups: int, transposed: bool = False) -> Buffer:
    """The view (example, group, *taps, in, out), or with those two exchanged."""
    return w.split(1, groups).permuted((0, 1, *range(4, w.ndim + 1), *((2, 3) if transposed else (3, 2))))


def _stack_of(w: Buffer) -> Buffer:
    return w.broadcast((1, *w.shape))


def _filter_at(w: Buffer, example: int) -> Buffer:
    return w.view(w.shape[1:], w.strides[1:], example * w.strides[0])


def _for_winograd(w: Buffer) -> Buffer:
    return w if w.shape[0] > 1 else _filter_at(w, 0)


def _each_example(w: Buffer, *images: Buffer) -> Iterator[tuple[Buffer, ...]]:
    count = images[0].shape[0] // w.shape[0]
    for example in range(w.shape[0]):
        run = range(example * count, (example + 1) * count)
        yield _filter_at(w, example), *[image.sliced(along(image.shape, 0, run)) for image in images]


def _is_depthwise(prim: Conv | ConvTranspose | ConvFilterGrad, w: Buffer) -> bool:
    return prim.window.rank > 0 and w.shape[1:3] == (prim.groups, 1)


def _slides(program: Program, prim: Conv | ConvTranspose, w: Buffer, transposed: bool) -> bool:
    """Whether the groups are so small that a vector holds whole ones."""
    group = w.shape[2]
    small = prim.groups > 1 and w.shape[1] == prim.groups * group and program.target.lanes % group == 0
    return _is_depthwise(prim, w) or (small and prim.window.rank > 0 and is_narrow(prim.window, transposed))


def _slide(
    program: Program,
    window: Window,
    x: Buffer,
    w: Buffer,
    out: Buffer,
    transposed: bool,
    finish: Callable[[], Finish],
) -> None:
    tail = finish() if w.shape[0] == 1 else NO_FINISH
    for filters, source, target in _each_example(w, x, out):
        group = filters.shape[1]
        by_group = filters.split(0, filters.shape[0] // group)
        order = (*range(3, by_group.ndim), *((1, 0, 2) if transposed else (2, 0, 1)))
        operands = {"filter": arranged_ahead(program, by_group, order)}
        slide(program, "dot", window, source, target, transposed, tail, operands, group)


def _one_example(image: Buffer, w: Buffer) -> Shape:
    return (image.shape[0] // w.shape[0], *image.shape[1:])


def _plan_winograd(program: Program, x: Buffer, w: Buffer, out: Buffer) -> winograd.Forward | None:
    return winograd.plan_forward(
        program.machine, w.shape[-1], x.shape[1], _one_example(out, w), is_constant(w), w.shape[0]
    )


def _regroupings(prim: Conv | ConvTranspose | ConvFilterGrad, w: Buffer) -> list[ModuleType]:
    return regrouping.ways_for(prim.window, prim.groups) if w.shape[0] == 1 else []


def _forward(
    program: Program, prim: Conv, x: Buffer, w: Buffer, out: Buffer, finish: Callable[[], Finish]
) -> None:
    window, groups = prim.window, prim.groups
    if _slides(program, prim, w, False):
        _slide(program, window, x, w, out, False, finish)
    elif winograd.applies(window, groups) and (plan := _plan_winograd(program, x, w, out)):
        winograd.forward(program, plan, window, x, _for_winograd(w), out, finish())
    elif not any(
        way.forward(program, window, x, _filter_at(w, 0), out, finish) for way in _regroupings(prim, w)
    ):
        sweeps = _sweeps(window, out.shape[2:])
        windows = _windows(_padded(program, x, [[sweep] for sweep in sweeps]), sweeps, groups)
        contract(
            program,
            _by_example(windows, w),
            _taps(w, groups),
            _by_example(_pixels(out, groups), w),
            2,
            finish(),
        )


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


def _transpose(
    program: Program, prim: ConvTranspose, y: Buffer, w: Buffer, out: Buffer, finish: Callable[[], Finish]
) -> None:
    window, groups = prim.window, prim.groups
    if _slides(program, prim, w, True):
        _slide(program, window, y, w, out, True, finish)
    elif winograd.applies(window, groups) and (plan := _plan_winograd(program, y, w, out)):
        winograd.transposed(program, plan, window, y, _for_winograd(w), out, finish())
    elif not any(
        way.transposed(program, window, y, _filter_at(w, 0), out, finish) for way in _regroupings(prim, w)
    ):
        _transpose_by_phases(program, prim, y, w, out)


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
        filters = w.sliced((*map(range, w.shape[:3]), *[taps for _, taps, _ in chosen]))
        windows = _windows(padded, [sweep for _, _, sweep in chosen], prim.groups)
        targets = _by_example(_pixels(part, prim.groups), w)
        contract(program, _by_example(windows, w), _taps(filters, prim.groups, True), targets, 2)


def _filter_grad(program: Program, prim: ConvFilterGrad, x: Buffer, y: Buffer, w: Buffer) -> None:
    window, groups, rank = prim.window, prim.groups, prim.window.rank
    if _is_depthwise(prim, w):
        for filters, image, grad in _each_example(w, x, y):
            depthwise_filter(program, window, image, grad, filters)
    elif winograd.applies(window, groups) and (
        plan := winograd.plan_filter_grad(
            program.machine, w.shape[-1], x.shape[1], _one_example(y, w), w.shape[0]
        )
    ):
        winograd.filter_grad(program, plan, window, x, y, _for_winograd(w))
    elif not any(way.filter_grad(program, window, x, y, _filter_at(w, 0)) for way in _regroupings(prim, w)):
        sweeps = _sweeps(window, y.shape[2:])
        windows = _windows(_padded(program, x, [[sweep] for sweep in sweeps]), sweeps, groups)
        by_tap = _by_example(windows, w).permuted((0, 1, *range(rank + 3, 2 * rank + 4), *range(2, rank + 3)))
        y = y if y.has_dense_axis(1) else copy(program, y, channels_last(y.ndim))
        contract(program, by_tap, _by_example(_pixels(y, groups), w), _taps(w, groups), 2)


def _to_images(
    program: Program, prim: Any, x: Buffer, w: Buffer, out: Buffer, finish: Callable[[], Finish]
) -> None:
    """`finish` is called only by a kernel that then does the work which it returns."""
    (_forward if isinstance(prim, Conv) else _transpose)(program, prim, x, w, out, finish)


def _conv(program: Program, prim: Any, x: Buffer, w: Buffer, tail: Tail | None) -> Buffer:
    spec = result_spec(prim, x, w)
    if planes.is_preferred(program.target, prim.window, prim.groups, x, spec.shape):
        out, transposed = program.empty(*spec), isinstance(prim, ConvTranspose)
        planes.convolve(program, prim.window, prim.groups, x, w, out, transposed, take(tail, out, 1))
    else:
        out = program.empty(*spec, channels_last(x.ndim))
        _to_images(program, prim, x, _stack_of(w), out, lambda: take(tail, out, 1))
    return out


lowers_product(Conv)(_conv)
lowers_product(ConvTranspose)(_conv)


@lowers_product(ConvFilterGrad)
def _conv_filter_grad(
    program: Program, prim: ConvFilterGrad, x: Buffer, y: Buffer, tail: Tail | None
) -> Buffer:
    out = program.empty(*result_spec(prim, x, y), filter_order(x.ndim))
    _filter_grad(program, prim, x, y, _stack_of(out))
    return out


def _all_images(program: Program, stack: Buffer) -> Buffer:
    """(example, image, ...) as (image, ...)."""
    shape = (stack.shape[0] * stack.shape[1], *stack.shape[2:])
    return stack.reshaped(shape) or reshaped(
        program, copy(program, stack, (0, 1, *range(3, stack.ndim), 2)), shape
    )


@lowers_product(EachExample)
def _each_conv(program: Program, prim: EachExample, x: Buffer, y: Buffer, tail: Tail | None) -> Buffer:
    spec, images = result_spec(prim, x, y), _all_images(program, x)
    if isinstance(prim.convolution, ConvFilterGrad):
        out = program.empty(*spec, (0, *shifted(filter_order(images.ndim))))
        _filter_grad(program, prim.convolution, images, _all_images(program, y), out)
    else:
        out = program.empty(*spec, (0, *shifted(channels_last(images.ndim))))
        _to_images(
            program, prim.convolution, images, y, _all_images(program, out), lambda: take(tail, out, 2)
        )
    return out
