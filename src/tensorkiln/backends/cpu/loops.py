"""Loop nests for elementwise expressions and copies: the order of axes, and the division into jobs."""

import math
from collections.abc import Sequence

from ...core import dtypes
from ...core.values import Shape, scalar
from ...kernels.expression import REDUCTIONS, Expression, Term
from ...kernels.movement import transpose
from ...kernels.rows import CONSTANT, DENSE, FIXED, STRIDED, RowPlan, rows
from ...kernels.scalar_rules import CHEAP
from ...kernels.space import Axis
from ..buffer import Buffer, joint_axes
from .program import Program, ceil_div, even_block

# Columns per job where an operand is read across its layout: few enough for their cache lines to stay.
_TRANSPOSING_COLUMNS = 32
_ROW_CYCLES = 6


def element_cycles(expression: Expression) -> float:
    """Roughly what one element costs, memory included."""
    costs = [0.15 if term.op == "load" else 0.05 if term.op in CHEAP else 0.8 for term in expression.terms]
    return sum(costs) + 0.15 * len(expression.outputs)


def modes_along(axis: Axis, others: Sequence[Axis], inputs: int) -> str:
    """How each operand moves along `axis`."""

    def mode(operand: int, stride: int) -> str:
        if stride:
            return DENSE if stride == 1 else STRIDED
        return FIXED if operand >= inputs or any(other.strides[operand] for other in others) else CONSTANT

    return "".join(mode(operand, stride) for operand, stride in enumerate(axis.strides))


def call_rows(
    program: Program,
    expression: Expression,
    operands: Sequence[Buffer],
    outer: Sequence[Axis],
    row: Axis,
    column_block: int,
    partial_steps: Sequence[int] = (),
) -> None:
    """Run `expression` along `row` at every point of `outer`. `partial_steps` is for rows cut into blocks."""
    modes = modes_along(row, outer, expression.inputs)
    count = math.prod(axis.length for axis in outer)
    cycles = count * (row.length * element_cycles(expression) * (3 if STRIDED in modes else 1) + _ROW_CYCLES)
    row_jobs = ceil_div(program.job_count(cycles), ceil_div(row.length, column_block))
    steps = [*row.strides[: len(operands) - len(partial_steps)], *partial_steps]
    program.call(
        rows(expression, modes),
        {"rows": (count, ceil_div(count, row_jobs)), "columns": (row.length, column_block)},
        cycles,
        {"operand": operands, "step": steps, "space": program.space(outer, len(operands))},
        {f"saved{slot}": 8 * column_block for slot in range(len(RowPlan(expression, modes).saved))},
        pointwise=not any(term.op in REDUCTIONS for term in expression.terms),
    )


def lengthen_rows(program: Program, inputs: Sequence[Buffer], order: Sequence[int]) -> list[Buffer]:
    """Write out small broadcast inputs where only they keep a short innermost axis from joining the next."""
    shape, lanes = inputs[0].shape, program.target.lanes
    large = [buffer for buffer in inputs if 8 * buffer.distinct > buffer.size]
    axes = [axis for axis in order if shape[axis] > 1]
    joined = 1
    while joined < len(axes) and _is_short(math.prod(shape[axis] for axis in axes[-joined:]), lanes):
        joined += 1
    inner = axes[-joined:]
    if not large or joined == 1 or inputs[0].size < 4096 or len(joint_axes(large, inner)) > 1:
        return list(inputs)

    def written_out(buffer: Buffer) -> Buffer:
        kept = [length if axis in inner or buffer.strides[axis] else 1 for axis, length in enumerate(shape)]
        if len(joint_axes([buffer], inner)) == 1 or 4 * math.prod(kept) > buffer.size:
            return buffer
        return copy(program, buffer.view(kept, buffer.strides), order).broadcast(shape)

    return [written_out(buffer) for buffer in inputs]


def _is_short(length: int, lanes: int) -> bool:
    return length < 2 * lanes or (length < 8 * lanes and length % lanes != 0)


