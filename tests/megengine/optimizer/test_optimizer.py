"""Optimizers, where they differ from the original or where it cannot serve as the answer."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import megengine as mge
import megengine.module as M
from megengine import optimizer as optim


def parameter(values, grad, dtype="float32"):
    param = mge.Parameter(np.array(values, dtype))
    param.grad = mge.Tensor(np.array(grad, dtype))
    return param


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        # After bias correction, the first direction is the gradient's sign, plus the decay.
        ({}, [2.9, 4.1]),
        ({"always_adapt": True}, np.array([3, 4]) - 0.1 * 5 / np.sqrt(2) * np.array([1, -1])),
        ({"weight_decay": 1.0}, np.array([3, 4]) - 0.1 * np.array([4, 3])),
        ({"bias_correction": False, "betas": (0.5, 0.0)}, [2.95, 4.05]),
    ],
)
def test_the_first_step_of_lamb(options, expected):
    param = parameter([3, 4], [1, -2])
    optim.LAMB([param], 0.1, **options).step()
    assert_allclose(param.numpy(), expected, rtol=1e-5)


def test_lamb_moves_a_parameter_that_is_zero():
    param = parameter([0, 0], [1, -2])
    optim.LAMB([param], 0.1, always_adapt=True).step()
    assert_allclose(param.numpy(), [-0.1, 0.1], rtol=1e-4)


def test_lamb_for_float16_adds_up_steps_too_small_to_store():
    param = parameter([1], [1], "float16")
    optimizer = optim.LAMBFp16([param], 1e-4)
    for _ in range(20):
        optimizer.step()
    assert_array_equal(param.numpy(), np.float16([0.998]), strict=True)


def test_float16_parameters_keep_their_dtype_and_get_float32_state():
    param = parameter([1, 2], [1e-4, -1e-4], "float16")
    optimizer = optim.Adam([param], 0.125).step()
    assert_array_equal(param.numpy(), np.float16([0.875, 2.125]), strict=True)
    assert optimizer.state_dict()["state"][0]["exp_avg_sq"].dtype == np.float32


def test_momentum_may_be_turned_on_later():
    param = parameter([0], [1])
    optimizer = optim.SGD([param], 1.0)
    optimizer.param_groups[0]["momentum"] = 0.5
    optimizer.step().step()
    assert_array_equal(param.numpy(), [-2.5])


def test_a_step_does_not_change_tensors_made_from_the_parameter():
    param = parameter([1, 2], [1, 1])
    optimizer = optim.SGD([param], 1.0, 0.5).step()
    snapshot, part = param.detach(), param[:1]
    optimizer.step()
    assert_array_equal(snapshot.numpy(), [0, 1])
    assert_array_equal(part.numpy(), [0])


def test_the_state_of_a_filter_follows_its_layout():
    layer = M.Conv2d(2, 3, 2, bias=False)
    optimizer = optim.SGD(layer.parameters(), 0.1, 0.9)
    for _ in range(2):
        with mge.autodiff.GradManager().attach(layer.parameters()) as manager:
            manager.backward(layer(mge.Tensor(np.ones((1, 2, 3, 3), "float32"))))
        optimizer.load_state_dict(optimizer.state_dict())
        optimizer.step().clear_grad()
    assert optimizer._state[layer.weight]["momentum_buffer"].value.strides == layer.weight.value.strides


def test_a_scheduled_run_without_state_resumes_in_a_fresh_optimizer():
    first = optim.SGD([parameter([0], [1])], 1.0)
    optim.MultiStepLR(first, [1]).step()
    second = optim.SGD([parameter([0], [1])], 5.0)
    second.load_state_dict(first.state_dict())
    assert optim.MultiStepLR(second, [1, 2], current_epoch=1).get_lr() == pytest.approx([0.01])


def test_state_of_the_wrong_size_is_refused_and_changes_nothing():
    saved = optim.Adam([parameter([1, 2], [1, 1])], 0.5).step().state_dict()
    optimizer = optim.Adam([parameter([1, 2, 3], [1, 1, 1])], 0.1)
    with pytest.raises(ValueError, match=r"exp_avg.*\(2,\).*\(3,\)"):
        optimizer.load_state_dict(saved)
    assert optimizer.param_groups[0]["lr"] == 0.1


def test_a_gradient_of_the_wrong_shape_is_refused():
    with pytest.raises(ValueError, match="does not fit"):
        optim.SGD([parameter([1, 2], [1, 1, 1])], 0.1).step()


def test_clipping_takes_a_generator_and_scales_a_shared_gradient_once():
    first, second = parameter([0], [3]), parameter([0], [0])
    second.grad = first.grad.detach()
    assert_allclose(optim.clip_grad_norm(iter([first, second]), 3, ord=1).numpy(), 6)
    assert_allclose([first.grad.item(), second.grad.item()], 1.5, rtol=1e-5)
