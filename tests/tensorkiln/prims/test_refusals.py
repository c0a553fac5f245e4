"""Kernels check no bounds, so shape rules must refuse whatever does not fit."""

import numpy as np
import pytest

from tensorkiln.core.errors import ArgumentError, AxisError, BoundsError, DTypeError, ShapeError
from tensorkiln.core.primitive import overwrite
from tensorkiln.core.values import Handle
from tensorkiln.prims.bilinear import WithBias
from tensorkiln.prims.broadcast import Broadcast, Sum
from tensorkiln.prims.conv import Conv, ConvFilterGrad, ConvTranspose
from tensorkiln.prims.elementwise import add, exp, where
from tensorkiln.prims.gather import gather, scatter_add, scatter_set
from tensorkiln.prims.matmul import MatMul
from tensorkiln.prims.norm import Normalize
from tensorkiln.prims.reduce import ArgExtreme, ArgSort, CumSum, Max, Mean
from tensorkiln.prims.shape import Permute, Reshape
from tensorkiln.prims.slicing import Concat, Slice, Split, UpdateSlice
from tensorkiln.prims.softmax import CrossEntropy
from tensorkiln.prims.window import MaxPool

from .rows_products import window


def f(*shape):
    return np.ones(shape, np.float32)


def i(*numbers):
    return np.array(numbers, np.int32)


THREE = window((3, 3))
CASES = [
    (add, [f(2, 3), f(4)], ShapeError, r"add.*\(2, 3\) and \(4,\)"),
    (add, [f(1), i(1)], DTypeError, "float32.*int32"),
    (add, [1, 2], DTypeError, "at least one operand"),
    (exp, [i(1)], DTypeError, "exp.*int32"),
    (where, [f(1), f(1), f(1)], DTypeError, "mask"),
    (Sum((0,)), [[1.0]], TypeError, "list"),
    (Sum((2,)), [f(2, 3)], AxisError, r"\(2, 3\)"),
    (Sum((1, 1)), [f(2, 3)], AxisError, r"\(1, 1\)"),
    (Mean((2,)), [f(2, 3)], AxisError, r"\(2, 3\)"),
    (Max((1,)), [f(2, 0)], ShapeError, "no elements"),
    (ArgExtreme(1, True), [f(2, 0)], ShapeError, "argmax"),
    *[
        (prim, [f(2, 3)], AxisError, "axis -1")
        for prim in (CumSum(-1), ArgSort(-1), ArgExtreme(-1, True), Concat(-1), Split(-1, (1, 2)))
    ],
    (Reshape((4,)), [f(2, 3)], ShapeError, "6 elements"),
    (Permute((0, 0)), [f(2, 3)], ShapeError, "transpose"),
    (Broadcast((3,)), [f(2)], ShapeError, "broadcast_to"),
    (Broadcast((1 << 40, 1 << 40)), [f()], ShapeError, "limit"),
    (Slice((range(4),)), [f(3)], BoundsError, "inside"),
    (Slice((range(3),)), [f(3, 2)], BoundsError, "inside"),
    (UpdateSlice((range(2),)), [f(3), f(3)], ShapeError, "stored"),
    (Concat(0), [f(2, 3), f(2, 4)], ShapeError, "concat"),
    (Split(0, (1, 1)), [f(3)], ShapeError, "split"),
    (gather, [f(3), i(0, 3)], BoundsError, "index 3"),
    (gather, [f(3), i(-4)], BoundsError, "index -4"),
    (gather, [f(0, 2), i(0)], BoundsError, "index 0"),
    (gather, [f(3), np.array([1 << 32])], BoundsError, "4294967296"),
    (gather, [f(3), f(1)], DTypeError, "integers"),
    (scatter_add, [f(3), f(1), i(3)], BoundsError, "index 3"),
    (MatMul(), [f(2, 3), f(4, 5)], ShapeError, r"\(2, 3\) by \(4, 5\)"),
    (WithBias(MatMul()), [f(2, 3), f(3, 5), f(4)], ShapeError, "bias"),
    (Conv(THREE, 1), [f(1, 2, 5, 5), f(4, 3, 3, 3)], ShapeError, "2 channels"),
    (Conv(THREE, 1), [f(1, 3, 2, 5), f(4, 3, 3, 3)], ShapeError, "larger"),
    (Conv(window((3, 3), 0), 1), [f(1, 3, 5, 5), f(4, 3, 3, 3)], ArgumentError, "stride"),
    (ConvTranspose(THREE, 1, (6, 6)), [f(1, 4, 3, 3), f(4, 3, 3, 3)], ShapeError, "does not fit"),
    (ConvFilterGrad(THREE, 1), [f(1, 3, 5, 5), f(2, 4, 3, 3)], ShapeError, "does not fit"),
    (MaxPool(THREE), [f(1, 1, 2, 2)], ShapeError, "larger"),
    (Normalize((0,), 1e-5), [f(2, 3), f(4), f(4)], ShapeError, "normalize"),
    (CrossEntropy(1), [f(1, 3), i(3)[None]], BoundsError, "label 3"),
    (CrossEntropy(1), [f(1, 3), i(-1)[None]], BoundsError, "label -1"),
    (CrossEntropy(1), [f(1, 3), f(1, 1)], DTypeError, "integer"),
]


@pytest.mark.parametrize(("prim", "args", "error", "words"), CASES, ids=[case[0].name for case in CASES])
def test_bad_operands_are_refused(prim, args, error, words):
    with pytest.raises(error, match=words):
        prim(*args)


def test_a_refused_scatter_changes_nothing():
    target = Handle(np.zeros(3, np.float32))
    with pytest.raises(BoundsError):
        overwrite(scatter_set, [target], f(2), i(0, 3))
    assert not target.value.any()
