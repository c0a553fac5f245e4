"""What the original cannot do, or does wrongly. `tests/parity` compares the rest with it."""

import io

import numpy as np
import pytest
from parity.declare import fill_weights

import megengine as mge
import megengine.functional as F
import megengine.module as M
import megengine.quantization as Q
from megengine.core._imperative_rt.core2 import apply
from megengine.core.ops import builtin
from megengine.core.tensor import dtype as D


def floats(*shape, seed=0):
    return mge.Tensor(np.random.default_rng(seed).normal(size=shape))


def between_stubs(*layers):
    return fill_weights(M.Sequential(M.QuantStub(), *layers, M.DequantStub()))


def calibrated(net, x, qconfig=Q.min_max_fakequant_qconfig):
    Q.quantize_qat(net, qconfig=qconfig).eval()
    Q.enable_observer(net)
    net(x)
    Q.disable_observer(net)
    return net


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (lambda: M.ConvTransposeRelu2d(4, 3, 3, 2, 1, 1), (2, 4, 3, 3)),
        (lambda: M.ConvTransposeBnRelu2d(4, 6, 2, 2, groups=2), (2, 4, 3, 3)),
        (lambda: M.ConvBn2d(4, 3, 1, affine=False), (2, 4, 3, 3)),
        (lambda: M.LinearBnRelu1d(4, 9, bias=False), (9, 4)),
        (lambda: M.Linear(4, 3), (2, 5, 4)),
        (lambda: M.BatchMatMulActivation(2, 4, 3, bias=False, nonlinear_mode="relu"), (2, 4, 5)),
    ],
)
def test_integers_give_what_training_simulated(layer, shape):
    x = floats(*shape)
    net = calibrated(between_stubs(layer()), x)
    simulated, step = net(x).numpy(), float(net[1].get_activation_qparams().scale)
    assert len(np.unique(simulated)) > 3
    # Float rounding may tip a value that is next to a tie.
    np.testing.assert_allclose(Q.quantize(net)(x).numpy(), simulated, rtol=0, atol=1.01 * step)


@pytest.mark.parametrize("qconfig", [Q.ema_fakequant_qconfig, Q.calibration_qconfig, Q.passive_qconfig])
def test_a_layer_that_saw_no_data_is_named_and_nothing_is_converted(qconfig):
    net = calibrated(between_stubs(M.Sequential(M.Linear(2, 2))), floats(3, 2))
    net[1][0].set_qconfig(qconfig)
    with pytest.raises(ValueError, match=r"act_observer of Linear '1\.0' has seen no data"):
        Q.quantize(net)
    assert isinstance(net[0], M.qat.QuantStub)


def test_data_that_were_not_finite_are_reported():
    net = calibrated(between_stubs(), mge.Tensor([np.inf, 1]))
    with pytest.raises(ValueError, match="QuantStub '0' is inf"):
        Q.quantize(net)


@pytest.mark.parametrize(
    "layer", [lambda: M.Conv2d(2, 2, 1), lambda: M.Linear(3, 3), lambda: M.BatchNorm2d(2)]
)
def test_a_float_layer_names_itself_when_given_integers(layer):
    net, x = between_stubs(layer()), floats(1, 2, 3, 3)
    net[1].disable_quantize()
    Q.quantize(calibrated(net, x))
    with pytest.raises(TypeError, match=rf"^{type(net[1]).__name__} '1': .*qint8"):
        net(x)


def test_a_quantized_layer_names_itself_when_given_floats():
    net, x = M.Sequential(M.Conv2d(2, 2, 1)), floats(1, 2, 3, 3)
    with pytest.raises(TypeError, match=r"^Conv2d '0': .*quantized input.*float32"):
        Q.quantize(calibrated(net, x))(x)
    add = M.quantized.Elemwise("add", D.qint8(1.0), name="skip")
    add.eval()
    with pytest.raises(TypeError, match=r"^Elemwise 'skip': .*quantized input"):
        add(x.astype(D.qint8(1.0)), x)


@pytest.mark.parametrize("use", [F.softmax, F.sigmoid, lambda q: q * 1.5, lambda q: F.concat([q, floats(3)])])
def test_stored_integers_are_never_taken_for_numbers(use):
    with pytest.raises(TypeError, match="qint8"):
        use(floats(3).astype(D.qint8(0.1)))


