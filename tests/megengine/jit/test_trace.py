"""Traced functions give what the same code gives eagerly, in both kinds of replay."""

import collections
import dataclasses
import inspect
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import megengine as mge
import megengine.functional as F
import megengine.module as M
from megengine import optimizer
from megengine.autodiff import Function, GradManager
from megengine.core._imperative_rt.errors import AsyncError
from megengine.functional.utils import _assert_equal
from megengine.jit import TraceError, exclude_from_trace, trace
from megengine.jit.tracing import is_tracing
from tensorkiln.backends.reference import ReferenceBackend
from tensorkiln.core import dtypes, plans
from tensorkiln.core.values import Spec
from tensorkiln.formats.model import load_model
from tensorkiln.prims.effects import host_call
from tensorkiln.runtime.compile import CompiledFunction

both = pytest.mark.parametrize("pure", [False, True], ids=["checked", "without_host"])


@pytest.fixture
def on_numpy():
    """For tests of what is replayed, to which the kernels make no difference."""
    with plans.use_backend(ReferenceBackend()):
        yield


quick = pytest.mark.usefixtures("on_numpy")


def randn(*shape, seed=0):
    return mge.Tensor(np.random.default_rng(seed).standard_normal(shape))


def compilations(traced):
    return traced._replay.budget.compilations


def check(program, pure, **options):
    """Run `program(wrap)` eagerly and traced, and compare the tensors that it yields."""
    runs = []
    for wrap in (lambda function: function), trace(without_host=pure, **options):
        mge.random.seed(3)
        runs.append([tensor.numpy() for tensor in program(wrap)])
    for number, (expected, actual) in enumerate(zip(*runs, strict=True)):
        # Fusion and folding reorder float32 sums.
        assert_allclose(actual, expected, rtol=2e-4, atol=2e-5, err_msg=f"item {number}", strict=True)


def convnet():
    layers = (
        M.Conv2d(3, 8, 3, bias=False),
        M.BatchNorm2d(8),
        M.ReLU(),
        M.Dropout(0.25),
        M.AdaptiveAvgPool2d(1),
    )
    return M.Sequential(*layers, M.Conv2d(8, 4, 1))


def mlp():
    return M.Sequential(M.Linear(5, 8), M.ReLU(), M.Linear(8, 4))


def training_step(net, opt, calls=None):
    gm = GradManager().attach(net.parameters())

    def step(x, y):
        if calls is not None:
            calls.append(x.shape)
        with gm:
            loss = F.loss.cross_entropy(net(x).reshape(x.shape[0], -1), y)
            gm.backward(loss)
        opt.step().clear_grad()
        return loss

    return step


LABELS = np.int32([0, 3, 1, 2])


@both
def test_training_follows_rates_modes_and_random_numbers(pure):
    def program(wrap):
        net = convnet()
        opt = optimizer.SGD(net.parameters(), lr=0.1, momentum=0.9, weight_decay=1e-3)
        step, predict = wrap(training_step(net, opt)), wrap(lambda x: net(x))
        for turn in range(6):
            opt.param_groups[0]["lr"] = 0.1 / (1 + turn)
            net.train(turn != 3)
            yield step(randn(4, 3, 6, 6, seed=turn), mge.Tensor(LABELS))
            net.eval()
            yield predict(randn(4, 3, 6, 6))
        yield from net.tensors()

    check(program, pure)


def test_changes_to_built_in_layers_take_effect(monkeypatch):
    def program(wrap):
        shared, norm, last = M.Linear(4, 4), M.BatchNorm1d(4), M.LeakyReLU(0.1)
        net = M.Sequential(M.Linear(5, 4), shared, norm, shared, M.Linear(4, 4), last)
        net.eval()
        predict = wrap(lambda x: net(x * 2) + net[4].bias)
        changes = [
            lambda: setattr(norm, "eps", 0.5),
            lambda: setattr(last, "negative_slope", 0.7),
            lambda: setattr(net[0], "bias", None),
            lambda: net[4].bias.set_value(np.arange(4)),
            lambda: net[4].bias.set_value([3]),
            lambda: norm.train(),
            lambda: norm.eval(),
            lambda: norm.register_forward_hook(lambda module, inputs, out: out + 1),
            lambda: patches.setattr(M.LeakyReLU, "forward", lambda self, x: x * x.shape[0] * next(counts)),
        ]
        counts = iter(range(99))
        with monkeypatch.context() as patches:
            for change in [lambda: None, *changes]:
                change()
                yield from (predict(randn(3, 5, seed=turn)) for turn in range(3))
        yield norm.running_mean

    with plans.use_backend(ReferenceBackend()):
        check(program, False)


