"""Modules, where they differ from the original or where it cannot serve as the answer."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import megengine as mge
import megengine.module as M

X = np.random.default_rng(0).standard_normal((3, 4)).astype("float32")


def test_a_wrong_shape_in_a_state_dict_changes_nothing():
    layer = M.Linear(2, 1)
    with pytest.raises(ValueError, match=r"'weight'.*\(1, 2\).*\(2, 1\)"):
        layer.load_state_dict({"bias": np.ones(1, "float32"), "weight": np.ones((2, 1), "float32")})
    assert_array_equal(layer.bias.numpy(), [0])


def test_missing_and_unused_keys_are_both_named():
    with pytest.raises(KeyError, match=r"Unused.*module\.weight.*Missing.*'weight'"):
        M.PReLU().load_state_dict({"module.weight": np.ones(1, "float32")})


def test_a_state_dict_of_tensors_loads_as_a_copy():
    source, target = M.ConvBn2d(2, 3, 1), M.ConvBn2d(2, 3, 1)
    target.load_state_dict(source.state_dict(keep_var=True))
    expected = source.conv.weight.numpy()
    source.conv.weight += 1
    assert_array_equal(target.conv.weight.numpy(), expected)


def test_the_seed_decides_the_first_weights():
    def weights(seed):
        mge.random.seed(seed)
        return M.Linear(3, 3).weight.numpy()

    assert_array_equal(weights(1), weights(1))
    assert not np.array_equal(weights(1), weights(2))


def test_a_hook_may_remove_itself():
    layer, calls = M.Identity(), []
    handle = layer.register_forward_hook(lambda *args: calls.append(handle.remove()))
    layer.register_forward_hook(lambda module, inputs, output: output + 1)
    assert (layer(1), layer(1), len(calls)) == (2, 2, 1)


def test_a_child_before_the_base_constructor_is_explained():
    class Early(M.Identity):
        def __init__(self):
            self.child = M.ReLU()

    with pytest.raises(AttributeError, match="__init__"):
        Early()


def test_a_module_from_an_older_release_gets_the_later_attributes():
    layer = M.Conv2d(1, 1, 1)
    for name in "padding_mode", "output_padding", "_short_name":
        del vars(layer)[name]
    loaded, x = pickle.loads(pickle.dumps(layer)), mge.Tensor(X[None, None])
    assert_array_equal(M.Sequential(loaded)(x).numpy(), layer(x).numpy())


def test_conv1d_has_a_repr_and_groups():
    layer = M.Conv1d(4, 6, 3, stride=2, groups=2)
    assert repr(layer) == "Conv1d(4, 6, kernel_size=3, stride=2, groups=2)"
    assert layer(mge.Tensor(np.ones((1, 4, 7), "float32"))).shape == (1, 6, 3)


def test_frozen_batch_norm_1d_keeps_the_shape():
    assert_allclose(M.BatchNorm1d(4, freeze=True)(mge.Tensor(X)).numpy(), X, atol=1e-4, strict=True)


def test_batch_norm_that_stopped_tracking_uses_the_batch_in_evaluation():
    layer = M.BatchNorm1d(4)
    layer.track_running_stats = False
    layer.eval()
    assert_allclose(layer(mge.Tensor(X)).numpy().mean(0), 0, atol=1e-5)


def test_a_frozen_embedding_gets_no_gradient():
    layer = M.Embedding.from_pretrained(mge.Tensor(X))
    with mge.autodiff.GradManager().attach(layer.parameters()) as manager:
        manager.backward(layer(mge.Tensor([1])))
    assert layer.weight.grad is None


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: M.BatchNorm1d(3)(mge.Tensor(X)), "4 channels"),
        (lambda: M.Conv2d(2, 2, 1, padding=-1), "padding"),
        (lambda: M.Conv2d(2, 2, 1, groups=0), "groups"),
        (lambda: M.Embedding(3, 3, initial_weight=mge.Tensor(X)), r"\(3, 3\)"),
        (lambda: M.BatchMatMulActivation(1, 2, 3, nonlinear_mode="tanh"), "nonlinear_mode"),
    ],
)
def test_bad_input_is_named(call, words):
    with pytest.raises(ValueError, match=words):
        call()
