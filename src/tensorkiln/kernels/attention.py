"""Attention, a few rows of scores at a time, which never leave the cache."""

import math
from collections.abc import Sequence

from ..native.kernel import Kernel, kernel
from ..native.types import F32, MASK
from ..native.values import Ptr, Val
from .expression import fold
from .packing import Panels
from .rows import DENSE
from .space import Space, shares, vector_steps
from .tiles import edge_masks, multiply_block
from .vector_math import exp

# Rows of scores that exist at once.
ROWS = 24


def _finish_scores(k: Kernel, line: Ptr, biases: Sequence[tuple[Ptr, str]]) -> Val:
    """Scale a row, add its biases and pad it to whole vectors with -inf. Returns its largest number."""
    count, scale = k.size("key_count"), k.pointer("scale")[0]
    peak = k.variable(k.constant(-math.inf, F32.times(k.lanes)))
    with k.loop(0, count, k.lanes) as column:
        for mask in edge_masks(k, count - column):
            score = (line + column).load(k.lanes) * scale
            for bias, mode in biases:
                score += (bias + column).load(k.lanes, mask) if mode == DENSE else bias[0]
            line[column] = score = score if mask is None else mask.select(score, -math.inf)
            peak.set(peak.get().max(score))
    return fold("max", peak.get(), 1)


def _exponentiate(k: Kernel, line: Ptr, peak: Val) -> Val:
    """Turn a padded row into the unnormalised softmax, and return its sum."""
    total = k.variable(k.constant(0, F32.times(k.lanes)))
    padded = k.size("key_count") + (k.lanes - 1) & -k.lanes
    for column, lanes in vector_steps(k, padded, (4 * k.lanes, k.lanes)):
        line[column] = weights = exp((line + column).load(lanes) - peak)
        total.set(total.get() + fold("sum", weights, k.lanes))
    return fold("sum", total.get(), 1)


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
    with Space(k, "space", count).points(*batches) as (_, offsets):
        queries, keys, values, out, *biases = (k.pointer(f"operand.{i}") + at for i, at in enumerate(offsets))
        key_panels.pack_columns(keys, steps[1], zero, features)
        value_panels.pack_rows(values, steps[2], zero, key_count, True)
        with k.blocks(first_row, first_row + row_count, ROWS) as (top, rows):
            left, extents = queries + top * steps[0], (rows, key_count, features)
            multiply_block(
                k, left, (steps[0], 1), key_panels.start, features * panel, scores, score_row, extents, never
            )
            # In loops of their own, no row waits for its own largest score.
            with k.loop(0, rows) as row:
                added = [bias + (top + row) * step for bias, step in zip(biases, steps[4:], strict=True)]
                line = scores + row * score_row
                totals[row] = _finish_scores(k, line, list(zip(added, bias_modes, strict=True)))
            with k.loop(0, rows) as row:
                totals[row] = _exponentiate(k, scores + row * score_row, totals[row])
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