class HomeMade(optimizer.Optimizer):
    def __init__(self, params, lr, weight_decay):
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay})

    def _create_state(self, group):
        for param in group["params"]:
            self._add_state(param, "mean")

    def _updates(self, group):
        for param in group["params"]:
            mean = self._state[param]["mean"]
            mean[...] = 0.5 * mean + param.grad + group["weight_decay"] * param
            param -= group["lr"] * mean


@quick
@both
@pytest.mark.parametrize(
    "kind", [optimizer.SGD, optimizer.AdamW, optimizer.Adagrad, optimizer.LAMB, HomeMade]
)
def test_optimizers_follow_their_settings_and_loaded_state(kind, pure):
    def program(wrap):
        net = mlp()
        opt = kind(net.parameters(), lr=0.05, weight_decay=0.0)
        step = wrap(training_step(net, opt))
        for turn in range(8):
            opt.param_groups[0].update(lr=0.05 / (1 + turn // 2), weight_decay=0.1 * (turn > 4))
            yield step(randn(4, 5, seed=turn), mge.Tensor(LABELS))
            if turn == 1:
                saved = net.state_dict(), opt.state_dict()
            if turn == 5:
                net.load_state_dict(saved[0])
                opt.load_state_dict(saved[1])
        yield from net.parameters()

    check(program, pure)


@quick
@both
@pytest.mark.parametrize("way", ["number", "tensor", "scheduler", "twice", "seed", "mode"])
def test_settings_that_the_function_itself_changes(way, pure):
    def program(wrap):
        net = M.Sequential(mlp(), M.Dropout(0.5))
        opt = optimizer.SGD(net.parameters(), lr=0.1)
        plain, group = training_step(net, opt), opt.param_groups[0]
        scheduler = optimizer.MultiStepLR(opt, [2, 4])

        @wrap
        def step(x, rate):
            if way == "scheduler":
                scheduler.step()
            elif way == "seed":
                mge.random.seed(5)
            elif way == "mode":
                net.eval()
            elif way == "twice":
                group["lr"] = 0.3
                plain(x, mge.Tensor(LABELS))
                group["lr"] = 0.01
            else:
                group["lr"] = rate
            return plain(x, mge.Tensor(LABELS))

        for rate in 0.1, 0.1, 0.5, 0.1, 0.5, 0.5:
            net.train()
            yield step(randn(4, 5), rate if way == "number" else mge.Tensor(rate))
        yield from net.parameters()

    check(program, pure)


@both
def test_a_step_compiles_once_and_updates_in_place(pure):
    net, calls, places = mlp(), [], []
    opt = optimizer.SGD(net.parameters(), lr=0.1, momentum=0.9)
    step = trace(training_step(net, opt, calls), symbolic=True, without_host=pure)
    for turn in range(5):
        opt.param_groups[0]["lr"] *= 0.5
        step(randn(4, 5, seed=turn), mge.Tensor(LABELS))
        places.append([param.value.ctypes.data for param in net.parameters()])
    assert (compilations(step), len(calls)) == (1, 1 if pure else 5)
    assert places[1] == places[2] == places[3] == places[4]


@both
def test_an_update_leaves_copies_of_a_parameter_alone(pure):
    net = mlp()
    step = trace(training_step(net, optimizer.SGD(net.parameters(), lr=0.1, momentum=0.9)), without_host=pure)
    for _ in range(3):
        copy, before = mge.Tensor(net[0].weight), net[0].weight.numpy()
        step(randn(4, 5), mge.Tensor(LABELS))
        assert_array_equal(copy.numpy(), before)
        assert not np.array_equal(net[0].weight.numpy(), before)


@both
def test_a_bad_label_raises_and_leaves_the_model_as_it_was(pure):
    net = mlp()
    step = trace(training_step(net, optimizer.SGD(net.parameters(), lr=0.1, momentum=0.9)), without_host=pure)
    for _ in range(2):
        before = net.state_dict()
        with pytest.raises(IndexError, match="7"):
            step(randn(4, 5), mge.Tensor([0, 7, 1, 1]))
        for name, array in net.state_dict().items():
            assert_array_equal(array, before[name])
        assert np.isfinite(step(randn(4, 5), mge.Tensor(LABELS)).item())


@quick
@both
@pytest.mark.parametrize("traced", ["forward", "backward", "update", "accumulate"])
def test_part_of_a_step(traced, pure):
    def program(wrap):
        net = mlp()
        gm, opt = GradManager().attach(net.parameters()), optimizer.SGD(net.parameters(), 0.1, 0.5)

        def part(name):
            return wrap if name == traced else lambda function: function

        forward = part("forward")(lambda x: (net(x) ** 2).mean())

        def differentiate(x):
            with gm:
                gm.backward(forward(x))

        backward = part("accumulate")(part("backward")(differentiate))
        update = part("update")(lambda: opt.step().clear_grad())
        for turn in range(8):
            backward(randn(4, 5, seed=turn))
            yield net[0].weight.grad
            if traced != "accumulate" or turn % 3 == 2:
                update()
        yield from net.parameters()

    check(program, pure)


@quick
@both
def test_gradients_of_arguments_second_order_and_custom(pure):
    class Damped(Function):
        def forward(self, x):
            self.y = F.tanh(x)
            return self.y

        def backward(self, dy):
            return 0.5 * dy * self.y

    def program(wrap):
        @wrap
        def slopes(x):
            outer, inner = GradManager().attach(x), GradManager().attach(x)
            with outer:
                with inner:
                    inner.backward((x**3).sum())
                first, x.grad = x.grad, None
                outer.backward((first * Damped()(x)).sum())
            return first

        for turn in range(4):
            x = randn(3, seed=turn)
            yield slopes(x)
            yield x.grad

    check(program, pure)


@quick
@both
def test_shapes_dtypes_and_plain_arguments(pure):
    def program(wrap):
        @wrap
        def function(x, scale=1, *, flip=False):
            y = F.relu(x).reshape(x.shape[0], -1) * scale / x.shape[0]
            return -y if flip else y

        for shape in (2, 3), (2, 3), (4, 5, 2), (1, 0), (2, 3):
            yield function(randn(*shape))
        for scale in 2, 2.5, 0.0, True, np.float32(3), 2:
            yield function(randn(2, 3), scale, flip=scale == 2)
        yield function((randn(2, 3) * 9).astype("int32"))

    check(program, pure)


Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass
class Box:
    item: object


@quick
@both
def test_nested_arguments_and_results(pure):
    weight = randn(3)

    @trace(without_host=pure)
    def function(batch, box):
        total = batch["a"][0] + batch["a"][1] * box.item
        return {
            "pair": Pair(total, [batch["a"][0], weight]),
            "box": Box(mge.Tensor([1, 2], name="n")),
            "note": "text",
        }

    for turn in range(3):
        a, b, c = (randn(3, seed=3 * turn + i) for i in range(3))
        result = function({"a": [a, b]}, box=Box(c))
        assert_allclose(result["pair"].left.numpy(), a.numpy() + b.numpy() * c.numpy(), rtol=1e-6)
        assert [item.tolist() for item in result["pair"].right] == [a.tolist(), weight.tolist()]
        assert (result["box"].item.tolist(), result["note"]) == ([1, 2], "text")
        assert result["box"].item.name == "n"
        result["box"].item += 1


@both
def test_aliases_writes_and_captured_tensors(pure):
    def program(wrap):
        base, twin, total = randn(3), randn(3), F.zeros(3)
        twin[...] = base

        @wrap
        def function(x, y):
            total[...] = total + x - base + 2 * twin
            y[1] = 5
            return x * y

        yield function(base, randn(3))
        for turn in range(4):
            x, y = randn(3, seed=turn + 1), randn(3, seed=turn + 9)
            yield from (function(x, y), y, total)
            if turn == 1:
                twin[0] = 7
        yield from (base, twin)

    check(program, pure, capture_as_const=True)


@quick
@both
def test_state_kept_in_attributes(pure):
    def program(wrap):
        state = Box(F.zeros(3))

        @wrap
        def function(x):
            state.item = F.tanh(state.item + x)
            return state.item

        for turn in range(5):
            yield function(randn(3, seed=turn))

    check(program, pure)


@quick
@both
def test_data_dependent_shapes_and_host_randomness(pure):
    def program(wrap):
        positives = wrap(lambda x: (x[x > 0] * 2, F.cond_take(x < 0, x)[1]))
        draw = wrap(lambda x: x + mge.random.uniform(size=(9,)) * mge.random.normal(size=(9,)))
        shuffled = wrap(lambda x: x[mge.random.permutation(9)] * mge.random.gamma(2.0, size=(9,)))
        for turn in range(4):
            x = randn(9, seed=turn)
            yield from (*positives(x), draw(x), shuffled(x))

    check(program, pure)


@quick
def test_control_flow_follows_values():
    def program(wrap):
        @wrap
        def function(x):
            while F.abs(x).sum() < 20:
                x = x * 2 if x.sum() > 0 else x * -3
            return x + float(x.numpy()[0])

        for turn in range(6):
            yield function(randn(3, seed=turn))

    check(program, False)


@quick
@pytest.mark.parametrize("read", [bool, float, np.asarray, lambda x: x.numpy(), lambda x: x.item()])
def test_reading_values_without_host_names_the_line(read):
    weight, line = mge.Tensor(2.0), inspect.currentframe().f_lineno + 5

    @trace(without_host=True)
    def function(x):
        weight[...] = weight * 1
        return x if read(x.sum() * weight) else -x

    place = read.__code__.co_firstlineno if inspect.isfunction(read) else line
    with pytest.raises(TraceError, match=rf"test_trace.py, line {place}, reads the numbers"):
        function(randn(3))
    assert weight.item() == 2


@quick
@both
def test_excluded_and_nested_code(pure):
    seen, inner = [], trace(lambda x: x + 1, without_host=pure)

    @trace(without_host=pure)
    def function(x):
        y = inner(x * 2)
        seen.append(is_tracing())
        with exclude_from_trace():
            seen.append(is_tracing())
            if y.item() > 4:
                y = inner(y)
        return y * 10

    assert [function(mge.Tensor(n)).item() for n in (1.0, 2.0, 0.0, 3.0)] == [30, 60, 10, 80]
    assert seen == [True, False] * 4
    assert not is_tracing()


@both
def test_assert_equal_runs_on_every_call(pure):
    count = mge.Tensor(0.0)

    @trace(without_host=pure)
    def function(x, y):
        _assert_equal(x * 2, y + 1)
        count[...] = count + 1

    function(mge.Tensor([1.0]), mge.Tensor([1.0]))
    with pytest.raises(AsyncError, match="largest error is 1"):
        function(mge.Tensor([2.0]), mge.Tensor([1.0]))
    function(mge.Tensor([2.0]), mge.Tensor([3.0]))
    assert count.item() == 2


@both
def test_host_calls_run_once_and_in_order(pure):
    log, total, runs = [], mge.Tensor([0.0]), []

    def noting(label, x):
        def note(array):
            log.append((label, array.item()))
            return [array + 1]

        return mge.Tensor.wrap(host_call(label, note, [x.value], [Spec((1,), dtypes.float32)])[0])

    @trace(without_host=pure)
    def function(x):
        runs.append(None)
        doubled = x * 2
        noting("unused", doubled)
        late, constant = noting("a", doubled), noting("b", mge.Tensor([7.0]))
        total[...] = total + constant * doubled
        return noting("c", late * 3) + doubled

    assert [function(mge.Tensor([n])).item() for n in (1.0, 2.0)] == [12, 20]
    assert log == [("unused", 2), ("a", 2), ("b", 7), ("c", 9), ("unused", 4), ("a", 4), ("b", 7), ("c", 15)]
    assert (total.item(), len(runs)) == (48, 1 if pure else 2)


@quick
@both
def test_an_exception_keeps_the_work_before_it(pure):
    count = mge.Tensor(0)

    @trace(without_host=pure)
    def function(x):
        count[...] = count + 1
        return x @ randn(3, 2)

    with pytest.raises(ValueError, match="matmul"):
        function(randn(2, 4))
    assert count.item() == 1
    assert function(randn(2, 3)).shape == (2, 2)


@quick
@both
def test_ever_changing_shapes_and_numbers_stop_compiling(pure):
    function = trace(lambda x, scale: x.sum() * scale, without_host=pure)
    for length in range(1, 150):
        assert function(F.ones(length), 2).item() == 2 * length
    assert compilations(function) <= 8
    for scale in range(150):
        assert function(F.ones(3), scale).item() == 3 * scale
    assert compilations(function) <= 10


@quick
def test_more_shapes_than_the_cache_holds_do_not_keep_compiling():
    function = trace(lambda x: ((x + 1) * 2 - x).sum())

    def cycle(lengths):
        before = compilations(function)
        for length in [*lengths] * 8:
            assert function(F.ones(length)).item() == 3 * length
        return compilations(function) - before

    assert [cycle(range(1, 50)), cycle(range(1, 50)), cycle([77]), cycle([77])] == [32, 0, 1, 0]


@both
def test_threads_share_a_traced_function(pure):
    weight, results = randn(3), {}
    function = trace(lambda x: F.exp(x) * weight, without_host=pure)

    def work(number):
        results[number] = [function(F.full((3,), number / 4)).numpy() for _ in range(50)]

    threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for number in range(4):
        assert_allclose(results[number], [np.exp(number / 4) * weight.numpy()] * 50, rtol=1e-6)


@quick
def test_a_long_chain_needs_no_recursion():
    @trace
    def function(x):
        for _ in range(3000):
            x = x + 1
        return x

    assert [function(mge.Tensor(n)).item() for n in (0, 5)] == [3000, 3005]


@quick
@both
def test_as_function_is_pure_and_takes_other_shapes(pure):
    net = M.Sequential(M.Linear(5, 3), M.BatchNorm1d(3))
    traced = trace(lambda x, scale: {"b": net(x) * scale, "a": x}, capture_as_const=True, without_host=pure)
    with pytest.raises(ValueError, match="call the traced function first"):
        traced.as_function()
    traced(randn(2, 5), scale=2)
    before, x = net.state_dict(), randn(6, 5, seed=1)
    first, second = CompiledFunction(traced.as_function())(x.value)
    for name, array in net.state_dict().items():
        assert_array_equal(array, before[name])
    assert_array_equal(first, x.numpy())
    assert_allclose(second, net(x).numpy() * 2, rtol=1e-5)
    assert [value.shape for value in traced.example_inputs()] == [(2, 5)]


def test_options_are_checked():
    with pytest.raises(TypeError, match="expected a function"):
        trace(3)
    with pytest.raises(ValueError, match="capture_as_const=True"):
        trace(F.relu).dump("unused.mge")
    with pytest.raises(ValueError, match="profiling=True"):
        trace(F.relu).get_profile()


@both
def test_get_profile_describes_the_last_call(pure):
    function = trace(lambda a, b: a @ b, profiling=True, without_host=pure)
    for _ in range(3):
        function(randn(4, 6), randn(6, 16))
    profile = function.get_profile()
    (key,) = profile["graph_exec"]["comp_seq"]
    assert profile["profiler"]["opr_footprint"][key]["computation"] == 2 * 4 * 6 * 16
    (times,) = profile["profiler"]["device"][key].values()
    assert 0 <= times["start"] < times["end"]


@quick
@both
def test_a_dump_has_the_trained_weights_the_names_and_the_check(pure, tmp_path):
    net = mlp()

    @trace(capture_as_const=True, without_host=pure)
    def predict(x, *, expected):
        return {"scores": _assert_equal(net(x), expected), "doubled": x * 2}

    x = randn(4, 5)
    predict(x, expected=net(x))
    trace(training_step(net, optimizer.SGD(net.parameters(), lr=0.5)))(x, mge.Tensor(LABELS))
    predict.dump(tmp_path / "net.mge", arg_names=["data"], optimize_for_inference=False)
    model = load_model(tmp_path / "net.mge")
    assert (sorted(model.input_names), model.outputs) == (["data", "expected"], ("doubled", "scores"))

    def run(expected):
        given = {"data": x.numpy(), "expected": expected.numpy()}
        return CompiledFunction(model.function)(*map(given.get, model.input_names))

    assert_allclose(run(net(x))[1], net(x).numpy(), rtol=1e-5)
    with pytest.raises(RuntimeError, match="largest error"):
        run(net(x) + 1)
