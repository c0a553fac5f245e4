import collections
import copy
import inspect
import io
import pickle
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import megengine as mge
import megengine.functional as F
import megengine.module as M
import megengine.quantization as Q
import megengine.traced_module as tm
from megengine import jit
from megengine.traced_module import interception, serialization, tm_config
from tensorkiln.backends.reference import ReferenceBackend
from tensorkiln.core import plans
from tensorkiln.formats.errors import FileFormatError, UntrustedFileError

FILES = Path(__file__).parents[3] / "shared" / "files" / "tm"


@pytest.fixture(autouse=True)
def _on_numpy(monkeypatch):
    monkeypatch.setattr(tm_config.checks, "exprs", False)
    with plans.use_backend(ReferenceBackend()):
        yield


def normal(*shape, seed=0):
    return mge.Tensor(np.random.default_rng(seed).standard_normal(shape))


def module_of(forward, **members):
    net = type("Net", (M.Module,), {"forward": forward})()
    for name, member in members.items():
        setattr(net, name, member)
    net.eval()
    return net


def reloaded(net):
    mge.save(net, file := io.BytesIO())
    return mge.load(io.BytesIO(file.getvalue()))


def assert_close(found, expected):
    np.testing.assert_allclose(found.numpy(), expected.numpy(), rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize("name", ["attention", "mobilenet_flat", "resnet", "resnet_qat", "segment"])
def test_files_of_the_original_print_and_run_as_they_did(name):
    if not FILES.is_dir():
        pytest.skip("../shared is absent")
    net, arrays = mge.load(FILES / f"{name}.tm"), np.load(FILES / f"{name}.npz")
    assert str(net.graph) == (FILES / f"{name}.graph.txt").read_text().strip()
    net.eval()
    for each in net, reloaded(net), tm.optimize(net, ["BackwardFoldScale", "FuseAddMul"]):
        found = each(mge.Tensor(arrays["x"]))
        for key, y in found.items() if isinstance(found, dict) else [("", found)]:
            # One step of fake quantization may round the other way.
            expected = arrays[f"y.{key}".strip(".")]
            np.testing.assert_allclose(y.numpy(), expected, atol=0.02 if "qat" in name else 1e-4)


def accumulate(self, x):
    total = mge.Tensor(0.0)
    for column in x.T:
        total += column.sum()
    return total


def with_a_skip(self, x):
    y = self.same(x) * 1
    y[:, 0] = 7
    return F.concat([mge.Tensor(x), y, x.to("cpu0")], 1)


class Subclass(M.Linear):
    def forward(self, x):
        return super().forward(x) + 1


class Pair(M.Module):
    def forward(self, a, b, *more, flip=False, layer=None):
        out = b - a if flip else a - b
        return layer(out) if layer else out + sum(more)


FORWARDS = {
    "function in an attribute": (lambda self, x: self.act(x), {"act": F.nn.softplus}),
    "constant written to": (accumulate, {}),
    "aliases": (with_a_skip, {"same": M.Identity()}),
    "shapes": (lambda self, x: x.reshape(x.shape[1], x.shape[0]) * x.shape[0] ** -0.5 + x.size, {}),
    "made from a shape": (lambda self, x: F.ones(x.shape) + F.arange(x.shape[0]).reshape(-1, 1), {}),
    "indices": (lambda self, x: x[..., None, ::2][x[:, 0] > -9].astype(np.float16).astype(x.dtype), {}),
    "subclass of a layer": (lambda self, x: self.layer(x), {"layer": Subclass(4, 2)}),
    "children": (lambda self, x: sum(c(x) for c in self.children()), {"a": M.Linear(4, 1), "b": [M.ReLU()]}),
    "several forms": (
        lambda self, x: (
            self.p(x, x) + self.p(x, x * 2) + self.p(x, -x, x, flip=True) + self.p(x, -x, layer=self.r)
        ),
        {"p": Pair(), "r": M.Linear(4, 4)},
    ),
    "recurrent": (lambda self, x: self.rnn(x[None])[1][0], {"rnn": M.LSTM(4, 3)}),
    "layer made on the spot": (lambda self, x: M.AvgPool2d(1)(x[None, None]) + F.split(x, 2, 1)[1].sum(), {}),
}


@pytest.mark.parametrize("name", FORWARDS)
def test_traced_modules_follow_their_source_on_other_inputs(name):
    tm.enable_expr_checker()
    net = module_of(FORWARDS[name][0], **FORWARDS[name][1])
    traced, x = tm.trace_module(net, normal(2, 4)), normal(3, 4, seed=1)
    for each in traced, traced, traced.flatten(), reloaded(traced), tm.trace_module(traced, normal(2, 4)):
        assert_close(each(x), net(x))


def test_state_changes_once_in_tracing_and_in_every_call():
    def forward(self, x):
        self.calls += 1
        return self.drop(self.norm(x))

    net = module_of(forward, calls=mge.Tensor(0), norm=M.BatchNorm1d(4), drop=M.Dropout(0.5))
    net.train()
    traced = tm.trace_module(net, x := normal(64, 4))
    np.testing.assert_allclose(net.norm.running_mean.numpy().ravel(), 0.1 * x.numpy().mean(0), rtol=1e-5)
    assert not np.array_equal(traced(x).numpy(), traced(x).numpy())
    assert traced.calls.item() == 3


@pytest.mark.parametrize("without_host", [False, True])
def test_compiling_and_dumping(without_host, tmp_path):
    import megenginelite as lite

    def forward(self, x):
        return self.layer(x.reshape(x.shape[0] * 2, -1)) / x.shape[1]

    net = module_of(forward, layer=M.Linear(2, 3))
    traced = tm.trace_module(net, normal(2, 4))
    compiled = jit.trace(traced, capture_as_const=True, without_host=without_host)
    for seed in range(3):
        assert_close(compiled(x := normal(3, 4, seed=seed)), net(x))
    compiled.dump(str(tmp_path / "net.mge"), arg_names=["x"], output_names=["y"])
    network = lite.LiteNetwork()
    network.load(str(tmp_path / "net.mge"))
    network.get_io_tensor("x").set_data_by_copy(x.numpy())
    network.forward()
    network.wait()
    assert_close(mge.Tensor(network.get_io_tensor("y").to_numpy()), net(x))


def test_a_traced_module_can_be_quantized():
    net = M.Sequential(M.QuantStub(), M.Sequential(M.ConvRelu2d(2, 2, 1)), M.DequantStub())
    x = normal(2, 2, 3, 3)
    results = []
    for each in copy.deepcopy(net), tm.trace_module(net, x):
        Q.quantize_qat(each)(x)
        each.eval()
        results.append(Q.quantize(each)(x))
    assert_close(*results)
    assert each.graph.get_module_by_type(M.quantized.ConvRelu2d).as_count() == 1
    assert_close(tm.trace_module(each, x)(x), results[0])


def test_a_long_graph_loads_without_its_source_and_without_recursion(tmp_path):
    def forward(self, x):
        for _ in range(600):
            x = x + 1
        return x

    mge.save(copy.deepcopy(tm.trace_module(module_of(forward), normal(1))), tmp_path / "net.tm")
    code = "import megengine as mge; print(mge.load('net.tm')(mge.Tensor([1.0])).item())"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).strip() == "601.0"


