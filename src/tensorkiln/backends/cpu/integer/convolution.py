"""The lowering rule for integer convolution, which chooses among the kernels."""

from dataclasses import replace

from ....core import dtypes
from ....prims.quantized import BYTES, IntegerConv, largest_pair_sums
from ...buffer import Buffer
from ..loops import fill
from ..program import Program
from ..rules import lowers, result_spec
from ..tail import Tail
from . import winograd
from .instructions import best_dot
from .operands import numbers_in
from .product import multiply, product_cycles
from .windows import convolve_depthwise


def _pairs_fit(prim: IntegerConv, w: Buffer) -> bool:
    if prim.is_nonnegative and prim.zero_point >= 0:  # Bytes then reach only 127.
        return True
    return (filters := numbers_in(w)) is not None and int(largest_pair_sums(filters).max()) * 255 < 1 << 15


@lowers(IntegerConv, only=BYTES, tail=True)
def _integer_conv(
    program: Program, prim: IntegerConv, x: Buffer, w: Buffer, tail: Tail | None = None
) -> Buffer:
    if not x.size or not w.size:
        out = program.empty(*result_spec(prim, x, w))
        fill(program, out, 0)
        return out
    if prim.groups > 1 and w.shape[:2] == (prim.groups, 1):
        return convolve_depthwise(program, best_dot(program.machine, 2), prim, x, w, tail)
    if prim.is_nonnegative and prim.zero_point >= 0:
        x = replace(x, dtype=dtypes.uint8)
    dot = best_dot(program.machine, None, _pairs_fit(prim, w))
    direct = result_spec(prim, x, w).size / program.target.lanes * w.size / w.shape[0] * product_cycles(dot)
    if plan := winograd.plan_for(program, best_dot(program.machine, 2), prim, x, w, direct):
        return winograd.convolve(program, plan, prim, x, w, tail)
    return multiply(program, dot, prim, x, w, tail)
