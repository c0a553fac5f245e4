"""Running sums, and positions in sorted order."""

import math

from ...core import dtypes
from ...core.shapes import replace_axis
from ...core.values import Spec
from ...graph.ir import Input, Node
from ...prims.elementwise import bitwise_or, equal, not_equal, where
from ...prims.gather import Iota
from ...prims.ranking import TopK
from ...prims.reduce import ArgExtreme, ArgSort, CumSum, Max, Min
from ...prims.slicing import along
from ..buffer import Buffer
from .groups import run_reducing
from .kernel import Kernel
from .program import Program
from .rules import lowers, result_of, rule_for

# Sorting counts the elements before each one, which takes quadratic time. Longer axes go to the host.
LONGEST_SORT = 4096
_SHORTEST_CHUNK = 64


def _with(at: list[str], axis: int, place: str) -> list[str]:
    return [*at[:axis], place, *at[axis + 1 :]]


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
                    k.combine("add", dtype, total, k.load(sums, _with(at, axis, earlier)))
            start = k.let("index", f"{at[axis]} * {size}")
            with k.loop(k.let("index", f"minimum({start} + {size}, {k.size(length)})"), start) as step:
                k.combine("add", dtype, total, k.load(x, _with(at, axis, step)))
                if last:
                    k.store(target, _with(at, axis, step), total)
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
    rule = rule_for(iota, ())
    assert rule is not None
    positions = rule.lower(program, iota)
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


def _rank(program: Program, x: Buffer, out: Buffer, axis: int, descending: bool, later_first: bool) -> Buffer:
    """Store each position along `axis` at its rank, if `out` reaches that far."""
    k = Kernel(program)
    with k.each(x.shape, x.order()) as at:
        own, rank = k.load(x, at), k.let("index", "0")
        with k.loop(k.size(x.shape[axis])) as step:
            other = k.load(x, _with(at, axis, step))
            first, second = (own, other) if descending else (other, own)
            tie = f"!sorts_before({second}, {first}) && {step} {'>' if later_first else '<'} {at[axis]}"
            k.line(f"{rank} += sorts_before({first}, {second}) || ({tie});")
        with k.block(f"if ({rank} < {k.size(out.shape[axis])})"):
            k.store(out, _with(at, axis, rank), at[axis])
    k.launch()
    return out


@lowers(ArgSort, when=lambda prim, x: x.shape[prim.axis] <= LONGEST_SORT)
def _arg_sort(program: Program, prim: ArgSort, x: Buffer) -> Buffer:
    return _rank(program, x, program.empty(*result_of(prim, x)), prim.axis, prim.descending, False)


@lowers(TopK, when=lambda prim, x: x.shape[-1] <= LONGEST_SORT)
def _top_k(program: Program, prim: TopK, x: Buffer) -> Buffer:
    return _rank(program, x, program.empty(*result_of(prim, x)), x.ndim - 1, prim.largest, prim.largest)
