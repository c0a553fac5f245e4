"""Windows over channels-last images that keep channels apart: pooling and depthwise convolution.

Tables say what each output row and column reads, so padding, strides, dilation, the transposed direction
and further spatial axes need no code of their own. For n outputs, a table has n + 1 positions in itself,
between which lie pairs (offset in the source, offset in the filter).
"""

import contextlib
import math
from collections.abc import Iterator
from typing import Literal, TypeAlias

from ..native.kernel import Kernel, kernel
from ..native.types import F32, I64
from ..native.values import Ptr, Val
from .epilogue import Epilogue, finish_channels
from .scalar_rules import maximum
from .space import shares, vector_steps

# "route" adds up `source` wherever `peaks`, laid out alike, equals `original`, laid out as the target.
Combine: TypeAlias = Literal["dot", "sum", "max", "route"]


@contextlib.contextmanager
def _taps(k: Kernel, table: Ptr, output: Val) -> Iterator[tuple[Val, Val]]:
    with k.loop(table[output], table[output + 1], 2) as entry:
        yield table[entry], table[entry + 1]


@contextlib.contextmanager
def _lines(k: Kernel, block: tuple[Val, Val]) -> Iterator[tuple[Val, Val, Val]]:
    """Output rows, counted through all images: (that count, the row in its image, the source image's offset)."""
    with k.loop(block[0], block[0] + block[1]) as line:
        yield line, line % k.size("height"), line // k.size("height") * k.size("image_step")


@kernel
def window(k: Kernel, combine: Combine, epilogue: Epilogue | None) -> None:
    """A job takes a block of `lines` of the dense target."""
    (lines,) = shares(k, "lines")
    width, channels = k.sizes("width channels")
    with _lines(k, lines) as (line, row, image), k.loop(0, width) as column:
        pixel = (line * width + column) * channels
        for channel, lanes in vector_steps(k, channels, (4 * k.lanes, 2 * k.lanes, k.lanes, 1)):
            total = k.variable(k.constant(-math.inf if combine == "max" else 0, F32.times(lanes)))
            with (
                _taps(k, k.pointer("row_taps", I64), row) as (row_source, row_filter),
                _taps(k, k.pointer("column_taps", I64), column) as (column_source, column_filter),
            ):
                at = image + channel + row_source + column_source
                value = (k.pointer("source") + at).load(lanes)
                if combine == "dot":
                    weights = (k.pointer("filter") + (channel + row_filter + column_filter)).load(lanes)
                    total.set(value.mul_add(weights, total.get()))
                elif combine == "route":
                    won = (
                        (k.pointer("peaks") + at)
                        .load(lanes)
                        .eq((k.pointer("original") + (pixel + channel)).load(lanes))
                    )
                    total.set(total.get() + won.select(value, 0))
                else:
                    total.set(maximum(total.get(), value) if combine == "max" else total.get() + value)
            k.pointer("target")[pixel + channel] = total.get()
        finish_channels(k, epilogue, pixel, k.constant(0), channels)


@kernel
def depthwise_filter_grad(k: Kernel) -> None:
    """A job adds up a block of `lines` of `grad` into a filter of its own.

    `spans` has, for each tap along a row: the first output that it reaches, how many, and the source's offset.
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
