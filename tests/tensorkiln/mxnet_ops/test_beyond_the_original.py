"""Operators that the original cannot run on a CPU, or gets wrong, against formulas."""

import colorsys
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mxnet as mx
from mxnet import autograd, nd
from tensorkiln.backends.reference import ReferenceBackend
from tensorkiln.core.plans import use_backend


@pytest.fixture(autouse=True)
def numpy_backend():
    with use_backend(ReferenceBackend()):
        yield


def randn(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def gradient(function, x):
    x = nd.array(x)
    x.attach_grad()
    with autograd.record():
        y = function(x)
    y.backward()
    return x.grad.asnumpy()


def test_fourier_transforms():
    x = randn(2, 6)
    spectrum = nd.contrib.fft(nd.array(x))
    assert_allclose(spectrum.asnumpy().view(np.complex64), np.fft.fft(x), atol=1e-5)
    assert_allclose(nd.contrib.ifft(spectrum).asnumpy(), 6 * x, atol=1e-5)


def test_count_sketch():
    found = nd.contrib.count_sketch(nd.array([[1, 2, 4]]), nd.array([[1, 0, 1]]), nd.array([[1, 1, -1]]), 3)
    assert_array_equal(found.asnumpy(), [[2, -3, 0]])


def test_modulated_convolution_with_a_whole_offset_is_a_shifted_convolution():
    x, w, b = (nd.array(randn(*shape)) for shape in ((1, 2, 5, 5), (3, 2, 2, 2), (3,)))
    offset = nd.zeros((1, 8, 4, 4))
    offset[:, 1::2] = 1
    options = {"kernel": (2, 2), "num_filter": 3}
    found = nd.contrib.ModulatedDeformableConvolution(x, offset, nd.full((1, 4, 4, 4), 0.5), w, b, **options)
    assert_allclose(
        found[..., :3].asnumpy(), nd.Convolution(x[..., 1:], w / 2, b, **options).asnumpy(), atol=1e-5
    )


def test_lstm_with_a_projection():
    x, flat = randn(3, 1, 4), randn(102) / 3
    w, u, p, b, c = np.split(flat, [48, 72, 78, 90])
    hidden, memory = np.zeros(2), np.zeros(3)
    for step in x[:, 0]:
        sums = (w.reshape(12, 4) @ step + u.reshape(12, 2) @ hidden + b + c).reshape(4, 3)
        admit, forget, _, emit = 1 / (1 + np.exp(-sums))
        memory = forget * memory + admit * np.tanh(sums[2])
        hidden = p.reshape(2, 3) @ (emit * np.tanh(memory))
    states = nd.zeros((1, 1, 2)), nd.zeros((1, 1, 3))
    found = nd.RNN(
        nd.array(x), nd.array(flat), *states, mode="lstm", state_size=3, num_layers=1, projection_size=2
    )
    assert_allclose(found[-1, 0].asnumpy(), hidden, atol=1e-6)


def test_recurrent_layer_stops_at_each_length():
    x, flat, options = (
        nd.array(randn(4, 2, 3)),
        nd.array(randn(42)),
        {"mode": "gru", "state_size": 2, "num_layers": 1},
    )
    lengths = {"sequence_length": nd.array([4, 2]), "use_sequence_length": True}
    _, last = nd.RNN(x, flat, nd.zeros((1, 2, 2)), state_outputs=True, **lengths, **options)
    assert_allclose(
        last[0, 1].asnumpy(), nd.RNN(x, flat, nd.zeros((1, 2, 2)), **options)[1, 1].asnumpy(), atol=1e-6
    )


def test_old_batch_norm():
    x = randn(4, 2)
    found = nd.BatchNorm_v1(nd.array(x), nd.ones(2), nd.ones(2), nd.full(2, 3), nd.full(2, 4), eps=0)
    assert_allclose(found.asnumpy(), (x - 3) / 2 + 1, atol=1e-6)


def test_sparseness_penalty():
    x, average = np.float32([[0.2], [0.6]]), nd.array([0.2])
    found = gradient(lambda x: nd.IdentityAttachKLSparseReg(x, average, 0.1, 2, 0.5), x)
    assert_allclose(average.asscalar(), 0.3, rtol=1e-6)
    assert_allclose(found, 1 + 2 * (0.9 / 0.7 - 0.1 / 0.3), rtol=1e-6)


def test_named_gradients():
    g, x = nd.array([1, 2]), nd.array([3, 4])
    assert_array_equal(nd.contrib.backward_quadratic(g, x, a=1, b=1).asnumpy(), [7, 18])
    assert_array_equal(nd.contrib.backward_gradientmultiplier(g, scalar=2).asnumpy(), [2, 4])
    old, _, new = nd.contrib.backward_index_copy(g, x, nd.array([1]), nd.array([9]))
    assert (old.asnumpy().tolist(), new.asscalar()) == ([1, 0], 2)
    # With no excitation, the slope by the rate is events / rate - time.
    one = nd.ones((1, 1))
    inputs = one * 2, nd.zeros(1), nd.ones(1), one * 0, one, one * 0, nd.ones(1), nd.full(1, 3)
    assert_allclose(nd.contrib.backward_hawkesll(nd.ones(1), one * 0, *inputs)[0].asscalar(), 1 / 2 - 3)


def test_gradients_that_the_original_gets_wrong():
    x = np.float32([-1, 2])
    slope = 1.0507009873554805 * np.array([1.6732632423543772 * math.exp(-1), 1])
    assert_allclose(gradient(lambda x: nd.LeakyReLU(x, act_type="selu"), x), slope, rtol=1e-6)
    assert_array_equal(gradient(lambda x: nd.gather_nd(x, nd.array([[-1]])), x), [0, 1])
    assert_array_equal(gradient(nd.SequenceLast, randn(2, 3, 1))[..., 0], [[0, 0, 0], [1, 1, 1]])
    assert_allclose(gradient(lambda x: x.as_np_ndarray().var(), x), [-1.5, 1.5])


def test_values_that_the_original_gets_wrong():
    image = np.random.default_rng(0).uniform(0, 255, (2, 3, 3)).astype(np.float32)
    assert_array_equal(nd.image.flip_left_right(nd.array(image)).asnumpy(), image[:, ::-1])
    grey = np.repeat(image @ [[0.299], [0.587], [0.114]], 3, -1)
    assert_allclose(nd.image.random_saturation(nd.array(image), 0, 0).asnumpy(), grey, rtol=1e-5)
    hue, *rest = colorsys.rgb_to_hsv(*image[0, 0])
    turned = nd.image.random_hue(nd.array(image), 0.3, 0.3)[0, 0].asnumpy()
    assert_allclose(turned, colorsys.hsv_to_rgb((hue + 0.3) % 1, *rest), rtol=1e-4)
    assert_array_equal(nd.contrib.ROIAlign(nd.ones((1, 1, 4, 4)), nd.array([[-1, 0, 0, 2, 2]]), (1, 1), 1), 0)
    assert (nd.contrib.bipartite_matching(nd.eye(3), threshold=0.5, topk=2)[0] >= 0).sum() == 2
    assert_allclose(nd.SoftmaxActivation(nd.ones((1, 4, 1, 1))).asnumpy(), 0.25)
    assert_array_equal(
        nd.Pooling(nd.arange(5).reshape(1, 1, 5), 3, stride=2, pooling_convention="same"), [[[2, 4, 4]]]
    )
    assert (mx.np.array([1, 3], "int32") * 0.5).tolist() == [0.5, 1.5]
    assert [x.tolist() for x in (mx.np.array([7, -7]) // 2, 7 // mx.np.array([2]))] == [[3, -4], [3]]
    assert mx.np.pad(mx.np.ones(1), 1, constant_values=2).tolist() == [2, 1, 2]
    assert abs(mx.np.random.chisquare(4, 4000).mean() - 4) < 0.4


def test_deconvolution_to_a_target_shape_crops_evenly():
    x, w, options = (
        nd.array(randn(1, 1, 3, 3)),
        nd.array(randn(1, 1, 3, 3)),
        {"kernel": (3, 3), "stride": (2, 2)},
    )
    found = nd.Deconvolution(x, w, num_filter=1, target_shape=(6, 5), **options)
    assert_allclose(
        found.asnumpy(), nd.Deconvolution(x, w, num_filter=1, **options)[..., 1:, 1:6].asnumpy(), atol=1e-6
    )


def test_special_functions_in_double_precision():
    points = np.array([-7.5, -0.01, 1e-9, 0.5, 1.5, 30, 170])
    x = nd.array(points, dtype="float64")
    assert_allclose(nd.gammaln(x).asnumpy(), list(map(math.lgamma, points)), rtol=1e-12)
    assert_allclose(nd.gamma(x).asnumpy(), list(map(math.gamma, points)), rtol=1e-11)
    chances = nd.array([-0.999999, -1e-9, 0.3, 0.95], dtype="float64")
    assert_allclose(nd.erf(nd.erfinv(chances)).asnumpy(), chances.asnumpy(), rtol=1e-13)
