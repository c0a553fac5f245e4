"""MXNet programs on stand-in GPUs, against the same programs on the CPU."""

import numpy as np
import pytest

import mxnet as mx
from mxnet import autograd, gluon
from tensorkiln.runtime import devices

pytestmark = pytest.mark.usefixtures("on_numpy")
DATA = np.arange(6, dtype=np.float32).reshape(2, 3)


def train(contexts, hybridize):
    mx.random.seed(0)
    np.random.seed(0)
    net = gluon.nn.HybridSequential()
    net.add(gluon.nn.Dense(5, "tanh"), gluon.nn.Dense(3))
    net.initialize(mx.init.Xavier(), contexts)
    net.hybridize(hybridize)
    trainer, rng = gluon.Trainer(net.collect_params(), "adam"), np.random.default_rng(0)
    for _ in range(3):
        batch = rng.normal(size=(4, 6)).astype(np.float32), rng.integers(0, 3, 4).astype(np.float32)
        parts = [gluon.utils.split_and_load(x, contexts) for x in batch]
        with autograd.record():
            losses = [gluon.loss.SoftmaxCELoss()(net(x), y) for x, y in zip(*parts, strict=True)]
        autograd.backward(losses)
        trainer.step(4)
    return [
        x
        for parameter in net.collect_params().values()
        for x in (*parameter.list_data(), *parameter.list_grad())
    ]


@pytest.mark.parametrize("hybridize", [False, True])
def test_data_parallel_training_matches_the_cpu(two_gpus, hybridize):
    expected, found = (train([kind(0), kind(1)], hybridize) for kind in (mx.cpu, mx.gpu))
    for actual, wanted in zip(found, expected, strict=True):
        assert devices.gpu_of(actual._read()) == wanted.context.device_id
        # Three steps of float32 rounding.
        np.testing.assert_allclose(actual.asnumpy(), wanted.asnumpy(), atol=1e-5)


def test_draws_are_made_on_their_context(two_gpus):
    def draw(ctx):
        mx.random.seed(0)
        random = mx.nd.random
        found = [each(shape=500, ctx=ctx) for each in (random.uniform, random.normal, random.gamma)]
        return [*found, random.randint(0, 9, 500, ctx=ctx), random.shuffle(found[0])]

    for found, expected in zip(draw(mx.gpu(1)), draw(mx.cpu()), strict=True):
        np.testing.assert_allclose(found.asnumpy(), expected.asnumpy(), atol=1e-5, rtol=1e-5)
    assert two_gpus[1].driver.largest_upload <= 8 and not two_gpus[1].host_runs


def test_arrays_move_and_do_not_mix(two_gpus):
    x = mx.nd.array(DATA)
    x.attach_grad()
    with autograd.record():
        y = x.as_in_context(mx.gpu(1))
        z = (y * y).as_in_context(mx.gpu(0))
    z.backward()
    assert [devices.gpu_of(a._read()) for a in (x.grad, y, z)] == [None, 1, 0]
    np.testing.assert_array_equal(x.grad.asnumpy(), 2 * DATA)
    for other in x, z:
        with pytest.raises(mx.MXNetError, match="different devices"):
            y + other
    with pytest.raises(mx.MXNetError, match=r"gpu\(2\) is not available"):
        mx.nd.zeros(3, mx.gpu(2))
    assert mx.context.num_gpus() == 2


@pytest.mark.parametrize("source", [mx.cpu(), mx.gpu(0), mx.gpu(1)], ids=str)
@pytest.mark.parametrize("target", [mx.cpu(), mx.gpu(0)], ids=str)
def test_writes_stay_on_their_device(two_gpus, source, target):
    x, row = mx.nd.zeros((3, 3), target), mx.nd.array(DATA[1], source)
    view = x[1]
    row.copyto(view)
    x[2] = row
    x[:1, 1:] = row[:2]
    assert devices.gpu_of(x._read()) == (0 if target == mx.gpu(0) else None)
    np.testing.assert_array_equal(x.asnumpy(), [[0, 3, 4], [3, 4, 5], [3, 4, 5]])
