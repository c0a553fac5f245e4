"""Comparisons that the tests of primitives and of transforms share."""

import numpy as np

from tensorkiln.backends.reference import ReferenceBackend
from tensorkiln.core import dtypes, plans
from tensorkiln.transforms.forward import jvp
from tensorkiln.transforms.tape import vjp

# Halves are rounded once from float32 and may land on a neighbour. Wider floats get some tens of
# roundings, which covers another order of summation and polynomial approximations.
TOLERANCE = {dtypes.bfloat16: 2**-6, dtypes.float16: 2**-9, dtypes.float32: 1e-5, dtypes.float64: 1e-12}


def on_reference():
    return plans.use_backend(ReferenceBackend())


def assert_same(found, expected, note="", slack=1):
    """Lists of arrays agree: exactly, or for floats within rounding of the largest element."""
    for actual, wanted in zip(found, expected, strict=True):
        assert type(actual) is np.ndarray, note
        assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype), note
        if wanted.dtype not in dtypes.FLOATS:
            np.testing.assert_array_equal(actual, wanted, note)
        elif actual.tobytes() != wanted.tobytes():
            assert_near(actual, wanted, TOLERANCE[wanted.dtype] * slack, note)


def assert_near(actual, wanted, tolerance, note=""):
    actual, wanted = np.asarray(actual, np.float64), np.asarray(wanted, np.float64)
    assert actual.shape == wanted.shape, note
    scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
    np.testing.assert_allclose(actual, wanted, rtol=0, atol=tolerance * scale, err_msg=note)


def random_like(rng, arrays):
    return [np.asarray(rng.uniform(-1, 1, array.shape)).astype(array.dtype) for array in arrays]


def central_difference(function, primals, tangents, step=1e-6):
    ahead, behind = (
        function(*[np.asarray(x + sign * step * t) for x, t in zip(primals, tangents, strict=True)])
        for sign in (1, -1)
    )
    return [(a - b) / (2 * step) for a, b in zip(ahead, behind, strict=True)]


def inner(first, second):
    return sum(float(np.sum(a * b)) for a, b in zip(first, second, strict=True))


def check_derivatives(function, primals, note=""):
    """Both modes agree with a central difference in float64, whose own error is near 1e-9."""
    rng = np.random.default_rng(1)
    tangents, outs = random_like(rng, primals), function(*primals)
    slopes = central_difference(function, primals, tangents)

    values, pushed = jvp(function, primals, tangents)
    assert_same(values, outs, f"{note}: values under jvp")
    for actual, wanted in zip(pushed, slopes, strict=True):
        assert type(actual) is np.ndarray, note
        assert_near(actual, wanted, 1e-6, f"{note}: jvp")

    cotangents = random_like(rng, outs)
    values, pullback = vjp(function, *primals)
    assert_same(values, outs, f"{note}: values under vjp")
    pulled = pullback(cotangents)
    assert [(type(g), g.shape, g.dtype) for g in pulled] == [(np.ndarray, x.shape, x.dtype) for x in primals]
    assert_near(inner(pulled, tangents), inner(cotangents, pushed), 1e-9, f"{note}: vjp")
