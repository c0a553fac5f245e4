"""Lowering rules for gathers and scatters."""

import math
from collections.abc import Sequence
from typing import Literal

from ...core import dtypes
from ...kernels.indexed import Access, check_indices, indexed
from ...kernels.rows import DENSE, FIXED, STRIDED
from ...kernels.space import Axis
from ...prims.gather import Gather, Scatter
from ..buffer import Buffer, joint_axes, leading_order
from .loops import arranged
from .movement import writable
from .program import Program, UnsupportedError, ceil_div
from .rules import lowers, result_spec

_RUN_CYCLES = 15


def _check(program: Program, x: Buffer, indices: Sequence[Buffer]) -> None:
    """Steps that stop the program, before anything is written, if an index is out of range."""
    if x.size == 0 or any(index.size == 0 for index in indices):
        raise UnsupportedError
    for index, length in zip(indices, x.shape, strict=False):
        once = index.view(
            [n if step else 1 for n, step in zip(index.shape, index.strides, strict=True)], index.strides
        )
        source, cycles = arranged(program, once, once.order()), once.size * 0.3
        blocks = {"count": (once.size, ceil_div(once.size, program.job_count(cycles)))}
        program.call(check_indices(index.dtype.name), blocks, cycles, {"source": source, "length": length})


def _walk(x: Buffer, values: Buffer, indices: Sequence[Buffer], order: Sequence[int]) -> list[Axis]:
    """The axes of `values` in `order`, with the strides of the kernel's operands."""
    trailing = x.strides[len(indices) :]
    picked = values.shape[: values.ndim - len(trailing)]
    array = x.view(values.shape, (0,) * len(picked) + trailing)
    spread = [
        index.view(values.shape, index.broadcast(picked).strides + (0,) * len(trailing)) for index in indices
    ]
    return joint_axes([array, values, *spread], order) or [Axis(1, (0,) * (2 + len(indices)))]


def _layout(x: Buffer, indices: Sequence[Buffer], picked: tuple[int, ...]) -> list[int]:
    """An order of the picked and trailing axes that follows the indices and `x`."""
    trailing = [axis - len(indices) + len(picked) for axis in x.order() if axis >= len(indices)]
    return [*leading_order([index.broadcast(picked) for index in indices]), *trailing]


def _call(
    program: Program,
    action: Literal["read", "set", "add"],
    x: Buffer,
    values: Buffer,
    indices: Sequence[Buffer],
    order: Sequence[int],
) -> None:
    *outer, run = _walk(x, values, indices, order)
    modes = "".join({0: FIXED, 1: DENSE}.get(stride, STRIDED) for stride in run.strides)
    fixed = [axis for axis, mode in enumerate(modes[2:]) if mode == FIXED]
    points = math.prod(axis.length for axis in outer)
    cycles = values.size * (0.5 if len(fixed) == len(indices) else 3) + points * _RUN_CYCLES
    jobs, owner = program.job_count(cycles), None
    blocks = {"owned": (1, 1), "points": (points, points), "columns": (run.length, run.length)}
    if action == "read":
        blocks["points"] = points, ceil_div(points, jobs)
        blocks["columns"] = run.length, ceil_div(run.length, ceil_div(jobs, points))
    elif fixed:
        # Every job walks all runs and skips those of others, so more jobs than threads would only cost.
        owner = max(fixed, key=lambda axis: min(x.shape[axis], program.threads))
        blocks["owned"] = x.shape[owner], ceil_div(x.shape[owner], min(jobs, program.threads))
    narrow = sum(length * abs(stride) for length, stride in zip(x.shape, x.strides, strict=True)) < 1 << 31
    dtype = x.dtype.name if action == "add" else f"uint{8 * x.dtype.itemsize}"
    access = Access(action, dtype, tuple(index.dtype.name for index in indices), modes, narrow, owner)
    arguments: dict[str, Buffer] = {"array": x, "values": values, "space": program.space(outer, len(modes))}
    steps = {"step": run.strides, "length": x.shape, "stride": x.strides}
    program.call(indexed(access), blocks, cycles, {**arguments, **steps, "index": indices})


@lowers(Gather)
def _gather(program: Program, prim: Gather, x: Buffer, *indices: Buffer) -> Buffer:
    _check(program, x, indices)
    spec = result_spec(prim, x, *indices)
    order = _layout(x, indices, spec.shape[: spec.ndim - x.ndim + len(indices)])
    out = program.empty(*spec, order)
    _call(program, "read", x, out, indices, order)
    return out


@lowers(Scatter)
def _scatter(program: Program, prim: Scatter, x: Buffer, new: Buffer, *indices: Buffer) -> Buffer:
    if prim.accumulate and x.dtype == dtypes.float16 and not program.target.converts_halves:
        raise UnsupportedError
    _check(program, x, indices)
    out = writable(program, x, new if new.ndim == x.ndim else None)
    picked = new.shape[: new.ndim - x.ndim + len(indices)]
    order = _layout(out, indices, picked)
    if not prim.accumulate:  # Which write comes last is defined by row-major order.
        order[: len(picked)] = range(len(picked))
    _call(program, "add" if prim.accumulate else "set", out, new, indices, order)
    return out
