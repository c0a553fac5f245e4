"""Faults that users of MegEngine 1.13 ran into. Each gives the right value here, or a clear exception."""

import contextlib
import os
import resource
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import megengine as mge
import megengine.functional as F
import megengine.module as M
from megengine.autodiff import GradManager
from megengine.data import DataLoader, SequentialSampler
from megengine.data.dataset import Dataset


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def check_clear(error, words=()):
    """A clear error is short, names the given words, and is not a sign of missing code."""
    if isinstance(error, (AttributeError, ImportError, NameError, NotImplementedError)):
        raise error
    text = str(error)
    assert 0 < len(text) < 2000, f"error message of {len(text)} characters"
    for word in words:
        assert word in text.lower(), f"the error message does not mention {word!r}"


@contextlib.contextmanager
def refused(*words):
    try:
        yield
    except Exception as error:
        check_clear(error, words)
    else:
        raise AssertionError("no exception was raised")


@contextlib.contextmanager
def disk_full_after(size):
    """Make every write beyond `size` bytes of a file fail."""

    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def cut_in_half(path):
    os.truncate(path, os.path.getsize(path) // 2)


def randn(*shape):
    return np.random.RandomState(sum(shape)).randn(*shape).astype("float32")


def in_threads(work, count=3):
    """[work(1), work(2), ...] computed side by side."""

    start = threading.Barrier(count)

    def run(k):
        start.wait()
        return work(k)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(run, range(1, count + 1)))


def gradients(function, *values):

    inputs = [mge.tensor(np.asarray(v, "float32")) for v in values]
    with GradManager().attach(inputs) as gm:
        gm.backward(function(*inputs).sum())
    return [x.grad.numpy() for x in inputs]


def penalty_gradient(activation, x, w):
    """Gradient in w of the squared length of the gradient in x of sum(activation(x @ w))."""

    x, w = mge.tensor(x), mge.tensor(w)
    outer, inner = GradManager().attach([w]), GradManager().attach([x])
    with outer:
        with inner:
            inner.backward(activation(F.matmul(x, w)).sum())
        outer.backward((x.grad * x.grad).sum())
    return w.grad.numpy()


def test_backward_with_an_unused_branch():
    def function(x):
        weights = x[:, 2:]
        used = (x[:, :2] * weights).sum(axis=0)
        unused = weights.sum(axis=0)
        assert unused.shape == (1,)
        return used

    x = randn(4, 3)
    (grad,) = gradients(function, x)
    assert_allclose(grad, np.stack([x[:, 2], x[:, 2], x[:, 0] + x[:, 1]], 1), atol=1e-6)


def test_interpolate_with_aligned_corners():

    x = mge.tensor(np.float32([[[[0, 3], [8, 11]]]]))
    y = F.nn.interpolate(x, [5, 4], mode="bilinear", align_corners=True)
    assert_allclose(y.numpy()[0, 0], 2 * np.arange(5)[:, None] + np.arange(4), atol=1e-4)


def test_argmax_over_a_negative_axis():

    x = randn(3, 4, 5)
    for axis in (-1, -2, -3):
        assert_array_equal(F.argmax(mge.tensor(x), axis=axis).numpy(), x.argmax(axis))


def test_gather_with_a_repeated_index():

    x = randn(4, 50, 96)
    index = np.repeat(randn(4, 50).argsort(1)[:, :12, None], 96, 2).astype("int32")
    for _ in range(5):
        y = F.gather(mge.tensor(x), 1, mge.tensor(index))
        assert_array_equal(y.numpy(), np.take_along_axis(x, index, 1))


def test_python_types_as_dtype():

    for dtype, kind in (("int32", "i"), (int, "i"), (float, "f")):
        y = F.full((2,), 3, dtype=dtype).numpy()
        assert_equal((y.dtype.kind, y.tolist()), (kind, [3, 3]))


def test_frozen_batch_norm_without_affine():

    norm = M.BatchNorm2d(3, affine=False)
    norm.freeze = True
    x = randn(2, 3, 4, 4)
    assert_allclose(norm(mge.tensor(x)).numpy(), x / np.sqrt(1 + 1e-5), atol=1e-5)


def test_float16_linear_does_not_lose_small_terms():

    x, w = np.abs(randn(2, 4096)).astype("float16"), np.abs(randn(3, 4096)).astype("float16")
    y = F.linear(mge.tensor(x), mge.tensor(w)).numpy()
    assert_allclose(y.astype("float64"), x.astype("float64") @ w.astype("float64").T, rtol=5e-3)


def test_long_float32_sums_are_accurate():

    x = mge.tensor(np.full((2_000_000, 2), 0.1, "float32"))
    assert_allclose(F.sum(x).numpy(), 400_000, rtol=1e-3)
    assert_allclose(F.sum(x, axis=0).numpy(), [200_000, 200_000], rtol=1e-3)


def test_cross_entropy_of_large_logits():

    loss = F.nn.cross_entropy(mge.tensor(np.full((2, 4), 1e8, "float32")), mge.tensor([1, 3]))
    assert_allclose(loss.numpy(), np.log(4), rtol=1e-4)


def test_product_gradient_with_a_zero_factor():

    assert_allclose(gradients(F.prod, [2, 0, 3])[0], [0, 6, 0])


def test_sort_orders_the_numbers_around_a_nan():

    y = F.sort(mge.tensor(np.float32([3, np.nan, 1, 2, np.nan, 0])))[0].numpy()
    assert_array_equal(y[~np.isnan(y)], [0, 1, 2, 3])


