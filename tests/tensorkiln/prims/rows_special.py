"""Special functions, fused attention and loss scaling."""

import math

import numpy as np

from tensorkiln.core.dtypes import float32, float64
from tensorkiln.ops import special
from tensorkiln.optim import loss_scaling
from tensorkiln.prims.attention import Attention

from .table import Arg, Row, positive

WIDE = {"dtypes": {float32, float64}}
log_gamma, erf = np.vectorize(math.lgamma), np.vectorize(math.erf)


def attention(queries, keys, values, bias):
    weights = np.exp(0.5 * queries @ keys.mT + bias)
    return weights / weights.sum(-1, keepdims=True) @ values


def inverse_erf(x):
    y = np.zeros_like(x)
    for _ in range(30):
        y = y - (erf(y) - x) * math.sqrt(math.pi) / 2 * np.exp(y * y)
    return y


ROWS = [
    Row(special.gamma, positive((2, 5)), formula=np.vectorize(math.gamma), **WIDE),
    Row(special.log_gamma, positive((2, 5)), formula=log_gamma, **WIDE),
    Row(special.digamma, positive((2, 5)), **WIDE),
    Row(special.inverse_erf, Arg((2, 5), -0.9, 0.9), formula=inverse_erf, **WIDE),
    Row(Attention(0.5), (2, 3, 4), (2, 5, 4), (5, 3), (5,), formula=attention, **WIDE),
    Row(loss_scaling.scaled, (2, 5), (), formula=np.multiply),
    Row(loss_scaling._Probe(), (2, 5), formula=lambda x: np.zeros(()), differentiable=False),
]
