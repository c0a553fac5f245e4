import concurrent.futures

import numpy as np
import pytest

import megengine as mge
import megengine.functional as F
import megengine.module as M
import mxnet as mx
from megengine.autodiff import GradManager
from megengine.optimizer import SGD
from tensorkiln import func
from tensorkiln.core.errors import TransformError


def test_python_runs_once_for_each_kind_of_call(lib):
    calls = []

    @func.compile
    def f(nest, scale=1):
        calls.append(scale)
        return {"y": nest[0] * scale - nest[1], "scale": scale}

    a, b, longer = lib.new([1.0]), lib.new([5.0]), lib.new([1.0, 2.0])
    for nest, scale, expected, traces in [
        ((a, a), 2, [1], 1),
        ((a, b), 2, [-3], 2),
        ((b, a), 2, [9], 2),
        ((b, a), 3, [14], 3),
        ((longer, b), 3, [-2, 1], 4),
        ((b, b), 2, [5], 4),
    ]:
        found = f(nest, scale=scale)
        assert (lib.read(found["y"]).tolist(), found["scale"], len(calls)) == (expected, scale, traces)


def test_captured_tensors_are_read_and_written_on_each_call(lib):
    weight, total = lib.new([2.0]), lib.new([0.0])

    @func.compile
    def f(x):
        total[:] = total + x
        return x * weight

    assert lib.read(f(lib.new([3.0]))) == 6
    weight[:] = 5
    assert lib.read(f(lib.new([4.0]))) == 20 and lib.read(total) == 7


def test_a_failed_trace_leaves_captured_tensors_as_they_were(on_numpy):
    total = F.ones(1)

    def f(x):
        total[...] = total + x
        return total.item()

    with pytest.raises(TransformError):
        func.compile(f)(F.ones(1))
    assert total.item() == 1


def test_modes_and_draws_are_not_frozen(on_numpy):
    for layer, x in (M.Dropout(0.5), F.ones(64)), (mx.gluon.nn.Dropout(0.5), mx.nd.ones(64)):
        f = func.compile(layer)
        with mx.autograd.train_mode():
            assert (f(x) != f(x)).sum() > 0
        if isinstance(layer, M.Module):
            layer.eval()
        assert (f(x) != x).sum() == 0


def test_a_block_that_awaits_its_shapes_is_refused_and_unharmed(on_numpy):
    layer, x = mx.gluon.nn.Dense(2), mx.nd.ones((1, 3))
    layer.initialize()
    with pytest.raises(TransformError, match="initialises"):
        func.compile(layer)(x)
    np.testing.assert_allclose(layer(x).asnumpy(), func.compile(layer)(x).asnumpy())


def test_a_whole_training_step_matches_eager_mode(normal):
    x, weights = mge.Tensor(normal(8, 3)), []
    for finish in lambda f: f, func.compile:
        mge.random.seed(0)
        net = M.Sequential(M.Linear(3, 4), M.BatchNorm1d(4), M.Dropout(0.3))
        manager, optimizer = GradManager().attach(net.parameters()), SGD(net.parameters(), 0.1, 0.9)

        def step(x, net=net, manager=manager, optimizer=optimizer):
            with manager:
                manager.backward((net(x) ** 2).mean())
            optimizer.step().clear_grad()

        step = finish(step)
        for rate in 0.1, 0.2, 0.3:
            optimizer.param_groups[0]["lr"] = rate
            step(x)
        weights.append(np.concatenate([value.ravel() for value in net.state_dict().values()]))
    # Fused kernels round differently.
    np.testing.assert_allclose(*weights, atol=1e-5)


def test_threads_share_a_compiled_function():
    f = func.compile(func.vmap(func.grad(lambda x: (x * x).sum())))
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda n: f(F.full((2, 3), float(n))).numpy().mean(), range(30)))
    assert found == list(range(0, 60, 2))
