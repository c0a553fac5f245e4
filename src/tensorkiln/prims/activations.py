"""Activation functions, each one fused kernel forward and one backward."""

import math

from ..core.dtypes import NUMBERS
from ..core.values import Value
from .elementwise import (
    absolute,
    add,
    bitwise_and,
    div,
    erf,
    exp,
    less,
    log1p,
    maximum,
    minimum,
    mul,
    neg,
    sub,
    where,
)
from .pointwise import fused


@fused(lambda g, out: where(less(0, out), g, 0), accepts=NUMBERS)
def relu(x: Value) -> Value:
    return maximum(x, 0)


@fused(lambda g, out: where(bitwise_and(less(0, out), less(out, 6)), g, 0), accepts=NUMBERS)
def relu6(x: Value) -> Value:
    return minimum(maximum(x, 0), 6)


@fused(lambda g, out: mul(g, mul(out, sub(1, out))))
def sigmoid(x: Value) -> Value:
    return div(1, add(1, exp(neg(x))))


def _silu_slope(g: Value, x: Value) -> Value:
    gate = sigmoid(x)
    return mul(g, mul(gate, add(1, mul(x, sub(1, gate)))))


@fused(_silu_slope)
def silu(x: Value) -> Value:
    return mul(x, sigmoid(x))


def _normal_cdf(x: Value) -> Value:
    return add(0.5, mul(0.5, erf(mul(x, math.sqrt(0.5)))))


def _gelu_slope(g: Value, x: Value) -> Value:
    density = mul(exp(mul(mul(x, x), -0.5)), 1 / math.sqrt(2 * math.pi))
    return mul(g, add(_normal_cdf(x), mul(x, density)))


@fused(_gelu_slope)
def gelu(x: Value) -> Value:
    return mul(x, _normal_cdf(x))


@fused(lambda g, x, y: where(less(x, 0), mul(g, y), g), lambda g, x: mul(g, minimum(x, 0)))
def prelu(x: Value, slope: Value) -> Value:
    return where(less(x, 0), mul(x, slope), x)


@fused(lambda g, x: where(less(absolute(x), 3), div(g, 6), 0))
def hard_sigmoid(x: Value) -> Value:
    return div(relu6(add(x, 3)), 6)


@fused(lambda g, x: where(less(x, -3), 0, where(less(3, x), g, mul(g, add(div(x, 3), 0.5)))))
def hard_swish(x: Value) -> Value:
    return mul(x, hard_sigmoid(x))


@fused(lambda g, x: mul(g, sigmoid(x)))
def softplus(x: Value) -> Value:
    return add(maximum(x, 0), log1p(exp(neg(absolute(x)))))


@fused(lambda g, x: mul(g, sigmoid(neg(x))))
def log_sigmoid(x: Value) -> Value:
    return neg(softplus(neg(x)))