def test_every_recorded_function_can_be_found_again_and_is_restored():
    before = F.relu.__code__, dict(vars(mge.Tensor)), dict(vars(M.Module))
    with pytest.raises(ZeroDivisionError):
        tm.trace_module(module_of(lambda self, x: 1 / 0), normal(1))
    assert (F.relu.__code__, dict(vars(mge.Tensor)), dict(vars(M.Module))) == before
    for function, signature in interception.signatures.items():
        assert serialization.function_at((function.__module__, function.__qualname__)) is function
        assert inspect.signature(function) == signature
    public = {f for f in vars(F).values() if inspect.isfunction(f) and not f.__name__.startswith("_")}
    assert public <= interception.signatures.keys()


def test_other_threads_are_not_recorded():
    seen = []

    def forward(self, x):
        thread = threading.Thread(target=lambda: seen.append(F.relu(normal(2)).shape))
        thread.start()
        thread.join()
        return -x

    assert len(tm.trace_module(module_of(forward), normal(1)).graph._exprs) == 1
    assert seen == [(2,)]


class Leaky(M.Module):
    def forward(self, x):
        self.kept = x * 2
        return x


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda self, x: x + mge.random.normal(size=(1,)), "random numbers"),
        (lambda self, x: self.rnn.forward(x[None])[0], "cannot be recorded"),
        (lambda self, x: self.leaky(x) + self.leaky.kept, "another module's forward"),
        (lambda self, x: (x, object()), "register_supported_type"),
    ],
)
def test_what_would_be_silently_wrong_is_refused(forward, message):
    with pytest.raises((RuntimeError, TypeError), match=message):
        tm.trace_module(module_of(forward, rnn=M.RNN(4, 2), leaky=Leaky()), normal(2, 4))


def test_the_default_checker_finds_dependence_on_python_state():
    class Counting(M.Module):
        count = 0

        def forward(self, x):
            self.count += 1
            return x * self.count

    with pytest.raises(AssertionError, match="other results"):
        tm.trace_module(module_of(lambda self, x: self.c(self.c(x)), c=Counting()), normal(2))


@tm.register_as_builtin
class Whole(M.Module):
    def forward(self, x):
        return x * 2 if x.sum() > 0 else x


@tm.wrap
def positive_part(box):
    return Box(box.item[box.item > 0])


class Box:
    def __init__(self, item):
        self.item = item


tm.register_supported_type(Box, lambda box: ([box.item], None), lambda items, _: Box(*items))
Named = collections.namedtuple("Named", "value label")


def test_registered_modules_functions_and_containers():
    net = module_of(lambda self, box: self.whole(positive_part(box).item) - 1, whole=Whole())
    traced = reloaded(tm.trace_module(net, Box(mge.Tensor([-1.0, 0.0]))))
    assert traced(Box(mge.Tensor([-1.0, 3.0]))).tolist() == [5]
    named = tm.trace_module(module_of(lambda self, x: Named(-x, "minus")), normal(1))(mge.Tensor([2.0]))
    assert (named.value.item(), named.label) == (-2, "minus")


