"""Views, copies and indexing."""

import math
from collections.abc import Sequence

from ...core import dtypes
from ...core.values import Shape
from ...prims.broadcast import Broadcast
from ...prims.gather import CheckRange, Gather, Iota, Scatter
from ...prims.shape import Arrange, Permute, Reshape, StopGradient
from ...prims.slicing import Concat, Slice, Split, UpdateSlice, along
from ..buffer import Buffer
from .groups import copied, copy_into
from .kernel import Kernel
from .program import Program
from .rules import lowers, result_of


@lowers(StopGradient)
def _same(program: Program, prim: StopGradient, x: Buffer) -> Buffer:
    return x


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
def _split(program: Program, prim: Split, x: Buffer) -> list[Buffer]:
    return list(map(x.sliced, prim.regions(x.shape)))


def reshaped(program: Program, x: Buffer, shape: Shape) -> Buffer:
    view = x.reshaped(shape) or copied(program, x, range(x.ndim)).reshaped(shape)
    assert view is not None
    return view


@lowers(Reshape)
def _reshape(program: Program, prim: Reshape, x: Buffer) -> Buffer:
    return reshaped(program, x, prim.shape)


@lowers(Arrange)
def _arrange(program: Program, prim: Arrange, x: Buffer) -> Buffer:
    return copied(program, x, prim.order)


def writable(program: Program, x: Buffer) -> Buffer:
    return x if x.block in program.donated else copied(program, x)


@lowers(UpdateSlice)
def _update_slice(program: Program, prim: UpdateSlice, x: Buffer, new: Buffer) -> Buffer:
    out = writable(program, x)
    copy_into(program, out.sliced(prim.region), new)
    return out


@lowers(Concat)
def _concat(program: Program, prim: Concat, *parts: Buffer) -> Buffer:
    out = program.empty(*result_of(prim, *parts), max(parts, key=lambda part: part.distinct).order())
    start = 0
    for part in parts:
        stop = start + part.shape[prim.axis]
        copy_into(program, out.sliced(along(out.shape, prim.axis, range(start, stop))), part)
        start = stop
    return out


@lowers(Iota)
def count_up(program: Program, prim: Iota) -> Buffer:
    out, k = program.empty((prim.length,), prim.dtype), Kernel(program)
    with k.each(out.shape) as at:
        k.store(out, at, k.number(prim.dtype, at[0]))
    k.launch()
    return out


def _check(program: Program, index: Buffer, low: int, stop: int) -> None:
    if not index.size:
        return
    k = Kernel(program)
    with k.each(index.shape, index.order()) as at:
        value = k.load(index, at)
        below = f"(int64){value} < {k.wide(0 if index.dtype.kind == 'u' else low)}"
        k.line(f"if ({below} || (int64){value} >= {k.wide(stop)}) *{k.failed()} = 1;")
    k.launch_check()


@lowers(CheckRange)
def _check_range(program: Program, prim: CheckRange, x: Buffer) -> Buffer:
    _check(program, x, 0, prim.stop)
    return x


def _check_indices(program: Program, x: Buffer, indices: Sequence[Buffer]) -> None:
    if all(index.size for index in indices):
        for index, length in zip(indices, x.shape, strict=False):
            _check(program, index, -length, length)


def _picked(k: Kernel, x: Buffer, indices: Sequence[Buffer], shape: Shape, at: Sequence[str]) -> list[str]:
    """The coordinates in `x` that `indices` pick for a position in their common `shape`."""
    values = [k.let("index", k.load(index.broadcast(shape), at)) for index in indices]
    return [
        k.let("index", f"{value} < 0 ? {value} + {k.size(length)} : {value}")
        for value, length in zip(values, x.shape, strict=False)
    ]


@lowers(Gather)
def _gather(program: Program, prim: Gather, x: Buffer, *indices: Buffer) -> Buffer:
    _check_indices(program, x, indices)
    out, k = program.empty(*result_of(prim, x, *indices)), Kernel(program)
    rank = out.ndim - x.ndim + len(indices)
    with k.each(out.shape) as at:
        k.store(out, at, k.load(x, _picked(k, x, indices, out.shape[:rank], at[:rank]) + at[rank:]))
    k.launch()
    return out


def add_atomically(k: Kernel, target: Buffer, at: Sequence[str], value: str) -> None:
    kind = "uint64" if target.dtype == dtypes.int64 else target.dtype.name
    k.line(f"atomicAdd(({kind}*)&{k.element(target, at)}, ({kind}){value});")


@lowers(Scatter)
def _scatter(program: Program, prim: Scatter, x: Buffer, new: Buffer, *indices: Buffer) -> Buffer:
    _check_indices(program, x, indices)
    rank = new.ndim - x.ndim + len(indices)
    writes = new.shape[:rank]
    # Atomic addition needs 32 bits or more.
    narrow = prim.accumulate and x.dtype.itemsize < 4
    wide = dtypes.float32 if x.dtype in dtypes.FLOATS else dtypes.int32
    out = copied(program, x, dtype=wide) if narrow else writable(program, x)
    last = None if prim.accumulate else _last_writes(program, x, indices, writes)
    k = Kernel(program)
    with k.each(new.shape) as at:
        place, value = _picked(k, x, indices, writes, at[:rank]), k.load(new, at)
        if last is None:
            add_atomically(k, out, place + at[rank:], value)
        else:
            with k.block(f"if ({k.load(last, place)} == {_serial(k, writes, at[:rank])})"):
                k.store(out, place + at[rank:], value)
    k.launch()
    return copied(program, out, dtype=x.dtype) if narrow else out


def _serial(k: Kernel, shape: Shape, at: Sequence[str]) -> str:
    terms = [f"{place} * {k.size(math.prod(shape[axis + 1 :]))}" for axis, place in enumerate(at)]
    return f"(uint64)({' + '.join(terms) or 0})"


def _last_writes(program: Program, x: Buffer, indices: Sequence[Buffer], writes: Shape) -> Buffer:
    """For each place that is written to, the serial number of the write that wins. Others are not set."""
    last = program.empty(x.shape[: len(indices)], dtypes.uint64)
    for statement in "{0} = 0;", "atomicMax(&{0}, {1});":
        k = Kernel(program)
        with k.each(writes) as at:
            k.line(
                statement.format(k.element(last, _picked(k, x, indices, writes, at)), _serial(k, writes, at))
            )
        k.launch()
    return last
