"""Elementwise primitives, activations and casts."""

import math

import numpy as np

from tensorkiln.core import dtypes
from tensorkiln.prims import activations as act
from tensorkiln.prims import elementwise as e
from tensorkiln.prims.pointwise import Cast, Fused
from tensorkiln.prims.random import threefry

from .table import Arg, Row, index, mask, positive

# The last axis is longer than two of the widest vectors, and ends raggedly.
S = (2, 3, 37)
INSIDE_UNIT = Arg(S, -0.9, 0.9)
erf = np.vectorize(math.erf)


def member(prim, *args, formula=None):
    return Row(prim, *args, dtypes=prim.accepts, formula=formula)


def logistic(x):
    return 0.5 + 0.5 * np.tanh(x / 2)


ON_ANY_NUMBER = [e.neg, e.absolute, e.sign, e.floor, e.ceil, e.trunc, e.round_half_even, e.bitwise_not]
ON_ANY_NUMBER += [e.exp, e.expm1, e.sin, e.cos, e.atan, e.sinh, e.cosh, e.tanh, e.asinh]
ON_ANY_PAIR = [e.add, e.sub, e.mul, e.maximum, e.minimum, e.atan2, e.bitwise_and, e.bitwise_or, e.bitwise_xor]
ON_ANY_PAIR += [e.equal, e.not_equal, e.less, e.less_equal]
BROADCASTS = [((), ()), ((5,), ()), ((), (3, 1)), ((4, 1, 3), (5, 1)), ((0, 3), (3,)), ((2, 0), (2, 1))]
BROADCASTS += [((2, 19, 3, 5), (1, 19, 1, 1)), ((2, 1, 2, 1, 2, 3), (3, 1, 2, 1, 3))]

ROWS = [
    *[member(prim, S) for prim in ON_ANY_NUMBER],
    *[member(prim, S, S) for prim in ON_ANY_PAIR],
    *[member(prim, positive(S)) for prim in (e.sqrt, e.log, e.log1p)],
    *[member(prim, INSIDE_UNIT) for prim in (e.tan, e.asin, e.acos, e.atanh)],
    *[member(prim, S, positive(S)) for prim in (e.div, e.floor_div, e.mod, e.fmod)],
    *[member(prim, S, Arg(S, 0, 0.3)) for prim in (e.shift_left, e.shift_right)],
    *[Row(e.mul, *shapes, dtypes={dtypes.float32, dtypes.float64, dtypes.int32}) for shapes in BROADCASTS],
    *[Row(e.exp, shape) for shape in [(), (0,), (1,), (3, 0, 2)]],
    member(e.add, (3, 1), (4,)),
    member(e.acosh, Arg(S, 1.1, 4)),
    member(e.power, positive(S), S),
    member(e.erf, S, formula=erf),
    member(e.round_half_away, S, formula=lambda x: np.sign(x) * np.floor(np.abs(x) + 0.5)),
    member(e.where, mask(S), S, S, formula=lambda m, x, y: m * x + ~m * y),
    member(e.where, mask((3, 1)), (), (2, 1, 4)),
    member(act.relu, S, formula=lambda x: x * (x > 0)),
    member(act.relu6, Arg(S, -2, 8), formula=lambda x: np.clip(x, 0, 6)),
    member(act.sigmoid, S, formula=logistic),
    member(act.silu, S, formula=lambda x: x * logistic(x)),
    member(act.gelu, S, formula=lambda x: x * (1 + erf(x / math.sqrt(2))) / 2),
    member(
        Fused("without_partials", lambda x, y: e.mul(e.tanh(x), e.add(y, 1))),
        (3, 5),
        (5,),
        formula=lambda x, y: np.tanh(x) * (y + 1),
    ),
    member(threefry, *[index(shape, 1 << 32, dtype=dtypes.uint32) for shape in ((), (), S)]),
    # Finite differences would drown in the rounding to a narrower dtype.
    *[
        Row(Cast(dtype), (3, 19), dtypes=dtypes.ALL - {dtype}, differentiable=False)
        for dtype in (dtypes.float32, dtypes.int32)
    ],
    Row(Cast(dtypes.float64), (3, 19), dtypes=dtypes.ALL),
]
