"""Attention, a few rows of scores at a time, which never leave the cache."""

from ..native.kernel import Kernel, kernel
from ..native.types import MASK
from .expression import Expression, Term
from .packing import Panels
from .rows import DENSE, FIXED, Row, RowPlan
from .space import Space, shares
from .tiles import edge_masks, multiply_block

# Rows of scores that exist at once.
ROWS = 24


def _exponentials(biases: int) -> Expression:
    """`(scores, scale, *biases)` to the unnormalised softmax and its sum."""
    terms = [Term("load", "float32")] * (2 + biases)

    def push(op: str, *args: int) -> int:
        terms.append(Term(op, "float32", args))
        return len(terms) - 1

    scores = push("mul", 0, 1)
    for bias in range(biases):
        scores = push("add", scores, 2 + bias)
    weights = push("exp", push("sub", scores, push("max", scores)))
    total = push("sum", weights)
    return Expression(tuple(terms), (weights, total))


@kernel
def attention(k: Kernel, bias_modes: str) -> None:
    """A job takes a block of `batches` and of the `rows` of queries. Every operand's last axis is dense.

    The operands are queries, keys, values, the result and the biases; `row_step` has their strides by row.
    """
    batches, (first_row, row_count) = shares(k, "batches", "rows")
    key_count, features, width, score_row, sum_row = k.sizes("key_count features width score_row sum_row")
    count, panel, zero, never = 4 + len(bias_modes), k.target.panel, k.constant(0), k.constant(0, MASK)
    steps = [k.size(f"row_step.{operand}") for operand in range(count)]
    scores, sums, totals = k.scratch("scores"), k.scratch("sums"), k.scratch("totals")
    key_panels = Panels(k, k.scratch("keys"), key_count, features)
    value_panels = Panels(k, k.scratch("values"), width, key_count)
    plan = RowPlan(_exponentials(len(bias_modes)), DENSE + FIXED + bias_modes + DENSE + FIXED)
    with Space(k, "space", count).points(*batches) as (_, offsets):
        queries, keys, values, out, *biases = (k.pointer(f"operand.{i}") + at for i, at in enumerate(offsets))
        key_panels.pack_columns(keys, steps[1], zero, features)
        value_panels.pack_rows(values, steps[2], zero, key_count, True)
        with k.blocks(first_row, first_row + row_count, ROWS) as (top, rows):
            left, extents = queries + top * steps[0], (rows, key_count, features)
            multiply_block(
                k, left, (steps[0], 1), key_panels.start, features * panel, scores, score_row, extents, never
            )
            with k.loop(0, rows) as row:
                line = scores + row * score_row
                added = [bias + (top + row) * step for bias, step in zip(biases, steps[4:], strict=True)]
                Row(k, plan, [line, k.pointer("scale"), *added, line, totals + row], key_count).emit()
            extents = rows, width, key_count
            multiply_block(
                k,
                scores,
                (score_row, 1),
                value_panels.start,
                key_count * panel,
                sums,
                sum_row,
                extents,
                never,
            )
            with k.loop(0, rows) as row:
                share, target = 1.0 / totals[row], out + (top + row) * steps[3]
                with k.loop(0, width, k.lanes) as column:
                    for mask in edge_masks(k, width - column):
                        (target + column).store((sums + (row * sum_row + column)).load(k.lanes) * share, mask)
