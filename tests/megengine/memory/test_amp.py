import threading

import numpy as np
import pytest

import megengine as mge
import megengine.functional as F
import megengine.module as M
from megengine import amp, jit
from megengine.autodiff import GradManager


def normal(*shape, seed=0):
    return mge.Tensor(np.random.default_rng(seed).standard_normal(shape))


@pytest.mark.parametrize("low", ["float16", "bfloat16"])
def test_a_product_rounds_its_operands_and_sums_in_float32(low):
    x, w = normal(5, 300), normal(4, 300, seed=1)
    with GradManager().attach(w) as gm, amp.autocast(low_prec_dtype=low):
        y = F.linear(x, w)
        gm.backward(y)
    a, b = (t.astype(low).numpy().astype(np.float64) for t in (x, w))
    assert (y.dtype.name, w.grad.dtype.name) == (low, "float32")
    one_rounding = 2.0 ** (-10 if low == "float16" else -7)
    np.testing.assert_allclose(y.numpy().astype(float), a @ b.T, rtol=one_rounding, atol=1e-4)
    np.testing.assert_allclose(w.grad.numpy(), np.tile(a.sum(0), (4, 1)), rtol=one_rounding, atol=1e-4)


def test_blocks_nest_and_end_on_errors_and_belong_to_one_thread():
    seen = []
    with pytest.raises(KeyError), amp.autocast():
        with amp.autocast(enabled=False):
            seen.append(F.matmul(normal(2, 2), normal(2, 2)).dtype.name)
        seen.append(F.matmul(normal(2, 2), normal(2, 2)).dtype.name)
        thread = threading.Thread(target=lambda: seen.append(amp.enabled))
        thread.start()
        thread.join()
        raise KeyError
    assert [*seen, amp.enabled] == ["float32", "float16", False, False]


def test_only_float_dtypes_are_accepted():
    with pytest.raises(TypeError, match="int8"):
        amp.autocast(low_prec_dtype="int8")


@pytest.mark.parametrize("without_host", [False, True])
def test_replays_follow_the_mode_of_each_call(without_host):
    net = M.Sequential(M.ReLU(), M.Linear(4, 4), M.ReLU())
    traced, x = jit.trace(net.forward, without_host=without_host), normal(3, 4)
    for enabled in False, False, False, True, True, False:
        with amp.autocast(enabled):
            np.testing.assert_allclose(traced(x).numpy(), net(x).numpy(), rtol=2e-3, strict=True)


@pytest.mark.parametrize("interval", [0, 2])
@pytest.mark.parametrize("without_host", [False, True])
def test_a_traced_step_scales_and_skips_as_an_eager_one(without_host, interval):
    def train(wrap):
        mge.random.seed(0)
        np.random.seed(0)
        net, scaler = M.Linear(4, 2), amp.GradScaler(2.0 ** (17 if interval else 3), growth_interval=interval)
        gm, optimizer = GradManager().attach(net.parameters()), mge.optimizer.SGD(net.parameters(), 0.1)

        @wrap
        def step(x):
            with gm, amp.autocast():
                scaler.backward(gm, F.square(net(x)).mean())
            optimizer.step().clear_grad()

        for seed in range(8):
            step(normal(3, 4, seed=seed))
        return net.weight.numpy(), scaler.state_dict()

    found, expected = train(jit.trace(without_host=without_host)), train(lambda step: step)
    assert found[1] == expected[1]
    assert expected[1]["scale_factor"] < 2**17
    np.testing.assert_allclose(found[0], expected[0], atol=2e-3)  # A few roundings to float16.


@pytest.mark.parametrize("layer", ["LSTM", "RNN", "MultiHeadAttention"])
def test_layers_with_one_dtype_take_the_halves_of_a_product(layer):
    first, x = M.Linear(4, 4), normal(3, 2, 4)
    second = getattr(M, layer)(4, 2)

    def gradient(mixed):
        first.weight.grad = None
        with GradManager().attach(first.weight) as gm, amp.autocast(mixed):
            gm.backward(second(*[first(x)] * (3 if "Head" in layer else 1))[0])
        return first.weight.grad.numpy()

    expected = gradient(False)
    np.testing.assert_allclose(gradient(True), expected, atol=1e-2 * abs(expected).max())


def test_unscale_refuses_gradients_in_place_of_parameters():
    with pytest.raises(ValueError, match="pass the parameters"):
        amp.GradScaler().unscale([normal(2)])
