"""Elementwise primitives and casts at the edges of their dtypes."""

import math

import ml_dtypes
import numpy as np
import pytest

from tensorkiln.core import dtypes
from tensorkiln.prims import elementwise as e
from tensorkiln.prims.pointwise import Cast, Elementwise, Fused
from tensorkiln.prims.quantized import RoundToByte
from tensorkiln.prims.random import threefry, threefry_words
from tensorkiln.prims.reduce import ArgExtreme, ArgSort, Max, Min
from tensorkiln.prims.softmax import LogSoftmax, Softmax
from tensorkiln.transforms.tape import vjp

from .checks import TOLERANCE, on_reference
from .table import all_rows

MEMBERS = {row.prim: len(row.args) for row in all_rows() if isinstance(row.prim, Elementwise | Fused)}
# Which of two zeros is the larger is left open, as in NumPy.
EITHER_ZERO = {"maximum", "minimum"}
EVERY_DTYPE = sorted(dtypes.ALL, key=str)


def edges(dtype):
    if dtype == dtypes.bool_:
        return np.array([False, True])
    if dtype in dtypes.INTEGERS:
        info = np.iinfo(dtype)
        numbers = [
            0,
            1,
            2,
            7,
            -1,
            -2,
            -7,
            info.bits - 1,
            info.bits,
            info.bits + 1,
            2**24 + 1,
            2**31,
            2**53 + 1,
        ]
        numbers += [info.min, info.min + 1, info.max - 1, info.max]
        return np.array([number for number in numbers if info.min <= number <= info.max], dtype)
    info = ml_dtypes.finfo(dtype)
    sizes = [0, float(info.tiny), 1e-4, 0.5 - float(info.eps) / 4, 0.5, 1, 1.5, 2, 2.5, 3, 20, 87, 100, 300.7]
    sizes += [750, 7e4, 2**23 + 1, 2**31, 2**32, 2**63, 2**64, float(info.max), np.inf]
    with np.errstate(over="ignore"):
        return np.array([*sizes, *[-float(size) for size in sizes], np.nan], float).astype(dtype)


def assert_elements_agree(found, expected, note, signed_zeros=True, floor=0.0):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype), note
    if expected.dtype not in dtypes.FLOATS:
        np.testing.assert_array_equal(found, expected, note)
        return
    tolerance = TOLERANCE[expected.dtype]
    # Results below the smallest normal number may be flushed to zero.
    smallest = float(ml_dtypes.finfo(expected.dtype).tiny)
    found, expected = found.astype(np.float64), expected.astype(np.float64)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(found, expected, tolerance, max(smallest, floor * tolerance), err_msg=note)
    if signed_zeros:
        zeros = (expected == 0) & (found == 0)
        np.testing.assert_array_equal(
            np.signbit(found) & zeros, np.signbit(expected) & zeros, f"{note}: -0.0"
        )


@pytest.mark.parametrize("prim", MEMBERS, ids=lambda prim: prim.name)
def test_elementwise_edges_agree_with_the_reference(prim):
    def operands(dtype):
        if isinstance(prim, RoundToByte):  # Its bounds and zero point always lie within the byte's range.
            return [edges(dtype), np.array(-20, dtype), np.array(100, dtype), np.array(20, np.int32)]
        columns = [edges(dtype)] * MEMBERS[prim]
        if prim is e.where:
            columns[0] = edges(dtypes.bool_)
        if len(columns) > 3:
            return [np.roll(column, shift) for shift, column in enumerate(columns)]
        return [grid.ravel() for grid in np.meshgrid(*columns)]

    row = next(row for row in all_rows() if row.prim is prim)
    cases = {dtype: operands(dtype) for dtype in row.dtypes}
    if prim is not e.where and any(arg.dtype == dtypes.bool_ for arg in row.args if arg.dtype is not None):
        masks = [arg.dtype is not None and arg.dtype == dtypes.bool_ for arg in row.args]
        cases = {
            t: [x > 0 if m else x for x, m in zip(args, masks, strict=True)] for t, args in cases.items()
        }
    with on_reference():
        expected = {dtype: prim(*args) for dtype, args in cases.items()}
    # A formula may cancel, so its error is measured against 1 and not against its result.
    formula = isinstance(prim, Fused)
    for dtype, args in cases.items():
        signed = not formula and prim.name not in EITHER_ZERO
        assert_elements_agree(prim(*args), expected[dtype], str(dtype), signed, floor=float(formula))


