"""Blocking and scheduling for the contraction kernel."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...kernels.contraction import (
    PACKED_GAP,
    PACKED_HEIGHT,
    PACKED_TILES,
    Adjacent,
    Rows,
    contraction,
    pack_panels,
)
from ...kernels.space import Axis
from ..buffer import Buffer, merged
from .ahead import is_constant, once, recurs
from .loops import copy
from .program import LEAST_JOB, Argument, Machine, Program, ceil_div, even_block, round_up
from .reductions import summed
from .tail import NO_FINISH, Finish

# Levels per pass. A tile's rows of a stay in the first-level cache while the panels go by.
_DEPTH = 384
_FEW_ROWS, _MOST_ROWS = 128, 4096
# Rough cycles per element.
_PACK_COST, _FETCH_COST, _STREAM_COST, _PARTIAL_COST, _REMOTE_COST = 0.35, 0.1, 0.25, 0.8, 0.3


class Blocks(NamedTuple):
    """The size of one job."""

    batches: int
    levels: int
    rows: int
    columns: int


def _most_levels(levels: int, packed: bool) -> int:
    """Where several passes are needed anyway, shallower ones let a job pack more columns at once."""
    return _DEPTH if packed or levels <= _DEPTH else _DEPTH * 2 // 3


def makespan(machine: Machine, jobs: int, cycles_each: float) -> float:
    """Expected cycles until the last job ends. Cores differ in speed, so large jobs leave some waiting."""
    if machine.threads == 1 or jobs == 1:
        return jobs * cycles_each
    return (ceil_div(jobs, machine.threads) + 0.15) * cycles_each + LEAST_JOB / 2 + 150 * jobs


def block_sizes(extent: int, most: int, unit: int, threads: int) -> Iterator[int]:
    """Candidate blocks of at most `most`, from the fewest on."""
    fewest = ceil_div(extent, even_block(extent, most, unit))
    counts = {
        fewest,
        round_up(fewest, threads),
        *[fewest << doubling for doubling in range(threads.bit_length() + 2)],
    }
    yield from sorted({round_up(ceil_div(extent, count), unit) for count in counts}, reverse=True)


@functools.lru_cache(1024)
def _choose_blocks(
    machine: Machine, whole: Blocks, may_split: bool, packed: bool, interleaved: bool
) -> tuple[Blocks, float]:
    target, threads = machine.target, machine.threads
    widest = (
        machine.cache_bytes * 3 // 8 // (4 * even_block(whole.levels, _most_levels(whole.levels, packed)))
    )
    column_cost = _FETCH_COST if packed else _PACK_COST

    def cycles(job: Blocks) -> float:
        levels, rows, columns = (min(pair) for pair in zip(job[1:], whole[1:], strict=True))
        multiplying = round_up(rows, 2) * round_up(columns, target.lanes) / (2 * target.lanes)
        each = job.batches * (levels * (multiplying + columns * column_cost + rows * _STREAM_COST) + 200)
        jobs = math.prod(itertools.starmap(ceil_div, zip(whole, job, strict=True)))
        pieces = ceil_div(whole.levels, levels)
        summing = (pieces > 1) * (pieces * whole.batches * whole.rows * whole.columns * _PARTIAL_COST + 2000)
        # Layers before and after are mostly cut by rows, so other cuts move their data between cores.
        by_rows = ceil_div(whole.batches, job.batches) * ceil_div(whole.rows, rows) >= threads
        moved = 0 if by_rows else whole.batches * whole.rows * (min(levels, _DEPTH) + whole.columns) / threads
        return makespan(machine, jobs, each) + summing + moved * _REMOTE_COST

    few_results = may_split and whole.levels > 2 * _DEPTH
    candidates = itertools.product(
        {whole.batches, ceil_div(whole.batches, threads), ceil_div(whole.batches, 8 * threads)},
        block_sizes(whole.levels, whole.levels, 1, threads) if few_results else [whole.levels],
        block_sizes(whole.rows, _MOST_ROWS, target.tile_rows, threads),
        block_sizes(whole.columns, widest, target.panel, threads),
    )
    if interleaved and whole.rows > whole.levels:
        fitting = machine.cache_bytes // 3 // (8 * whole.batches * whole.columns)
        rows = block_sizes(whole.rows, max(fitting, 4 * target.tile_rows), target.tile_rows, threads)
        candidates = itertools.product(
            [whole.batches], [whole.levels], rows, [even_block(whole.columns, widest, target.panel)]
        )
    best = min(itertools.starmap(Blocks, candidates), key=cycles)
    return best, cycles(best)


def _axes(operands: Sequence[tuple[Buffer, int]], count: int) -> list[Axis]:
    """`count` axes that start at the given position in each operand."""
    first, start = operands[0]
    return [
        Axis(first.shape[start + i], tuple(x.strides[at + i] for x, at in operands)) for i in range(count)
    ]


def contract(
    program: Program, a: Buffer, b: Buffer, c: Buffer, batch_rank: int, finish: Finish = NO_FINISH
) -> None:
    """c[*batch, *rows, column] = sum of a[*batch, *rows, *levels] * b[*batch, *levels, column].

    All are float32 and not empty, and the columns of c are adjacent.
    """
    row_rank, level_rank = c.ndim - batch_rank - 1, b.ndim - batch_rank - 1
    batch = _axes([(a, 0), (b, 0), (c, 0)], batch_rank)
    # Where b is the same for a whole batch, that batch is just more rows.
    shared = [Axis(length, (in_a, in_c)) for length, (in_a, in_b, in_c) in batch if in_b == 0]
    batch = merged([axis for axis in batch if axis.strides[1]])
    rows = merged([*shared, *_axes([(a, batch_rank), (c, batch_rank)], row_rank)])
    levels = merged(_axes([(a, batch_rank + row_rank), (b, batch_rank)], level_rank))
    a_step, b_step = levels[-1].strides if levels else (1, 1)
    if not b.has_dense_axis(-1) and b_step != 1 and not is_constant(b):
        kept = [
            1 if axis < batch_rank and not b.strides[axis] else length for axis, length in enumerate(b.shape)
        ]
        contract(program, a, copy(program, b.view(kept, b.strides)).broadcast(b.shape), c, batch_rank, finish)
        return
    sizes = [math.prod(axis.length for axis in axes) for axes in (batch, levels, rows)]
    whole = Blocks(sizes[0], sizes[1], sizes[2], c.shape[-1])
    # The groups of a convolution share each pixel's cache lines, so a job does all of them for a few pixels.
    interleaved = bool(batch and rows) and abs(batch[-1].strides[2]) < abs(rows[-1].strides[1])
    may_split = finish.epilogue is None and c.is_dense(c.order())
    # A recurrent layer multiplies a few rows by the same weights again and again.
    packed = is_constant(b) or (whole.rows <= _FEW_ROWS and recurs(program, b))
    job, cycles = _choose_blocks(program.machine, whole, may_split, packed, interleaved)
    pieces = ceil_div(whole.levels, job.levels)
    partials = program.empty((pieces, c.size), c.dtype).view((pieces, *c.shape), (c.size, *c.strides))
    # Segments that end with a pass keep their length the same, and the loops over them predictable.
    run = levels[-1].length if levels else 1
    most = _most_levels(whole.levels, packed)
    depth = even_block(job.levels, most, run if run <= most else 4)
    in_a: Rows = "strided" if a_step != 1 else "single" if whole.rows == 1 else "dense"
    in_b: Adjacent = "columns" if b.has_dense_axis(-1) else "levels" if b_step == 1 else "nothing"
    blocks = {name: (extent, block) for name, extent, block in zip(Blocks._fields, whole, job, strict=True)}
    arguments: dict[str, Argument] = {
        "batch_space": program.space(batch, 3),
        "level_space": program.space(levels, 2),
        "b_step": b.strides[-1],
        "depth": depth,
    }
    scratch = {"segments": 24 * (depth // run + 2)}

    def pack(side: Program) -> Buffer:
        size = whole.batches * whole.levels * round_up(whole.columns, side.target.panel)
        panels = side.empty((size,), b.dtype)
        extents = {name: block for name, block in blocks.items() if name != "rows"}
        side.call(pack_panels(in_b), extents, size, {**arguments, "b": b, "panels": panels}, scratch)
        return panels

    if packed:
        arguments["panels"] = once(program, [b], ("panels", job.levels, job.columns, depth), pack)
        in_b = "panels"
    else:
        arguments["b"], scratch["panels"] = b, 4 * depth * round_up(job.columns, program.target.panel)
    program.call(
        contraction(in_a, in_b, whole.columns % program.target.lanes != 0, finish.epilogue),
        blocks,
        cycles * program.threads,
        {
            **arguments,
            "a": a,
            "c": partials if pieces > 1 else c,
            "row_space": program.space(rows, 2),
            "partial_step": c.size,
            "channels": finish.channels,
            "operand": finish.operands,
        },
        {
            **scratch,
            "tiles": 4 * (depth + PACKED_GAP) * PACKED_HEIGHT * PACKED_TILES * (in_a == "strided"),
            "a_rows": 8 * job.rows,
            "c_rows": 8 * job.rows,
        },
    )
    if pieces > 1:
        summed(program, partials, c)
