"""The primitives behind resampling and pooling over regions."""

import contextlib
from collections.abc import Iterator

import numpy as np

from ...core import dtypes
from ...prims.boxes import BoxArgMax
from ...prims.weighted import GatherDot, WeightedGather, WeightedScatter
from ..buffer import Buffer
from .groups import copied, copy_into
from .kernel import Kernel
from .movement import add_atomically
from .program import Program
from .rules import lowers, result_of


def _for_batch(x: Buffer, batch: int) -> Buffer:
    return x.broadcast((batch, *x.shape[1:]))


@contextlib.contextmanager
def _counted_row(k: Kernel, index: Buffer, at: list[str], rows: int) -> Iterator[str]:
    row = k.load(index, at)
    with k.block(f"if ({row} >= 0 && {row} < {k.size(rows)})"):
        yield row


@lowers(WeightedGather)
def _gather(program: Program, prim: WeightedGather, source: Buffer, weight: Buffer, index: Buffer) -> Buffer:
    out, k = program.empty(*result_of(prim, source, weight, index), source.order()), Kernel(program)
    batch, rows, _ = source.shape
    with k.each(out.shape, out.order()) as (example, point, channel):
        total = k.number(out.dtype, "0")
        with (
            k.loop(k.size(index.shape[1])) as tap,
            _counted_row(k, _for_batch(index, batch), at := [example, tap, point], rows) as row,
        ):
            left, right = k.load(_for_batch(weight, batch), at), k.load(source, [example, row, channel])
            k.line(f"{total} += {left} * {right};")
        k.store(out, [example, point, channel], total)
    k.launch()
    return out


@lowers(WeightedScatter)
def _scatter(
    program: Program, prim: WeightedScatter, points: Buffer, weight: Buffer, index: Buffer
) -> Buffer:
    wide, batch = dtypes.widened(points.dtype), points.shape[0]
    sums = program.empty(result_of(prim, points, weight, index).shape, wide, points.order())
    copy_into(program, sums, program.constant(np.zeros((), wide)))
    k = Kernel(program)
    with k.each(points.shape, points.order()) as (example, point, channel):
        value = k.load(points, [example, point, channel])
        with (
            k.loop(k.size(index.shape[1])) as tap,
            _counted_row(k, _for_batch(index, batch), at := [example, tap, point], prim.rows) as row,
        ):
            add_atomically(
                k, sums, [example, row, channel], f"({value} * {k.load(_for_batch(weight, batch), at)})"
            )
    k.launch()
    return sums if wide == points.dtype else copied(program, sums, dtype=points.dtype)


@lowers(GatherDot)
def _dot(program: Program, prim: GatherDot, source: Buffer, points: Buffer, index: Buffer) -> Buffer:
    out, k = program.empty(*result_of(prim, source, points, index)), Kernel(program)
    batch, rows, channels = source.shape
    with k.each(out.shape) as at:
        total = k.number(out.dtype, "0")
        with _counted_row(k, _for_batch(index, batch), at, rows) as row, k.loop(k.size(channels)) as channel:
            left, right = k.load(source, [at[0], row, channel]), k.load(points, [at[0], at[2], channel])
            k.line(f"{total} += {left} * {right};")
        k.store(out, at, total)
    k.launch()
    return out


@lowers(BoxArgMax)
def _box_arg_max(program: Program, prim: BoxArgMax, images: Buffer, boxes: Buffer) -> Buffer:
    out, k = program.empty(*result_of(prim, images, boxes)), Kernel(program)
    height, width = map(k.size, images.shape[1:3])
    with k.each(out.shape) as (example, box, channel):
        top, bottom, left, right = (
            k.let("index", f"minimum((index)maximum({k.load(boxes, [example, box, str(side)])}, 0), {limit})")
            for side, limit in enumerate([height, height, width, width])
        )
        best, found = k.number(images.dtype, "0"), k.let("index", "-1")
        with k.loop(bottom, top) as row, k.loop(right, left) as column:
            value = k.load(images, [example, row, column, channel])
            with k.block(f"if ({found} < 0 || sorts_before({best}, {value}))"):
                k.line(f"{best} = {value}; {found} = {row} * {width} + {column};")
        k.store(out, [example, box, channel], found)
    k.launch()
    return out
