"""Lowering rules for searches over boxes."""

import math

import numpy as np

from ...core import dtypes
from ...kernels.boxes import box_argmax, suppress
from ...prims.boxes import BoxArgMax, Suppress
from ..buffer import Buffer
from .loops import arranged
from .program import Program, ceil_div
from .rules import lowers, result_spec

_FLOAT32 = frozenset({dtypes.float32})
# A guess at the pixels in a box, which are not known before the run.
_BOX_PIXELS = 8


@lowers(BoxArgMax, only=_FLOAT32)
def _box_argmax(program: Program, prim: BoxArgMax, images: Buffer, boxes: Buffer) -> Buffer:
    out = program.empty(*result_spec(prim, images, boxes))
    count, cycles = math.prod(boxes.shape[:2]), out.size * _BOX_PIXELS / 2
    sizes = dict(zip(("height", "width", "channels"), images.shape[1:], strict=True))
    dense = {"images": arranged(program, images, range(4)), "boxes": arranged(program, boxes, range(3))}
    blocks = {"count": (count, ceil_div(count, program.job_count(cycles)))}
    program.call(box_argmax(), blocks, cycles, {**dense, **sizes, "per_image": boxes.shape[1], "target": out})
    return out


@lowers(Suppress, only=_FLOAT32)
def _suppress(program: Program, prim: Suppress, boxes: Buffer) -> Buffer:
    out = program.empty(*result_spec(prim, boxes))
    *lists, count, _ = boxes.shape
    arguments: dict[str, int | Buffer] = {
        "boxes": arranged(program, boxes, (*range(len(lists)), boxes.ndim - 1, boxes.ndim - 2)),
        "threshold": program.constant(np.array(prim.threshold, dtypes.float32)),
        "count": count,
        "limit": min(prim.limit, count),
        "target": out,
    }
    program.call(
        suppress(), {"lists": (math.prod(lists), 1)}, out.size * count / 2, arguments, {"gone": 4 * count}
    )
    return out
