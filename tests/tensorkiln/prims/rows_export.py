"""Primitives that exist only while a model is exported."""

from tensorkiln.core.dtypes import float32, float64
from tensorkiln.formats.whole_calls import WholeCall
from tensorkiln.ops.convolution import symmetric_window
from tensorkiln.ops.pooling import average_pool

from .table import Row

ROWS = [
    Row(
        WholeCall(average_pool, (symmetric_window((2,), (2,), (0,)), True)),
        (2, 3, 4),
        formula=lambda x: (x[..., ::2] + x[..., 1::2]) / 2,
        dtypes={float32, float64},
    )
]
