"""Activations, losses, dropout, running statistics and the later optimizer steps."""

import numpy as np

from tensorkiln.core import dtypes
from tensorkiln.ops import losses
from tensorkiln.ops.dropout import Dropout
from tensorkiln.ops.norms import RunningStatistics
from tensorkiln.ops.padding import EdgeFold, EdgePad
from tensorkiln.optim.clipping import _Norm
from tensorkiln.prims import activations
from tensorkiln.prims.steps import AdadeltaStep, AdagradStep, LambStep

from .table import WIDE, Arg, Row, given, index, positive

RATE = Arg((), 0.1, 0.9, WIDE)
SHAPE = (3, 19)
WIDELY, CHANCE = Arg(SHAPE, -6, 6), Arg(SHAPE, 0.1, 0.9)
KEY = given(np.array(7, np.uint32)), given(np.array(11, np.uint32))


def binary_cross_entropy(p, y):
    return -y * np.log(p) - (1 - y) * np.log(1 - p)


def total_cross_entropy(smoothing, average):
    def formula(x, labels):
        target = (1 - smoothing) * np.eye(x.shape[1])[labels] + smoothing / x.shape[1]
        each = np.log(np.exp(x).sum(1)) - (np.moveaxis(target, -1, 1) * x).sum(1)
        return each.mean() if average else each.sum()

    return formula


def lamb(correct, adapt):
    def formula(p, m, v, t, g, lr, decay, beta1, beta2, eps):
        m, v, t = m + (1 - beta1) * (g - m), v + (1 - beta2) * (g**2 - v), t + 1
        first, second = (m / (1 - beta1**t), v / (1 - beta2**t)) if correct else (m, v)
        change = first / (np.sqrt(second) + eps) + decay * p
        return p - lr * change * (np.linalg.norm(p) / np.linalg.norm(change) if adapt else 1), m, v, t

    return formula


def adagrad(p, squares, t, g, lr, decay, lr_decay, eps):
    g = g + decay * p
    return p - lr / (1 + t * lr_decay) * g / np.sqrt(squares + g**2 + eps), squares + g**2, t + 1


def adadelta(p, v, u, t, g, lr, decay, rho, eps):
    g = g + decay * p
    v = v + (1 - rho) * (g**2 - v)
    change = g * np.sqrt((u + eps) / (v + eps))
    return p - lr * change, v, u + (1 - rho) * (change**2 - u), t + 1


def running(old_mean, old_variance, mean, variance, rate, correction):
    pairs = (old_mean, mean), (old_variance, variance * correction)
    return [rate * old + (1 - rate) * new.reshape(old.shape) for old, new in pairs]


ROWS = [
    Row(activations.prelu, SHAPE, (3, 1), formula=lambda x, slope: np.where(x < 0, x * slope, x)),
    Row(activations.hard_sigmoid, WIDELY, formula=lambda x: np.clip(x / 6 + 0.5, 0, 1)),
    Row(activations.hard_swish, WIDELY, formula=lambda x: x * np.clip(x / 6 + 0.5, 0, 1)),
    Row(activations.softplus, WIDELY, formula=lambda x: np.logaddexp(0, x)),
    Row(activations.log_sigmoid, WIDELY, formula=lambda x: -np.logaddexp(0, -x)),
    Row(losses.absolute_error, SHAPE, (19,), formula=lambda x, y: np.abs(x - y)),
    Row(losses.squared_error, SHAPE, (19,), formula=lambda x, y: (x - y) ** 2),
    Row(losses.hinge, SHAPE, SHAPE, formula=lambda x, y: np.maximum(0, 1 - x * y)),
    Row(losses.binary_cross_entropy, CHANCE, CHANCE, formula=binary_cross_entropy),
    Row(losses.logistic_loss, WIDELY, CHANCE, formula=lambda x, y: np.logaddexp(0, x) - x * y),
    Row(losses.LogSumExp((0, 2)), (3, 4, 5), formula=lambda x: np.log(np.exp(x).sum((0, 2), keepdims=True))),
    Row(losses.LogSumExp((0,)), (0, 2), differentiable=False),
    Row(Dropout(), SHAPE, given(np.array(0.3, np.float32)), *KEY),
    Row(RunningStatistics(), (5,), (5,), *[Arg((1, 5, 1), dtype=WIDE)] * 2, RATE, RATE, formula=running),
    Row(AdagradStep(), SHAPE, positive(SHAPE), positive((), WIDE), SHAPE, *[RATE] * 4, formula=adagrad),
    Row(AdadeltaStep(), SHAPE, *[positive(SHAPE)] * 2, RATE, SHAPE, *[RATE] * 4, formula=adadelta),
]
for flag, smoothing in (False, 0.0), (True, 0.2):
    logits, labels = (3, 5, 2), index((3, 2), 5)
    ROWS += [
        Row(
            losses.TotalCrossEntropy(1, smoothing, flag),
            logits,
            labels,
            formula=total_cross_entropy(smoothing, flag),
        ),
        Row(losses.TotalCrossEntropyGrad(1, smoothing, flag), RATE, logits, labels),
        Row(
            LambStep(not flag, flag),
            SHAPE,
            SHAPE,
            positive(SHAPE),
            positive((), WIDE),
            SHAPE,
            *[RATE] * 5,
            formula=lamb(not flag, flag),
        ),
    ]
WIDTHS = (0, 0), (2, 2), (0, 3)
for mirror, mode in (True, "reflect"), (False, "edge"):
    ROWS += [
        Row(EdgePad(WIDTHS, mirror), (2, 3, 4), formula=lambda x, mode=mode: np.pad(x, WIDTHS, mode)),
        Row(EdgeFold(WIDTHS, mirror), (2, 7, 7), slack=2),
    ]
for order in 0.0, 1.0, 2.0, 3.0, np.inf, -np.inf:
    ROWS.append(
        Row(
            _Norm(order),
            SHAPE,
            dtypes={dtypes.float16, dtypes.float32},
            formula=lambda x, order=order: np.linalg.norm(x.astype(float).ravel(), order)[None],
        )
    )
