import numpy as np
import pytest

import mxnet as mx
from mxnet import autograd, gluon, nd
from mxnet.contrib import amp
from mxnet.ndarray import dispatch
from mxnet.symbol import core


@pytest.fixture(autouse=True)
def _undo_init(monkeypatch):
    monkeypatch.setattr(dispatch, "SPECIAL", dict(dispatch.SPECIAL))
    monkeypatch.setattr(core, "adjust_node", None)
    monkeypatch.setattr(amp.amp, "_amp_initialized", False)


class Net(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.dense = gluon.nn.Conv2D(2, 1), gluon.nn.BatchNorm(), gluon.nn.Dense(3)

    def hybrid_forward(self, F, x):
        return self.dense(F.tanh(self.norm(self.conv(x))) + x)


def made(hybrid):
    net = Net()
    net.initialize()
    net.hybridize(hybrid)
    x = nd.array(np.random.default_rng(0).standard_normal((4, 2, 3, 3)))
    net(x)
    for seed, param in enumerate(net.collect_params().values()):
        param.set_data(nd.array(np.random.default_rng(seed).uniform(0.1, 0.5, param.shape)))
    return net, x


def trained(hybrid, scaled, unscale=False):
    net, x = made(hybrid)
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.1})
    if scaled:
        amp.init_trainer(trainer)
        trainer._amp_loss_scaler._loss_scale = min(trainer._amp_loss_scaler.loss_scale, 256)
    for _ in range(3):
        with autograd.record():
            out = net(x)
            loss = gluon.loss.SoftmaxCrossEntropyLoss()(out, nd.array([0, 1, 2, 0]))
            if scaled:
                with amp.scale_loss(loss, trainer) as loss:
                    pass
        loss.backward()
        if unscale:
            amp.unscale(trainer)
        trainer.step(4)
    return out, [param.data().asnumpy() for param in net.collect_params().values()]


@pytest.mark.parametrize(("hybrid", "low"), [(False, "float16"), (True, "float16"), (False, "bfloat16")])
def test_training_follows_float32(hybrid, low):
    _, expected = trained(hybrid, scaled=False)
    amp.init(low)
    out, found = trained(hybrid, scaled=True, unscale=hybrid)
    assert out._dtype.name == low
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-3 if low == "float16" else 2e-2, strict=True)


def test_an_overflow_skips_the_step_and_halves_the_scale():
    amp.init()
    net, x = made(False)
    trainer, before = gluon.Trainer(net.collect_params(), "sgd"), net.dense.weight.data().asnumpy()
    amp.init_trainer(trainer)
    with autograd.record(), amp.scale_loss(net(x), trainer) as loss:
        loss.backward()
    trainer.step(4)
    np.testing.assert_array_equal(net.dense.weight.data().asnumpy(), before)
    assert trainer._amp_loss_scaler.loss_scale == 2**15


def test_dtypes_of_arrays():
    amp.init(target_precision_ops=["dot"])
    x, half = nd.ones((2, 2)), nd.ones((2, 2), dtype="float16")
    results = nd.dot(x, x), half * 2, nd.relu(half), half + x, nd.exp(half), nd.Activation(half, "softrelu")
    assert [y.dtype for y in results] == [np.float16] * 3 + [np.float32] * 3
    half += x
    np.testing.assert_array_equal(half.asnumpy(), np.full((2, 2), 2, np.float16), strict=True)


@pytest.mark.parametrize("cast_params", [False, True])
def test_converted_blocks_compute_the_same(cast_params):
    net, x = made(True)
    converted = amp.convert_hybrid_block(net, ctx=mx.cpu(), cast_optional_params=cast_params)
    params = converted.collect_params()
    assert params[net.dense.weight.name].data().dtype == (np.float16 if cast_params else np.float32)
    assert params[net.norm.gamma.name].data().dtype == np.float32
    assert converted(x).dtype == np.float16
    np.testing.assert_allclose(converted(x).asnumpy(), net(x).asnumpy(), atol=1e-2)


def test_excluded_nodes_stay_float32_and_shapes_pass_through_casts():
    hidden = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=3, name="first")
    sym = amp.convert_symbol(
        mx.sym.FullyConnected(hidden, num_hidden=2, name="last"), excluded_sym_names=["last"]
    )
    assert sym.infer_shape(data=(5, 4))[0] == [(5, 4), (3, 4), (3,), (2, 3), (2,)]
    assert sym.infer_type(data="float32")[:2] == ([np.float32] * 5, [np.float32])
    assert sym.get_internals()["first_output"].infer_type(data="float32")[1] == [np.float16]


def test_refusals():
    with pytest.raises(ValueError, match="float16 or bfloat16"):
        amp.init("int8")
    with pytest.raises(ValueError, match="dot cannot run both"):
        amp.init(target_precision_ops=["dot"], fp32_ops=["dot"])
    with pytest.raises(ValueError, match="init_trainer"), amp.scale_loss(nd.ones(1), None):
        pass
