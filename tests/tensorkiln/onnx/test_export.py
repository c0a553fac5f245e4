import numpy as np
import pytest

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

from caffe_nets import LAYERS, RECORDED, SHAPE, numbers, write_net  # noqa: E402
from exported_networks import Classifier, Encoder, Segmenter, example, outputs_of, randomised  # noqa: E402

import megengine.functional as F  # noqa: E402
import megengine.module as M  # noqa: E402
from megengine import Tensor, jit  # noqa: E402
from megengine.tensor import wrap  # noqa: E402
from tensorkiln.formats import caffe  # noqa: E402
from tensorkiln.formats.errors import UnsupportedModelError  # noqa: E402
from tensorkiln.formats.model import with_dynamic_axes  # noqa: E402
from tensorkiln.formats.onnx import files, save_model  # noqa: E402
from tensorkiln.onnx import export, load  # noqa: E402
from tensorkiln.prims.boxes import Suppress  # noqa: E402

pytestmark = pytest.mark.usefixtures("on_numpy")


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "model.onnx")


def check(path, function, *arrays):
    """Both ONNX Runtime and our own reader agree with `function`, within float32 rounding."""
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    feed = {entry.name: array for entry, array in zip(session.get_inputs(), arrays, strict=True)}
    for results in session.run(None, feed), load(path).run(feed):
        for got, wanted in zip(results, outputs_of(function, *arrays), strict=True):
            np.testing.assert_allclose(got, wanted, 1e-4, 2e-5, strict=True)


@pytest.mark.parametrize("opset", [11, 17, 21])
@pytest.mark.parametrize(
    ("network", "axes", "shapes"),
    [
        (Classifier, [0, 2, 3], [(1, 3, 16, 16), (9, 3, 11, 40)]),
        (Segmenter, [0, 2, 3], [(1, 3, 8, 8), (2, 3, 5, 13)]),
        (Encoder, [0, 1], [(1, 5), (3, 1), (10, 64)]),
    ],
)
def test_networks_run_at_other_shapes(path, network, axes, shapes, opset):
    module = randomised(network())
    export(module, example(network, shapes[0]), path, dynamic_axes={"input": axes}, opset=opset)
    assert all(part.training for part in module.modules())
    module.eval()
    for shape in shapes:
        check(path, module, example(network, shape))


def test_layers_stay_whole_and_names_are_kept(path):
    x = example(Classifier, (2, 3, 16, 16))
    export(
        Classifier(),
        x,
        path,
        input_names=["image"],
        output_names=["chances"],
        dynamic_axes={"image": {0: "n"}},
    )
    graph = onnx.load(path).graph
    kinds = {node.op_type for node in graph.node}
    assert kinds >= {
        "Conv",
        "BatchNormalization",
        "MaxPool",
        "AveragePool",
        "GlobalAveragePool",
        "Gemm",
        "LRN",
    }
    assert "Shape" not in kinds
    assert [onnx.printer.to_text(graph).count(text) for text in ("[n,3,16,16] image", "[n,5] chances")] == [
        1,
        1,
    ]


def assigned(x):
    y = x * 1
    y[:, 1:3, ::2] = x[:, :2, 1::2] * 2
    y[Tensor([1, 0]), Tensor([2, 1])] = x[0, :2]
    return y


