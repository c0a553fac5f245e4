"""Primitives of MXNet's operators, of dumped graphs and of the runtime."""

import numpy as np

from tensorkiln.core.dtypes import float32, float64
from tensorkiln.core.values import Spec
from tensorkiln.formats.mge.extern import ExternCall, register_loader
from tensorkiln.formats.mge.operators.special import _Following
from tensorkiln.mxnet_ops.host_calls import HostCall
from tensorkiln.mxnet_ops.losses import LossLayer
from tensorkiln.mxnet_ops.pooling import FirstMaxPool, FirstMaxPoolGrad
from tensorkiln.mxnet_ops.stepping import Advance
from tensorkiln.ops.convolution import symmetric_window
from tensorkiln.ops.pooling import average_pool
from tensorkiln.prims.elementwise import mul, sub
from tensorkiln.runtime.quantization import _Deferred
from tensorkiln.runtime.replay.history import Inlined, InlinedEffects
from tensorkiln.transforms.tracing import trace

from .table import Arg, Row

PAIRS = symmetric_window((2,), (2,), (0,))
SINGLE = (Spec((2, 3), float32),)


def peaks(x):
    return np.maximum(x[..., ::2], x[..., 1::2])


def to_first_peak(grad, x, out):
    first = x[..., ::2] >= x[..., 1::2]
    return np.stack([grad * first, grad * ~first], -1).reshape(x.shape)


def squared(x):
    return [x * x]


def difference(grad, prediction, label):
    return sub(prediction, label)


def descend(weight, grad, *, lr):
    return (sub(weight, mul(grad, lr)),)


register_loader("table_row", lambda data: lambda x: x * len(data))

ROWS = [
    Row(FirstMaxPool(PAIRS), (2, 3, 4), formula=peaks),
    Row(
        FirstMaxPoolGrad(PAIRS),
        (2, 3, 2),
        Arg((2, 3, 4), varies=False),
        Arg((2, 3, 2), varies=False, derive=lambda grad, x: peaks(x)),
        formula=to_first_peak,
    ),
    Row(LossLayer(difference), *[(2, 3)] * 3, formula=lambda x, y, label: y, differentiable=False),
    Row(
        Advance(descend, ("lr",), (), False),
        *[(2, 3), (2, 3), ()],
        dtypes={float32, float64},
        formula=lambda weight, grad, lr: [weight - lr * grad],
    ),
    Row(HostCall(squared, SINGLE), (2, 3), dtypes={float32}, formula=lambda x: [x**2]),
    Row(ExternCall("table_row", b"abc", SINGLE), (2, 3), dtypes={float32}, formula=lambda x: [3 * x]),
    Row(_Following(), (2, 3), (1,), formula=lambda x, before: x, differentiable=False),
    Row(
        _Deferred(average_pool, (..., PAIRS, True)),
        (2, 3, 4),
        dtypes={float32, float64},
        formula=lambda x: (x[..., ::2] + x[..., 1::2]) / 2,
    ),
    *[
        Row(kind(trace(lambda x: [mul(x, x)], SINGLE)), (2, 3), dtypes={float32}, formula=lambda x: [x**2])
        for kind in (Inlined, InlinedEffects)
    ],
]
