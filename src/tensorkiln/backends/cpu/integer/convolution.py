"""The lowering rule for integer convolution, which chooses among the kernels."""

from ....prims.quantized import BYTES, IntegerConv
from ..buffer import Buffer
from ..loops import fill
from ..program import Program
from ..rules import lowers, result_spec
from ..tail import Tail
from . import winograd
from .instructions import best_dot
from .product import multiply
from .windows import convolve_depthwise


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
    dot = best_dot(program.machine)
    if plan := winograd.plan_for(program, dot, prim, x, w):
        return winograd.convolve(program, plan, prim, x, w, tail)
    return multiply(program, dot, prim, x, w, tail)
