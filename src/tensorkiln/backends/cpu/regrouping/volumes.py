"""3-D convolutions, as Winograd convolutions of planes whose channels are those of all taps in depth."""

from collections.abc import Callable, Sequence

from ....core.values import Shape
from ....prims.slicing import along
from ....prims.window import Window
from ...buffer import Buffer, channels_last
from .. import winograd
from ..ahead import arranged_ahead, is_constant
from ..loops import arranged, copy_into, fill
from ..program import Program, ceil_div
from ..tail import Finish

# Winograd must save this much to pay for copying the image once for each tap.
_MOST_SHARE = 0.8
# A filter stored as (*sides, depth, in, out).
_FLAT_ORDER = 3, 4, 2, 1, 0


def applies(window: Window, groups: int) -> bool:
    return window.rank == 3 and winograd.applies(_in_plane(window), groups)


def _in_plane(window: Window) -> Window:
    return Window(window.size[1:], window.stride[1:], window.dilation[1:], window.padding[1:])


def _shape_of_planes(x: Buffer) -> Shape:
    return x.shape[0] * x.shape[2], x.shape[1], *x.shape[3:]


def _planes(x: Buffer) -> Buffer:
    """A dense channels-last volume as a batch of images."""
    return x.view(_shape_of_planes(x), (x.shape[1] * x.shape[3] * x.shape[4], 1, *x.strides[3:]))


def _reach(window: Window) -> list[int]:
    """For each tap in depth, the plane that the first output reads."""
    return [tap * window.dilation[0] - window.padding[0][0] for tap in range(window.size[0])]


def _stacked(program: Program, x: Buffer, starts: Sequence[int], stride: int, depth: int) -> Buffer:
    """`depth` images for each volume. Image i has the planes `start + i * stride`, or zeros for them."""
    if list(starts) == [0] and (stride, depth) == (1, x.shape[2]):
        return _planes(arranged(program, x, channels_last(5)))
    count, channels, length, *sides = x.shape
    out = program.empty((count, len(starts) * channels, depth, *sides), x.dtype, channels_last(5))
    for tap, start in enumerate(starts):
        own = out.sliced(along(out.shape, 1, range(tap * channels, (tap + 1) * channels)))
        first, stop = (min(max(ceil_div(edge - start, stride), 0), depth) for edge in (0, length))
        taken = range(start + first * stride, start + stop * stride, stride)
        for border in range(first), range(stop, depth):
            fill(program, own.sliced(along(own.shape, 2, border)), 0)
        copy_into(
            program, x.sliced(along(x.shape, 2, taken)), own.sliced(along(own.shape, 2, range(first, stop)))
        )
    return _planes(out)


def _flat_filter(dense: Buffer) -> Buffer:
    """A filter in `_FLAT_ORDER`, with the depth among the inputs."""
    outputs, inputs, depth, *sides = dense.shape
    return dense.view((outputs, depth * inputs, *sides), (1, outputs, *dense.strides[3:]))


def _pays(program: Program, cycles: float, window: Window, inputs: int, shape: Shape) -> bool:
    return cycles < _MOST_SHARE * winograd.direct_cycles(program.machine, window.size[-1], inputs, shape)


def forward(
    program: Program, window: Window, x: Buffer, w: Buffer, y: Buffer, finish: Callable[[], Finish]
) -> bool:
    inputs, shape = window.size[0] * x.shape[1], _shape_of_planes(y)
    plan = winograd.plan_forward(program.machine, window.size[-1], inputs, shape, is_constant(w))
    if plan is None or not _pays(program, plan.cycles, window, inputs, shape):
        return False
    images = _stacked(program, x, _reach(window), window.stride[0], y.shape[2])
    filters = _flat_filter(arranged_ahead(program, w, _FLAT_ORDER))
    winograd.forward(program, plan, _in_plane(window), images, filters, _planes(y), finish())
    return True


def transposed(
    program: Program, window: Window, y: Buffer, w: Buffer, x: Buffer, finish: Callable[[], Finish]
) -> bool:
    inputs, shape = window.size[0] * y.shape[1], _shape_of_planes(x)
    plan = winograd.plan_forward(program.machine, window.size[-1], inputs, shape, is_constant(w))
    if window.stride[0] > 1 or plan is None or not _pays(program, plan.cycles, window, inputs, shape):
        return False
    images = _stacked(program, y, [-start for start in _reach(window)], 1, x.shape[2])
    exchanged = _flat_filter(arranged_ahead(program, w.permuted((1, 0, 2, 3, 4)), _FLAT_ORDER))
    filters = exchanged.permuted((1, 0, 2, 3))
    winograd.transposed(program, plan, _in_plane(window), images, filters, _planes(x), finish())
    return True


def filter_grad(program: Program, window: Window, x: Buffer, y: Buffer, w: Buffer) -> bool:
    inputs, shape = window.size[0] * x.shape[1], _shape_of_planes(y)
    plan = winograd.plan_filter_grad(program.machine, window.size[-1], inputs, shape)
    if plan is None or not _pays(program, plan.cycles, window, inputs, shape):
        return False
    images = _stacked(program, x, _reach(window), window.stride[0], y.shape[2])
    grads, filters = (
        _planes(arranged(program, y, channels_last(5))),
        program.empty(w.shape, w.dtype, _FLAT_ORDER),
    )
    winograd.filter_grad(program, plan, _in_plane(window), images, grads, _flat_filter(filters))
    copy_into(program, filters, w)
    return True
