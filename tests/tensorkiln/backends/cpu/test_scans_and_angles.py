"""Running sums and trigonometric functions, at sizes and magnitudes beyond the table of primitives."""

import numpy as np
import pytest

from tensorkiln.prims import elementwise
from tensorkiln.prims.reduce import CumSum


@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_every_magnitude_is_accurate(name):
    rng = np.random.default_rng(0)
    anywhere = rng.integers(0, 0x7F800000, 100_000, np.int32).view(np.float32)
    near_zeros_and_poles = (np.arange(20_000) * (np.pi / 2)).astype(np.float32)
    x = np.concatenate([anywhere, -anywhere, near_zeros_and_poles])
    expected = getattr(np, name)(x.astype(np.float64)).astype(np.float32)
    # Where there are no generated kernels, NumPy's own float32 functions need the wider bound.
    np.testing.assert_array_max_ulp(getattr(elementwise, name)(x), expected, 4)


@pytest.mark.parametrize("shape", [(70_000,), (3, 300, 53), (1, 40, 1500), (500, 90, 1)])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("reverse", [False, True])
def test_long_running_sums(shape, order, reverse):
    # Small whole numbers add exactly.
    x = np.asarray(np.random.default_rng(0).integers(-9, 10, shape), np.float32, order)
    for axis in range(x.ndim):
        turn = (lambda y, axis=axis: np.flip(y, axis)) if reverse else np.asarray
        np.testing.assert_array_equal(CumSum(axis, reverse)(x), turn(turn(x).cumsum(axis)), strict=True)
