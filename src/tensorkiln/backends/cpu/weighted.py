"""Lowering rules for weighted gathers and their transposes."""

from collections.abc import Callable

from ...core import dtypes
from ...kernels import weighted
from ...kernels.elements import stored_type
from ...native.kernel import Recipe
from ...native.types import Type
from ...prims.weighted import GatherDot, WeightedGather, WeightedScatter
from ..buffer import Buffer
from .loops import copy
from .program import Argument, Program, UnsupportedError, ceil_div
from .rules import lowers, result_spec

_WIDE = dtypes.FLOATS - dtypes.HALVES
# The widest piece of a row, which must leave registers free.
_VECTORS = 8


def _with_dense_channels(program: Program, x: Buffer) -> Buffer:
    return x if x.has_dense_axis(2) else copy(program, x)


def _call(
    program: Program,
    generator: Callable[[Type, weighted.Widths], Recipe],
    source: Buffer,
    weight: Buffer,
    points: Buffer,
    index: Buffer,
) -> None:
    (batch, rows, channels), (_, taps, count) = source.shape, index.shape
    if source.size == 0 or index.size == 0:
        raise UnsupportedError
    widest = _VECTORS * program.target.lanes * 4 // source.dtype.itemsize
    narrower = [1 << bit for bit in reversed(range(widest.bit_length() - 1)) if channels >> bit & 1]
    cycles = batch * count * (taps + 1) * (3 + channels / 4)
    jobs = program.job_count(cycles)
    if generator is weighted.weighted_scatter:
        # Every block of rows costs a walk over all taps, so cut only as far as the threads need.
        cut = {"rows": (rows, ceil_div(rows, ceil_div(min(jobs, program.threads), batch)))}
    else:
        cut = {"point_count": (count, ceil_div(count, ceil_div(jobs, batch)))}
    arguments: dict[str, Argument | tuple[int, ...]] = {"channels": channels, "taps": taps}
    arguments |= {"rows": rows, "point_count": count}
    for name, operand in ("source", source), ("weight", weight), ("points", points), ("index", index):
        arguments |= {name: operand, f"{name}_step": operand.broadcast((batch, *operand.shape[1:])).strides}
    recipe = generator(stored_type(source.dtype.name), (widest,) * (channels >= widest) + tuple(narrower))
    program.call(recipe, {"examples": (batch, ceil_div(batch, jobs)), **cut}, cycles, arguments)


@lowers(WeightedGather, only=_WIDE)
def _gather(program: Program, prim: WeightedGather, source: Buffer, weight: Buffer, index: Buffer) -> Buffer:
    points = program.empty(*result_spec(prim, source, weight, index))
    _call(program, weighted.weighted_gather, _with_dense_channels(program, source), weight, points, index)
    return points


@lowers(WeightedScatter, only=_WIDE)
def _scatter(
    program: Program, prim: WeightedScatter, points: Buffer, weight: Buffer, index: Buffer
) -> Buffer:
    source = program.empty(*result_spec(prim, points, weight, index))
    _call(program, weighted.weighted_scatter, source, weight, _with_dense_channels(program, points), index)
    return source


@lowers(GatherDot, only=_WIDE)
def _dot(program: Program, prim: GatherDot, source: Buffer, points: Buffer, index: Buffer) -> Buffer:
    weight = program.empty(*result_spec(prim, source, points, index))
    source, points = _with_dense_channels(program, source), _with_dense_channels(program, points)
    _call(program, weighted.gather_dot, source, weight, points, index)
    return weight
