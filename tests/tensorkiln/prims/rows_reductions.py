"""Reductions, orderings, softmax and normalisation."""

import numpy as np

from tensorkiln.core import dtypes
from tensorkiln.core.dtypes import ALL, FLOATS, NUMBERS
from tensorkiln.prims.broadcast import Sum
from tensorkiln.prims.norm import (
    Normalize,
    NormalizeGrad,
    NormalizeGradGrad,
    Standardize,
    _CentredSums,
    _plus_line,
)
from tensorkiln.prims.reduce import ArgExtreme, ArgSort, CumSum, Max, Mean, Min, Prod
from tensorkiln.prims.softmax import (
    CrossEntropy,
    CrossEntropyGrad,
    LogSoftmax,
    LogSoftmaxGrad,
    Softmax,
    SoftmaxGrad,
)

from .table import WIDE, Arg, Row, index, positive

EPS = 1e-3
FULL = [((3, 37), (1,)), ((37, 19), (0,)), ((2, 19, 3, 5), (0, 2, 3)), ((3, 4, 5), (0, 1, 2))]
FULL += [((2, 5, 3), (1,)), ((3, 1), (1,)), ((3,), ()), ((), ()), ((0, 3), (1,))]
HOLLOW = [((3, 0), (1,))]


def reductions(kind, function, accepted, cases):
    """The first case in every dtype, and the others in the common ones."""
    few = accepted & {dtypes.float32, dtypes.float64, dtypes.int32}
    return [
        Row(
            kind(axes),
            shape,
            dtypes=few if position else accepted,
            formula=lambda x, axes=axes: function(x, axis=axes, keepdims=True),
        )
        for position, (shape, axes) in enumerate(cases)
    ]


def softmax(x, axis, keepdims=True):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=keepdims)


def log_softmax(x, axis, keepdims=True):
    return np.log(softmax(x, axis))


def targets(logits, labels, axis, smoothing):
    classes = logits.shape[axis]
    one_hot = np.moveaxis(np.eye(classes)[labels.squeeze(axis)], -1, axis)
    return one_hot * (1 - smoothing) + smoothing / classes


def cross_entropy_rows(shape, axis, smoothing, label_dtype=dtypes.int32):
    labels = index((*shape[:axis], 1, *shape[axis + 1 :]), shape[axis], dtype=label_dtype)

    def loss(x, y):
        return -(targets(x, y, axis, smoothing) * log_softmax(x, axis)).sum(axis, keepdims=True)

    def gradient(g, x, y):
        return g * (softmax(x, axis) - targets(x, y, axis, smoothing))

    return [
        Row(CrossEntropy(axis, smoothing), shape, labels, formula=loss),
        Row(CrossEntropyGrad(axis, smoothing), labels.shape, shape, labels, formula=gradient),
    ]


def standardized(x, mean, variance, weight, bias):
    return (x - mean) / np.sqrt(variance + EPS) * weight + bias


def norm_rows(shape, axes, parameter_shape):
    parameter = Arg(parameter_shape, dtype=WIDE)
    statistic_shape = tuple(1 if axis in axes else length for axis, length in enumerate(shape))
    statistics = Arg(statistic_shape, dtype=WIDE), positive(statistic_shape, WIDE)

    def normalized(x, weight, bias):
        mean, variance = x.mean(axes, keepdims=True), x.var(axes, keepdims=True)
        return standardized(x, mean, variance, weight, bias), mean, variance

    return [
        Row(Normalize(axes, EPS), Arg(shape, 3, 7), parameter, parameter, formula=normalized, slack=2),
        Row(NormalizeGrad(axes, EPS), shape, shape, *statistics, parameter),
        Row(
            NormalizeGradGrad(axes, EPS),
            shape,
            parameter,
            parameter,
            shape,
            shape,
            *statistics,
            parameter,
            slack=4,
        ),
        Row(Standardize(EPS), shape, *statistics, parameter, parameter, formula=standardized),
    ]


def zero_where_small(*earlier):
    x = np.random.default_rng(0).uniform(0.5, 2, (4, 3))
    return np.where(np.tri(4, 3, -1, bool), 0, x)  # Rows with no zero, one, two and three.


ROWS = [
    Row(_plus_line, (3, 5), (3, 5), (5,), (5,), (5,), formula=lambda t, x, m, a, b: t + (x - m) * a + b),
    *reductions(Sum, np.sum, NUMBERS, FULL + HOLLOW),
    *reductions(Mean, np.mean, FLOATS, FULL),
    *reductions(Max, np.max, ALL, FULL),
    *reductions(Min, np.min, ALL, FULL[:3]),
    *reductions(Prod, np.prod, NUMBERS, [((3, 5), (1,)), ((2, 3, 2), (0, 2)), ((), ()), *HOLLOW]),
    Row(Prod((1,)), Arg((4, 3), derive=zero_where_small)),
    Row(CumSum(1), (3, 19, 2), dtypes=NUMBERS, formula=lambda x: np.einsum("aib,ji->ajb", x, np.tri(19))),
    Row(CumSum(1, True), (3, 19), dtypes=NUMBERS, formula=lambda x: x @ np.tri(19)),
    Row(CumSum(0), (0, 2)),
    Row(ArgExtreme(1, True), (3, 37), dtypes=ALL, formula=lambda x: np.argsort(x)[:, -1:]),
    Row(ArgExtreme(0, False), (19, 3, 2), dtypes=ALL, formula=lambda x: np.argsort(x, 0)[:1]),
    Row(ArgExtreme(1, True), (0, 3)),
    Row(ArgSort(1), (3, 37), dtypes=ALL),
    Row(ArgSort(0, True), (19, 3), dtypes=ALL, formula=lambda x: np.argsort(-x, 0)),
    Row(ArgSort(1, True), (2, 0)),
    *reductions(Softmax, softmax, FLOATS, FULL + HOLLOW),
    *reductions(LogSoftmax, log_softmax, FLOATS, FULL[:3] + HOLLOW),
    *[Row(kind(axes), s, s) for kind in (SoftmaxGrad, LogSoftmaxGrad) for s, axes in FULL[:3] + HOLLOW],
    *cross_entropy_rows((5, 37), 1, 0.0),
    *cross_entropy_rows((2, 5, 3, 4), 1, 0.1, dtypes.uint8),
    *cross_entropy_rows((3, 2), 0, 0.2, dtypes.int64),
    *cross_entropy_rows((0, 3), 1, 0.1),
    *norm_rows((3, 19, 5, 6), (0, 2, 3), (1, 19, 1, 1)),  # Batch norm.
    *norm_rows((9, 5), (0,), (5,)),
    *norm_rows((2, 3, 37), (2,), (37,)),  # Layer norm.
    *norm_rows((2, 2, 3, 7), (2, 3), (2, 3, 1)),  # Group norm.
    *norm_rows((2, 3, 4, 5), (2, 3), ()),  # Instance norm without parameters.
    *norm_rows((0, 5), (1,), (5,)),
    Row(_CentredSums((1, 19, 1)), (3, 19, 5), (3, 19, 5), Arg((1, 19, 1), dtype=WIDE)),
]
