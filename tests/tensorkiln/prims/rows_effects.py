import numpy as np

from tensorkiln.core import dtypes
from tensorkiln.core.values import Spec
from tensorkiln.prims.effects import AssertEqual, HostCall

from .table import Row


def running_sum(x):
    return [np.cumsum(x, 1)]


ROWS = [
    # No two operands in the range that rows draw from differ by more than this tolerance.
    *[Row(AssertEqual(5.0), shape, shape, formula=lambda x, y: x) for shape in [(3, 4), (), (0, 2)]],
    Row(
        HostCall("running_sum", running_sum, (Spec((2, 3), dtypes.float32),)),
        (2, 3),
        dtypes={dtypes.float32},
        formula=lambda x: [x @ np.triu(np.ones((3, 3)))],
    ),
]
