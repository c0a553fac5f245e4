"""Losses, and the logarithm of a sum of exponentials."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ..core.dtypes import NUMBERS
from ..core.errors import ShapeError
from ..core.primitive import Composite, Derivatives, Kept
from ..core.shapes import check_axis, reduced_shape, replace_axis
from ..core.values import Spec, Value
from ..prims.activations import relu, sigmoid, softplus
from ..prims.broadcast import Sum, full
from ..prims.elementwise import absolute, add, div, equal, exp, less, log, log1p, mul, neg, sign, sub, where
from ..prims.pointwise import cast, fused, widen
from ..prims.reduce import Max, Mean
from ..prims.shape import reshape, stop_gradient
from ..prims.softmax import CrossEntropy, CrossEntropyGrad, Softmax
from .labels import pick


def total(losses: Value, average: bool) -> Value:
    """The sum or the mean of all elements, as a 0-d value."""
    axes = tuple(range(losses.ndim))
    return reshape((Mean if average else Sum)(axes)(losses), ()) if axes else losses


def check_labels(scores: Value | Spec, labels: Value | Spec, axis: int) -> None:
    """Raise unless there is one label for each line of `scores` along `axis`."""
    expected = replace_axis(scores.shape, check_axis("cross_entropy", axis, scores.shape))
    if labels.shape != expected:
        raise ShapeError(
            f"cross_entropy: scores of shape {scores.shape} with classes along axis {axis} "
            f"need labels of shape {expected}, not {labels.shape}"
        )


def cross_entropy(logits: Value, labels: Value, axis: int, smoothing: float) -> Value:
    """The loss for each of `labels`, which lack the class axis `axis`."""
    check_labels(logits, labels, axis)
    kept = reshape(labels, reduced_shape(logits.shape, (axis,)))
    return reshape(CrossEntropy(axis, smoothing)(logits, kept), labels.shape)


def negative_log_likelihood(log_probabilities: Value, labels: Value, axis: int, smoothing: float) -> Value:
    """Like `cross_entropy`, for scores that are taken as already normalised."""
    check_labels(log_probabilities, labels, axis)
    expected = pick("cross_entropy", log_probabilities, labels, axis)
    if smoothing:
        even = reshape(Mean((axis,))(log_probabilities), labels.shape)
        expected = add(mul(expected, 1 - smoothing), mul(even, smoothing))
    return neg(expected)


@dataclass(frozen=True)
class TotalCrossEntropy(Composite[Value]):
    """The `total` of `cross_entropy` in one call each way, for small models. A mean is never a half."""

    axis: int
    smoothing: float
    average: bool

    def decompose(self, logits: Value, labels: Value) -> Value:
        out = total(cross_entropy(widen(logits), labels, self.axis, self.smoothing), self.average)
        return out if self.average else cast(out, logits.dtype)

    def vjp(self, grad: Value, args: Sequence[Value], out: Value, needed: Sequence[bool]) -> Derivatives:
        return [TotalCrossEntropyGrad(self.axis, self.smoothing, self.average)(grad, *args), None]


@dataclass(frozen=True)
class TotalCrossEntropyGrad(Composite[Value]):
    axis: int
    smoothing: float
    average: bool

    def decompose(self, grad: Value, logits: Value, labels: Value) -> Value:
        kept = reshape(labels, reduced_shape(logits.shape, (self.axis,)))
        share = div(grad, labels.size) if self.average else grad
        return CrossEntropyGrad(self.axis, self.smoothing)(share, logits, kept)


@dataclass(frozen=True)
class LogSumExp(Composite[Value]):
    """`log(sum(exp(x)))` along sorted `axes`, which stay with length 1, without overflow."""

    axes: tuple[int, ...]

    def decompose(self, x: Value) -> Value:
        if x.size == 0:
            return full(reduced_shape(x.shape, self.axes), -math.inf, x.dtype)
        wide = widen(x)
        peak = stop_gradient(Max(self.axes)(wide))
        shift = where(less(absolute(peak), math.inf), peak, 0)
        return cast(add(log(Sum(self.axes)(exp(sub(wide, shift)))), shift), x.dtype)

    def keeps(self, needed: Sequence[bool]) -> Kept:
        return Kept((0,))

    def vjp(self, grad: Value, args: Sequence[Value], out: Value, needed: Sequence[bool]) -> Derivatives:
        return [mul(grad, Softmax(self.axes)(args[0]))]


@fused(lambda g, x, y: mul(g, sign(sub(x, y))), lambda g, x, y: mul(g, sign(sub(y, x))), accepts=NUMBERS)
def absolute_error(x: Value, y: Value) -> Value:
    return absolute(sub(x, y))


@fused(lambda g, x, y: mul(g, mul(sub(x, y), 2)), lambda g, x, y: mul(g, mul(sub(y, x), 2)))
def squared_error(x: Value, y: Value) -> Value:
    error = sub(x, y)
    return mul(error, error)


@fused(
    lambda g, y, out: where(less(0, out), neg(mul(g, y)), 0),
    lambda g, x, out: where(less(0, out), neg(mul(g, x)), 0),
)
def hinge(score: Value, label: Value) -> Value:
    return relu(sub(1, mul(score, label)))


@fused(lambda g, x, y: mul(g, sub(sigmoid(x), y)), lambda g, x: neg(mul(g, x)))
def logistic_loss(logit: Value, label: Value) -> Value:
    # softplus(x) - x * label, arranged so that no large terms cancel.
    share = where(less(0, logit), sub(1, label), neg(label))
    return add(mul(logit, share), softplus(neg(absolute(logit))))


def _unless_zero(weight: Value, term: Value) -> Value:
    """A term of weight zero counts for nothing, even where it is infinite."""
    return where(equal(weight, 0), 0, mul(weight, term))


def _binary_slope(g: Value, x: Value, y: Value) -> Value:
    return mul(g, sub(_unless_zero(sub(1, y), div(1, sub(1, x))), _unless_zero(y, div(1, x))))


@fused(_binary_slope, lambda g, x: mul(g, sub(log1p(neg(x)), log(x))))
def binary_cross_entropy(chance: Value, label: Value) -> Value:
    return neg(add(_unless_zero(label, log(chance)), _unless_zero(sub(1, label), log1p(neg(chance)))))
