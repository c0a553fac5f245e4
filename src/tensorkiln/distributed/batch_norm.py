"""Batch normalisation with the statistics of all ranks. It costs one small all-reduce in each direction."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..core import dtypes
from ..core.primitive import Composite, Derivatives, Kept
from ..core.shapes import reduced_shape
from ..core.values import Spec, Value, spec_of
from ..ops.norms import _gain_and_offset
from ..prims.broadcast import full, or_zeros, sum_to
from ..prims.elementwise import add, div, maximum, mul, sub
from ..prims.norm import Normalize, Standardize, _CentredSums, _inverse_deviation, _moments
from ..prims.pointwise import cast, fused, widen
from ..prims.shape import stop_gradient
from ..prims.slicing import Concat, Split
from .collectives import SumOverRanks
from .group import Group


@dataclass(frozen=True)
class _LayerSum(SumOverRanks):
    """A trace runs the sums of all its layers from one compiled plan, and not one by one from Python."""

    may_wait = True


@dataclass(frozen=True)
class _PowerSums(Composite[Value]):
    """The sums of 1, x and x^2 over `axes`, along the first of them. In float64 they can be subtracted."""

    axes: tuple[int, ...]

    def decompose(self, x: Value) -> Value:
        shape, count = reduced_shape(x.shape, self.axes), math.prod(x.shape[axis] for axis in self.axes)
        if not count:
            return full((3, *shape[1:]), 0, dtypes.float64)
        mean, variance = (cast(moment, dtypes.float64) for moment in _moments(x, self.axes))
        squares = add(variance, mul(mean, mean))
        return Concat(0)(full(shape, count, dtypes.float64), mul(mean, count), mul(squares, count))


@dataclass(frozen=True)
class _NormalizeBySums(Composite[tuple[Value, ...]]):
    """`(x, power sums, weight, bias)` to the normalised x, the mean, the biased variance and the count."""

    multiple_results = True
    eps: float

    def decompose(self, x: Value, sums: Value, weight: Value, bias: Value) -> tuple[Value, ...]:
        count, plain, squares = Split(0, (1, 1, 1))(sums)
        mean = div(plain, count)
        variance = maximum(sub(div(squares, count), mul(mean, mean)), 0)
        mean, variance, count = (cast(part, weight.dtype) for part in (mean, variance, count))
        return Standardize(self.eps).decompose(x, mean, variance, weight, bias), mean, variance, count


@dataclass(frozen=True)
class _GradientSums(Composite[tuple[Value, ...]]):
    """`(g, x, mean, variance, weight, count)` to the gain, and this rank's terms and parameter gradients.

    As in `NormalizeGrad`, but the means are divided by the whole count, so that ranks can add them up.
    Those terms are in float64, in which small sums travel.
    """

    multiple_results = True
    eps: float

    def decompose(self, *args: Value) -> tuple[Value, ...]:
        grad, x, mean, variance, weight, count = args
        scale = _inverse_deviation(variance, self.eps)
        plain, moment = _CentredSums(mean.shape).decompose(grad, x, mean)
        gain, by_weight = mul(weight, scale), mul(moment, scale)
        terms = Concat(0)(div(mul(plain, gain), count), div(mul(mul(by_weight, gain), scale), count))
        return gain, cast(terms, dtypes.float64), by_weight, plain


@dataclass(frozen=True)
class _InputGradient(Composite[Value]):
    """`(g, x, mean, gain, terms)` to g * gain - terms[0] - (x - mean) * terms[1]."""

    def decompose(self, grad: Value, x: Value, mean: Value, gain: Value, terms: Value) -> Value:
        offset, slope = Split(0, (1, 1))(cast(terms, gain.dtype))
        return cast(sub(sub(mul(widen(grad), gain), offset), mul(sub(widen(x), mean), slope)), x.dtype)


@dataclass(frozen=True)
class SyncNormalize(Normalize):
    """`Normalize` over all ranks, whose `axes` may differ in length. The count is a fourth result."""

    has_effects = True
    group: Group
    # The base class's rules know only this rank's values, so transforms take the decomposition.
    batch, jvp = Composite.batch, Composite.jvp

    def infer(self, x: Spec, weight: Spec, bias: Spec) -> tuple[Spec, ...]:
        specs = super().infer(x, weight, bias)
        return *specs, specs[-1]

    def evaluate(self, args: Sequence[Any]) -> tuple[Value, ...]:
        _check(self, *map(spec_of, args))
        return self.decompose(*args)

    def decompose(self, x: Value, weight: Value, bias: Value) -> tuple[Value, ...]:
        sums = _LayerSum("all_reduce_sum (batch norm statistics)", self.group)(_PowerSums(self.axes)(x))
        return _NormalizeBySums(self.eps)(x, sums, weight, bias)

    def keeps(self, needed: Sequence[bool]) -> Kept:
        return Kept((0, 1), (1, 2, 3))

    def vjp(
        self, grad: Derivatives, args: Sequence[Value], out: tuple[Value, ...], needed: Sequence[bool]
    ) -> Derivatives:
        (x, weight, _), (y, mean, variance, count) = args, out
        by_y, by_x = or_zeros(grad[0], y), None
        gain, terms, by_weight, by_bias = _GradientSums(self.eps)(by_y, x, mean, variance, weight, count)
        if needed[0]:
            if grad[1] is not None or grad[2] is not None:
                direct = Concat(0)(or_zeros(grad[1], mean), mul(or_zeros(grad[2], variance), 2))
                terms = sub(terms, cast(div(direct, count), terms.dtype))
            terms = _LayerSum("all_reduce_sum (batch norm gradient)", self.group)(terms)
            by_x = _InputGradient()(by_y, x, mean, gain, terms)
        return [by_x, sum_to(by_weight, weight.shape), sum_to(by_bias, weight.shape)]


_check = functools.lru_cache(maxsize=1024)(SyncNormalize.infer)


@fused()
def _unbiased(variance: Value, count: Value) -> Value:
    return mul(variance, div(count, maximum(sub(count, 1), 1)))


def normalize_across(
    x: Value, weight: Value | None, bias: Value | None, eps: float, group: Group
) -> tuple[Value, ...]:
    """(normalised x, mean, biased variance, unbiased variance) of each channel, which is axis 1.

    The last is for running statistics, and has no derivative.
    """
    prim = SyncNormalize((0, *range(2, x.ndim)), eps, group)
    out, mean, variance, count = prim(x, *_gain_and_offset(x, weight, bias))
    return out, mean, variance, _unbiased(stop_gradient(variance), stop_gradient(count))
