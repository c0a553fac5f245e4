"""Compiled blocks give what the same blocks give operator by operator."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mxnet as mx
from mxnet import autograd, gluon, nd
from mxnet.gluon import nn
from mxnet.symbol import cached
from tensorkiln.runtime.compile import Executable

# Compiled graphs fold and fuse, so they round differently.
CLOSE = {"rtol": 1e-4, "atol": 1e-5}


def normal(*shape, seed=0):
    return nd.array(np.random.default_rng(seed).normal(size=shape))


def twins(*layers, shape=(2, 3)):
    """A network, and a hybridized copy."""
    mx.random.seed(0)
    plain = nn.HybridSequential()
    plain.add(*layers)
    plain.initialize(mx.init.Xavier())
    plain(normal(*shape))
    compiled = copy.deepcopy(plain)
    compiled.hybridize()
    return plain, compiled


@pytest.fixture
def compilations(monkeypatch):
    """The number of constants in each program that is made."""
    made, make = [], cached._Program
    monkeypatch.setattr(cached, "_Program", lambda *args: made.append(len(args[-1])) or make(*args))
    return made


def test_training_runs_one_graph_each_way(monkeypatch):
    shape, runs, run = (4, 2, 6, 6), [], Executable.__call__
    layers = nn.Conv2D(4, 3), nn.BatchNorm(), nn.Activation("relu"), nn.MaxPool2D(), nn.Dense(3)
    nets = twins(*layers, shape=shape)
    for net in nets:
        runs.clear()
        monkeypatch.setattr(Executable, "__call__", lambda *args: runs.append(1) or run(*args))
        trainer = gluon.Trainer(net.collect_params(), "sgd", {"momentum": 0.9})
        for step in range(3):
            with autograd.record():
                y = net(normal(*shape, seed=step))
            y.backward(normal(4, 3))
            trainer.step(4)
    assert len(runs) == 6
    for ours, theirs in zip(*[net.collect_params().values() for net in nets], strict=True):
        assert_allclose(ours.data().asnumpy(), theirs.data().asnumpy(), **CLOSE)
    assert_allclose(*[net(normal(*shape)).asnumpy() for net in nets], **CLOSE)


@pytest.mark.parametrize(
    "change",
    [
        lambda p: p.set_data(p.data() + 1),
        lambda p: p.data().__imul__(2),
        lambda p: p.data()[0].__setitem__(1, 5),
        lambda p: nd.sgd_update(p.data(), p.data().ones_like(), lr=1, out=p.data()),
        lambda p: p.initialize(mx.init.One(), force_reinit=True),
    ],
)
def test_inference_sees_every_change_of_a_weight(change):
    nets = twins(nn.Dense(2))
    for _ in range(3):
        assert_allclose(*[net(normal(2, 3)).asnumpy() for net in nets], **CLOSE)
        for net in nets:
            change(net[0].weight)


def test_weights_are_constants_only_while_they_stay(compilations):
    _, net = twins(nn.Dense(2))
    for _ in range(50):
        net(normal(2, 3))
        net[0].bias.data()[:] += 1
    assert compilations == [2, 0]
    for _ in range(50):
        net(normal(2, 3))
    assert compilations == [2, 0, 2]


def test_shapes_that_never_recur_are_not_all_compiled(compilations):
    plain, net = twins(nn.Dense(2))
    for rows in range(1, 20):
        assert_allclose(net(normal(rows, 3)).asnumpy(), plain(normal(rows, 3)).asnumpy(), **CLOSE)
    before = len(compilations)
    for _ in range(6):
        net(normal(19, 3))
    assert before == 6
    assert len(compilations) == 7


def test_a_large_graph_is_compiled_only_once_it_recurs(monkeypatch):
    monkeypatch.setattr(cached, "_LARGE_GRAPH", 0)
    runs, run = [], Executable.__call__
    monkeypatch.setattr(Executable, "__call__", lambda *args: runs.append(1) or run(*args))
    plain, net = twins(nn.Dense(2))
    for _ in range(52):
        assert_allclose(net(normal(2, 3)).asnumpy(), plain(normal(2, 3)).asnumpy(), **CLOSE)
    assert len(runs) == 2


def test_dropout_draws_afresh_and_its_gradient_uses_the_same_mask():
    _, net = twins(nn.Dropout(0.5))
    x, masks = nd.ones((4, 50)), []
    x.attach_grad()
    for seed in 1, None, 1:
        if seed:
            mx.random.seed(seed)
        with autograd.record():
            y = net(x)
        y.backward()
        masks.append(y.asnumpy())
        assert_array_equal(x.grad.asnumpy(), masks[-1])
    assert set(masks[0].ravel()) == {0, 2}
    assert (masks[0] != masks[1]).any()
    assert_array_equal(masks[0], masks[2])
    assert_array_equal(net(x).asnumpy(), 1)


def test_gradient_penalty_and_two_calls_before_backward():
    grads = []
    for net in twins(nn.Dense(4, "tanh"), nn.Dense(1)):
        x = normal(2, 3)
        x.attach_grad()
        with autograd.record():
            (slope,) = autograd.grad(net(x), [x], create_graph=True)
            loss = slope.square().sum() + net(x * 2).sum()
        loss.backward(retain_graph=True)
        loss.backward()
        grads.append([x.grad.asnumpy(), *[p.grad().asnumpy() for p in net.collect_params().values()]])
    for theirs, ours in zip(*grads, strict=True):
        assert_allclose(ours, theirs, **CLOSE)


class Odd(nn.HybridBlock):
    def hybrid_forward(self, F, x, pair, absent=None):
        return x, [pair[0] * x, (F.argmax(x, axis=1), F.zeros((2,)), F.BlockGrad(x))], pair[0] * x


def test_outputs_that_are_inputs_constants_or_unused():
    net, x = Odd(), normal(2, 3)
    net.hybridize()
    x.attach_grad()
    with autograd.record():
        same, (product, (largest, zeros, _)), _ = net(x, [x * 2, x], None)
        loss = same + product
    loss.backward()
    assert_allclose(x.grad.asnumpy(), 1 + 4 * x.asnumpy(), **CLOSE)
    assert_array_equal(largest.asnumpy(), x.asnumpy().argmax(1))
    net(x, [x, x])[0][:] = zeros[0]
    assert x.asnumpy().all()


@pytest.mark.parametrize(
    "function",
    [
        lambda F, x: F.contrib.boolean_mask(x, x.sum(1) > 0) * 2,
        lambda F, x: F.contrib.while_loop(lambda a: a.abs().sum() < 50, lambda a: ([a], [a * 2]), [x], 9)[0][
            0
        ],
        lambda F, x: F.contrib.foreach(lambda row, total: (row * total, total + row), x, x.max(0))[0],
    ],
)
def test_graphs_that_depend_on_the_numbers(function):
    found = []
    for net in twins(nn.HybridLambda(function), shape=(5, 3)):
        x = normal(5, 3, seed=1)
        x.attach_grad()
        with autograd.record():
            y = net(x)
        y.backward()
        found.append(np.concatenate([y.asnumpy().ravel(), x.grad.asnumpy().ravel()]))
    assert_allclose(*found, **CLOSE)


def test_custom_operator():
    class Triple(mx.operator.CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            self.assign(out_data[0], req[0], in_data[0].asnumpy() * 3)

        def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
            self.assign(in_grad[0], req[0], out_grad[0] * 5)

    @mx.operator.register("hybrid_triple")
    class Properties(mx.operator.CustomOpProp):
        def create_operator(self, ctx, shapes, dtypes):
            return Triple()

    layer = nn.HybridLambda(lambda F, x: F.Custom(data=x, op_type="hybrid_triple"))
    nets, x = twins(layer, nn.Dense(1)), normal(2, 3)
    x.attach_grad()
    for net in nets:
        with autograd.record():
            y = net(x)
        y.backward()
        weight = net[1].weight.data().asnumpy()
        assert_allclose(y.asnumpy(), 3 * x.asnumpy() @ weight.T, **CLOSE)
        assert_allclose(x.grad.asnumpy(), 5 * weight.repeat(2, 0), **CLOSE)


def test_cast_copy_and_hooks():
    plain, net = twins(nn.Dense(2), nn.BatchNorm())
    x, seen = normal(2, 3), []
    net(x)
    assert_allclose(pickle.loads(pickle.dumps(net))(x).asnumpy(), plain(x).asnumpy(), **CLOSE)
    net.cast("float16")
    assert net(x.astype("float16")).dtype == np.float16
    assert net[1].gamma.data().dtype == np.float32
    net.register_op_hook(lambda name, operator, array: seen.append((operator, array.shape)))
    net(x.astype("float16"))
    assert seen == [("FullyConnected", (2, 2)), ("BatchNorm", (2, 2))]


def test_errors_name_the_layer():
    _, net = twins(nn.Dense(2, prefix="only_"))
    with pytest.raises(mx.MXNetError, match=r"only_fwd.*\(2, 5\)"):
        net(normal(2, 5))
    with pytest.raises(ValueError, match="must be tensors"):
        net(normal(2, 3), 1.5)
    assert net(normal(2, 3)).shape == (2, 2)
