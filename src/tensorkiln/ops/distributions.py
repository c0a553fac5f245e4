"""Distributions built from uniform draws. Parameters are float32 values that broadcast to the shape."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from ..core import dtypes
from ..core.primitive import Composite
from ..core.values import Shape, Value, concrete
from ..prims.activations import sigmoid
from ..prims.broadcast import full
from ..prims.elementwise import (
    absolute,
    add,
    bitwise_and,
    bitwise_not,
    bitwise_or,
    cos,
    div,
    exp,
    floor,
    less,
    less_equal,
    log,
    log1p,
    maximum,
    minimum,
    mul,
    neg,
    sqrt,
    sub,
    where,
)
from ..prims.pointwise import cast
from .random import Stream, Uniform
from .whole import exported_whole

# Below this rate, Poisson values come from the running sum of probabilities; from it on, by rejection.
_LARGE_RATE = 10


@dataclass(frozen=True)
class Normal(Composite[Value]):
    """`(*key, *key)` to standard normal float32 values, by the Box-Muller transform."""

    shape: Shape

    def decompose(self, *keys: Value) -> Value:
        radius = sqrt(mul(log(Uniform(self.shape)(*keys[:2])), -2))
        return mul(radius, cos(mul(Uniform(self.shape)(*keys[2:]), 2 * math.pi)))


def uniform(stream: Stream, shape: Shape) -> Value:
    """Values strictly between 0 and 1."""
    return Uniform(shape)(*stream.next_key())


def normal(stream: Stream, shape: Shape) -> Value:
    """Values of mean 0 and variance 1."""
    return Normal(shape)(*stream.next_key(), *stream.next_key())


def _by_rejection(propose: Callable[[], tuple[Value, Value]]) -> Value:
    """Per position, the first accepted candidate. `propose` gives candidates and which are accepted."""
    result, done = propose()
    while not concrete(done).all():
        candidate, accepted = propose()
        result, done = where(done, result, candidate), bitwise_or(done, accepted)
    return result


def _log_gamma_draw(stream: Stream, alpha: Value, shape: Shape) -> Value:
    """Logarithms of gamma values (Marsaglia and Tsang, 2000), which do not underflow for a small `alpha`."""
    # Gamma(a) is distributed as Gamma(a + 1) * U**(1/a), and the method needs a shape of 1 or more.
    d = add(cast(alpha, dtypes.float64), 2 / 3)

    def propose() -> tuple[Value, Value]:
        x = cast(normal(stream, shape), dtypes.float64)
        log_v = mul(log1p(div(x, sqrt(mul(d, 9)))), 3)  # NaN, and so rejected, where v is negative.
        bound = add(mul(mul(x, x), 0.5), mul(d, add(sub(1, exp(log_v)), log_v)))
        return cast(add(log(d), log_v), dtypes.float32), less(
            log(uniform(stream, shape)), cast(bound, alpha.dtype)
        )

    return add(_by_rejection(propose), div(log(uniform(stream, shape)), alpha))


@exported_whole
def gamma(stream: Stream, alpha: Value, shape: Shape) -> Value:
    """Values of scale 1 and a finite, positive shape parameter `alpha`."""
    return exp(_log_gamma_draw(stream, alpha, shape))


@exported_whole
def beta(stream: Stream, a: Value, b: Value, shape: Shape) -> Value:
    """X / (X + Y) for gamma values X and Y of the finite, positive shapes `a` and `b`."""
    return sigmoid(sub(_log_gamma_draw(stream, a, shape), _log_gamma_draw(stream, b, shape)))


@exported_whole
def poisson(stream: Stream, rate: Value, shape: Shape) -> Value:
    """Counts, as float32, with a finite, non-negative mean `rate`."""
    small, rate = less(rate, _LARGE_RATE), cast(rate, dtypes.float64)
    counts = full(shape, 0, dtypes.float64)
    if concrete(small).any():
        counts = _poisson_by_inversion(stream, minimum(rate, _LARGE_RATE), shape)
    if not concrete(small).all():
        counts = where(small, counts, _poisson_by_rejection(stream, maximum(rate, _LARGE_RATE), shape))
    return cast(counts, dtypes.float32)


def _poisson_by_inversion(stream: Stream, rate: Value, shape: Shape) -> Value:
    target = cast(uniform(stream, shape), rate.dtype)
    counts, k = full(shape, 0, rate.dtype), 0
    total = term = exp(neg(rate))
    while concrete(short := less(total, target)).any():
        k += 1
        term = div(mul(term, rate), k)
        counts, total = where(short, k, counts), add(total, term)
    return counts


def _log_factorial(k: Value) -> Value:
    # Stirling's series for (k + 3)!, where it is good to 1e-6, divided by the three extra factors.
    n = add(k, 3)
    series = div(sub(1 / 12, div(1 / 360, mul(n, n))), n)
    stirling = add(sub(mul(add(n, 0.5), log(n)), n), add(series, math.log(2 * math.pi) / 2))
    return sub(stirling, log(mul(n, mul(add(k, 2), add(k, 1)))))


def _poisson_by_rejection(stream: Stream, rate: Value, shape: Shape) -> Value:
    """Transformed rejection (Hörmann, 1993), whose constants these are."""
    b = add(0.931, mul(2.53, sqrt(rate)))
    a = add(-0.059, mul(0.02483, b))
    scale = add(1.1239, div(1.1328, sub(b, 3.4)))

    def propose() -> tuple[Value, Value]:
        u, v = sub(cast(uniform(stream, shape), rate.dtype), 0.5), cast(uniform(stream, shape), rate.dtype)
        edge = sub(0.5, absolute(u))
        k = floor(add(mul(add(div(mul(a, 2), edge), b), u), add(rate, 0.43)))
        height = log(div(mul(v, scale), add(div(a, mul(edge, edge)), b)))
        density = sub(sub(mul(k, log(rate)), rate), _log_factorial(k))
        return k, bitwise_and(bitwise_not(less(k, 0)), less_equal(height, density))

    return _by_rejection(propose)
