"""What tensors and their functions do where the original refuses, crashes or is wrong."""

import copy
import pickle

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import megengine as mge
import megengine.functional as F
from megengine import Tensor
from megengine.autodiff import Function, GradManager
from megengine.functional.utils import _assert_equal
from megengine.utils.dlpack import from_dlpack, to_dlpack

X = np.random.default_rng(0).normal(size=(2, 3, 4)).astype(np.float32)


def gradient(function, *arrays):
    tensors = [Tensor(array) for array in arrays]
    with GradManager().attach(tensors) as manager:
        manager.backward(function(*tensors).sum())
    return [tensor.grad.numpy() for tensor in tensors]


@pytest.mark.parametrize(
    ("ours", "numpys"),
    [
        (lambda x: x + np.ones(4), lambda x: x + 1),
        (lambda x: np.arange(4) * x, lambda x: x * np.arange(4, dtype=np.float32)),
        (lambda x: x.astype(float), lambda x: x),
        (lambda x: x.astype("int64"), lambda x: x.astype(np.int32)),
        (lambda x: x.sum(keepdims=True), lambda x: x.sum(keepdims=True)),
        (lambda x: x[-9:9], lambda x: x),
        (lambda x: F.norm(x, np.inf, 1), lambda x: np.abs(x).max(1)),
        (lambda x: F.argmax(x, (1, 2)), lambda x: x.reshape(2, -1).argmax(1).astype(np.int32)),
        (lambda x: F.tile(x, (2, 1, 1, 2)), lambda x: np.tile(x, (2, 1, 1, 2))),
        (lambda x: F.zeros_like(x.sum()), lambda x: np.float32(0)),
        (lambda x: F.cumsum(x > 0, 1), lambda x: np.cumsum(x > 0, 1, np.int32)),
        (lambda x: F.where(x > 0, x > 1, x < -1), lambda x: np.abs(x) > 1),
        (lambda x: F.where(x > 0, x, 0), lambda x: np.maximum(x, 0)),
        (lambda x: F.sort(x)[0], np.sort),
        (lambda x: F.svd(x, compute_uv=False), lambda x: np.linalg.svd(x, compute_uv=False)),
        (lambda x: F.sin(x * np.inf), lambda x: x * np.nan),
        (lambda x: F.sign(x * np.nan), lambda x: x * np.nan),
    ],
)
def test_agrees_with_numpy(ours, numpys):
    # A few roundings of float32.
    assert_allclose(ours(Tensor(X)).numpy(), numpys(X), rtol=1e-5, strict=True)


def test_mixed_signedness_widens():
    total = Tensor([200], "uint8") + Tensor([-100], "int8")
    assert_array_equal(total.numpy(), np.int16([100]), strict=True)


def test_a_comparison_does_not_wrap_its_number():
    assert (Tensor([44, 255], "uint8") < 300).tolist() == [True, True]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_halves_keep_their_dtype_and_round_once(dtype):
    halves = X.astype(dtype)
    wide, x = halves.astype(np.float32), Tensor(halves)
    assert_array_equal(x.numpy(), halves, strict=True)
    assert_array_equal((x * 3).numpy(), (wide * 3).astype(dtype), strict=True)
    assert_array_equal(pickle.loads(pickle.dumps(x)).numpy(), halves, strict=True)
    assert (x + Tensor(X)).dtype == np.float32
    for function in F.square, F.atan, F.exp, lambda x: x / x, lambda x: x[0] @ x[0].T, lambda x: x[x > 0]:
        assert function(x).dtype == dtype
        assert gradient(function, halves)[0].dtype == dtype
    assert F.ones(4096, dtype=dtype).sum().item() == 4096


@pytest.mark.parametrize("function", [F.square, F.mean, F.squeeze, lambda x: F.where(Tensor(X > 0), x, 0)])
@pytest.mark.parametrize("shape", [(), (1, 3, 1)])
def test_a_gradient_has_the_shape_of_its_tensor(function, shape):
    assert gradient(function, np.ones(shape, np.float32))[0].shape == shape


