"""Reductions of an expression down columns, with vectors lying across them. Batch statistics are such."""

from ..native.kernel import Kernel, kernel
from ..native.types import MASK, U8, Type
from ..native.values import Val
from .elements import computed_type, decode, encode, read, write
from .expression import REDUCTIONS, Expression, Term, identity, total_type
from .rows import CONSTANT, DENSE, FIXED, STRIDED, operand_pointers
from .space import Space, shares, vector_steps

# Rows summed in registers before the totals are touched. They are read side by side, so keep them few.
_RUN = 16


def _kept_type(term: Term) -> Type:
    return U8 if total_type(term) == MASK else total_type(term)


@kernel
def columns(k: Kernel, expression: Expression, modes: str, descends: tuple[bool, ...]) -> None:
    """A job takes a block of the points in `space`, of the `depth` to reduce, and of `columns`.

    `modes` are as for rows, across the columns. An input that `descends` moves by its `descent` along the
    depth; an output moves by it for each block of the depth.
    """
    (first_point, points), (top, depth), (first, width) = shares(k, "points", "depth", "columns")
    steps = [k.size(f"step.{i}") if mode == STRIDED else None for i, mode in enumerate(modes)]
    reductions = [expression.terms[index] for index in expression.outputs]
    totals = [k.scratch(f"total{slot}", _kept_type(term)) for slot, term in enumerate(reductions)]
    widths = (k.lanes, 1) if STRIDED in modes else (2 * k.lanes, k.lanes, 1)
    with Space(k, "space", len(modes)).points(first_point, points) as (_, offsets):
        starts = [
            at if mode == CONSTANT else at + (offset + first * k.size(f"step.{i}"))
            for i, (at, offset, mode) in enumerate(
                zip(operand_pointers(k, expression), offsets, modes, strict=True)
            )
        ]

        def load(operand: int, row: Val | None, column: Val, lanes: int) -> Val:
            at = starts[operand] if row is None else starts[operand] + row * k.size(f"descent.{operand}")
            if modes[operand] in (FIXED, CONSTANT):
                return decode(at[0], expression.terms[operand].dtype)
            step = steps[operand]
            raw = read(at + (column if step is None else column * step), lanes, step)
            return decode(raw, expression.terms[operand].dtype)

        for column, lanes in vector_steps(k, width, (k.lanes, 1)):
            for term, total in zip(reductions, totals, strict=True):
                total[column] = identity(k, term.op, total_type(term).times(lanes)).to(total.element)
        with k.blocks(top, top + depth, _RUN) as (first_row, rows):
            for column, lanes in vector_steps(k, width, widths):
                steady = {i: load(i, None, column, lanes) for i, moves in enumerate(descends) if not moves}
                parts = [
                    k.variable(identity(k, t.op, computed_type(t.dtype).times(lanes))) for t in reductions
                ]
                with k.loop(first_row, first_row + rows) as row:
                    loaded = {i: load(i, row, column, lanes) for i, moves in enumerate(descends) if moves}
                    values = expression.evaluate(
                        [t.args[0] for t in reductions], steady | loaded, loaded.__getitem__
                    )
                    for term, part in zip(reductions, parts, strict=True):
                        part.set(REDUCTIONS[term.op](part.get(), values[term.args[0]].splat(lanes)))
                for term, part, total in zip(reductions, parts, totals, strict=True):
                    total[column] = REDUCTIONS[term.op](
                        (total + column).load(lanes), part.get().to(total.element)
                    )
        for column, lanes in vector_steps(k, width, (k.lanes, 1)):
            for operand, (term, total) in enumerate(zip(reductions, totals, strict=True), expression.inputs):
                at = starts[operand] + top // k.size("depth_block") * k.size(f"descent.{operand}")
                raw = encode((total + column).load(lanes).to(computed_type(term.dtype)), term.dtype)
                write(
                    at + (column if modes[operand] == DENSE else column * k.size(f"step.{operand}")),
                    raw,
                    steps[operand],
                )