@pytest.mark.parametrize("source", EVERY_DTYPE, ids=str)
def test_casts_agree_with_the_reference(source):
    with on_reference():
        expected = [Cast(target)(edges(source)) for target in EVERY_DTYPE]
    for target, wanted in zip(EVERY_DTYPE, expected, strict=True):
        assert_elements_agree(Cast(target)(edges(source)), wanted, f"to {target}")


def wrapped(number, dtype):
    info = np.iinfo(dtype)
    return (number - info.min) % 2**info.bits + info.min


@pytest.mark.parametrize("target", sorted(dtypes.INTEGERS, key=str), ids=str)
def test_floats_truncate_and_saturate_and_integers_wrap(target):
    limits = np.iinfo(target if target.itemsize >= 4 else np.int32)
    floats, integers = edges(dtypes.float32), edges(dtypes.int64)
    clamped = [0 if math.isnan(x) else int(min(max(x, limits.min), limits.max)) for x in floats.tolist()]
    assert Cast(target)(floats).tolist() == [wrapped(number, target) for number in clamped]
    assert Cast(target)(integers).tolist() == [wrapped(number, target) for number in integers.tolist()]


@pytest.mark.parametrize("dtype", [dtypes.int8, dtypes.int32, dtypes.uint32, dtypes.int64], ids=str)
def test_integer_division_and_shifts_follow_python(dtype):
    x, y = (grid.ravel() for grid in np.meshgrid(edges(dtype), edges(dtype)))
    bits = 8 * dtype.itemsize
    formulas = {
        e.floor_div: lambda a, b: a // b if b else 0,
        e.mod: lambda a, b: a % b if b else 0,
        e.fmod: lambda a, b: abs(a) % abs(b) * (1 if a > 0 else -1) if b else 0,
        e.shift_left: lambda a, b: a << b if 0 <= b < bits else 0,
        e.shift_right: lambda a, b: a >> (b if 0 <= b < bits else bits),
    }
    for prim, formula in formulas.items():
        expected = [wrapped(formula(a, b), dtype) for a, b in zip(x.tolist(), y.tolist(), strict=True)]
        assert prim(x, y).tolist() == expected, prim.name


@pytest.mark.parametrize("dtype", sorted(dtypes.FLOATS, key=str), ids=str)
@pytest.mark.parametrize("place", [0, 17, 36])
def test_nan_wins_reductions_wherever_it_lies(dtype, place):
    x = np.arange(37).astype(dtype)
    x[place] = np.nan
    assert np.isnan(Max((0,))(x)) and np.isnan(Min((0,))(x))
    assert (
        ArgExtreme(0, True)(x)
        == ArgExtreme(0, False)(x)
        == ArgSort(0)(x)[-1]
        == ArgSort(0, True)(x)[0]
        == place
    )


def test_softmax_survives_huge_and_masked_logits():
    x = np.array([[1e30, 1e30, -np.inf], [-1e30, -np.inf, -np.inf]], np.float32)
    np.testing.assert_allclose(Softmax((1,))(x), [[0.5, 0.5, 0], [1, 0, 0]], 1e-6)
    np.testing.assert_allclose(
        LogSoftmax((1,))(x), [[-math.log(2)] * 2 + [-np.inf], [0, -np.inf, -np.inf]], 1e-6
    )


def test_power_has_finite_gradients_at_zero():
    x, y = np.array([0.0, 0, 0, 2]), np.array([0.0, 1, 2, 0])
    by_x, by_y = vjp(lambda x, y: [e.power(x, y)], x, y)[1]([np.ones(4)])
    np.testing.assert_array_equal(by_x, [0, 1, 0, 0])
    np.testing.assert_allclose(by_y, [0, 0, 0, math.log(2)])


# The known-answer vectors of Random123 for Threefry-2x32 with 20 rounds: key, counter, result.
@pytest.mark.parametrize(
    "words",
    [
        (0, 0, 0, 0, 0x6B200159, 0x99BA4EFE),
        (0xFFFFFFFF, 0xFFFFFFFF, 0xFFFFFFFF, 0xFFFFFFFF, 0x1CB996FC, 0xBB002BE7),
        (0x13198A2E, 0x03707344, 0x243F6A88, 0x85A308D3, 0xC4923A9C, 0x483DF7A0),
    ],
)
def test_threefry_gives_the_published_answers(words):
    key0, key1, x0, x1, *answer = np.array(words, np.uint32)[:, None]
    np.testing.assert_array_equal(threefry_words(key0, key1, x0, x1, np.uint32), answer)
    if not x1:
        assert threefry(key0, key1, x0) == answer[0]