def run_map(
    program: Program, expression: Expression, inputs: Sequence[Buffer], outputs: Sequence[Buffer]
) -> None:
    """Store an elementwise expression of `inputs`, which have the shape of `outputs`."""
    if outputs[0].size == 0:
        return
    order = outputs[0].order()
    operands = [*lengthen_rows(program, inputs, order), *outputs]
    axes = joint_axes(operands, order) or [Axis(1, (1,) * len(operands))]
    if axes[-1].length < program.target.lanes:
        # Strided vectors along a long axis beat scalars along a short one.
        axes.append(axes.pop(max(range(len(axes)), key=lambda at: (min(axes[at].length, 64), at))))
    row = axes.pop()
    cycles = outputs[0].size * element_cycles(expression)
    row_jobs = ceil_div(program.job_count(cycles), math.prod(axis.length for axis in axes))
    column_block = even_block(row.length, ceil_div(row.length, row_jobs), 64)
    across = [at for at, axis in enumerate(axes) if _reads_across(axis, row)]
    if across:
        axes.append(axes.pop(across[-1]))
        wide = max(abs(stride) for stride in row.strides) > 16
        column_block = _TRANSPOSING_COLUMNS if wide else min(column_block, 1024)
    call_rows(program, expression, operands, axes, row, column_block)


def _reads_across(axis: Axis, row: Axis) -> bool:
    return any(
        abs(step) == 1 and abs(along) > 1 for step, along in zip(axis.strides, row.strides, strict=True)
    )


def copy_into(program: Program, source: Buffer, target: Buffer) -> None:
    """Store `source`, broadcast to the shape of `target`."""
    source = source.broadcast(target.shape)
    axes = joint_axes([source, target], target.order()) if target.size else []
    dense = [at for at, axis in enumerate(axes[:-1]) if axis.strides[0] == 1 and axis.length >= 4]
    if (
        dense
        and source.dtype.itemsize == 4
        and axes[-1].strides[1] == 1
        and axes[-1].length >= program.target.lanes
    ):
        columns, lines = axes.pop(), axes.pop(dense[-1])
        _transpose(program, source, target, axes, lines, columns)
        return
    bits = Expression((Term("load", f"uint{8 * source.dtype.itemsize}"),), (0,))
    run_map(program, bits, [source], [target])


def _transpose(
    program: Program, source: Buffer, target: Buffer, outer: list[Axis], lines: Axis, columns: Axis
) -> None:
    points, cycles = math.prod(axis.length for axis in outer), target.size * 0.6
    blocks = {
        "rows": (lines.length, even_block(lines.length, 64, 16)),
        "columns": (columns.length, even_block(columns.length, 128, 16)),
    }
    per_point = math.prod(ceil_div(*block) for block in blocks.values())
    program.call(
        transpose(),
        {"points": (points, ceil_div(points, ceil_div(program.job_count(cycles), per_point))), **blocks},
        cycles,
        {
            "source": source,
            "target": target,
            "source_step": columns.strides[0],
            "target_step": lines.strides[1],
            "space": program.space(outer, 2),
        },
    )


def copy(program: Program, source: Buffer, order: Sequence[int] | None = None) -> Buffer:
    """`source` in new dense memory with the axes in `order`."""
    target = program.empty(source.shape, source.dtype, order)
    copy_into(program, source, target)
    return target


def arranged(program: Program, source: Buffer, order: Sequence[int]) -> Buffer:
    """`source`, copied only if it is not dense with the axes in `order`."""
    return source if source.is_dense(order) else copy(program, source, order)


def reshaped(program: Program, source: Buffer, shape: Shape) -> Buffer:
    """`source` under `shape`, copied only if strides cannot express that."""
    if (view := source.reshaped(shape)) is not None:
        return view
    return reshaped(program, copy(program, source), shape)


def fill(program: Program, target: Buffer, number: float) -> None:
    copy_into(program, program.constant(scalar(number, target.dtype)), target)


def converted(program: Program, source: Buffer, dtype: dtypes.DType) -> Buffer:
    if source.dtype == dtype:
        return source
    target = program.empty(source.shape, dtype, source.order())
    cast = Expression((Term("load", source.dtype.name), Term("cast", dtype.name, (0,))), (1,))
    run_map(program, cast, [source], [target])
    return target
