"""The lowering rule for running sums."""

import math

from ...core import dtypes
from ...kernels.scan import running_sum
from ...prims.reduce import CumSum
from ..buffer import Buffer
from .loops import arranged
from .program import Program, ceil_div
from .rules import lowers

# Columns per job, where there are too few planes to share out.
_COLUMNS = 256


@lowers(CumSum, only=frozenset({dtypes.float32}))
def _cumsum(program: Program, prim: CumSum, x: Buffer) -> Buffer:
    order = x.order()
    out = program.empty(x.shape, x.dtype, order)
    if not out.size:
        return out
    length, width = (
        x.shape[prim.axis],
        math.prod(x.shape[axis] for axis in order[order.index(prim.axis) + 1 :]),
    )
    planes, cycles = out.size // (length * width), out.size * (4 if width == 1 else 1)
    jobs = program.job_count(cycles)
    blocks = {
        "planes": (planes, ceil_div(planes, jobs)),
        "width": (width, width if planes >= jobs else _COLUMNS),
    }
    rows = (
        {"first_row": (length - 1) * width, "step": -width}
        if prim.reverse
        else {"first_row": 0, "step": width}
    )
    sizes = {"length": length, "plane_size": length * width, **rows}
    program.call(
        running_sum(), blocks, cycles, {"source": arranged(program, x, order), "target": out, **sizes}
    )
    return out
