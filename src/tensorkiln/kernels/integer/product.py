"""Convolution as a product of gathered rows with packed weights.

A table gives each row two words: the offset of its window in the source, and where in the table its list of
runs is. Such a list has a count, and then (offset from the window, length), where padding has `PADDING`.
"""

from ...native.builder import Variable
from ...native.kernel import Kernel, kernel
from ...native.types import I8, I32, I64, Type
from ...native.values import Ptr, Val
from ..elements import decode, encode
from ..epilogue import PER_CHANNEL, PRODUCT, Epilogue
from ..rows import CONSTANT, operand_pointers
from ..space import shares, vector_steps
from .dots import Dot, TileShape, multiply_tile

PADDING = -(1 << 62)
_COPIED = 16


def store_sums(k: Kernel, epilogue: Epilogue | None, sums: Val, offset: Val, channel: Val) -> None:
    """Write adjacent results at `offset` of the dense target. The first of them has `channel`."""
    if epilogue is None:
        k.pointer("target", I32)[offset] = sums
        return
    expression, modes = epilogue
    pointers, dtypes = operand_pointers(k, expression), expression.operand_dtypes

    def load(operand: int) -> Val:
        if modes[operand] == PRODUCT:
            return sums
        if modes[operand] == CONSTANT:
            return decode(pointers[operand][0], dtypes[operand])
        at = pointers[operand] + (channel if modes[operand] == PER_CHANNEL else offset)
        return decode(at.load(sums.type.lanes), dtypes[operand])

    result = expression.evaluate(expression.outputs, {}, load)[expression.outputs[0]]
    pointers[-1][offset] = encode(result, dtypes[-1])


@kernel
def pack_weights(k: Kernel, stored: Type, unit: int) -> None:
    """A job fills a block of `panels`. Weight (column, level) is at the sum of its offsets in two tables.

    Each column starts from its sum times `-zero_point`, which takes the zero point out of the other operand.
    """
    ((first, count),) = shares(k, "panels")
    width, depth, steps = k.sizes("width depth steps")
    with k.loop(first, first + count) as number, k.loop(0, width) as column:
        panel = k.pointer("target", I8) + number * k.size("panel_bytes")
        source = k.pointer("source", I8) + k.pointer("column_offsets", I64)[number * width + column]
        target, total = (panel.cast(I32) + width).cast(stored) + column * unit, k.variable(0)
        with k.loop(0, steps) as step:
            weights = []
            for level in (step * unit + part for part in range(unit)):
                weight = source[k.pointer("level_offsets", I64)[level.min(depth - 1)]]
                weights.append((level < depth).select(weight, 0))
                total.set(total.get() + weights[-1].to(I64))
            target[step * width * unit] = k.pack(weights).to(stored)
        panel.cast(I32)[column] = (-total.get() * k.size("zero_point")).to(I32)


def _copy_run(k: Kernel, dot: Dot, source: Ptr, target: Ptr, length: Val) -> None:
    for is_long in k.branches(length >= _COPIED):
        if is_long:
            with k.loop(0, length - _COPIED, _COPIED) as position:
                target[position] = dot.operand((source + position).load(_COPIED))
            target[length - _COPIED] = dot.operand((source + (length - _COPIED)).load(_COPIED))
        else:
            for position, lanes in vector_steps(k, length, (4, 1)):
                target[position] = dot.operand((source + position).load(lanes))


def _gather_row(k: Kernel, dot: Dot, source: Ptr, row: Val, target: Ptr) -> None:
    table = k.pointer("windows", I64)
    window, runs, cursor = source + table[row * 2], table + table[row * 2 + 1], Variable(target)
    with k.loop(0, runs[0]) as run:
        offset, length = runs[run * 2 + 1], runs[run * 2 + 2]
        start = offset.eq(PADDING).select(k.size("zeros"), (window + offset).address)
        _copy_run(k, dot, start.as_pointer(source.element), cursor.get(), length)
        cursor.set(cursor.get() + length)


@kernel
def integer_product(k: Kernel, shape: TileShape, source: Type, width: int, epilogue: Epilogue | None) -> None:
    """A job takes a block of `panels` and of `rows` of one of the `groups`, `band` rows at a time.

    `width` columns of each panel count. The last panel overlaps the one before, and so needs no mask.
    """
    (group, _), (first_panel, panels), (first_row, rows) = shares(k, "groups", "panels", "rows")
    columns, pitch, panel_bytes = k.sizes("columns pitch panel_bytes")
    gathered, span = k.scratch("gathered", I32), shape.vectors * k.lanes
    tile = k.local_array(I32, shape.rows * span)
    images = k.pointer("source", source) + group * k.size("group_step")
    with k.blocks(first_row, first_row + rows, k.size("band")) as (top, height):
        with k.loop(0, height) as row:
            _gather_row(k, shape.dot, images, top + row, (gathered + row * pitch).cast(shape.dot.element))
        with k.loop(first_panel, first_panel + panels) as number:
            panel = k.pointer("weights", I8) + (group * k.size("panels") + number) * panel_bytes
            channel = group * columns + (number * width).min(columns - width)
            ahead = Variable(panel + panel_bytes), k.size("pace")
            with k.blocks(0, height, shape.rows) as (strip, count):
                sums = multiply_tile(k, shape, gathered + strip * pitch, pitch, panel, k.size("steps"), ahead)
                for place, total in enumerate(total for line in sums for total in line):
                    tile[place * k.lanes] = total
                with k.loop(0, count) as line:
                    offset = (top + strip + line) * k.size("channels") + channel
                    store_sums(k, epilogue, (tile + line * span).load(width), offset, channel)
