"""Loop nests for reductions of expressions.

One kernel reduces one axis, or a block of it. What remains is reduced from its much smaller results.
"""

import math
from collections.abc import Sequence

from ...core import dtypes
from ...core.shapes import reduced_shape
from ...kernels.columns import columns
from ...kernels.expression import Expression, Term
from ...kernels.space import Axis
from ..buffer import Buffer, joint_axes, leading_order
from .loops import call_rows, copy, element_cycles, fill, lengthen_rows, modes_along
from .program import Program, ceil_div, even_block

_MOST_COLUMNS = 1024


def run_reductions(
    program: Program, expression: Expression, inputs: Sequence[Buffer], axes: Sequence[int]
) -> list[Buffer]:
    """The outputs of `expression`, which are all reductions over `axes` of the inputs' one shape."""
    shape, order = inputs[0].shape, leading_order(inputs)
    terms = [expression.terms[index] for index in expression.outputs]
    outputs = [
        program.empty(reduced_shape(shape, axes), dtypes.canonical(term.dtype), order) for term in terms
    ]
    if inputs[0].size == 0:
        for term, output in zip(terms, outputs, strict=True):
            fill(program, output, term.op == "prod")
    else:
        _reduce(program, expression, inputs, outputs, order)
    return outputs


def _reduce(
    program: Program,
    expression: Expression,
    inputs: Sequence[Buffer],
    outputs: Sequence[Buffer],
    order: Sequence[int],
) -> None:
    shape = inputs[0].shape
    reduced = [axis for axis in order if shape[axis] > outputs[0].shape[axis]]
    run = _first_run(program, inputs, reduced, order)
    along_rows = (
        _is_innermost(run, shape, order) and math.prod(shape[axis] for axis in run) >= program.target.lanes
    )
    if run and not _is_innermost(run, shape, order):
        longer = lengthen_rows(program, inputs, order)
        inputs = longer if len(joint_axes(longer, run)) == 1 else inputs
    depth = (joint_axes(inputs, run) or [Axis(1, (0,) * len(inputs))])[0]
    left = reduced_shape(shape, run)
    cycles = inputs[0].size * element_cycles(expression)
    independent = math.prod(left) if along_rows else ceil_div(math.prod(left), _MOST_COLUMNS)
    block = even_block(
        depth.length, max(ceil_div(depth.length * independent, program.job_count(cycles)), 64), 64
    )
    pieces = ceil_div(depth.length, block)

    final = pieces == 1 and left == outputs[0].shape
    staged = (pieces, *left), (0, *[axis + 1 for axis in order])
    partials = [
        output.broadcast((1, *left))
        if final
        else program.empty(staged[0], dtypes.widened(output.dtype), staged[1])
        for output in outputs
    ]
    wide = expression if final else _with_wide_outputs(expression)
    operands = [*[x.view(left, x.strides) for x in inputs], *[p.view(left, p.strides[1:]) for p in partials]]
    outer, piece_steps = joint_axes(operands, order), [partial.strides[0] for partial in partials]
    if along_rows:
        row = Axis(depth.length, depth.strides + (0,) * len(outputs))
        call_rows(program, wide, operands, outer, row, block, piece_steps)
    else:
        _call_columns(
            program, wide, operands, outer, Axis(depth.length, (*depth.strides, *piece_steps)), block
        )
    if not final:
        ops = [expression.terms[index] for index in expression.outputs]
        loads = [Term("load", partial.dtype.name) for partial in partials]
        again = [Term(term.op, term.dtype, (index,)) for index, term in enumerate(ops)]
        combine = Expression((*loads, *again), tuple(range(len(ops), 2 * len(ops))))
        _reduce(program, combine, partials, [out.broadcast((1, *out.shape)) for out in outputs], staged[1])


def _with_wide_outputs(expression: Expression) -> Expression:
    """Partial results of halves are kept as float32."""
    terms = list(expression.terms)
    for index in expression.outputs:
        terms[index] = terms[index]._replace(dtype=dtypes.widened(dtypes.canonical(terms[index].dtype)).name)
    return Expression(tuple(terms), expression.outputs)


def _is_innermost(run: Sequence[int], shape: Sequence[int], order: Sequence[int]) -> bool:
    return bool(run) and run[-1] == [axis for axis in order if shape[axis] > 1][-1]


def _first_run(
    program: Program, inputs: Sequence[Buffer], reduced: Sequence[int], order: Sequence[int]
) -> list[int]:
    """The reduced axes that the first kernel walks as one: the innermost if long, else the longest."""
    runs: list[list[int]] = []
    for axis in reduced:
        if runs and len(joint_axes(inputs, [runs[-1][-1], axis])) == 1:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    if not runs:
        return []
    shape = inputs[0].shape
    lengths = [math.prod(shape[axis] for axis in run) for run in runs]
    if _is_innermost(runs[-1], shape, order) and lengths[-1] >= 8 * program.target.lanes:
        return runs[-1]
    return runs[lengths.index(max(lengths))]


def _call_columns(
    program: Program,
    expression: Expression,
    operands: Sequence[Buffer],
    outer: list[Axis],
    depth: Axis,
    block: int,
) -> None:
    across = outer.pop() if outer else Axis(1, (1,) * len(operands))
    points = math.prod(axis.length for axis in outer)
    cycles = points * across.length * depth.length * element_cycles(expression)
    width = even_block(across.length, _MOST_COLUMNS, 64)
    point_jobs = ceil_div(
        program.job_count(cycles), ceil_div(across.length, width) * ceil_div(depth.length, block)
    )
    descends = tuple(stride != 0 for stride in depth.strides[: expression.inputs])
    program.call(
        columns(expression, modes_along(across, [*outer, depth], expression.inputs), descends),
        {
            "points": (points, ceil_div(points, point_jobs)),
            "depth": (depth.length, block),
            "columns": (across.length, width),
        },
        cycles,
        {
            "operand": operands,
            "step": across.strides,
            "descent": depth.strides,
            "space": program.space(outer, len(operands)),
        },
        {f"total{slot}": 8 * width for slot in range(len(expression.outputs))},
    )


def run_row_program(
    program: Program,
    expression: Expression,
    inputs: Sequence[Buffer],
    outputs: Sequence[Buffer],
    axes: Sequence[int],
) -> None:
    """Store an expression with reductions over `axes` anywhere in it. Outputs come broadcast."""
    order = leading_order(inputs)
    inner, others = [axis for axis in order if axis in axes], [axis for axis in order if axis not in axes]

    def as_row(buffer: Buffer) -> Buffer:
        if len(joint_axes([buffer], inner)) <= 1:
            return buffer
        kept = [
            length if axis in axes or buffer.strides[axis] else 1 for axis, length in enumerate(buffer.shape)
        ]
        return copy(program, buffer.view(kept, buffer.strides), [*others, *inner]).broadcast(buffer.shape)

    operands = [*map(as_row, inputs), *outputs]
    (row,) = joint_axes(operands, inner)
    call_rows(program, expression, operands, joint_axes(operands, others), row, row.length)


def summed(program: Program, parts: Buffer, target: Buffer) -> None:
    """Store the sum over the first axis of `parts`."""
    total = Expression((Term("load", parts.dtype.name), Term("sum", parts.dtype.name, (0,))), (1,))
    _reduce(program, total, [parts], [target.broadcast((1, *target.shape))], parts.order())
