"""Normalisation. Batch, layer, instance and group norm differ only in their axes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ..core import dtypes
from ..core.errors import ShapeError
from ..core.primitive import Composite, Derivatives, Kept
from ..core.shapes import broadcast_shapes, common_dtype, reduced_shape, shifted
from ..core.values import Shape, Spec, Value
from .broadcast import Sum, or_zeros, spread, sum_to
from .elementwise import add, div, maximum, mul, sqrt, sub
from .pointwise import cast, fused, widen
from .shape import align_batched, reshape, stop_gradient
from .slicing import Slice


def _count(x: Value, axes: Sequence[int]) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def _inverse_deviation(variance: Value, eps: float) -> Value:
    return div(1, sqrt(add(variance, eps)))


def _check_parameters(op: str, x: Spec, parameters: Sequence[Spec]) -> None:
    common_dtype(op, [x], dtypes.FLOATS)
    common_dtype(op, [Spec((), dtypes.widened(x.dtype)), *parameters], dtypes.FLOATS)
    for parameter in parameters:
        if broadcast_shapes(op, x.shape, parameter.shape) != x.shape:
            raise ShapeError(f"{op}: a parameter of shape {parameter.shape} does not fit input {x.shape}")


def _moments(x: Value, axes: tuple[int, ...]) -> tuple[Value, Value]:
    """Mean and biased variance, in at least float32."""
    # Measuring from a rough mean keeps E[d^2] - E[d]^2 from cancelling, and a constant row's mean exact.
    count, wide = _count(x, axes), widen(x)
    if axes == tuple(range(x.ndim - len(axes), x.ndim)) or x.size == 0:
        # Rows stay in cache, so a second pass over them is nearly free.
        origin = div(Sum(axes)(wide), count)
    else:
        # The slice comes before widening, or all of the widened value would be stored.
        region = tuple(range(0, n, -(-n // 4) if i in axes else 1) for i, n in enumerate(x.shape))
        sample = widen(Slice(region)(x))
        origin = stop_gradient(div(Sum(axes)(sample), _count(sample, axes)))
    distance = sub(wide, origin)
    offset, square = div(Sum(axes)(distance), count), div(Sum(axes)(mul(distance, distance)), count)
    return add(origin, offset), maximum(sub(square, mul(offset, offset)), 0)


def _affine(x: Value, mean: Value, scale: Value, weight: Value, bias: Value) -> Value:
    centred = sub(widen(x), mean)
    if math.prod(broadcast_shapes("normalize", scale.shape, weight.shape)) < x.size:
        return cast(add(mul(centred, mul(scale, weight)), bias), x.dtype)
    return cast(add(mul(mul(centred, scale), weight), bias), x.dtype)


@fused()
def _plus_line(total: Value, x: Value, mean: Value, slope: Value, offset: Value) -> Value:
    return add(total, add(mul(sub(x, mean), slope), offset))


@dataclass(frozen=True)
class Standardize(Composite[Value]):
    """`(x, mean, variance, weight, bias)`: normalise with given statistics."""

    eps: float

    def infer(self, x: Spec, *parameters: Spec) -> Spec:
        _check_parameters("normalize", x, parameters)
        return x

    def decompose(self, x: Value, mean: Value, variance: Value, weight: Value, bias: Value) -> Value:
        return _affine(x, mean, _inverse_deviation(variance, self.eps), weight, bias)

    def keeps(self, needed: Sequence[bool]) -> Kept:
        return Kept((0, 1, 2, 3) if needed[2] or needed[3] else (2, 3))

    def vjp(self, grad: Value, args: Sequence[Value], out: Value, needed: Sequence[bool]) -> Derivatives:
        x, mean, variance, weight, bias = args
        g, scale = widen(grad), _inverse_deviation(variance, self.eps)
        found: list[Value | None] = [None] * 5
        if needed[0] or needed[1]:
            by_x = mul(g, mul(scale, weight))
            found[0] = cast(by_x, x.dtype)
            found[1] = mul(sum_to(by_x, mean.shape), -1) if needed[1] else None
        if needed[2] or needed[3]:
            gain_shape = broadcast_shapes("normalize", variance.shape, weight.shape)
            by_weight = mul(_CentredSums(gain_shape)(grad, x, mean)[1], scale)
            found[2] = sum_to(mul(mul(by_weight, weight), mul(mul(scale, scale), -0.5)), variance.shape)
            found[3] = sum_to(by_weight, weight.shape)
        if needed[4]:
            found[4] = sum_to(g, bias.shape)
        return found


@dataclass(frozen=True)
class Normalize(Composite[tuple[Value, ...]]):
    """`(x, weight, bias)` to (normalised x, mean, biased variance), with statistics over sorted `axes`.

    Weight and bias have one shape, which broadcasts against x. They and the statistics are at least float32.
    """

    multiple_results = True
    axes: tuple[int, ...]
    eps: float

    def infer(self, x: Spec, weight: Spec, bias: Spec) -> tuple[Spec, ...]:
        _check_parameters(self.name, x, [weight, bias])
        if weight.shape != bias.shape:
            raise ShapeError(f"normalize: weight {weight.shape} and bias {bias.shape} must have one shape")
        statistic = Spec(Sum(self.axes).infer(x).shape, weight.dtype)
        return x, statistic, statistic

    def decompose(self, x: Value, weight: Value, bias: Value) -> tuple[Value, ...]:
        mean, variance = _moments(x, self.axes)
        return _affine(x, mean, _inverse_deviation(variance, self.eps), weight, bias), mean, variance

    def keeps(self, needed: Sequence[bool]) -> Kept:
        return Kept((0, 1), (1, 2))

    def vjp(
        self, grad: Derivatives, args: Sequence[Value], out: tuple[Value, ...], needed: Sequence[bool]
    ) -> Derivatives:
        (x, weight, _), (_, mean, variance), (by_y, by_mean, by_variance) = args, out, grad
        by_x = by_weight = by_bias = None
        if by_y is not None:
            by_x, by_weight, by_bias = NormalizeGrad(self.axes, self.eps)(by_y, x, mean, variance, weight)
        count = _count(x, self.axes)
        if by_mean is not None or by_variance is not None:
            offset = div(or_zeros(by_mean, mean), count)
            slope = div(mul(or_zeros(by_variance, variance), 2), count)
            by_x = cast(_plus_line(widen(or_zeros(by_x, x)), widen(x), mean, slope, offset), x.dtype)
        return [by_x, by_weight, by_bias]

    def batch(self, size: int, x: Value, weight: Value, bias: Value) -> tuple[Value, ...]:
        length = size if size in (weight.shape[0], bias.shape[0]) else 1
        parameters = [align_batched(spread(length, parameter), x.ndim) for parameter in (weight, bias)]
        return Normalize(shifted(self.axes), self.eps)(spread(size, x), *parameters)


@dataclass(frozen=True)
class _CentredSums(Composite[tuple[Value, ...]]):
    """`(g, x, mean)` to the sums of g and of g * (x - mean), down to `shape`."""

    multiple_results = True
    shape: Shape

    def decompose(self, grad: Value, x: Value, mean: Value) -> tuple[Value, ...]:
        g = widen(grad)
        return sum_to(g, self.shape), sum_to(mul(g, sub(widen(x), mean)), self.shape)


@dataclass(frozen=True)
class NormalizeGrad(Composite[tuple[Value, ...]]):
    """`(g, x, mean, variance, weight)` to the cotangents of x, weight and bias.

    With c = x - mean, s = 1 / sqrt(variance + eps) and h = g * weight:
    dx = s * (h - mean(h) - c * s^2 * mean(h * c)).
    """

    multiple_results = True
    axes: tuple[int, ...]
    eps: float

    def decompose(
        self, grad: Value, x: Value, mean: Value, variance: Value, weight: Value
    ) -> tuple[Value, ...]:
        scale, centred = _inverse_deviation(variance, self.eps), sub(widen(x), mean)
        # Weight and statistics are constant along some axes; one pass sums over those for all results.
        joint = broadcast_shapes(self.name, reduced_shape(x.shape, self.axes), weight.shape)
        plain, moment = _CentredSums(joint).decompose(grad, x, mean)
        count = _count(x, self.axes)
        offset = div(sum_to(mul(plain, weight), mean.shape), count)
        slope = mul(div(sum_to(mul(moment, weight), mean.shape), count), mul(scale, scale))
        by_x = mul(sub(sub(mul(widen(grad), weight), offset), mul(centred, slope)), scale)
        return cast(by_x, x.dtype), sum_to(mul(moment, scale), weight.shape), sum_to(plain, weight.shape)

    def vjp(
        self, grad: Derivatives, args: Sequence[Value], out: tuple[Value, ...], needed: Sequence[bool]
    ) -> Derivatives:
        return NormalizeGradGrad(self.axes, self.eps)(*map(or_zeros, grad, out), *args)

    def batch(self, size: int, *args: Value) -> tuple[Value, ...]:
        *others, weight = [spread(size, arg) for arg in args]
        batched = NormalizeGrad(shifted(self.axes), self.eps)
        by_x, by_weight, by_bias = batched(*others, align_batched(weight, args[1].ndim))
        return by_x, reshape(by_weight, weight.shape), reshape(by_bias, weight.shape)


@dataclass(frozen=True)
class NormalizeGradGrad(Composite[tuple[Value, ...]]):
    """The cotangents (u, p, q) of `NormalizeGrad`'s results, and its operands, to those operands' cotangents.

    With A = mean(h), B = mean(h * c), U = mean(u) and V = mean(u * c), differentiating gives
    dg = weight * s * (u - U - c * s^2 * V) + p * c * s + q,  dc = p * g * s - s^3 * (u * B + h * V),
    ds = sum(u * h + p * g * c) - count * (U * A + 3 * s^2 * B * V). All sums come from one pass.
    """

    multiple_results = True
    axes: tuple[int, ...]
    eps: float

    def decompose(self, *args: Value) -> tuple[Value, ...]:
        by_x, p, q, grad, x, mean, variance, weight = args
        u, g, c, s = widen(by_x), widen(grad), sub(widen(x), mean), _inverse_deviation(variance, self.eps)
        joint = broadcast_shapes(self.name, reduced_shape(x.shape, self.axes), weight.shape)
        sum_g, sum_gc, sum_u, sum_uc, sum_ug = (
            sum_to(term, joint) for term in (g, mul(g, c), u, mul(u, c), mul(u, g))
        )
        count, square = _count(x, self.axes), mul(s, s)
        mean_h, mean_hc, mean_u, mean_uc = (
            div(sum_to(term, mean.shape), count)
            for term in (mul(sum_g, weight), mul(sum_gc, weight), sum_u, sum_uc)
        )
        cube, gain, tilt = mul(square, s), mul(weight, s), mul(square, mean_uc)
        by_centred, from_u = sub(mul(p, s), mul(gain, tilt)), mul(cube, mean_hc)
        dg = add(add(mul(u, gain), mul(c, by_centred)), sub(q, mul(gain, mean_u)))
        dc = sub(mul(g, by_centred), mul(u, from_u))
        dmean = sum_to(sub(mul(sum_u, from_u), mul(sum_g, by_centred)), mean.shape)
        ds = sub(
            sum_to(add(mul(sum_ug, weight), mul(sum_gc, p)), mean.shape),
            mul(add(mul(mean_u, mean_h), mul(mul(tilt, mean_hc), 3)), count),
        )
        dweight = sum_to(mul(sub(sub(sum_ug, mul(sum_g, mean_u)), mul(sum_gc, tilt)), s), weight.shape)
        return cast(dg, grad.dtype), cast(dc, x.dtype), dmean, mul(ds, mul(cube, -0.5)), dweight
