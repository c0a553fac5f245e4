"""Running sums, and the positions of extremes."""

import math

from ...core import dtypes
from ...core.shapes import replace_axis
from ...core.values import Spec
from ...graph.ir import Input, Node
from ...prims.elementwise import bitwise_or, equal, not_equal, where
from ...prims.gather import Iota
from ...prims.reduce import ArgExtreme, CumSum, Max, Min
from ...prims.slicing import along
from ..buffer import Buffer
from .groups import run_reducing
from .kernel import Kernel, with_place
from .movement import count_up
from .program import Program
from .rules import lowers

_SHORTEST_CHUNK = 64


@lowers(CumSum)
def _cumsum(program: Program, prim: CumSum, x: Buffer) -> Buffer:
    """A thread takes a chunk of a line, and starts from the sums of the chunks before it."""
    axis, length = prim.axis, x.shape[prim.axis]
    out = target = program.empty(x.shape, x.dtype, x.order())
    if prim.reverse:
        backwards = along(x.shape, axis, range(length)[::-1])
        x, target = x.sliced(backwards), out.sliced(backwards)
    chunk = max(math.isqrt(length), _SHORTEST_CHUNK)
    dtype = dtypes.float64 if x.dtype in dtypes.FLOATS else x.dtype
    sums = program.empty(replace_axis(x.shape, axis, -(-length // chunk)), dtype, x.order())
    for last in (False, True) if length > chunk else (True,):
        k = Kernel(program)
        with k.each(sums.shape, sums.order()) as at:
            total, size = k.number(dtype, "0"), k.size(chunk)
            if last and length > chunk:
                with k.loop(at[axis]) as earlier:
                    k.combine("add", dtype, total, k.load(sums, with_place(at, axis, earlier)))
            start = k.let("index", f"{at[axis]} * {size}")
            with k.loop(k.let("index", f"minimum({start} + {size}, {k.size(length)})"), start) as step:
                k.combine("add", dtype, total, k.load(x, with_place(at, axis, step)))
                if last:
                    k.store(target, with_place(at, axis, step), total)
            if not last:
                k.store(sums, at, total)
        k.launch()
    return out


@lowers(ArgExtreme)
def _arg_extreme(program: Program, prim: ArgExtreme, x: Buffer) -> Buffer:
    """The least position that holds the extreme, or a NaN."""
    axes, iota = (prim.axis,), Iota(x.shape[prim.axis])
    data, peak = (Node(Input(i), (), Spec(x.shape, x.dtype)) for i in range(2))
    place, beyond = (Node(Input(i), (), Spec(x.shape, dtypes.int32)) for i in range(2, 4))
    (extreme,) = run_reducing(
        program, {data: x}, [Node.apply((Max if prim.largest else Min)(axes), data)], axes
    )
    positions = count_up(program, iota)
    leaves = {
        data: x,
        peak: extreme.broadcast(x.shape),
        place: positions.view(x.shape, [int(axis == prim.axis) for axis in range(x.ndim)]),
        beyond: positions.view(x.shape, [0] * x.ndim, iota.length - 1),
    }
    hit = Node.apply(bitwise_or, Node.apply(equal, data, peak), Node.apply(not_equal, data, data))
    return run_reducing(
        program, leaves, [Node.apply(Min(axes), Node.apply(where, hit, place, beyond))], axes
    )[0]
