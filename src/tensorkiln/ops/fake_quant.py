"""Rounding to a quantized grid in floats, with the derivatives that let training through."""

import functools

from ..core.values import Value
from ..prims.elementwise import (
    add,
    bitwise_and,
    div,
    less_equal,
    maximum,
    minimum,
    mul,
    round_half_away,
    sub,
    where,
)
from ..prims.pointwise import Fused, fused


def _within(x: Value, low: float, high: float) -> Value:
    return bitwise_and(less_equal(low, x), less_equal(x, high))


def _clip(x: Value, low: float, high: float) -> Value:
    return minimum(maximum(x, low), high)


@fused(lambda g, y: mul(g, y))
def scale_gradient(x: Value, factor: Value) -> Value:
    """`x`, whose gradient is multiplied by `factor`."""
    return x


@functools.cache
def fake_quant(low: int, high: int) -> Fused:
    """(x, scale, zero point). The gradient reaches `x` wherever the result does not saturate."""

    def stored(x: Value, scale: Value, zero: Value) -> Value:
        return add(round_half_away(div(x, scale)), zero)

    @fused(lambda g, x, y, z: where(_within(stored(x, y, z), low, high), g, 0))
    def _fake_quant(x: Value, scale: Value, zero: Value) -> Value:
        return mul(sub(_clip(stored(x, scale, zero), low, high), zero), scale)

    return _fake_quant


@functools.cache
def trained_threshold(low: int, high: int) -> Fused:
    """(x, scale), as in "Trained Quantization Thresholds" by Jain and others."""

    def by_input(g: Value, x: Value, y: Value) -> Value:
        return where(_within(div(x, y), low - 0.5, high + 0.5), g, 0)

    def by_scale(g: Value, x: Value, y: Value) -> Value:
        steps = div(x, y)
        inside = where(_within(steps, low - 0.5, high + 0.5), steps, 0)
        return mul(g, sub(_clip(round_half_away(steps), low, high), inside))

    @fused(by_input, by_scale)
    def _trained_threshold(x: Value, scale: Value) -> Value:
        return mul(_clip(round_half_away(div(x, scale)), low, high), scale)

    return _trained_threshold


@functools.cache
def learned_step(low: int, high: int) -> Fused:
    """(x, scale, zero point), as in "Learned Step Size Quantization" by Esser and others."""

    def by_input(g: Value, x: Value, y: Value, z: Value) -> Value:
        return where(_within(add(div(x, y), z), low, high), g, 0)

    def by_scale(g: Value, x: Value, y: Value, z: Value) -> Value:
        steps = add(div(x, y), z)
        inside = where(_within(steps, low, high), steps, 0)
        return mul(g, sub(round_half_away(_clip(steps, low, high)), inside))

    @fused(by_input, by_scale)
    def _learned_step(x: Value, scale: Value, zero: Value) -> Value:
        return mul(sub(round_half_away(_clip(add(div(x, scale), zero), low, high)), zero), scale)

    return _learned_step
