"""The loss of connectionist temporal classification (Graves et al., 2006)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ..core import dtypes
from ..core.errors import ArgumentError, ShapeError
from ..core.primitive import Composite, Derivatives
from ..core.values import Value
from ..prims.broadcast import full
from ..prims.elementwise import (
    add,
    bitwise_and,
    equal,
    exp,
    less,
    log,
    maximum,
    mul,
    neg,
    not_equal,
    sub,
    where,
)
from ..prims.gather import CheckRange, gather, positions
from ..prims.pointwise import cast, fused, widen
from ..prims.shape import reshape
from ..prims.slicing import Concat, Split, slice_axis

# Stands for the logarithm of zero. A real infinity would make gradients NaN.
_NEVER = -1e30


@fused(
    lambda g, x, out: mul(g, exp(sub(x, out))),
    lambda g, y, out: mul(g, exp(sub(y, out))),
    lambda g, z, out: mul(g, exp(sub(z, out))),
)
def log_sum_of_three(x: Value, y: Value, z: Value) -> Value:
    """The logarithm of the sum of three exponentials."""
    peak = maximum(maximum(x, y), z)
    return add(peak, log(add(add(exp(sub(x, peak)), exp(sub(y, peak))), exp(sub(z, peak)))))


def _shifted(x: Value, fill: float) -> tuple[Value, Value]:
    """`x` moved right by one column, and by two."""
    batch, width = x.shape
    padded = Concat(1)(full((batch, 2), fill, x.dtype), x)
    return slice_axis(padded, 1, range(1, width + 1)), slice_axis(padded, 1, range(width))


def _origins(reached: Value, may_skip: Value) -> tuple[Value, Value, Value]:
    """A place is reached by staying, from the place before, or by skipping one."""
    next_to, beyond = _shifted(reached, _NEVER)
    return reached, next_to, where(may_skip, beyond, _NEVER)


@dataclass(frozen=True)
class CtcStep(Composite[Value]):
    """The log probability of each place on the path after one more frame, in the rows that are `active`."""

    def decompose(self, reached: Value, score: Value, may_skip: Value, active: Value) -> Value:
        return where(active, add(log_sum_of_three(*_origins(reached, may_skip)), score), reached)

    def vjp(self, grad: Value, args: Sequence[Value], out: Value, needed: Sequence[bool]) -> Derivatives:
        return [*CtcStepGrad()(grad, args[0], *args[2:]), None, None]


@dataclass(frozen=True)
class CtcStepGrad(Composite[tuple[Value, ...]]):
    multiple_results = True

    def decompose(self, grad: Value, reached: Value, may_skip: Value, active: Value) -> tuple[Value, ...]:
        origins, (batch, width) = _origins(reached, may_skip), reached.shape
        arrived, by_score = log_sum_of_three(*origins), where(active, grad, 0)
        shares = [mul(by_score, exp(sub(origin, arrived))) for origin in origins]
        by_reached = shares[0]
        for distance, share in (1, shares[1]), (2, where(may_skip, shares[2], 0)):
            padded = Concat(1)(share, full((batch, distance), 0, share.dtype))
            by_reached = add(by_reached, slice_axis(padded, 1, range(distance, distance + width)))
        return where(active, by_reached, grad), by_score


def _column(lengths: Value, most: int, what: str) -> Value:
    checked = CheckRange(most + 1, f"ctc_loss: the {what} length")(lengths)
    return reshape(cast(checked, dtypes.int32), (lengths.size, 1))


def _with_blanks(labels: Value, counts: Value, blank: int, classes: int) -> Value:
    """Each row of labels with a blank before, between and after them, and blanks for its padding."""
    batch, longest = labels.shape
    used = where(less(positions(labels.shape, 1), counts), cast(labels, dtypes.int32), blank)
    used = reshape(CheckRange(classes, "ctc_loss: the label")(used), (batch, longest, 1))
    pairs = reshape(Concat(2)(full(used.shape, blank, used.dtype), used), (batch, 2 * longest))
    return Concat(1)(pairs, full((batch, 1), blank, used.dtype))


def ctc_loss(
    log_probabilities: Value, lengths: Value, labels: Value, label_lengths: Value, blank: int
) -> Value:
    """Minus the logarithm of each label sequence's probability, for (time, batch, classes) scores.

    `labels` is (batch, longest), and anything may pad it. A sequence that is too short for its labels
    has an infinite loss and no gradient.
    """
    shape = log_probabilities.shape
    if (
        len(shape) != 3
        or labels.ndim != 2
        or {lengths.shape, label_lengths.shape, labels.shape[:1]} != {shape[1:2]}
    ):
        raise ShapeError(
            f"ctc_loss: scores {shape} must be (time, batch, classes), with labels {labels.shape} and "
            f"lengths {lengths.shape} and {label_lengths.shape} for the same batch"
        )
    steps, batch, classes = shape
    if not 0 <= blank < classes:
        raise ArgumentError(f"ctc_loss: blank must be one of the {classes} classes, not {blank}")
    durations, counts = _column(lengths, steps, "input"), _column(label_lengths, labels.shape[1], "label")
    path = _with_blanks(labels, counts, blank, classes)
    rows, states = positions(path.shape, 0), positions(path.shape, 1)
    times = positions((steps, *path.shape), 0)
    scores = maximum(widen(gather(log_probabilities, times, rows, path)), _NEVER)
    # A blank may be skipped only between two different labels.
    may_skip = bitwise_and(not_equal(path, blank), not_equal(path, _shifted(path, blank)[1]))
    never = full(path.shape, _NEVER, scores.dtype)
    # `reached` is the log probability of being at each place on the path. All start at the first blank.
    reached = where(equal(states, 0), 0, never)
    if steps:
        blocks = Split(0, (batch,) * steps)
        running = reshape(less(times, durations), (steps * batch, 1))
        flat = reshape(scores, (steps * batch, path.shape[1]))
        for score, active in zip(blocks(flat), blocks(running), strict=True):
            reached = CtcStep()(reached, score, may_skip, active)
    last = mul(counts, 2)
    ends = [gather(places, rows, last) for places in (reached, _shifted(reached, _NEVER)[0])]
    total = reshape(log_sum_of_three(*ends, full((), _NEVER, scores.dtype)), (batch,))
    return cast(where(less(total, _NEVER / 2), math.inf, neg(total)), log_probabilities.dtype)
