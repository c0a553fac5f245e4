import math

import numpy as np
import pytest

from tensorkiln.prims import elementwise
from tensorkiln.prims.broadcast import Sum
from tensorkiln.prims.norm import Normalize

EXACT = {name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "tanh")}
EXACT["erf"] = np.vectorize(math.erf)


@pytest.mark.parametrize("name", EXACT)
def test_special_functions_are_within_four_units_in_the_last_place(name):
    rng = np.random.default_rng(0)
    every_size = rng.integers(0, 1 << 32, 50_000, np.uint32).view(np.float32)
    x = np.concatenate([every_size, *[rng.uniform(-end, end, 25_000) for end in (5, 100)]], dtype=np.float32)
    with np.errstate(all="ignore"):
        exact = EXACT[name](x.astype(np.float64))
        found, nearest = getattr(elementwise, name)(x), exact.astype(np.float32)
    finite = np.isfinite(nearest)
    np.testing.assert_array_equal(found[~finite], nearest[~finite])
    assert (np.abs(found[finite] - exact[finite]) / np.spacing(np.abs(nearest[finite]))).max() <= 4


@pytest.mark.parametrize(("shape", "axes"), [((10**8,), (0,)), ((10**8 // 16, 16), (0,))])
def test_sums_of_a_hundred_million_elements_stay_accurate(shape, axes):
    # A running float32 sum of these stops growing at 2^21.
    x = np.full(shape, 0.1, np.float32)
    np.testing.assert_allclose(Sum(axes)(x), shape[0] * float(x.flat[0]), rtol=2e-6)


def test_variance_survives_a_large_mean():
    x = (1e4 + np.random.default_rng(0).standard_normal((64, 32, 32, 8))).astype(np.float32)
    one = np.ones((1, 1, 1, 8), np.float32)
    _, _, variance = Normalize((0, 1, 2), 1e-5)(x, one, one)
    np.testing.assert_allclose(variance, x.astype(np.float64).var((0, 1, 2), keepdims=True), rtol=1e-4)
