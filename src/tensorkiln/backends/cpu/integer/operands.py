"""What the integer kernels share: tables of windows, packed weights, and a target with its epilogue."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ....core import dtypes
from ....core.values import Array, Shape
from ....kernels.epilogue import Epilogue
from ....kernels.integer.product import PADDING, pack_weights
from ....native.types import Type
from ....prims.window import Window
from ...buffer import Buffer, channels_last
from ..ahead import ahead
from ..loops import copy
from ..program import Argument, Program, ceil_div
from ..tail import Tail, take


def offsets_along(shape: Shape, steps: Sequence[int]) -> Array:
    """The offset of each point of `shape`, in row-major order."""
    offsets = np.zeros(1, np.int64)
    for length, step in zip(shape, steps, strict=True):
        offsets = np.add.outer(offsets, np.arange(length) * step).ravel()
    return offsets


def numbers_in(w: Buffer) -> Array | None:
    """Those of a constant."""
    if (array := w.block.constant) is None or array.dtype != w.dtype:
        return None
    # As with `Buffer.over`, offsets count from the array's first element.
    start = np.lib.stride_tricks.as_strided(array, (2,), (w.offset,), writeable=False)[1:]
    return np.lib.stride_tricks.as_strided(start, w.shape, w.strides, writeable=False)


def with_adjacent_channels(program: Program, x: Buffer) -> Buffer:
    return x if x.has_dense_axis(1) else copy(program, x, channels_last(x.ndim))


def window_table(
    program: Program, window: Window, x: Buffer, outputs: Shape, describe: Callable[[Array], Sequence[int]]
) -> Buffer:
    """For each window, its offset and the place of its description. Windows that are padded alike share one.

    `describe` is given the offset of each tap, or `PADDING`.
    """
    kinds, inside = np.zeros(1, np.int64), np.ones((1, 1), bool)
    for axis, length in enumerate(x.shape[2:]):
        starts = np.arange(outputs[axis]) * window.stride[axis] - window.padding[axis][0]
        positions = np.add.outer(starts, np.arange(window.size[axis]) * window.dilation[axis])
        masks, which = np.unique((positions >= 0) & (positions < length), axis=0, return_inverse=True)
        kinds = np.add.outer(kinds * len(masks), which.ravel()).ravel()
        inside = (inside[:, None, :, None] & masks[:, None]).reshape(len(inside) * len(masks), -1)
    steps = np.array(x.strides[2:], np.int64)
    taps = offsets_along(window.size, (steps * np.array(window.dilation, np.int64)).tolist())
    corner = sum(step * before for step, (before, _) in zip(x.strides[2:], window.padding, strict=True))
    moves = (steps * np.array(window.stride, np.int64)).tolist()
    origins = offsets_along((x.shape[0], *outputs), (x.strides[0], *moves)) - corner
    descriptions = [describe(np.where(mask, taps, PADDING)) for mask in inside]
    places = np.cumsum([2 * len(origins), *map(len, descriptions)])[np.tile(kinds, x.shape[0])]
    return program.table(np.concatenate([np.stack([origins, places], 1).ravel(), *descriptions]))


def panel_columns(count: int, width: int, order: Sequence[int]) -> Array:
    """The column in each place of each panel. The last panel ends with the last column."""
    firsts = np.minimum(np.arange(0, count, width), count - width)
    return np.add.outer(firsts, np.minimum(order, width - 1))


class Packing(NamedTuple):
    stored: Type
    unit: int
    steps: int
    # Places in a panel.
    span: int

    @property
    def panel_bytes(self) -> int:
        return self.span * (4 + self.steps * self.unit * self.stored.bits // 8)


def packed_weights(program: Program, w: Buffer, columns: Array, packing: Packing, zero_point: int) -> Buffer:
    """Panels of the filters that `columns` lists, with their elements in the order (*taps, channel)."""

    def make(program: Program) -> Buffer:
        panels, cycles = columns.size // packing.span, 2.0 * columns.size * packing.steps * packing.unit
        target = program.empty((panels * packing.panel_bytes,), dtypes.int8)
        levels = offsets_along((*w.shape[2:], w.shape[1]), (*w.strides[2:], w.strides[1]))
        arguments: dict[str, Argument] = {
            "source": w,
            "target": target,
            "column_offsets": program.table(columns.ravel() * w.strides[0]),
            "level_offsets": program.table(levels),
            "width": packing.span,
            "depth": math.prod(w.shape[1:]),
            "steps": packing.steps,
            "panel_bytes": packing.panel_bytes,
            "zero_point": zero_point,
        }
        blocks = {"panels": (panels, ceil_div(panels, program.job_count(cycles)))}
        program.call(pack_weights(packing.stored, packing.unit), blocks, cycles, arguments)
        return target

    return ahead(program, [w], (packing, zero_point, columns.tobytes()), make)


class Results(NamedTuple):
    """Dense and channels-last."""

    buffer: Buffer
    epilogue: Epilogue | None
    operands: Sequence[Buffer]

    @staticmethod
    def of(program: Program, shape: Shape, tail: Tail | None) -> "Results":
        """New memory for the sums, or for what `tail` makes of them if it can be taken."""
        order = channels_last(len(shape))
        if tail is not None:
            out = program.empty(shape, dtypes.canonical(tail.expression.operand_dtypes[-1]), order)
            if (finish := take(tail, out, 1)).epilogue is not None:
                return Results(out, finish.epilogue, finish.operands)
        return Results(program.empty(shape, dtypes.int32, order), None, ())

    @property
    def arguments(self) -> dict[str, Argument | Sequence[Argument]]:
        return {"target": self.buffer, "operand": self.operands, "channels": self.buffer.shape[1]}
