import numpy as np
import pytest

import megengine as mge
import megengine.functional as F
import megengine.module as M
import mxnet as mx
from mxnet.gluon import nn
from tensorkiln import func
from tensorkiln.core.errors import ArgumentError, DTypeError, ShapeError, TransformError

pytestmark = pytest.mark.usefixtures("on_numpy")


def read(x):
    return x.asnumpy() if hasattr(x, "asnumpy") else x.numpy()


def close(found, expected):
    # Batched and single products add in different orders.
    np.testing.assert_allclose(read(found), expected, rtol=1e-4, atol=1e-5)


def megengine_net():
    return M.Sequential(M.Conv2d(2, 3, 3), M.BatchNorm2d(3), M.ReLU(), M.Conv2d(3, 2, 1))


def gluon_net(hybridized=False):
    net = nn.HybridSequential()
    net.add(nn.Conv2D(3, 3), nn.BatchNorm(), nn.Activation("relu"), nn.Conv2D(2, 1))
    net.initialize(mx.init.Normal(0.5))
    net.hybridize(hybridized)
    net(mx.nd.ones((1, 2, 4, 4)))
    return net


nets = pytest.mark.parametrize(
    ("make", "new"),
    [(megengine_net, mge.Tensor), (gluon_net, mx.nd.array), (lambda: gluon_net(True), mx.nd.array)],
    ids=["megengine", "gluon", "hybridized"],
)


@nets
@pytest.mark.parametrize("finish", [lambda f: f, func.compile], ids=["eager", "compiled"])
def test_an_ensemble_trains_the_statistics_of_each_member(make, new, finish, normal):
    models, x = [make() for _ in range(3)], new(normal(4, 2, 4, 4))
    parameters, buffers = func.stack_module_state(models)
    function, *state = func.combine_state_for_ensemble(models)
    by_name = finish(func.vmap(lambda *state: func.functional_call(models[0], state, x, strict=True)))
    by_place = finish(func.vmap(function, (0, 0, None)))
    with mx.autograd.train_mode():
        for _ in range(2):
            found = by_name(parameters, buffers), by_place(*state, x)
            expected = [read(model(x)) for model in models]
            close(found[0], expected)
            close(found[1], expected)
    for (name, stack), other in zip(func.stack_module_state(models)[1].items(), state[1], strict=True):
        close(buffers[name], read(stack))
        close(other, read(stack))


@nets
@pytest.mark.parametrize("chunk_size", [None, 1])
def test_shared_statistics_cannot_be_updated_under_vmap(make, new, chunk_size, normal):
    net, x = make(), new(normal(3, 2, 2, 4, 4))
    with mx.autograd.train_mode(), pytest.raises(TransformError, match=r"evaluation mode.*group norm"):
        func.vmap(net, chunk_size=chunk_size)(x)
    if isinstance(net, M.Module):
        net.eval()
    close(func.vmap(net)(x), [read(net(part)) for part in x])


@pytest.mark.parametrize("hybridized", [False, True])
def test_per_sample_gradients_of_a_gluon_block(hybridized, normal):
    net, x = gluon_net(hybridized), mx.nd.array(normal(3, 1, 2, 4, 4))
    trained = {name: p for name, p in net.collect_params().items() if p.grad_req != "null"}
    gradient = func.grad(lambda state, x: func.functional_call(net, state, x).square().sum())
    found = func.vmap(gradient, (None, 0))({name: p.data() for name, p in trained.items()}, x)
    for at in range(3):
        with mx.autograd.record(train_mode=False):
            loss = net(x[at]).square().sum()
        loss.backward(train_mode=False)
        for name, parameter in trained.items():
            close(found[name][at], read(parameter.grad()))


@nets
def test_functional_forms_leave_the_model_alone(make, new, normal):
    net, x = make(), new(normal(4, 2, 4, 4))
    function, parameters, buffers = func.make_functional_with_buffers(net)
    before = [read(buffer) for buffer in buffers]
    with mx.autograd.train_mode():
        found = function(parameters, buffers, x)
        for old, kept in zip(before, func.make_functional_with_buffers(net)[2], strict=True):
            close(kept, old)
        close(found, read(net(x)))
    assert not np.allclose(read(buffers[0]), before[0])
    with pytest.raises(ArgumentError, match="make_functional_with_buffers"):
        func.make_functional(net)
    with pytest.raises(ArgumentError, match="tuples of"):
        function(parameters, x)


class Tied(M.Module):
    def __init__(self):
        super().__init__()
        self.a = mge.Parameter(1.0)
        self.more = {"pair": (self.a, mge.Parameter(5.0))}

    def forward(self, x, fail=False):
        assert not fail
        return x * self.a + 10 * self.more["pair"][0] + 100 * self.more["pair"][1]


def test_tied_and_nested_tensors():
    net, one, two = Tied(), mge.Tensor(1.0), mge.Tensor(2.0)
    assert func.functional_call(net, {"a": two}, one).item() == 522
    assert func.functional_call(net, {"a": two}, (one,), tie_weights=False).item() == 512
    assert (
        func.functional_call(net, ({"more.pair.0": two}, {"more.pair.1": one}), (), {"x": one}).item() == 122
    )
    function, parameters = func.make_functional(net)
    assert [grad.item() for grad in func.grad(function)(parameters, two)] == [12, 100]
    with pytest.raises(AssertionError):
        func.functional_call(net, {"a": two, "more.pair.1": two}, (one, True))
    assert net(one).item() == 511 and net.more["pair"][0] is net.a


def test_misuse():
    net, one, evaluating = Tied(), F.ones(()), Tied()
    evaluating.eval()
    for misuse, error, words in [
        (lambda: func.functional_call(net, {"b": one}, one), ArgumentError, r"no tensors \['b'\]"),
        (lambda: func.functional_call(net, {"a": 1.0}, one), DTypeError, "must be a Tensor"),
        (lambda: func.functional_call(net, [one], one), DTypeError, "dict"),
        (lambda: func.functional_call(net, [{"a": one}] * 2, one), ArgumentError, "more than one"),
        (lambda: func.functional_call(net, {"a": one}, one, strict=True), ArgumentError, "more.pair.1"),
        (lambda: func.functional_call(net, {"a": one, "more.pair.0": -one}, one), ArgumentError, "tied"),
        (lambda: func.functional_call(F.sin, {}, one), DTypeError, "Module"),
        (lambda: func.stack_module_state([]), ArgumentError, "at least one"),
        (lambda: func.stack_module_state([net, M.Linear(1, 1)]), ArgumentError, "one class"),
        (lambda: func.stack_module_state([net, evaluating]), ArgumentError, "eval"),
        (lambda: func.stack_module_state([M.Linear(1, 1), M.Linear(2, 1)]), ShapeError, "weight"),
    ]:
        with pytest.raises(error, match=words):
            misuse()
