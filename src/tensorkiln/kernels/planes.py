"""Convolution and pooling with stride 1, of images that lie channel by channel. Vectors run along rows."""

from typing import Literal, NamedTuple, TypeAlias

from ..native.kernel import Kernel, kernel
from ..native.target import LINE_FLOATS
from ..native.types import F32, I64
from ..native.values import Ptr, Val
from .epilogue import Epilogue, finish_pixels
from .space import shares
from .tiles import edge_masks
from .window import identity, pooled

Combine: TypeAlias = Literal["dot", "sum", "max"]


class Patch(NamedTuple):
    """The accumulators, `rows` by `vectors`, and the height of the window."""

    rows: int
    vectors: int
    window_rows: int


def _nothing(k: Kernel, combine: Combine) -> Val:
    return k.constant(identity(combine), F32.times(k.lanes))


def _stage(k: Kernel, source: Ptr, top: Val, left: Val, height: Val, outside: Val, staged: Ptr) -> None:
    """Copy a block of one plane, with `outside` for what lies beyond the plane."""
    source_height, source_width, row_step, pitch = k.sizes("source_height source_width source_steps.2 pitch")
    lane = k.vector(range(k.lanes), I64)
    with k.loop(0, height) as row:
        line = source + (top + row) * row_step
        width = ((top + row >= 0) & (top + row < source_height)).select(source_width, 0)
        with k.loop(0, pitch, k.lanes) as column:
            at = left + column
            for whole in k.branches((at >= 0) & (at + k.lanes <= width)):
                mask = None if whole else (lane + at >= 0) & (lane + at < width)
                pixels = (line + at).load(k.lanes, mask)
                staged[row * pitch + column] = pixels if mask is None else mask.select(pixels, outside)


def _prefetch(k: Kernel, patch: Patch, start: Ptr, row_step: Val) -> None:
    for row in range(patch.rows):
        for column in range(0, patch.vectors * k.lanes, LINE_FLOATS):
            (start + (row_step * row + column)).prefetch(2)


def _combine(
    k: Kernel, combine: Combine, patch: Patch, staged: Ptr, group: Val, output: Val
) -> list[list[Val]]:
    """A column of the window at a time, so that each vector of pixels is loaded once for all its rows."""
    totals = [[k.variable(_nothing(k, combine)) for _ in range(patch.vectors)] for _ in range(patch.rows)]
    with k.loop(0, k.size("inputs")) as member, k.loop(0, k.size("window_columns")) as column:
        line, pixels = staged + (member * k.size("staged_plane") + column * k.size("dilation")), []
        if combine == "dot":
            weight = k.pointer("filter")
            for axis, position in enumerate((group, output, member, column)):
                weight += position * k.size(f"filter_steps.{axis}")
        for row in range(patch.rows + patch.window_rows - 1):
            line = line.opaque()
            pixels.append([(line + vector * k.lanes).load(k.lanes) for vector in range(patch.vectors)])
            line += k.size("pitch")
            if row < patch.rows - 1:
                continue
            if combine == "dot":
                factor, weight = weight[0].splat(k.lanes), (weight + k.size("filter_steps.4")).opaque()
            for sums, values in zip(totals, pixels[-patch.rows :], strict=True):
                for total, value in zip(sums, values, strict=True):
                    if combine == "dot":
                        total.set(value.mul_add(factor, total.get()))
                    else:
                        total.set(pooled(combine, total.get(), value))
    return [[total.get() for total in sums] for sums in totals]


def _store(k: Kernel, totals: list[list[Val]], target: Ptr, rows: Val, columns: Val) -> None:
    for vector in range(len(totals[0])):
        with k.when(columns > vector * k.lanes):
            for mask in edge_masks(k, columns - vector * k.lanes):
                for row, sums in enumerate(totals):
                    with k.when(rows > row):
                        (target + (k.size("columns") * row + vector * k.lanes)).store(sums[vector], mask)


@kernel
def planes(k: Kernel, combine: Combine, patch: Patch, epilogue: Epilogue | None) -> None:
    """A job takes a block of `rows` and `columns` of the dense target, in a block of `stacks`.

    A stack is one of the `groups` of an image, where so many planes of `inputs` make planes of `outputs`.
    The first result reads the source from (`top`, `left`) on.
    The filter is (group, output, input, column, row).
    """
    (first, count), (top, height), (left, width) = shares(k, "stacks", "rows", "columns")
    groups, inputs, outputs, rows, columns, pitch = k.sizes("groups inputs outputs rows columns pitch")
    image_step, channel_step, row_step = k.sizes("source_steps.0 source_steps.1 source_steps.2")
    staged, target = k.scratch("staged"), k.pointer("target")
    reach = (height + (patch.rows - 1)) // patch.rows * patch.rows + (patch.window_rows - 1)
    with k.loop(first, first + count) as stack:
        group = stack % groups
        source = k.pointer("source") + (stack // groups * image_step + group * inputs * channel_step)
        with k.loop(0, inputs) as member:
            corner = top + k.size("top"), left + k.size("left")
            copy = staged + member * k.size("staged_plane")
            _stage(k, source + member * channel_step, *corner, reach, _nothing(k, combine), copy)
        with k.blocks(0, height, patch.rows) as (row, row_count), k.loop(0, outputs) as output:
            offset = ((stack * outputs + output) * rows + top + row) * columns + left
            coming = source + (inputs * channel_step + (top + row) * row_step + left)
            with k.loop(0, width, patch.vectors * k.lanes) as column:
                # The next stack's pixels, and the places of the next rows' results, arrive meanwhile.
                _prefetch(k, patch, coming + column, row_step)
                _prefetch(k, patch, target + (offset + columns * patch.rows + column), columns)
                totals = _combine(k, combine, patch, staged + (row * pitch + column), group, output)
                _store(k, totals, target + (offset + column), row_count, width - column)
            if epilogue:
                with k.loop(0, row_count) as line:
                    finish_pixels(k, epilogue, offset + line * columns, group * outputs + output, width)
