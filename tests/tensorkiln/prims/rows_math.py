"""Linear algebra, ranking, and the formulas behind the mathematical functions."""

import numpy as np

from tensorkiln.core import dtypes
from tensorkiln.ops import arithmetic, reductions
from tensorkiln.ops.distributions import Normal
from tensorkiln.prims.elementwise import add, mul, sub
from tensorkiln.prims.linalg import Svd, inverse
from tensorkiln.prims.ranking import TopK
from tensorkiln.transforms.custom import CustomDerivative

from .table import WIDE, Arg, Row, given, index, positive


def near(matrix, *batch):
    """Matrices close to a well-conditioned one."""
    shape = (*batch, *matrix.shape)
    return Arg(shape, derive=lambda: matrix + np.random.default_rng(0).uniform(-0.3, 0.3, shape))


def spread(rows, columns, *batch):
    """Matrices whose singular values lie well apart, which keeps their derivatives tame."""
    return near(np.eye(rows, columns) * (2 + 2 * np.arange(columns)), *batch)


def ranked(count, largest):
    def formula(x):
        order = np.argsort(x, kind="stable")
        return (order[..., ::-1] if largest else order)[..., :count]

    return formula


def mix(x, y):
    def pullback(grads):
        first, second = (np.zeros((), x.dtype) if grad is None else grad for grad in grads)
        return add(first, mul(second, 2)), sub(first, second)

    return (add(x, y), sub(mul(x, 2), y)), pullback


SHAPE = (3, 19)
AWKWARD = np.float32([[0.0, -0.0, np.inf, np.nan, -np.inf, 1, -1, 1, -np.nan, 0.0]])
KEY = index((), 1 << 31, dtype=dtypes.uint32)

ROWS = [
    Row(arithmetic.square, SHAPE, dtypes=dtypes.NUMBERS, formula=np.square),
    Row(arithmetic._cube, SHAPE, formula=lambda x: x**3),
    Row(arithmetic._inverse_root, positive(SHAPE), formula=lambda x: x**-0.5),
    Row(arithmetic.logaddexp, SHAPE, (19,), formula=np.logaddexp),
    Row(arithmetic.clip, SHAPE, Arg((19,), -1, 0), Arg((3, 1), 0, 1), dtypes=dtypes.NUMBERS, formula=np.clip),
    Row(arithmetic.fast_tanh, SHAPE, formula=lambda x: (27 * x + x**3) / (27 + 9 * x**2)),
    Row(
        arithmetic.ScaleAndAdd(),
        *(SHAPE, SHAPE, Arg(dtype=WIDE), Arg(dtype=WIDE)),
        formula=lambda x, y, alpha, beta: alpha * x + beta * y,
    ),
    Row(reductions._root_of_squares, positive(SHAPE), formula=np.sqrt),
    Row(reductions.Variance((1,)), SHAPE, formula=lambda x: x.var(1, keepdims=True)),
    Row(reductions.Variance((0, 2)), (2, 3, 5), formula=lambda x: x.var((0, 2), keepdims=True)),
    Row(inverse, near(3 * np.eye(3)), formula=lambda x: np.linalg.solve(x, np.eye(3))),
    Row(inverse, near(3 * np.eye(4), 2, 3)),
    Row(inverse, (0, 2, 2)),
    Row(Svd(), spread(3, 3)),
    Row(Svd(), spread(5, 3, 2)),
    Row(Svd(), spread(2, 4)),
    Row(Svd(True), spread(3, 3)),
    Row(Svd(True), spread(4, 2), differentiable=False),
    *[
        Row(TopK(count, largest), SHAPE, dtypes=dtypes.ALL, formula=ranked(count, largest))
        for count in (0, 1, 5, 19)
        for largest in (False, True)
    ],
    Row(TopK(10, False), given(AWKWARD), dtypes={dtypes.float32}, formula=ranked(10, False)),
    Row(TopK(4, True), given(AWKWARD), dtypes={dtypes.float32}, formula=ranked(4, True)),
    Row(TopK(2, True), (0, 3)),
    Row(Normal((3, 19)), KEY, KEY, KEY, KEY, dtypes={dtypes.float32}),
    Row(CustomDerivative("mix", mix), SHAPE, SHAPE, formula=lambda x, y: (x + y, 2 * x - y)),
]
