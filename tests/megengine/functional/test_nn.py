"""Layer functions and losses: errors, and what the original cannot compute."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import megengine as mge
import megengine.functional as F
from megengine.autodiff import GradManager


def randn(*shape, dtype="float32"):
    return mge.Tensor(np.random.default_rng(sum(shape)).standard_normal(shape).astype(dtype))


def with_gradient(function, x):
    with GradManager().attach(x) as manager:
        y = function(x)
        manager.backward(y)
    return y.numpy(), x.grad.numpy()


IMAGE = (2, 4, 5, 5)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: F.conv2d(x, randn(2, 4, 1, 1), stride=0), "stride"),
        (lambda x: F.conv2d(x, randn(2, 4, 1, 1), padding=-1), "padding"),
        (lambda x: F.conv2d(x, randn(2, 4, 1, 1), stride=(1, 1, 1)), "one number or 2"),
        (lambda x: F.conv2d(x, randn(2, 4, 1, 1), stride=1.5), "whole numbers"),
        (lambda x: F.conv2d(x, randn(2, 2, 1, 1), groups=2), "grouped weight"),
        (lambda x: F.conv2d(x, randn(2, 4, 1, 1), groups=0), "groups must be positive"),
        (lambda x: F.conv2d(x, randn(2, 4, 1, 1), conv_mode="convolution"), "conv_mode"),
        (lambda x: F.conv2d(x, randn(2, 4, 1, 1), randn(1, 3, 1, 1)), "broadcast"),
        (lambda x: F.conv_transpose2d(x, randn(4, 1, 1, 1), stride=0), "stride"),
        (lambda x: F.conv_transpose2d(x, randn(4, 1, 1, 1), padding=3), "no output"),
        (lambda x: F.linear(x, randn(3, 4)), r"\(2, 4, 5, 5\).*\(3, 4\)"),
        (lambda x: F.max_pool2d(x, 0), "kernel size"),
        (lambda x: F.avg_pool2d(x, 5, 0), "stride"),
        (lambda x: F.adaptive_avg_pool2d(x, 6), "output size"),
        (lambda x: F.adaptive_max_pool2d(x, (None, 1)), "whole numbers"),
        (lambda x: F.batch_norm(x, weight=randn(2, 2), training=True), "4 channels"),
        (lambda x: F.group_norm(x, 3, False), "3 groups"),
        (lambda x: F.group_norm(x, 2, True, randn(2), randn(2)), "4 channels"),
        (lambda x: F.layer_norm(x, 4, False), "normalized_shape"),
        (lambda x: F.nn.pad(x, [(1, 1)] * 5), "pad_width"),
        (lambda x: F.nn.pad(x, (1, 1)), "pair"),
        (lambda x: F.one_hot(mge.Tensor([3]), 3), "label 3"),
        (lambda x: F.embedding(mge.Tensor([3]), randn(3, 2)), "index 3"),
        (lambda x: F.indexing_one_hot(randn(2, 3), mge.Tensor([0, -1])), "index -1"),
        (lambda x: F.indexing_one_hot(randn(2, 3), mge.Tensor([0])), "needs indices"),
        (lambda x: F.nn.cross_entropy(randn(2, 3), mge.Tensor([0, 3])), "label 3"),
        (lambda x: F.nn.cross_entropy(randn(2, 3), mge.Tensor([0, -1]), with_logits=False), "-1"),
        (lambda x: F.nn.cross_entropy(randn(2, 3), mge.Tensor([0, 1, 2])), r"labels of shape \(2,\)"),
    ],
)
def test_bad_input_is_named(call, words):
    with pytest.raises(ValueError, match=words):
        call(randn(*IMAGE))


def test_grouped_conv1d_is_a_conv2d_of_height_one():
    x, w = randn(2, 4, 9), randn(2, 3, 2, 3)
    expected = F.conv2d(x[:, :, None], w[:, :, :, None], None, (1, 2), (0, 1), groups=2)[:, :, 0]
    assert_allclose(F.conv1d(x, w, None, 2, 1, groups=2).numpy(), expected.numpy(), atol=1e-5)


def test_grouped_transposed_convolution_with_output_padding_is_the_gradient_of_convolution():
    w = randn(2, 3, 2, 3, 3)
    y, expected = with_gradient(lambda x: F.conv2d(x, w, None, 2, 1, groups=2), randn(1, 4, 6, 6))
    found = F.conv_transpose2d(mge.Tensor(np.ones_like(y)), w, None, 2, 1, 1, groups=2)
    assert_allclose(found.numpy(), expected, atol=1e-5)


def test_a_filter_keeps_its_numbers_when_it_is_stored_for_convolution():
    weight = mge.Parameter(randn(2, 3, 2, 3, 3))
    before = weight.numpy()
    F.conv2d(randn(*IMAGE), weight, groups=2)
    assert_array_equal(weight.numpy(), before)
    assert weight.numpy().flags.c_contiguous


@pytest.mark.parametrize("shape", [(3, 4), (3, 4, 5), (3, 4, 2, 2, 3)])
def test_norms_take_any_rank_and_flat_parameters(shape):
    x, weight, bias = randn(*shape), randn(4), mge.Tensor(np.arange(4.0))
    array, aligned = x.numpy().astype("float64"), (4,) + (1,) * (len(shape) - 2)

    def expected(view, axes):
        unit = (view - view.mean(axes, keepdims=True)) / np.sqrt(view.var(axes, keepdims=True) + 1e-5)
        return unit.reshape(shape) * weight.numpy().reshape(aligned) + bias.numpy().reshape(aligned)

    found = F.batch_norm(x, weight=weight, bias=bias, training=True)
    assert_allclose(found.numpy(), expected(array, (0, *range(2, len(shape)))), atol=1e-4)
    assert_allclose(
        F.group_norm(x, 2, True, weight, bias).numpy(), expected(array.reshape(3, 2, -1), 2), atol=1e-4
    )


def test_float16_batch_norm_keeps_float32_statistics():
    x, mean, variance = randn(*IMAGE, dtype="float16"), F.zeros(4), F.ones(4)
    assert F.batch_norm(x, mean, variance, training=True, momentum=0.0).dtype == np.float16
    assert_allclose(mean.numpy(), x.numpy().astype("float32").mean((0, 2, 3)), atol=1e-6, strict=True)


def test_a_batch_of_one_value_leaves_the_running_variance_finite():
    variance = F.ones(2)
    F.batch_norm(randn(1, 2), F.zeros(2), variance, training=True)
    assert_allclose(variance.numpy(), 0.9)


def test_dropout_uses_one_mask_both_ways_and_follows_the_seed():
    mge.random.seed(3)
    y, grad = with_gradient(lambda x: F.dropout(x, 0.25), F.ones((40, 50)))
    assert_array_equal(grad, y)
    assert not np.array_equal(F.dropout(F.ones((40, 50)), 0.25).numpy(), y)
    mge.random.seed(3)
    assert_array_equal(F.dropout(F.ones((40, 50)), 0.25).numpy(), y)


def test_certain_and_right_probabilities_cost_nothing():
    labels = mge.Tensor([0.0, 1.0])
    y, grad = with_gradient(
        lambda p: F.nn.binary_cross_entropy(p, labels, False, "none"), mge.Tensor([0.0, 1.0])
    )
    assert_array_equal(y, [0, 0])
    assert_array_equal(grad, [1, -1])


def test_a_perfect_prediction_has_no_l1_gradient():
    assert_array_equal(with_gradient(lambda x: F.nn.l1_loss(x, [1.0, 0]), mge.Tensor([1.0, 2]))[1], [0, 0.5])


def test_reduction_may_be_positional():
    assert_array_equal(F.nn.l1_loss(mge.Tensor([1.0, 5]), mge.Tensor([2.0, 2]), "none").numpy(), [1, 3])


def test_pad_takes_the_old_keyword():
    assert_array_equal(F.nn.pad(mge.Tensor([1, 2]), pad_witdth=((1, 0),)).numpy(), [0, 1, 2])
    with pytest.raises(TypeError, match="once"):
        F.nn.pad(mge.Tensor([1, 2]), ((1, 0),), pad_witdth=((1, 0),))


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x: F.conv2d(x, randn(3, 4, 3, 3), randn(1, 3, 1, 1)), (0, 3, 3, 3)),
        (lambda x: F.conv_transpose2d(x, randn(4, 3, 2, 2)), (0, 3, 6, 6)),
        (lambda x: F.linear(x, randn(3, 5), randn(3)), (0, 4, 5, 3)),
        (lambda x: F.max_pool2d(x, 2), (0, 4, 2, 2)),
        (lambda x: F.avg_pool2d(x, 3, 2, 1), (0, 4, 3, 3)),
        (lambda x: F.batch_norm(x, training=True), (0, 4, 5, 5)),
        (lambda x: F.group_norm(x, 2, False), (0, 4, 5, 5)),
        (lambda x: F.dropout(F.softmax(x), 0.5), (0, 4, 5, 5)),
        (lambda x: F.nn.cross_entropy(x, np.zeros((0, 5, 5), "int32"), reduction="sum"), ()),
    ],
)
def test_an_empty_batch_flows_both_ways(function, shape):
    y, grad = with_gradient(function, randn(0, 4, 5, 5))
    assert (y.shape, grad.shape) == (shape, (0, 4, 5, 5))


def test_functions_pickle_under_the_path_that_megengine_knows():
    assert pickle.dumps(F.relu, 0).startswith(b"cmegengine.functional.nn\nrelu\n")
