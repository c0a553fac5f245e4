"""DTR and recomputation in traced graphs change the memory that a step takes, and nothing else."""

import gc

import numpy as np
import pytest

import megengine as mge
import megengine.functional as F
import megengine.module as M
from megengine import amp, dtr, jit
from megengine.autodiff import Function, GradManager
from tensorkiln.runtime import dtr as engine
from tensorkiln.runtime import memory


@pytest.fixture(autouse=True)
def _usual_settings():
    dtr.evictee_minimum_size = 0
    yield
    dtr.disable()
    dtr.eviction_threshold, dtr.evictee_minimum_size, dtr.enable_sqrt_sampling = 0, "1MB", False


class Block(M.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.drop = M.Conv2d(8, 8, 1), M.BatchNorm2d(8), M.Dropout(0.2)

    def forward(self, x):
        left, right = F.split(self.drop(F.relu(self.norm(self.conv(x)))), 2, axis=1)
        return x + F.concat([right, left], 1).transpose(0, 1, 3, 2)


def train(wrap=lambda step: step, mixed=False, depth=16):
    """The state after two steps, and how far the allocator's peak rose in the second."""
    np.random.seed(0)
    mge.random.seed(0)
    net = M.Sequential(*[Block() for _ in range(depth)])
    gm, optimizer = GradManager().attach(net.parameters()), mge.optimizer.SGD(net.parameters(), 0.01, 0.9)

    @wrap
    def step(x):
        with gm, amp.autocast(mixed):
            loss = F.square(net(x)).mean()
            gm.backward(loss)
        optimizer.step().clear_grad()
        return loss

    for seed in range(2):
        x = mge.Tensor(np.random.default_rng(seed).standard_normal((4, 8, 32, 32)))
        gc.collect()
        memory.reset_peaks()
        before, loss = memory.statistics().allocated, step(x)
    return net.state_dict() | {"loss": loss.numpy()}, memory.statistics().peak_allocated - before


def assert_same(found, expected, tolerance=0):
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], rtol=tolerance, atol=tolerance, err_msg=name)


@pytest.mark.parametrize(
    ("threshold", "sampling", "mixed"), [(0, False, False), (1, True, False), (0, False, True)]
)
def test_dtr_gives_the_same_bits_in_less_memory(threshold, sampling, mixed):
    expected, usual = train(mixed=mixed)
    dtr.eviction_threshold, dtr.enable_sqrt_sampling = threshold, sampling
    dtr.enable()
    found, peak = train(mixed=mixed)
    assert_same(found, expected)
    assert engine.statistics().recomputations
    assert peak <= usual / 2


def test_nothing_is_evicted_below_the_threshold_or_the_minimum_size():
    dtr.enable()
    dtr.eviction_threshold = "100GB"
    train(depth=4)
    dtr.eviction_threshold, dtr.evictee_minimum_size = 1, "1MB"
    train(depth=4)
    assert engine.statistics() == engine.Statistics(0, 0)


def chain(x, length):
    for _ in range(length):
        x = F.sin(x)
    return x


def test_a_long_chain_is_recomputed_a_few_times_and_freed():
    dtr.enable()
    x = mge.Tensor([0.5, 1.0])
    with GradManager().attach(x) as gm:
        y = chain(x, 1500)
        dtr.disable()
        gm.backward(y)
    value, slope = np.array([0.5, 1.0]), 1
    for _ in range(1500):
        value, slope = np.sin(value), slope * np.cos(value)
    np.testing.assert_allclose(x.grad.numpy(), slope, rtol=1e-3)  # Rounding adds up along the chain.
    assert 0 < engine.statistics().recomputations < 3 * 1500
    assert engine._store._held == engine._store._saved_count == 0


def test_second_derivatives_user_functions_and_later_writes():
    calls = []

    class Double(Function):
        def forward(self, x):
            calls.append(1)
            return x * 2

        def backward(self, grad):
            return grad * 2

    def derivatives():
        x, offset = mge.Tensor(np.linspace(0, 1, 5000)), mge.Tensor(np.ones(5000)) * 0.5
        with GradManager().attach(x) as outer, GradManager().attach(x) as inner:
            y = chain(Double()(chain(x + offset, 9)), 9)
            offset += 1  # Recomputation must see the old numbers.
            inner.backward(y)
            first, x.grad = x.grad, None
            outer.backward(first)
        return {"first": first.numpy(), "second": x.grad.numpy()}

    expected = derivatives()
    dtr.enable()
    assert_same(derivatives(), expected)
    assert engine.statistics().recomputations
    assert len(calls) == 2


@pytest.fixture(scope="module")
def traced():
    return train(jit.trace)


@pytest.mark.parametrize(
    "options",
    [
        {"dtr_config": jit.DTRConfig(evictee_minimum_size=1024)},
        {"sublinear_memory_config": jit.SublinearMemoryConfig(), "without_host": True},
        {},
    ],
)
def test_traced_graphs_recompute(traced, options):
    if not options:
        dtr.enable()
    found, peak = train(lambda step: jit.trace(step, **options))
    assert_same(found, traced[0], 1e-4)  # Other kernels are fused, so sums round differently.
    assert peak <= 0.6 * traced[1]


def test_a_traced_graph_within_its_budget_is_left_alone(traced):
    found, peak = train(lambda step: jit.trace(step, dtr_config=jit.DTRConfig(1 << 30, 1024)))
    assert_same(found, traced[0])
    assert peak == traced[1]


@pytest.mark.parametrize(("given", "size"), [("2GB", 2 << 30), ("1.5 mb", 3 << 19), ("5B", 5), (12, 12)])
def test_sizes(given, size):
    dtr.eviction_threshold = given
    assert dtr.eviction_threshold == size


@pytest.mark.parametrize(("given", "error"), [("12", ValueError), (-1, ValueError), (1.5, TypeError)])
def test_bad_sizes(given, error):
    with pytest.raises(error, match="eviction_threshold"):
        dtr.eviction_threshold = given
