"""`trace.dump`: its options, the sizes that its files take, and what it refuses."""

import collections
import io
import json

import numpy as np
import pytest
from dumped.cases import layer, numbers

import megengine as mge
import megengine.functional as F
import megengine.module as M
from megengine.module.external import ExternOprSubgraph, register_loader
from megengine.utils.comp_graph_tools import GraphInference
from tensorkiln.core.errors import ArgumentError, ShapeError
from tensorkiln.formats.errors import UnsupportedModelError
from tensorkiln.formats.mge import load_model, read_program
from tensorkiln.formats.mge.save import save_model
from tensorkiln.prims.effects import CheckError
from tensorkiln.transforms.tracing import trace

pytestmark = pytest.mark.usefixtures("numpy_backend")


def traced(function, *shapes):
    made = mge.jit.trace(lambda *xs: function(*xs), capture_as_const=True)
    made(*[mge.Tensor(numbers(shape)) for shape in shapes])
    return made


def dumped(function, *shapes, **options):
    file = io.BytesIO()
    traced(function, *shapes).dump(file, **options)
    return file.getvalue()


def run(content, *arrays):
    return list(GraphInference(io.BytesIO(content)).run(*arrays).values())


def kinds(content):
    return collections.Counter(op.kind for op in read_program(content).operators())


def check(function, content, *shapes):
    arrays = [numbers(shape, seed) for seed, shape in enumerate(shapes)]
    expected = np.atleast_1d(function(*map(mge.Tensor, arrays)).numpy())
    np.testing.assert_allclose(run(content, *arrays)[0], expected, rtol=1e-4, atol=1e-5, strict=True)


BLOCK = layer(M.Sequential(M.Conv2d(3, 8, 3), M.BatchNorm2d(8), M.ReLU()))


@pytest.mark.parametrize(
    ("options", "computing"),
    [
        ({"optimize_for_inference": False}, {"ConvBiasForward", "BatchNorm", "Elemwise"}),
        ({}, {"ConvBiasForward", "Elemwise"}),
        ({"enable_fuse_conv_bias_nonlinearity": True, "dump_format": "FBS"}, {"ConvBiasForward"}),
    ],
)
def test_optimizing_folds_layers_and_keeps_results(options, computing):
    content = dumped(BLOCK, (1, 3, 5, 5), **options)
    assert set(kinds(content)) - {"Host2DeviceCopy", "ImmutableTensor"} == computing
    check(BLOCK, content, (2, 3, 4, 7))


def test_half_precision_weights_take_half_the_room():
    net, x = layer(M.Linear(64, 64)), numbers((2, 64))
    half = dumped(net, x.shape, enable_io16xc32=True)
    assert len(half) < 0.6 * len(dumped(net, x.shape))
    np.testing.assert_allclose(run(half, x)[0], net(mge.Tensor(x)).numpy(), atol=1e-2)


def test_coarse_primitives_come_back_and_heads_are_not_merged():
    norm = layer(M.LayerNorm(4))

    def attend(x):
        heads = norm(x).reshape(x.shape[0], x.shape[1], 2, 2).transpose(0, 2, 1, 3)
        return F.gelu(F.matmul(F.softmax(F.matmul(heads, heads, transpose_b=True), 3), heads))

    model = load_model(dumped(attend, (1, 3, 4)))
    nodes = trace(model.function, model.specs({"arg_0": (5, 7, 4)})).nodes()
    assert {"normalize", "softmax", "gelu"} <= {getattr(node.op, "name", "") for node in nodes}
    assert [node.spec.ndim for node in nodes if getattr(node.op, "name", "") == "matmul"] == [4, 4]


