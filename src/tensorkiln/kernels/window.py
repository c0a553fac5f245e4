"""Windows over channels-last images that keep channels apart: pooling and depthwise convolution.

Tables say what each output row and column reads, so padding, strides, dilation, the transposed direction
and further spatial axes need no code of their own. For n outputs, a table has n + 1 positions in itself,
between which lie pairs (offset in the source, offset in the filter).
"""

import contextlib
import itertools
import math
from collections.abc import Iterator
from typing import Literal, NamedTuple, TypeAlias

from ..native.kernel import Kernel, kernel
from ..native.types import F32, I64
from ..native.values import Ptr, Val
from .epilogue import Epilogue, finish_channels, finished
from .scalar_rules import maximum
from .space import shares, vector_steps
from .tiles import edge_masks

# "route" adds up `source` wherever `peaks`, laid out alike, equals `original`, laid out as the target.
# "pick" is its transpose, for which those two exchange their layouts.
Combine: TypeAlias = Literal["dot", "sum", "max", "route", "pick"]


def identity(combine: Combine) -> float:
    """What a window starts from, and what lies outside the image."""
    return -math.inf if combine == "max" else 0.0


def pooled(combine: Combine, total: Val, value: Val) -> Val:
    return maximum(total, value) if combine == "max" else total + value


@contextlib.contextmanager
def _taps(k: Kernel, table: Ptr, output: Val) -> Iterator[tuple[Val, Val]]:
    with k.loop(table[output], table[output + 1], 2) as entry:
        yield table[entry], table[entry + 1]


@contextlib.contextmanager
def _lines(k: Kernel, block: tuple[Val, Val]) -> Iterator[tuple[Val, Val, Val]]:
    """Output rows, counted through all images: (that count, the row in its image, the source's offset)."""
    with k.loop(block[0], block[0] + block[1]) as line:
        yield line, line % k.size("height"), line // k.size("height") * k.size("image_step")


@kernel
def window(k: Kernel, combine: Combine, epilogue: Epilogue | None) -> None:
    """A job takes a block of `channels` and of `lines` of the dense target."""
    (first, taken), lines = shares(k, "channels", "lines")
    width, channels = k.sizes("width channels")
    with _lines(k, lines) as (line, row, image), k.loop(0, width) as column:
        pixel = (line * width + column) * channels
        for done, lanes in vector_steps(k, taken, (4 * k.lanes, 2 * k.lanes, k.lanes, 1)):
            channel = first + done
            total = k.variable(k.constant(identity(combine), F32.times(lanes)))
            with (
                _taps(k, k.pointer("row_taps", I64), row) as (row_source, row_filter),
                _taps(k, k.pointer("column_taps", I64), column) as (column_source, column_filter),
            ):
                at = image + channel + row_source + column_source
                value = (k.pointer("source") + at).load(lanes)
                if combine == "dot":
                    weights = (k.pointer("filter") + (channel + row_filter + column_filter)).load(lanes)
                    total.set(value.mul_add(weights, total.get()))
                elif combine in ("route", "pick"):
                    there, here = ("peaks", "original") if combine == "route" else ("original", "peaks")
                    won = (
                        (k.pointer(there) + at)
                        .load(lanes)
                        .eq((k.pointer(here) + (pixel + channel)).load(lanes))
                    )
                    total.set(total.get() + won.select(value, 0))
                else:
                    total.set(pooled(combine, total.get(), value))
            k.pointer("target")[pixel + channel] = total.get()
        finish_channels(k, epilogue, pixel + first, first, taken)


class Stencil(NamedTuple):
    """What a run of adjacent outputs reads in one row of the source."""

    outputs: int
    # Positions in the row, counted from the first.
    columns: tuple[int, ...]
    # For each of those, the pairs (output, tap) that it contributes to.
    uses: tuple[tuple[tuple[int, int], ...], ...]
    # How many adjacent channels mix. A vector holds whole groups, so shuffles bring each member to its group.
    group: int = 1

    @property
    def table_row(self) -> int:
        """Words per source row in a run's table: the columns' addresses, and last the filter's offset."""
        return len(self.columns) // 4 * 4 + 4