@pytest.mark.parametrize("scale", [0.0, -1.0, np.nan, 1e-60])
def test_a_scale_must_be_positive(scale):
    with pytest.raises(ValueError, match="positive"):
        floats(3).astype(D.qint8(scale))


def test_assignment_keeps_the_scale():
    q = mge.Tensor([1.0, 2, 3]).astype(D.qint8(0.5))
    q[:2] = mge.Tensor([4.0, 5]).astype(D.qint8(0.25))
    assert q.astype("float32").tolist() == [4, 5, 3]
    q[:] = mge.Tensor([0.5, 1, 99])
    assert q.tolist() == [1, 2, 127]


def test_shared_layers_and_those_in_containers_are_converted_once():
    class Net(M.Sequential):
        def __init__(self):
            super().__init__(M.Linear(2, 2))
            self.pair, self.table = (self[0], [M.Linear(2, 2)]), {"a": self[0]}

    net = Q.quantize_qat(Net())
    assert net[0] is net.pair[0] is net.table["a"]
    assert isinstance(net[0], M.qat.Linear)
    assert isinstance(net.pair[1][0], M.qat.Linear)


def test_a_batch_norm_that_starts_at_zero_still_trains():
    net = between_stubs(M.ConvBn2d(2, 2, 1))
    M.init.zeros_(net[1].bn.weight)
    assert np.isfinite(Q.quantize_qat(net)(floats(2, 2, 3, 3)).numpy()).all()


def test_a_disabled_histogram_counts_nothing():
    observer = Q.HistogramObserver(bins=4)
    observer(mge.Tensor([2.0, 2]))
    observer(mge.Tensor([0.0, 8]))
    observer.disable()
    observer(mge.Tensor([1.0, 99]))
    assert observer.histogram.tolist() == [1, 2, 0, 1]


def test_both_kinds_of_model_survive_a_checkpoint():
    x = floats(3, 4)
    simulated = calibrated(between_stubs(M.LinearRelu(4, 3)), x)
    for net in simulated, Q.quantize(simulated, inplace=False):
        mge.save((net, y := net[0](x)), file := io.BytesIO())
        again, y_again = mge.load(io.BytesIO(file.getvalue()))
        assert again(x).tolist() == net(x).tolist()
        assert D.is_dtype_equal(y_again.dtype, y.dtype)
        assert y_again.qparams == y.qparams


@pytest.mark.parametrize("without_host", [False, True])
def test_tracing_gives_the_eager_integers(without_host):
    layers = M.ConvBnRelu2d(3, 8, 3), M.MaxPool2d(2), M.Conv2d(8, 8, 3, padding=1, groups=8)
    net = Q.quantize(calibrated(between_stubs(*layers), floats(1, 3, 8, 8)))
    traced = mge.jit.trace(net[1:-1], without_host=without_host)
    for seed in range(4):
        q = net[0](floats(1, 3, 8, 8, seed=seed))
        q = q.astype(D.qint8(0.02)) if seed == 3 else q
        got, expected = traced(q), net[1:-1](q)
        assert got.tolist() == expected.tolist()
        assert D.is_dtype_equal(got.dtype, expected.dtype)


@pytest.mark.parametrize("without_host", [False, True])
def test_traced_training_follows_the_observers(without_host):
    eager, net = (Q.quantize_qat(between_stubs(M.Linear(4, 3))) for _ in range(2))
    traced = mge.jit.trace(net, without_host=without_host)
    for seed in range(5):
        if seed == 3:
            Q.disable_observer(eager), Q.disable_observer(net)
        x = floats(3, 4, seed=seed) * (seed + 1)
        np.testing.assert_allclose(traced(x).numpy(), eager(x).numpy(), rtol=1e-5)


def test_the_built_in_operators():
    x = mge.Tensor([[[[0.3, -9.0]]]])
    assert apply(builtin.FakeQuant(qmin=-8, qmax=7), x, mge.Tensor(0.5))[0].tolist() == [[[[0.5, -4]]]]
    w = mge.Tensor([[[[2.0]]]]).astype(D.qint8(1.0))
    (out,) = apply(builtin.ConvBias(dtype=D.qint8(0.2)), x.astype(D.qint8(0.1)), w)
    assert out.tolist() == [[[[3, -90]]]]