def test_gradient_penalty_through_leaky_relu():

    x, w = randn(5, 3), randn(3, 4)
    slope = np.where(x @ w > 0, 1, 0.2)
    grad = penalty_gradient(lambda h: F.leaky_relu(h, 0.2), x, w)
    assert_allclose(grad, 2 * (slope @ w.T).T @ slope, rtol=1e-4, atol=1e-4)


def test_empty_selection_flows_through_training():

    def function(x, w):
        rows = x[x[:, 0] > 100]
        left, right = F.split(rows, 2, axis=1)
        assert_equal(left.numpy().shape, (0, 2))
        return F.matmul(left + right, w).sum() + w.sum()

    dx, dw = gradients(function, randn(3, 4), randn(2, 5))
    assert_array_equal(dx, np.zeros((3, 4)))
    assert_array_equal(dw, np.ones((2, 5)))


def test_slice_bounds_are_clamped():

    x = np.float32([1, 2, 3])
    for part in (slice(1, 10), slice(5, None), slice(2, 1), slice(-10, 2)):
        assert_array_equal(mge.tensor(x)[part].numpy(), x[part])


def test_label_out_of_range_is_refused():

    logits = mge.tensor(np.zeros((2, 3), "float32"))
    assert_allclose(F.nn.cross_entropy(logits, mge.tensor([0, 2])).numpy(), np.log(3), rtol=1e-5)
    with refused():
        F.nn.cross_entropy(logits, mge.tensor([0, 7])).numpy()
    assert_array_equal((logits + 1).numpy(), np.ones((2, 3)))


def test_index_out_of_range_is_refused():

    x = mge.tensor([1.0, 2.0, 3.0])
    assert_array_equal(x[mge.tensor([2])].numpy(), [3])
    with refused():
        x[mge.tensor([5])].numpy()
    assert_array_equal((x + 1).numpy(), [2, 3, 4])


def test_zero_stride_is_refused():

    x, w = F.ones((1, 1, 3, 3)), F.ones((1, 1, 2, 2))
    assert_array_equal(F.conv2d(x, w, stride=1).numpy(), np.full((1, 1, 2, 2), 4))
    with refused("stride"):
        F.conv2d(x, w, stride=0).numpy()


def test_shape_error_is_raised_by_the_faulty_call():

    norm = M.LayerNorm(6)
    assert_equal(norm(F.ones((2, 5, 6))).numpy().shape, (2, 5, 6))
    with refused("6"):
        norm(F.ones((2, 6, 5)))


def test_grouped_weight_of_the_wrong_rank_is_explained():

    x = F.ones((1, 3, 4, 4))
    right = np.full((1, 6, 2, 2), 4)
    assert_array_equal(F.conv2d(x, F.ones((3, 2, 1, 2, 2)), stride=2, groups=3).numpy(), right)
    try:
        y = F.conv2d(x, F.ones((6, 1, 2, 2)), stride=2, groups=3).numpy()
    except Exception as error:
        check_clear(error, ["group"])
        assert ".so(" not in str(error), "the message holds a native stack dump"
    else:
        assert_array_equal(y, right)


def test_failed_save_keeps_the_old_checkpoint():

    mge.save({"step": 1}, "last.pkl")
    with disk_full_after(100_000), refused():
        mge.save({"step": 2, "weight": randn(200_000)}, "last.pkl")
    assert_equal(mge.load("last.pkl"), {"step": 1})


def test_truncated_or_empty_checkpoint_is_refused():

    mge.save(M.Linear(20, 20).state_dict(), "net.pkl")
    assert_equal(sorted(mge.load("net.pkl")), ["bias", "weight"])
    cut_in_half("net.pkl")
    with refused():
        mge.load("net.pkl")
    os.truncate("net.pkl", 0)
    with refused():
        mge.load("net.pkl")


def test_loader_reports_a_dead_worker():

    main = os.getpid()

    class Samples(Dataset):
        def __init__(self):
            pass

        def __len__(self):
            return 8

        def __getitem__(self, i):
            if i == 5 and os.getpid() != main:
                os._exit(3)
            return np.float32([i])

    samples = Samples()
    loader = DataLoader(samples, SequentialSampler(samples, 2), num_workers=2)
    with refused("worker"):
        list(loader)


def test_threads_differentiate_independently():

    mge.tensor([1.0]).numpy()
    results = in_threads(lambda k: [gradients(lambda x: x * x * k, [1, 2])[0] for _ in range(100)])
    for k, grads in enumerate(results, 1):
        assert_allclose(grads, [[2 * k, 4 * k]] * 100)


def test_backward_through_ten_thousand_operations():
    def function(x):
        y = x
        for _ in range(10_000):
            y = y + x
        return y

    assert_array_equal(gradients(function, [1, 2])[0], [10_001, 10_001])


LONG_LOOP = """
import numpy as np
import megengine as mge
import megengine.module
import megengine.optimizer

net = mge.module.Linear(256, 2)
manager = mge.autodiff.GradManager().attach(net.parameters())
optimizer = mge.optimizer.SGD(net.parameters(), lr=1e-3, momentum=0.9)
for steps in 50, 400:
    for _ in range(steps):
        with manager:
            manager.backward(net(mge.tensor(np.ones((512, 256), "float32"))).mean())
        optimizer.step().clear_grad()
    print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_memory_is_flat_over_a_long_training_loop():
    # In a process of its own, where no earlier test has raised the peak. A leaked input would add 200 MB.
    before, after = map(int, subprocess.check_output([sys.executable, "-c", LONG_LOOP], timeout=120).split())
    assert after - before < 60 * 1024
