"""Views, slices, joins, gathers and scatters."""

import numpy as np

from tensorkiln.core import dtypes
from tensorkiln.core.dtypes import ALL, INTEGERS, NUMBERS
from tensorkiln.ops.random import RandomBits, Uniform
from tensorkiln.prims.broadcast import Broadcast
from tensorkiln.prims.gather import CheckRange, Iota, gather, scatter_add, scatter_set
from tensorkiln.prims.shape import Arrange, Permute, Reshape, stop_gradient
from tensorkiln.prims.slicing import Concat, Slice, Split, UpdateSlice

from .table import Row, index

STEPPED = (range(1, 4), range(6, -1, -2), range(0, 9, 4))
KEY = index((), 1 << 32, dtype=dtypes.uint32)


def scattered(combine):
    def formula(x, new, *indices):
        x, indices = x.copy(), np.broadcast_arrays(*indices)
        for at in np.ndindex(indices[0].shape):
            target = tuple(int(index[at]) for index in indices)
            x[target] = combine(x[target], new[at])
        return x

    return formula


def stepped_update(x, new):
    x = x.copy()
    x[1:4, 6::-2, ::4] = new
    return x


# Operand, picked part, indices. Few positions and many picks make repeats certain.
PICKS = [
    ((5, 19), (9, 19), [index((9,), 5, -5)]),
    ((3, 2, 4), (4, 5, 4), [index((4, 1), 3, -3), index((5,), 2, dtype=dtypes.int64)]),
    ((4, 3), (11,), [index((11,), 4, dtype=dtypes.uint8), index((), 3)]),
    ((4, 3), (3,), [index((), 4)]),
    ((4,), (), [index((), 4)]),
    ((4, 3), (0, 3), [index((0,), 4)]),
    ((4, 0), (2, 0), [index((2,), 4)]),
]

ROWS = [
    Row(Reshape((4, 15)), (3, 4, 5), dtypes=ALL),
    Row(Reshape((2, 3, 20)), (2, 3, 4, 5)),
    Row(Reshape((2, 60)), (2, 3, 4, 5)),
    Row(Reshape(()), (1, 1)),
    Row(Reshape((1, 1)), ()),
    Row(Reshape((0, 7)), (3, 0)),
    Row(Permute((2, 0, 1)), (3, 4, 5), dtypes=ALL, formula=lambda x: np.einsum("abc->cab", x)),
    Row(Permute(()), ()),
    Row(Arrange((0, 2, 3, 1)), (2, 19, 3, 7), dtypes=ALL, formula=lambda x: x),
    Row(Arrange((1, 0)), (37, 19)),
    Row(Arrange((1, 0)), (0, 3)),
    Row(Arrange(()), ()),
    Row(stop_gradient, (3, 4), dtypes=ALL, differentiable=False),
    Row(Broadcast((2, 3, 4)), (3, 1), dtypes=ALL),
    Row(Broadcast((0, 3)), (1, 3)),
    Row(Broadcast((1, 2)), ()),
    Row(Slice(STEPPED), (4, 7, 9), dtypes=ALL, formula=lambda x: x[1:4, 6::-2, ::4]),
    Row(Slice((range(2, 2), range(3))), (4, 3)),
    Row(Slice(()), ()),
    Row(UpdateSlice(STEPPED), (4, 7, 9), (3, 4, 3), dtypes=ALL, formula=stepped_update),
    Row(UpdateSlice((range(0), range(3))), (4, 3), (0, 3)),
    Row(UpdateSlice(()), (), ()),
    Row(Concat(1), (2, 3, 5), (2, 0, 5), (2, 17, 5), dtypes=ALL),
    Row(Concat(1), (2, 3, 4, 5), (2, 9, 4, 5)),
    Row(Concat(0), (3,)),
    Row(Concat(0), (0, 2), (0, 2)),
    Row(Split(1, (2, 0, 5)), (3, 7, 2), dtypes=ALL, formula=lambda x: np.split(x, [2, 2], 1)),
    Row(Split(0, (0,)), (0, 2)),
    *[
        Row(Iota(37, dtype), dtypes={dtype}, formula=lambda: np.arange(37))
        for dtype in sorted(NUMBERS, key=str)
    ],
    Row(Iota(0), dtypes={dtypes.int32}),
    *[Row(CheckRange(7, "label"), index((3, 5), 7, dtype=t), dtypes={t}) for t in sorted(INTEGERS, key=str)],
    Row(CheckRange(0, "label"), index((0,), 1), dtypes={dtypes.int32}),
    *[Row(gather, x, *indices, dtypes=ALL) for x, _, indices in PICKS],
    *[Row(scatter_set, x, new, *at, dtypes=ALL, formula=scattered(lambda a, b: b)) for x, new, at in PICKS],
    # Halves may be rounded after every addition.
    *[
        Row(scatter_add, x, new, *at, dtypes=NUMBERS, formula=scattered(np.add), slack=2)
        for x, new, at in PICKS
    ],
    *[Row(Uniform(shape), KEY, KEY, dtypes={dtypes.float32}) for shape in [(3, 37), (), (0, 2)]],
    Row(RandomBits((3, 37)), KEY, KEY, dtypes={dtypes.uint32}),
]
