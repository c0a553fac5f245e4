"""The parts of batch normalisation across ranks, in a group of one."""

import numpy as np

from tensorkiln.core.dtypes import float32, float64
from tensorkiln.distributed.batch_norm import (
    SyncNormalize,
    _GradientSums,
    _InputGradient,
    _LayerSum,
    _NormalizeBySums,
    _PowerSums,
)
from tensorkiln.distributed.group import Group

from .table import Arg, Row, positive

SHAPE, CHANNELS, OPTIONS = (5, 3), (1, 3), {"dtypes": {float32, float64}}


def power_sums(x):
    return np.stack([(x**power).sum(0) for power in range(3)])


def normalized(x, weight, bias):
    mean, variance = x.mean(0, keepdims=True), x.var(0, keepdims=True)
    return (x - mean) / np.sqrt(variance + 0.1) * weight + bias, mean, variance, np.full(CHANNELS, 5)


ROWS = [
    Row(_PowerSums((0,)), SHAPE, formula=power_sums, dtypes={float64}),
    Row(_LayerSum("sum", Group((0,))), SHAPE, formula=lambda x: x, **OPTIONS),
    Row(
        _NormalizeBySums(0.0),
        (5, 2),
        Arg(derive=lambda *_: np.array([[4.0, 2], [2, -4], [5, 10]]), varies=False),
        (1, 2),
        (1, 2),
        formula=lambda x, sums, w, b: ((x - [0.5, -2]) * w + b, [[0.5, -2]], [[1, 1]], [[4, 2]]),
        dtypes={float64},
    ),
    Row(
        _GradientSums(0.1),
        SHAPE,
        SHAPE,
        CHANNELS,
        positive(CHANNELS),
        CHANNELS,
        positive(CHANNELS),
        dtypes={float64},
    ),
    Row(
        _InputGradient(),
        *(SHAPE, SHAPE, CHANNELS, CHANNELS, (2, 3)),
        formula=lambda g, x, mean, gain, terms: g * gain - terms[0] - (x - mean) * terms[1],
        **OPTIONS,
    ),
    Row(
        SyncNormalize((0,), 0.1, Group((0,))),
        SHAPE,
        CHANNELS,
        CHANNELS,
        formula=normalized,
        slack=2,
        **OPTIONS,
    ),
]