@pytest.mark.parametrize(
    ("function", "example", "other"),
    [
        (lambda x, y: x + y.mean(1, keepdims=True), [(1, 3), (1, 2)], [(4, 3), (4, 5)]),
        (lambda x: F.broadcast_to(x[:, :1], (x.shape[0], 2, 3)).sum(0), [(1, 1, 3)], [(5, 2, 3)]),
        (
            lambda x: F.vision.interpolate(F.avg_pool2d(x, 4), scale_factor=4) + x,
            [(1, 2, 8, 8)],
            [(2, 2, 4, 20)],
        ),
        (lambda x: F.concat([x, F.zeros((x.shape[0], (x.shape[1] + 1) // 2))], 1), [(2, 6)], [(1, 9)]),
        (lambda x: x[:, :8], [(2, 5)], [(2, 11)]),
        (lambda x: x[:, : (x[0] > 0).sum()], [(2, 5)], [(3, 9)]),
        (lambda x: x + mge.Tensor(np.arange(x.shape[1])), [(2, 9)], [(2, 30)]),
        (lambda x: F.topk(x[x > -0.5], 6)[0], [(4,)], [(40,)]),
        (lambda x: x * min(x.shape[0], 64), [(8,)], [(130,)]),
        (lambda x: F.pad(x, [(0, 0), (0, -x.shape[1] % 4)], constant_value=2), [(2, 8)], [(3, 5)]),
        (lambda x: F.pad(x, [(0, -x.shape[0] % 32)]), [(8,)], [(33,)]),
        (lambda x: F.pad(x, [(1, 1), (0, -x.shape[1] % 4)], "reflect"), [(2, 8)], [(3, 5)]),
        (lambda x: F.pad(x, [(-x.size % 8 // 2, (-x.size % 8 + 1) // 2)], "replicate"), [(16,)], [(11,)]),
    ],
)
def test_files_take_other_sizes(function, example, other):
    content = dumped(function, *example)
    check(function, content, *example)
    check(function, content, *other)


def test_a_write_that_covers_the_example_stops_at_its_bound_in_a_longer_input():
    def cleared(x):
        x = x * 2
        x[:, :100] = 1
        return x

    check(cleared, dumped(cleared, (2, 8)), (3, 130))


def test_an_lstm_without_dropout_takes_other_lengths_in_training_mode_too():
    lstm = M.LSTM(2, 2)
    check(lambda x: lstm(x)[0], dumped(lambda x: lstm(x)[0], (3, 2, 2)), (5, 1, 2))


def test_padding_between_strides_follows_the_size():
    def same_padded(x):
        for _ in range(3):
            x = F.max_pool2d(F.pad(x, [(0, 0), (0, 0), (0, 3), (0, 0)]), (3, 1), (2, 1))
        return x

    content = dumped(same_padded, (1, 1, 40, 1))
    for height in 21, 99:
        check(same_padded, content, (1, 1, height, 1))


def test_a_length_without_a_formula_is_fixed_and_the_others_stay_free():
    def scaled(x):
        return x * float(np.sin(x.shape[1]))

    content = dumped(scaled, (2, 5))
    check(scaled, content, (7, 5))
    with pytest.raises(ShapeError, match=r"axes \[1\] of arg_0 have fixed lengths|Reshape"):
        run(content, numbers((2, 6)))


def test_a_branch_for_a_batch_of_one_is_kept():
    def branching(x):
        return x + 1 if x.shape[0] == 1 else F.exp(x)

    check(branching, dumped(branching, (1, 3)), (1, 3))


def test_a_branch_that_nearby_sizes_would_not_take_warns():
    with pytest.warns(UserWarning, match=r"\[\(5,\)\] the dumped function does other operations"):
        dumped(lambda x: F.concat([x, x[:1]]) if x.shape[0] % 2 else -x, (4,))


def test_reading_numbers_warns():
    with pytest.warns(UserWarning, match="keeps the example's"):
        content = dumped(lambda x: x * x.max().item(), (3,))
    np.testing.assert_allclose(run(content, np.ones(3, "float32"))[0], numbers((3,)).max())


@pytest.mark.parametrize("used", [True, False])
def test_assert_equal_raises_when_the_file_runs(used):
    def checked(x, y):
        same = F.utils._assert_equal(x, y)
        return same if used else x * 1

    content, x = dumped(checked, (3,), (3,)), numbers((3,))
    np.testing.assert_array_equal(run(content, x, x)[0], x)
    with pytest.raises(CheckError, match="largest error is 1"):
        run(content, x, x + 1)


def test_random_numbers_are_new_in_every_run():
    def draws(x):
        return [mge.random.normal(size=x.shape), F.dropout(x, 0.5), mge.random.gamma(2.0, size=x.shape)]

    model = GraphInference(io.BytesIO(dumped(draws, (4,))))
    first, second = (list(model.run(np.ones(4000, "float32")).values()) for _ in range(2))
    for one, other, mean in zip(first, second, (0, 1, 2), strict=True):
        assert not np.array_equal(one, other)
        assert abs(one.mean() - mean) < 0.15  # Over six standard errors.


def test_an_external_subgraph_calls_its_loader_in_eager_code_and_from_a_file():
    register_loader("scale", lambda data: lambda x: [x * len(data), x.argmax(keepdims=True)])
    net = ExternOprSubgraph([(3,), (1,)], "scale", b"12", ["float32", "int32"])
    x = numbers((3,), 5)
    for outputs in [y.numpy() for y in net(mge.Tensor(x))], run(dumped(net, (3,)), x):
        np.testing.assert_array_equal(outputs[0], 2 * x, strict=True)
        assert outputs[1].tolist() == [x.argmax()]
    with pytest.raises(ArgumentError, match="no loader named 'absent'"):
        ExternOprSubgraph([(3,)], "absent", b"")(mge.Tensor(x))


def test_outputs_may_repeat_or_be_inputs_or_constants():
    x = numbers((3,))
    outputs = run(dumped(lambda x: [x, (y := x + 1), y, F.ones(2)], (3,)), x)
    assert [y.tolist() for y in outputs] == [x.tolist(), (x + 1).tolist(), (x + 1).tolist(), [1, 1]]


def test_append_and_the_summary_and_strip_info(tmp_path):
    path, info = tmp_path / "two.mge", tmp_path / "info.json"
    first = traced(F.exp, (2,)).dump(path, arg_names=["x"], output_names="y", strip_info_file=info)
    assert (first.inputs, first.outputs, first.tot_bytes) == (["x"], ["y"], path.stat().st_size)
    traced(F.sin, (2,)).dump(path, append=True, strip_info_file=info, append_json=True)
    assert json.loads(info.read_text())["elemwise_modes"] == ["EXP", "SIN"]
    with path.open("rb") as file:
        assert [read_program(file).outputs[0].owner["mode"] for _ in range(2)] == ["EXP", "SIN"]


@pytest.mark.parametrize(
    "options",
    [
        {"fast": True},
        {"arg_names": ["a", "b"]},
        {"output_names": ["arg_0"]},
        {"dump_format": "x"},
        {"input_data": ["a"]},
    ],
)
def test_bad_options_leave_the_file_alone(options, tmp_path):
    with pytest.raises(ArgumentError):
        traced(F.exp, (2,)).dump(tmp_path / "model.mge", **options)
    assert not list(tmp_path.iterdir())


def test_what_a_file_cannot_hold_is_named():
    with pytest.raises(UnsupportedModelError, match="nms without max_output"):
        dumped(lambda x: F.vision.nms(x, x[:, 0], 0.5), (3, 4))


def test_a_loaded_model_can_be_saved_again():
    file = io.BytesIO()
    save_model(load_model(dumped(BLOCK, (1, 3, 5, 5))), file)
    check(BLOCK, file.getvalue(), (2, 3, 6, 4))


def test_what_comes_before_a_selection_is_one_graph():
    def chosen(x):
        y = F.exp(BLOCK(x))
        return y[y > 1.5] * 2

    model = load_model(dumped(chosen, (1, 3, 5, 5)))
    first, _ = model.split(model.specs())
    assert {"with_bias", "exp"} <= {
        getattr(node.op, "name", "") for node in trace(first, model.specs()).nodes()
    }
