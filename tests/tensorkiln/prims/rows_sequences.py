"""Recurrent steps and the recursion of CTC. Their formulas are checked in tests/tensorkiln/ops."""

import numpy as np

from tensorkiln.core.dtypes import float32, float64
from tensorkiln.ops.ctc import CtcStep, CtcStepGrad, log_sum_of_three
from tensorkiln.ops.recurrent import GATES, Step, StepGrad, Sweep

from .table import Row, mask


def rows(cell):
    width, options = 3 * GATES[cell], {"dtypes": {float32, float64}}
    state = [(2, 3)] * (1 + (cell == "lstm"))
    yield Row(Step(cell), (2, width), (width, 3), (width,), *state, **options)
    yield Row(StepGrad(cell), (2, width), (2, width), (2, 3), *state, **options)
    yield Row(Sweep(cell, 2, cell == "gru"), (4, width), (width, 3), (width,), *state, **options)


ROWS = [row for cell in ("relu", "lstm", "gru") for row in rows(cell)]
ROWS.append(
    Row(log_sum_of_three, (2, 5), (5,), (), formula=lambda x, y, z: np.logaddexp(np.logaddexp(x, y), z))
)
ROWS += [
    Row(prim, (3, 5), (3, 5), mask((3, 5)), mask((3, 1)), dtypes={float32, float64})
    for prim in (CtcStep(), CtcStepGrad())
]
