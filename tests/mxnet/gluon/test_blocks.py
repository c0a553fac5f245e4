"""What the comparisons with the original cannot show: random initializers, hooks and refusals."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mxnet as mx
from mxnet import autograd, gluon, nd
from mxnet.gluon import nn, rnn


def drawn(init, *shape):
    mx.random.seed(0)
    init(mx.init.InitDesc("a_weight"), array := nd.zeros(shape))
    return array.asnumpy()


@pytest.mark.parametrize(
    ("init", "variance"),
    [
        (mx.init.Uniform(0.3), 0.03),
        (mx.init.Normal(0.5), 0.25),
        (mx.init.Xavier(), 1 / 160),
        (mx.init.Xavier("gaussian", "in", 2), 2 / 120),
        (mx.init.MSRAPrelu("out", 1), 1 / 200),
    ],
)
def test_variances(init, variance):
    # The variance of 6,000 draws is known to within 2%.
    assert_allclose(drawn(init, 50, 30, 2, 2).var(), variance, rtol=0.08)


def test_orthogonal():
    wide, tall = (drawn(mx.init.Orthogonal(2), *shape) for shape in ((3, 5), (5, 3)))
    assert_allclose([wide @ wide.T, tall.T @ tall], [4 * np.eye(3)] * 2, atol=1e-5)


def test_langevin_noise():
    weight = nd.zeros(6000)
    mx.random.seed(0)
    mx.optimizer.SGLD(learning_rate=0.25).update(0, weight, nd.full(6000, 8), None)
    assert_allclose([weight.asnumpy().mean(), weight.asnumpy().std()], [-1, 0.5], atol=0.03)


def test_a_value_set_before_the_first_pass_is_kept():
    net = nn.Dense(2)
    net.initialize()
    with pytest.raises(gluon.DeferredInitializationError, match="first forward pass"):
        net.weight.data()
    net.weight.set_data(nd.ones((2, 3)))
    assert_array_equal(net(nd.ones((1, 3))).asnumpy(), [[3, 3]])


def test_hooks_and_summary(capsys):
    net, seen = nn.HybridSequential(), []
    net.add(nn.Dense(2, "relu"), nn.BatchNorm())
    net.initialize()
    with net[0].register_forward_hook(lambda block, inputs, output: seen.append(output.shape)):
        net.summary(nd.ones((1, 3)))
    net(nd.ones((1, 3)))
    assert seen == [(1, 2)]
    words = " ".join(capsys.readouterr().out.split())
    assert "Dense-2 (1, 2) 8" in words
    assert "Total params: 16 Trainable params: 12" in words


def test_a_stale_gradient_changes_nothing():
    used, unused = nn.Dense(1, in_units=1), nn.Dense(1, in_units=1)
    params = used.collect_params()
    params.update(unused.collect_params())
    params.initialize(mx.init.One())
    trainer = gluon.Trainer(params, "sgd", {"learning_rate": 1, "wd": 1})
    with autograd.record():
        y = used(nd.ones((1, 1)))
    y.backward()
    with pytest.raises(UserWarning, match=unused.name):
        trainer.step(1)
    trainer.step(1, ignore_stale_grad=True)
    assert [block.weight.data().asscalar() for block in (used, unused)] == [-1, 1]


def test_unfused_cells_equal_the_layer():
    layer, x = rnn.GRU(3, 2, "NTC", bidirectional=True), nd.arange(16).reshape(2, 4, 2) / 9
    layer.initialize(mx.init.Xavier())
    assert_allclose(
        layer(x).asnumpy(), layer._unfuse().unroll(4, x, merge_outputs=True)[0].asnumpy(), atol=1e-5
    )


def test_variational_dropout_keeps_its_mask():
    cell = gluon.contrib.rnn.VariationalDropoutCell(rnn.RNNCell(30), drop_states=0.1, drop_outputs=0.5)
    cell.initialize()
    with autograd.train_mode():
        dropped = cell.unroll(3, nd.ones((2, 3, 4)), merge_outputs=True)[0].asnumpy() == 0
    assert 0 < dropped.mean() < 1
    assert_array_equal(dropped.any(1), dropped.all(1))


def test_modulation_starts_as_a_plain_convolution():
    layer, x = gluon.contrib.cnn.ModulatedDeformableConvolution(2, 3), nd.arange(32).reshape(1, 2, 4, 4)
    layer.initialize()
    y, weight = layer(x), layer.deformable_conv_weight.data()
    plain = nd.Convolution(x, weight, kernel=(3, 3), num_filter=2, no_bias=True)
    assert_allclose(y.asnumpy(), plain.asnumpy(), atol=1e-4)


def test_two_bit_compression_carries_its_error():
    store, out, sums = mx.kv.create("device"), nd.zeros(2), []
    store.set_gradient_compression({"type": "2bit", "threshold": 1})
    store.init(0, nd.zeros(2))
    for _ in range(2):
        store.pushpull(0, [nd.array([0.6, -3]), nd.array([0.1, -1])], out)
        sums.append(out.asnumpy())
    assert_array_equal(sums, [[0, -2], [1, -2]])


@pytest.mark.parametrize(
    ("call", "kind", "cause"),
    [
        (lambda: nn.Dense(1)(nd.ones((1, 1))), RuntimeError, "has not been initialized"),
        (lambda: nn.HybridSequential().add(nn.Sequential()), ValueError, "HybridBlocks too"),
        (lambda: nn.Dense(1).export("never"), RuntimeError, "hybridize"),
        (lambda: nn.Conv2D(3, 1, groups=2), ValueError, "groups"),
        (lambda: gluon.Parameter("w").initialize(), ValueError, "shape"),
        (lambda: gluon.Trainer([], "sgb"), ValueError, "sgb"),
        (lambda: mx.kv.create("dist_sink"), mx.MXNetError, "dist_sink"),
        (lambda: mx.kv.create().push("a", nd.ones(1)), mx.MXNetError, "not been initialized"),
        (lambda: rnn.RNNCell(1).unroll(2, nd.ones((1, 3, 1))), ValueError, "3 steps"),
    ],
)
def test_refusals(call, kind, cause):
    with pytest.raises(kind, match=cause):
        call()
