"""Lowering rules for views, copies and counters."""

from ...kernels.movement import check_range, iota
from ...prims.broadcast import Broadcast
from ...prims.gather import CheckRange, Iota
from ...prims.shape import Arrange, Permute, Reshape, StopGradient
from ...prims.slicing import Concat, Slice, Split, UpdateSlice
from ..buffer import Buffer
from .loops import arranged, copy, copy_into, reshaped
from .program import Program, UnsupportedError, ceil_div
from .rules import lowers, result_spec


@lowers(Reshape)
def _reshape(program: Program, prim: Reshape, x: Buffer) -> Buffer:
    return reshaped(program, x, prim.shape)


@lowers(Permute)
def _permute(program: Program, prim: Permute, x: Buffer) -> Buffer:
    return x.permuted(prim.order)


@lowers(Broadcast)
def _broadcast(program: Program, prim: Broadcast, x: Buffer) -> Buffer:
    return x.broadcast(prim.shape)


@lowers(Slice)
def _slice(program: Program, prim: Slice, x: Buffer) -> Buffer:
    return x.sliced(prim.region)


@lowers(Split)
def _split(program: Program, prim: Split, x: Buffer) -> tuple[Buffer, ...]:
    return tuple(map(x.sliced, prim.regions(x.shape)))


@lowers(StopGradient)
def _stop_gradient(program: Program, prim: StopGradient, x: Buffer) -> Buffer:
    return x


@lowers(Arrange)
def _arrange(program: Program, prim: Arrange, x: Buffer) -> Buffer:
    return copy(program, x, prim.order)


def writable(program: Program, x: Buffer, model: Buffer | None = None) -> Buffer:
    """`x` itself if the program may write into it, or else a copy. A constant takes the layout of `model`."""
    if x.block in program.donated:
        return x
    return copy(program, x, (model if model is not None and x.distinct == 1 else x).order())


@lowers(UpdateSlice)
def _update_slice(program: Program, prim: UpdateSlice, x: Buffer, new: Buffer) -> Buffer:
    out = writable(program, x, new)
    copy_into(program, new, out.sliced(prim.region))
    return out


@lowers(Concat)
def _concat(program: Program, prim: Concat, *parts: Buffer) -> Buffer:
    out = program.empty(*result_spec(prim, *parts), max(parts, key=lambda part: part.distinct).order())
    regions = Split(prim.axis, tuple(part.shape[prim.axis] for part in parts)).regions(out.shape)
    for part, region in zip(parts, regions, strict=True):
        copy_into(program, part, out.sliced(region))
    return out


def _even_jobs(program: Program, length: int) -> dict[str, tuple[int, int]]:
    return {"length": (length, ceil_div(length, program.job_count(length)))}


@lowers(Iota)
def _iota(program: Program, prim: Iota) -> Buffer:
    if prim.dtype.name == "float16" and not program.target.converts_halves:
        raise UnsupportedError
    out = program.empty((prim.length,), prim.dtype)
    program.call(iota(prim.dtype.name), _even_jobs(program, prim.length), prim.length, {"target": out})
    return out


@lowers(CheckRange)
def _check_range(program: Program, prim: CheckRange, x: Buffer) -> Buffer:
    x = arranged(program, x, x.order())
    program.call(
        check_range(x.dtype.name), _even_jobs(program, x.size), x.size, {"source": x, "stop": prim.stop}
    )
    return x