@kernel
def stencil(k: Kernel, combine: Combine, shape: Stencil, ragged: bool, epilogue: Epilogue | None) -> None:
    """Like `window` for narrow windows, where each pixel is loaded once for a run of outputs.

    Run j starts at source column `first_column + j * advance`. Padding reads from `outside`.
    """
    (first, taken), lines = shares(k, "channels", "lines")
    width, channels = k.sizes("width channels")
    table, in_registers = k.scratch("table", I64), epilogue is not None and epilogue.suits_registers
    with _lines(k, lines) as (line, row, image):
        start = k.variable(k.size("first_column"))
        with k.blocks(0, width, shape.outputs) as (column, count):
            end = _list_pixels(k, shape, table, row, image, start.get())
            start.set(start.get() + k.size("advance"))
            pixel = (line * width + column) * channels
            with k.loop(first, first + taken, k.lanes) as channel:
                for mask in edge_masks(k, channels - channel if ragged else None):
                    totals = _combine_run(k, combine, shape, table, end, channel, mask)
                    for index, total in enumerate(totals):
                        with k.when(count > index):
                            at = pixel + channels * index + channel
                            done = (
                                finished(k, epilogue, total, at, channel, mask)
                                if epilogue and in_registers
                                else total
                            )
                            (k.pointer("target") + at).store(done, mask)
                            (k.pointer("target") + (at + channels * (2 * shape.outputs))).prefetch(2)
            if epilogue and not in_registers:
                with k.loop(0, count) as output:
                    finish_channels(k, epilogue, pixel + output * channels + first, first, taken)


def _list_pixels(k: Kernel, shape: Stencil, table: Ptr, row: Val, image: Val, start: Val) -> Val:
    """Fill the table for one run, and return its length."""
    columns = k.vector([*shape.columns, *[0] * (shape.table_row - len(shape.columns))], I64)
    inside = (columns + start >= 0) & (columns + start < k.size("source_width"))
    with k.at_entry():
        steps = columns * (k.size("channels") * 4)
    end, first = k.variable(0), k.pointer("source") + (image + start * k.size("channels"))
    with _taps(k, k.pointer("row_taps", I64), row) as (row_source, row_filter):
        table[end.get()] = inside.select(steps + (first + row_source).address, k.size("outside"))
        end.set(end.get() + shape.table_row)
        table[end.get() - 1] = row_filter
    return end.get()


def _members(k: Kernel, pixel: Ptr, member: int, group: int, mask: Val | None) -> Val:
    """A vector of channels, where every lane has this member of its group."""
    if group == k.lanes:
        return pixel[member].splat(k.lanes)
    value = pixel.load(k.lanes, mask)
    return value if group == 1 else value.shuffle([lane - lane % group + member for lane in range(k.lanes)])


def _combine_run(
    k: Kernel, combine: Combine, shape: Stencil, table: Ptr, end: Val, channel: Val, mask: Val | None
) -> list[Val]:
    nothing = k.constant(identity(combine), F32.times(k.lanes))
    totals = [k.variable(nothing) for _ in range(shape.outputs)]
    with k.loop(0, end, shape.table_row) as entry:
        weights: dict[tuple[int, int], Val] = {}
        for member, (index, uses) in itertools.product(range(shape.group), enumerate(shape.uses)):
            value = _members(k, table[entry + index].as_pointer(F32) + channel, member, shape.group, mask)
            for output, tap in uses:
                total = totals[output].get()
                if combine != "dot":
                    totals[output].set(pooled(combine, total, value))
                    continue
                if (member, tap) not in weights:
                    at = table[entry + (shape.table_row - 1)] + k.size("channels") * tap
                    at = at * shape.group + k.size("channels") * member + channel
                    weights[member, tap] = (k.pointer("filter") + at).load(k.lanes, mask)
                totals[output].set(value.mul_add(weights[member, tap], total))
    return [total.get() for total in totals]


@kernel
def depthwise_filter_grad(k: Kernel) -> None:
    """A job adds up a block of `lines` of `grad` into a filter of its own.

    `spans` has, for each tap along a row: the first output that it reaches, how many, and its offset.
    """
    (lines,) = shares(k, "lines")
    width, channels, step, filter_size = k.sizes("width channels source_step filter_size")
    target = k.pointer("target") + k.job * filter_size
    for position, lanes in vector_steps(k, filter_size, (k.lanes, 1)):
        target[position] = k.constant(0, F32.times(lanes))
    with (
        _lines(k, lines) as (line, row, image),
        _taps(k, k.pointer("row_taps", I64), row) as (row_source, row_filter),
        k.loop(0, k.size("row_tap_count")) as tap,
    ):
        span = k.pointer("spans", I64) + tap * 3
        for channel, lanes in vector_steps(k, channels, (4 * k.lanes, 2 * k.lanes, k.lanes, 1)):
            grad = k.pointer("grad") + ((line * width + span[0]) * channels + channel)
            source = k.pointer("source") + (image + row_source + span[2] + channel)
            total = k.variable(k.constant(0, F32.times(lanes)))
            with k.loop(0, span[1]) as column:
                total.set(
                    (grad + column * channels)
                    .load(lanes)
                    .mul_add((source + column * step).load(lanes), total.get())
                )
            at = target + (row_filter + tap * channels + channel)
            at.store(at.load(lanes) + total.get())
