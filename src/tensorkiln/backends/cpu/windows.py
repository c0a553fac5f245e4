"""Tables and calls for the window kernels, which pool and convolve depthwise."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from ...core.values import Array, Shape
from ...kernels.window import Combine, Stencil, depthwise_filter_grad, identity, stencil, window
from ...prims.window import Window
from ..buffer import Buffer, channels_last, dense_strides
from .loops import arranged
from .program import Argument, Program, ceil_div, round_up
from .reductions import summed
from .tail import NO_FINISH, Finish

# Wider windows would unroll into too much code.
_WIDEST_STENCIL = 7


def filter_order(ndim: int) -> tuple[int, ...]:
    """Filters lie as (*taps, in, out)."""
    return (*range(2, ndim), 1, 0)


def _reads(shape: Window, axis: int, outputs: int, transposed: bool) -> tuple[Array, Array]:
    """By output and tap: the position read along `axis`, and whether an endless source would have one."""
    at, reach = (
        np.arange(outputs)[:, None],
        np.arange(shape.size[axis]) * shape.dilation[axis] - shape.padding[axis][0],
    )
    if transposed:
        return (at - reach) // shape.stride[axis], (at - reach) % shape.stride[axis] == 0
    return at * shape.stride[axis] + reach, np.ones((outputs, len(reach)), bool)


def _tap_table(shape: Window, axes: range, source: Buffer, targets: Shape, transposed: bool) -> Array:
    """The table for the given spatial axes taken as one."""
    offsets, taps, valid = np.zeros((1, 1), np.int64), np.zeros(1, np.int64), np.ones((1, 1), bool)
    tap_strides = dense_strides((*shape.size, source.shape[1]), range(shape.rank + 1))
    for axis in axes:
        position, exists = _reads(shape, axis, targets[axis], transposed)
        exists &= (position >= 0) & (position < source.shape[2 + axis])
        joint = len(offsets) * len(position), -1
        offsets = (offsets[:, None, :, None] + position[:, None] * source.strides[2 + axis]).reshape(joint)
        valid = (valid[:, None, :, None] & exists[:, None]).reshape(joint)
        taps = (taps[:, None] + np.arange(shape.size[axis]) * tap_strides[axis]).ravel()
    starts = len(valid) + 1 + 2 * np.concatenate([[0], np.cumsum(valid.sum(1))])
    return np.concatenate(
        [starts, np.stack([offsets[valid], np.broadcast_to(taps, valid.shape)[valid]], 1).ravel()]
    )


def _lines(
    shape: Window, program: Program, source: Buffer, target: Buffer, transposed: bool
) -> dict[str, int | Buffer]:
    return {
        "source": source,
        "image_step": source.strides[0],
        "row_taps": program.table(
            _tap_table(shape, range(shape.rank - 1), source, target.shape[2:], transposed)
        ),
        "height": math.prod(target.shape[2:-1]),
        "width": target.shape[-1],
        "channels": target.shape[1],
    }


def _line_blocks(program: Program, shape: Window, target: Buffer) -> tuple[tuple[int, int], float]:
    lines, cycles = (
        target.shape[0] * math.prod(target.shape[2:-1]),
        target.size * (0.5 + 0.15 * math.prod(shape.size)),
    )
    return (lines, ceil_div(lines, program.job_count(cycles))), cycles


def is_narrow(shape: Window, transposed: bool) -> bool:
    return shape.size[-1] <= _WIDEST_STENCIL and not (transposed and 8 % shape.stride[-1])


def slide(
    program: Program,
    combine: Combine,
    shape: Window,
    source: Buffer,
    target: Buffer,
    transposed: bool = False,
    finish: Finish = NO_FINISH,
    operands: Mapping[str, Buffer] | None = None,
    group: int = 1,
) -> None:
    """Fill the dense channels-last `target`. If `transposed`, it has the size of the windows' input.

    `operands` are whatever else the kernel reads for `combine`. A `group` of channels that mix needs
    a window that `is_narrow`, and the filter as (*taps, member, group, channel in the group).
    """
    source = arranged(program, source, channels_last(source.ndim))
    lines, cycles = _line_blocks(program, shape, target)
    # A sequence is a single line, so there the threads share its channels.
    channels, jobs = target.shape[1], program.job_count(cycles) if lines[0] < 2 * program.threads else 1
    blocks = {
        "channels": (channels, round_up(ceil_div(channels, jobs), 4 * program.target.lanes)),
        "lines": lines,
    }
    arguments: dict[str, Argument | Sequence[Argument]] = {
        **_lines(shape, program, source, target, transposed),
        **(operands or {}),
        "target": target,
        "operand": finish.operands,
    }
    if combine in ("route", "pick") or not is_narrow(shape, transposed):
        columns = _tap_table(shape, range(shape.rank - 1, shape.rank), source, target.shape[2:], transposed)
        arguments["column_taps"] = program.table(columns)
        program.call(window(combine, finish.epilogue), blocks, cycles, arguments)
        return
    pattern, arguments["first_column"], arguments["advance"] = _stencil(shape, target.shape[-1], transposed)
    outside = np.full(source.shape[1], identity(combine), np.float32)
    program.call(
        stencil(
            combine,
            pattern._replace(group=group),
            source.shape[1] % program.target.lanes != 0,
            finish.epilogue,
        ),
        blocks,
        cycles * group / 2,
        {**arguments, "source_width": source.shape[-1], "outside": program.constant(outside)},
        {"table": 8 * pattern.table_row * math.prod(shape.size[:-1])},
    )


def _stencil(shape: Window, width: int, transposed: bool) -> tuple[Stencil, int, int]:
    """The pattern along a row, the source column where its first run starts, and the step between runs."""
    stride = shape.stride[-1]
    # Either run fills the registers; take the one that wastes less at the row's end.
    outputs = 8 if transposed and stride > 1 else min(8, 7, key=lambda run: -width % run)
    position, exists = _reads(shape, shape.rank - 1, outputs, transposed)
    columns = np.unique(position[exists]).tolist()
    uses = [
        tuple((output, tap) for output, tap in np.argwhere(exists & (position == at)).tolist())
        for at in columns
    ]
    pattern = Stencil(outputs, tuple(column - columns[0] for column in columns), tuple(uses))
    return pattern, columns[0], outputs // stride if transposed else outputs * stride


def depthwise_filter(program: Program, shape: Window, x: Buffer, grad: Buffer, out: Buffer) -> None:
    """Store the gradient of a depthwise filter in `out`, which is dense in `filter_order`."""
    x, grad = (arranged(program, image, channels_last(x.ndim)) for image in (x, grad))
    position, _ = _reads(shape, shape.rank - 1, grad.shape[-1], False)
    inside = (position >= 0) & (position < x.shape[-1])
    first = inside.argmax(0)
    spans = np.stack([first, inside.sum(0), position[first, np.arange(len(first))] * x.strides[-1]], 1)
    lines, cycles = _line_blocks(program, shape, grad)
    pieces = ceil_div(*lines)
    partials = program.empty((pieces, out.size), out.dtype).view(
        (pieces, *out.shape), (out.size, *out.strides)
    )
    arguments: dict[str, Argument] = {
        "grad": grad,
        "target": partials if pieces > 1 else out,
        "spans": program.table(spans.ravel()),
        "row_tap_count": shape.size[-1],
        "source_step": x.strides[-1] * shape.stride[-1],
        "filter_size": out.size,
    }
    program.call(
        depthwise_filter_grad(), {"lines": lines}, cycles, _lines(shape, program, x, grad, False) | arguments
    )
    if pieces > 1:
        summed(program, partials, out)