def test_numpy_and_dlpack_give_copies():
    x = Tensor(X)
    x.numpy()[...] = 0
    for exported in np.from_dlpack(x.T), from_dlpack(to_dlpack(x.T)).numpy():
        assert_array_equal(exported, X.T, strict=True)
    source = np.arange(6.0).reshape(2, 3)[:, ::2]
    imported = from_dlpack(source)
    source[...] = 9
    assert_array_equal(imported.numpy(), np.float32([[0, 2], [3, 5]]), strict=True)
    assert_array_equal(x.numpy(), X)
    with pytest.raises(TypeError, match="DLPack"):
        from_dlpack([1, 2])


def test_complex_arithmetic_agrees_with_numpy():
    a, b = X[0] + 1j * X[1], X[1] - 2j
    z, w = Tensor(a), F.complex(Tensor(b.real), Tensor(-2.0))
    assert (z.shape, z.dtype) == (a.shape, np.complex64)
    for formula in (
        lambda z, w, x: z * w - 2j / w,
        lambda z, w, x: x * z + x,
        lambda z, w, x: (1 - z).T.sum(0),
        lambda z, w, x: copy.deepcopy(z)[1:, [0, 2]],
    ):
        # A few roundings of float32.
        assert_allclose(formula(z, w, Tensor(X[0])).numpy(), formula(a, b, X[0]), rtol=1e-5)
    by_real, by_imag = gradient(lambda x, y: F.imag(F.complex(x, y) * F.complex(x, y)), X[0], X[1])
    assert_array_equal([by_real, by_imag], [2 * X[1], 2 * X[0]])
    with pytest.raises(TypeError, match="needs real tensors"):
        F.exp(z)


@pytest.mark.parametrize(
    ("expect", "actual", "passes"),
    [
        (0, 0.9e-4, True),
        (0, 1.1e-4, False),
        (1000, 1000.09, True),
        (1000, 1000.11, False),
        (0, np.nan, False),
    ],
)
def test_assert_equal_is_relative_above_one(expect, actual, passes):
    pair = Tensor([1.0, expect]), Tensor([1.0, actual])
    if passes:
        assert _assert_equal(*pair).tolist() == [1, expect]
    else:
        with pytest.raises(RuntimeError, match="largest error"):
            _assert_equal(*pair)
    if not np.isnan(actual):
        _assert_equal(*pair, maxerr=2e-4)


class Cube(Function):
    def forward(self, x):
        self.square = x * x
        return self.square * x

    def backward(self, dy):
        return dy * 3 * self.square


def test_a_custom_function_has_second_derivatives():
    x = Tensor([1.0, 2.0])
    with GradManager().attach(x) as outer:
        with GradManager().attach(x) as inner:
            inner.backward(Cube()(x))
        slope, x.grad = x.grad, None
        outer.backward(slope)
    assert (slope.tolist(), x.grad.tolist()) == ([3, 12], [6, 12])


def test_a_custom_gradient_must_fit_its_input():
    class Wrong(Cube):
        def backward(self, dy):
            return dy[1:]

    with pytest.raises(ValueError, match="Wrong: backward gave a gradient of shape"):
        gradient(Wrong(), X)


def test_the_private_settings_are_the_public_ones():
    from megengine.core import _config
    from megengine.core._imperative_rt import core2

    with mge.config._override(benchmark_kernel=False, deterministic_kernel=False, async_level=2):
        F.debug_param.set_execution_strategy("PROFILE_REPRODUCIBLE")
        core2.set_option("async_level", 0)
        assert mge.config.benchmark_kernel
        assert _config._deterministic_kernel
        assert mge.config.async_level == core2.get_option("async_level") == 0
    with pytest.raises(ValueError, match="not an option"):
        core2.set_option("asink_level", 0)
