"""Table-batched embeddings. Their numbers are eighths, so that every order of summing is exact."""

import numpy as np

from tensorkiln.core import dtypes
from tensorkiln.prims.embedding.bags import LookUpBags, SampleWeightGrad, StepRows
from tensorkiln.prims.embedding.layout import Bags, Table
from tensorkiln.prims.embedding.rows import RowFormat

from .table import Arg, Row, given, index

WIDE, NARROW = (np.arange(4 * width, dtype=np.float32).reshape(4, width) / 8 for width in (9, 2))
TABLES = Table("a", 4, RowFormat("float32", 9), 0), Table("b", 4, RowFormat("float16", 2), 192)
BAGS = Bags(TABLES, (0, 1), "sum")
OFFSETS = np.int32([0, 2, 2, 3, 7])


def stored(wide, narrow):
    parts = wide.astype("f4"), np.zeros(48, "u1"), narrow.astype("f2")
    return np.concatenate([part.ravel().view("u1") for part in parts])


def counts(indices, weights):
    """For each table, how much each bag takes of each row."""
    found = np.zeros((4, 4))
    np.add.at(found, (np.repeat(range(4), np.diff(OFFSETS)), indices), weights)
    return found[:2], found[2:]


def pooled(storage, indices, offsets, weights=1):
    first, second = counts(indices, weights)
    return np.hstack([first @ WIDE, second @ NARROW])


def by_weights(storage, indices, offsets, grad):
    return np.array([(pooled(storage, indices, offsets, one) * grad).sum() for one in np.eye(7)])


def stepped(storage, grad, indices, *others):
    first, second = counts(indices, 1)
    return stored(WIDE - first.T @ grad[:, :9] / 2, NARROW - second.T @ grad[:, 9:] / 2)


STORAGE, INDICES = given(stored(WIDE, NARROW)), index((7,), 4)
GRAD = given(np.arange(22, dtype=np.float32).reshape(2, 11) / 4)
NUMBERS = given(np.float32([0.5, 0, 0, 0, 0, 0, 0, 0])), *[given(np.array(1, np.int32))] * 2
ONLY = {dtypes.float32}

ROWS = [
    Row(LookUpBags(BAGS), STORAGE, INDICES, given(OFFSETS), dtypes=ONLY, formula=pooled),
    Row(LookUpBags(BAGS), STORAGE, INDICES, given(OFFSETS), Arg((7,)), dtypes=ONLY, formula=pooled),
    Row(SampleWeightGrad(BAGS), STORAGE, INDICES, given(OFFSETS), (2, 11), dtypes=ONLY, formula=by_weights),
    Row(
        StepRows(BAGS, "sgd"), STORAGE, GRAD, INDICES, given(OFFSETS), *NUMBERS, dtypes=ONLY, formula=stepped
    ),
]
