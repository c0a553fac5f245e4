"""The lowering rule of attention."""

import math

from ...core import dtypes
from ...core.values import scalar
from ...kernels.attention import ROWS, attention
from ...kernels.rows import DENSE, FIXED
from ...prims.attention import Attention
from ..buffer import Buffer, joint_axes
from .loops import copy
from .program import Program, UnsupportedError, ceil_div, even_block, round_up
from .rules import lowers, result_spec

_SOFTMAX_CYCLES = 16


@lowers(Attention, only=frozenset({dtypes.float32}))
def _attention(program: Program, prim: Attention, *operands: Buffer) -> Buffer:
    spec = result_spec(prim, *operands)
    if not all(operand.size for operand in operands):
        raise UnsupportedError
    batch, (rows, width), (key_count, features) = spec.shape[:-2], spec.shape[-2:], operands[1].shape[-2:]
    dense = [x if not x.ndim or x.has_dense_axis(-1) else copy(program, x) for x in operands]
    queries, keys, values = (x.broadcast(batch + x.shape[-2:]) for x in dense[:3])
    biases = [bias.broadcast((*batch, rows, key_count)) for bias in dense[3:]]
    # Heads that were split off the features then join them again without a copy.
    out = program.empty(*spec, sorted(queries.order(), key=lambda axis: axis == spec.ndim - 1))
    buffers, target = [queries, keys, values, out, *biases], program.target
    batches = math.prod(batch)
    cycles = batches * rows * key_count * ((features + width) / 2 + _SOFTMAX_CYCLES) / target.lanes
    jobs = program.job_count(cycles)
    score_row, sum_row = round_up(key_count, target.lanes) + 16, round_up(width, target.lanes)
    program.call(
        attention("".join(DENSE if bias.strides[-1] else FIXED for bias in biases)),
        {
            "batches": (batches, ceil_div(batches, jobs)),
            "rows": (rows, even_block(rows, max(ceil_div(rows, max(jobs // batches, 1)), 2 * ROWS), ROWS)),
        },
        cycles,
        {
            "operand": buffers,
            "row_step": [buffer.strides[-2] for buffer in buffers],
            "space": program.space(joint_axes(buffers, range(len(batch))), len(buffers)),
            "scale": program.constant(scalar(prim.scale, spec.dtype)),
            **{"key_count": key_count, "features": features, "width": width},
            **{"score_row": score_row, "sum_row": sum_row},
        },
        {
            "keys": 4 * features * round_up(key_count, target.panel),
            "values": 4 * key_count * round_up(width, target.panel),
            "scores": 4 * ROWS * score_row,
            "sums": 4 * ROWS * sum_row,
            "totals": 4 * ROWS,
        },
    )
    return out