def test_files_name_only_allowed_callables():
    traced = tm.trace_module(module_of(lambda self, x: F.relu(x).sum() + self.w, w=normal(1)), normal(2))
    function, method, member = traced.graph._exprs[:3]
    function.func = pickle.dumps
    with pytest.raises(UntrustedFileError, match="dumps"):
        reloaded(traced)
    function.func = dict
    with pytest.raises(FileFormatError, match="not a function"):
        reloaded(traced)
    function.func, method.method = F.relu, "__reduce__"
    with pytest.raises(TypeError, match="cannot call '__reduce__'"):
        reloaded(traced)(normal(2))
    method.method, member.name = "sum", "__class__"
    with pytest.raises(TypeError, match="neither a module nor a tensor"):
        reloaded(traced)(normal(2))


def test_inserting_a_module_of_ones_own_and_shapes():
    net = module_of(lambda self, x: self.norm(x), norm=M.BatchNorm1d(4))
    traced, x = tm.trace_module(net, normal(2, 4)), normal(3, 4)
    traced.extra, graph, expected = Subclass(4, 4), traced.graph, net(x)
    expected = traced.extra(expected).reshape(4, 3)
    with graph.insert_exprs():
        y = graph.inputs[0].extra(graph.outputs[0])
        rows, columns = y.shape
        y = y.reshape(columns, rows)
    graph.reset_outputs(y)
    assert isinstance(traced.extra, tm.TracedModule)
    assert_close(reloaded(traced)(x), expected)
    ids = [node._id for node in graph.nodes()]
    assert len(set(ids)) == len(ids)


def test_new_inputs_must_be_connected():
    traced = tm.trace_module(module_of(lambda self, x: -x), normal(2))
    graph, old = traced.graph, traced.graph.inputs[1]
    first, second = graph.reset_inputs({"a": normal(2), "b": normal(2)})
    given = {"a": mge.Tensor([1.0]), "b": mge.Tensor([3.0])}
    with pytest.raises(ValueError, match="replace_node"):
        traced(given)
    with graph.insert_exprs():
        total = first + second
    graph.replace_node({old: total})
    assert traced(given).tolist() == [-4]


def test_bad_edits_leave_the_graph_whole():
    traced = tm.trace_module(module_of(lambda self, x: F.exp(F.relu(x))), normal(2))
    graph, text = traced.graph, str(traced.graph)
    first, second = graph._exprs
    with pytest.raises(ValueError, match="comes after"), graph.insert_exprs(first):
        F.neg(second.outputs[0])
    with pytest.raises(ValueError, match="reshape"), graph.insert_exprs():
        first.outputs[0].reshape(7)
    with pytest.raises(ValueError, match="not computed before"):
        first.replace_inputs({graph.inputs[1]: second.outputs[0]})
    with pytest.raises(RuntimeError, match="insert_exprs"):
        first.outputs[0] + 1
    assert (str(graph), first.outputs[0].users, second.outputs[0].users) == (text, [second], [])


def shared_layers(self, x):
    return self.norm(self.conv(x)) * 2 + self.conv(x) * self.conv.bias


def branches(self, x):
    y = F.relu(self.norm(self.conv(x)) - 1 + self.up(x) / 4) * self.gain
    return self.fc(y * 0.5).reshape(-1) * -3 * 2


@pytest.mark.parametrize(
    ("forward", "products"),
    [(shared_layers, 0), (branches, 0), (lambda self, x: F.relu(self.conv(x)) * -2, 1)],
)
def test_optimizing_keeps_the_results(forward, products):
    norm = M.BatchNorm2d(4)
    norm.running_mean[...], norm.weight[...] = normal(1, 4, 1, 1), normal(1, 4, 1, 1, seed=1)
    layers = {"conv": M.Conv2d(4, 4, 1, groups=2), "up": M.ConvTranspose2d(4, 4, 1), "fc": M.Linear(3, 2)}
    layers["conv"].bias[...] = normal(1, 4, 1, 1)
    net = module_of(forward, norm=norm, gain=abs(normal(4, 1, 1)), **layers)
    x = normal(3, 4, 3, 3)
    expected = net(x)
    lean = tm.optimize(tm.trace_module(net, normal(2, 4, 3, 3)), ["BackwardFoldScale", "FuseAddMul"])
    assert_close(lean(x), expected)
    assert_close(net(x), expected)
    assert not lean.graph.get_module_by_type(M.BatchNorm2d).as_list()
    assert lean.graph.get_method_by_type("__mul__").as_count() == products, lean.graph


def test_fixed_fake_quantization():
    simulator = tm.fake_quant.FakeQuantize("qint8")
    simulator.set_qparams(Q.create_qparams(Q.QuantMode.SYMMERTIC, "qint8", mge.Tensor(0.5)))
    assert simulator(mge.Tensor([0.3, -99.0])).tolist() == [0.5, -64]