FUNCTIONS = {
    "rounding": lambda x: (F.round(x * 2), F.floor(x), x % 0.7, x // -0.3, F.sign(x), F.clip(x, -0.5, 0.2)),
    "near zero": lambda x: (
        F.expm1(x * 1e-5) * 1e5,
        F.log1p(abs(x) * 1e-5) * 1e5,
        F.expm1(x),
        F.atan2(x, x[::-1]),
    ),
    "activations": lambda x: (
        F.silu(x),
        F.softplus(x),
        F.logsigmoid(x),
        F.hsigmoid(x),
        F.tanh(x),
        abs(x) ** 1.5,
    ),
    "masks": lambda x: (F.where((x > 0) & ~(x >= 1), x, -x), (x != x[:1]) | (x <= -1), F.isnan(x)),
    "integers": lambda x: tuple(
        f((x * 9).astype("int32")) for f in (lambda i: i // 4, lambda i: i % -3, lambda i: i >> 1)
    ),
    "reductions": lambda x: (
        x.mean(),
        F.var(x, 1),
        F.prod(x, (0, 2)),
        F.cumsum(x, 2),
        F.logsumexp(x, 3),
        F.norm(x, 2, 1),
    ),
    "ranking": lambda x: (F.argmax(x, 1), *F.topk(F.round(x[0, 0]), 2, descending=True), *F.sort(x[0, 0])),
    "movement": lambda x: (
        F.roll(x, 1, 2),
        F.tile(x, (2, 1)),
        F.repeat(x, 2, 1),
        F.stack([x, x]),
        x,
        x,
        F.ones((2, 3)),
    ),
    "indexing": lambda x: (
        assigned(x),
        F.gather(x, 1, F.argmin(x, 1, keepdims=True)),
        F.one_hot(F.argmax(x, 3), 4),
    ),
    "windows": lambda x: (
        F.sliding_window(x, 2, 1),
        F.sliding_window_transpose(F.sliding_window(x, 2, 1), (4, 4), 2, 1),
    ),
    "sampling": lambda x: (
        F.vision.remap(x, x[:, :2].transpose(0, 2, 3, 1) * 3),
        F.vision.interpolate(x, (7, 3), mode="bicubic"),
    ),
    "recurrent": lambda x, lstm=M.LSTM(4, 3): lstm(x[0])[0],  # noqa: B008
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions(path, name):
    x = example(None, (2, 3, 4, 4))
    export(FUNCTIONS[name], x, path)
    check(path, FUNCTIONS[name], x)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[..., :100] + 1,
        lambda x: x[0, None, :, :, -8:] + 1,
        lambda x: x[..., : x.shape[3] // 4 * 4] * min(x.shape[3], 64),
        lambda x: F.cumsum(F.pad(x, [(0, 0)] * 3 + [(0, -x.shape[3] % 4)]), 3)[..., : x.shape[3]],
        lambda x: x + F.linspace(-1, 1, x.shape[3]),
        lambda x: F.pad(x, [(0, 0)] * 3 + [(x.shape[3] % 2, max(16 - x.shape[3], 0))], constant_value=3),
        lambda x: x[..., 5:4:-1].sum(3) + x[..., -3],
        lambda x: F.vision.interpolate(x, (2, 16), mode="nearest"),
    ],
)
def test_bounds_that_the_example_hides_hold_at_other_lengths(path, function):
    export(function, example(None, (1, 1, 2, 8)), path, dynamic_axes={"input": {3: "width"}})
    for width in 6, 14, 130:
        check(path, function, example(None, (1, 1, 2, width)))


def test_padding_by_parity_follows_the_length_at_each_level(path):
    def halved(x):
        for _ in range(4):
            x = F.pad(x, [(0, 0)] * 3 + [(x.shape[3] % 2, 1)])[..., 1::2]
        return x

    export(halved, example(None, (1, 1, 1, 224)), path, dynamic_axes={"input": {3: "width"}})
    for width in 68, 73, 90, 103, 124:
        check(path, halved, example(None, (1, 1, 1, width)))


def test_correlation(path):
    def costs(x):
        return F.vision.correlation(x, x * x, max_displacement=1, pad_size=1)

    x = example(None, (2, 3, 4, 5))
    export(costs, x, path)
    check(path, costs, x)


def test_a_traced_function_with_several_arguments(path):
    @jit.trace(capture_as_const=True)
    def function(pair, factor):
        return F.concat(pair) * factor + F.zeros((pair[0].shape[0] + pair[1].shape[0], 2))

    a, b = example(None, (3, 2)), example(None, (4, 2))
    export(function, ([a, b], 3), path, dynamic_axes={"input_0": {0: "a"}, "input_1": {0: "b"}})
    check(path, lambda a, b: F.concat([a, b]) * 3, example(None, (30, 2)), example(None, (1, 2)))


@pytest.mark.parametrize(
    ("function", "axes", "message"),
    [
        (lambda x: x[x > 0], [], "depend on its inputs' numbers"),
        (lambda x: F.dropout(F.matinv(x), 0.5), [], "inverse, random numbers"),
        (lambda x: x @ F.ones((3, 3)), [1], "'input_1' cannot be dynamic"),
        (lambda x: sum(x[i] for i in range(x.shape[0])), [0], "other operations"),
        (lambda x: x * 2 if x.shape[0] > 3 else x + 2, [0], "other operations"),
        (lambda x: x * float(np.log(x.shape[0])), [0], "operand of Mul"),
    ],
)
def test_what_cannot_be_exported_is_refused(tmp_path, path, function, axes, message):
    with pytest.raises(UnsupportedModelError, match=message):
        export(function, example(None, (3, 3)), path, dynamic_axes={"input": axes})
    assert not list(tmp_path.iterdir())


def test_large_weights_go_beside_the_model(tmp_path, path, monkeypatch):
    monkeypatch.setattr(files, "MAX_INLINE_BYTES", 1000)
    module, x = M.Linear(40, 30), example(None, (2, 40))
    export(module, x, path)
    assert (tmp_path / "model.onnx.data").stat().st_size == 40 * 30 * 4
    check(path, module, x)


def test_caffe_layers(tmp_path, path):
    names, recorded = [layer[0] for layer in LAYERS], np.load(RECORDED)
    save_model(caffe.load_model(write_net(tmp_path), outputs=names), path)
    onnx.checker.check_model(path, full_check=True)
    for name, got in zip(
        names, onnxruntime.InferenceSession(path).run(None, {"data": numbers(SHAPE)}), strict=True
    ):
        np.testing.assert_allclose(got, recorded[f"new.{name}"], 1e-4, 1e-5, err_msg=name)


def test_pooling_that_rounds_up_takes_any_size(tmp_path, path):
    model = caffe.load_model(write_net(tmp_path), outputs=["max3", "ave2"])
    save_model(with_dynamic_axes(model, {"data": [2, 3]}), path, {"data": SHAPE})
    for x in numbers((2, 4, 9, 4)), numbers((2, 4, 10, 5)):
        for got, wanted in zip(
            onnxruntime.InferenceSession(path).run(None, {"data": x}), model.function(x), strict=True
        ):
            np.testing.assert_allclose(got, wanted, atol=1e-6)


def test_suppression_of_boxes(path):
    def stays(boxes):
        return wrap(Suppress(0.3, 9)(boxes.value))

    corners = numbers((2, 30, 2), 0)
    boxes = np.concatenate([corners, corners + numbers((2, 30, 3), 0.1)[..., :2]], -1)
    export(stays, boxes, path)
    check(path, stays, boxes)
