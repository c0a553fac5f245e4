import os
import random

import numpy as np
import pytest

onnx = pytest.importorskip("onnx")

from onnx import TensorProto, helper, numpy_helper  # noqa: E402

import tensorkiln.onnx  # noqa: E402
from tensorkiln.core.errors import BoundsError, DTypeError, ShapeError, TensorkilnError  # noqa: E402
from tensorkiln.formats.errors import FileFormatError, UnsupportedModelError, UntrustedFileError  # noqa: E402
from tensorkiln.formats.model import load_model  # noqa: E402
from tensorkiln.formats.onnx import from_proto  # noqa: E402
from tensorkiln.graph.cost import varying_nodes  # noqa: E402
from tensorkiln.onnx import backend  # noqa: E402
from tensorkiln.runtime.session import Session  # noqa: E402
from tensorkiln.transforms.tracing import trace  # noqa: E402

pytestmark = pytest.mark.usefixtures("on_numpy")


def parsed(text, opset=13, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}, "mine": 1]>\n{text}')
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items()
    )
    return model


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def by_onnxruntime(proto, feed):
    return pytest.importorskip("onnxruntime").InferenceSession(proto.SerializeToString()).run(None, feed)


def operations(model, shapes):
    return [
        getattr(node.op, "name", "") for node in varying_nodes(trace(model.function, model.specs(shapes)))
    ]


def block():
    return parsed(
        """block (float[batch, tokens, 4] x) => (float[batch, ?] y) {
            mean = ReduceMean<axes=[-1]>(x)
            centred = Sub(x, mean)
            square = Pow(centred, two)
            variance = ReduceMean<axes=[-1]>(square)
            padded = Add(variance, eps)
            deviation = Sqrt(padded)
            plain = Div(centred, deviation)
            scaled = Mul(gain, plain)
            normed = Add(scaled, offset)
            inner = Div(normed, root)
            e = Erf(inner)
            gate = Add(e, one)
            gated = Mul(normed, gate)
            active = Mul(gated, half)
            shape = Shape(x)
            first = Gather(shape, zero)
            target = Concat<axis=0>(first, rest)
            y = Reshape(active, target)
        }""",
        **{
            k: np.float32(v)
            for k, v in {"two": 2, "eps": 1e-3, "root": 2**0.5, "one": 1, "half": 0.5}.items()
        },
        gain=normal(4),
        offset=normal(1, 4),
        zero=[0],
        rest=[-1],
    )


def test_spelled_out_layers_become_primitives_and_shapes_stay_on_the_host():
    model = from_proto(block())
    assert [name for name in operations(model, {"x": (2, 3, 4)}) if name] == ["normalize", "gelu", "reshape"]
    session = Session(model)
    for x in normal(2, 3, 4), normal(1, 7, 4):
        np.testing.assert_allclose(session.run([x])[0], by_onnxruntime(block(), {"x": x})[0], atol=1e-5)


def test_a_near_miss_is_not_taken_for_a_layer_norm():
    proto = block()
    proto.graph.node[3].attribute[0].ints[0] = 1
    x = normal(2, 3, 4)
    np.testing.assert_allclose(backend.run_model(proto, x).y, by_onnxruntime(proto, {"x": x})[0], atol=1e-5)


@pytest.mark.parametrize(
    ("node", "opset", "weights"),
    [
        ("Softmax<axis=1>(x)", 11, {}),
        ("Clip<min=-0.5>(x)", 9, {}),
        ("Pad<pads=[0,0,1,-1,0,0,2,3], value=2.0>(x)", 9, {}),
        ("Slice<starts=[1,-3], ends=[100,-1], axes=[1,3]>(x)", 9, {}),
        ('Upsample<mode="linear", scales=[1.0,1.0,2.0,1.5]>(x)', 8, {}),
        ('Resize<mode="nearest">(x, s)', 10, {"s": np.float32([1, 1, 2, 3])}),
        ('Resize<mode="linear">(x, , s)', 13, {"s": np.float32([1, 1, 0.7, 2])}),
        ('Resize<mode="cubic">(x, , , s)', 13, {"s": [2, 4, 9, 4]}),
        ("MaxPool<kernel_shape=[2,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(x)", 13, {}),
        (
            "AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], "
            "ceil_mode=1, count_include_pad=1>(x)",
            19,
            {},
        ),
        (
            "ConvTranspose<strides=[2,3], pads=[1,0,0,2], output_padding=[1,2], group=2>(x, w)",
            13,
            {"w": normal(4, 3, 3, 2)},
        ),
        ('Conv<auto_pad="SAME_LOWER", strides=[2,2]>(x, w)', 13, {"w": normal(3, 4, 2, 3)}),
        ('Einsum<equation="b...i,ij,j->...b">(x, w, v)', 13, {"w": normal(6, 3), "v": normal(3)}),
    ],
)
def test_older_opsets_and_corners(node, opset, weights):
    proto, x = parsed(f"g (float[2,4,5,6] x) => (y) {{ y = {node} }}", opset, **weights), normal(2, 4, 5, 6)
    np.testing.assert_allclose(
        backend.run_model(proto, x)[0], by_onnxruntime(proto, {"x": x})[0], atol=2e-5, strict=True
    )


@pytest.mark.parametrize(
    ("op", "gates", "more"),
    [("LSTM", 4, "clip=0.7"), ("GRU", 3, "linear_before_reset=1"), ("GRU", 3, "clip=2.0")],
)
def test_recurrent_layers_with_lengths(op, gates, more):
    node = f'y, h = {op}<hidden_size=2, direction="bidirectional", {more}>(x, w, r, b, lengths)'
    weights = {"w": normal(2, 2 * gates, 3), "r": normal(2, 2 * gates, 2), "b": normal(2, 4 * gates)}
    proto = parsed(f"g (float[4,2,3] x, int32[2] lengths) => (y, h) {{ {node} }}", **weights)
    feed = {"x": normal(4, 2, 3), "lengths": np.int32([2, 4])}
    for got, wanted in zip(backend.run_model(proto, feed), by_onnxruntime(proto, feed), strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-5)


def test_branches_follow_each_call():
    prepared = backend.prepare(
        parsed("""g (bool c, float[2] x) => (y) {
            y = If(c) <then_branch = a () => (p) { p = Neg(x) },
                else_branch = b () => (q) { q = mine.Twice<by=3.0>(x) }>
        }
        <domain: "mine", opset_import: ["": 13]>
        Twice <by> (v) => (w) { k = Constant<value_float: float = @by>() w = Mul(v, k) }""")
    )
    x = np.float32([1, 2])
    assert [prepared.run([np.array(c), x]).y.tolist() for c in (True, False)] == [[-1, -2], [3, 6]]


def test_random_numbers_differ_between_runs():
    prepared = backend.prepare(parsed("g (float[8] x) => (y) { y = RandomNormalLike(x) }"))
    assert not np.array_equal(prepared.run(normal(8)).y, prepared.run(normal(8)).y)


def test_run_node():
    (y,) = backend.run_node(helper.make_node("Div", ["a", "b"], ["y"]), [np.int32([7, -7]), np.int32([2, 2])])
    assert y.tolist() == [3, -3]


def test_everything_unsupported_is_named_at_once():
    proto = parsed("""g (float[2] x, bool c) => (y) {
        a = mine.Fancy(x)
        b = Cast<to=8>(a)
        y = If(c) <then_branch = t () => (p) { p = Nonsense(b)}, else_branch = e () => (q) { q = Neg(x) }>
    }""")
    with pytest.raises(UnsupportedModelError, match=r"Nonsense, mine\.Fancy, string tensors"):
        from_proto(proto)
    assert not backend.is_compatible(proto)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Neg(z)", "reads 'z'"),
        ("a = Neg(y) y = Neg(a)", "cycle"),
        ("y = Neg(x) y = Abs(x)", "twice"),
        ("y = Add(x)", "1 inputs"),
        ("y = Softmax<axis=1.5>(x)", "attribute 'axis'"),
        ("y = Cast(x)", "lacks to"),
    ],
)
def test_malformed_graphs(body, message):
    with pytest.raises(FileFormatError, match=message):
        from_proto(parsed(f"g (float[2] x) => (y) {{ {body} }}"))


def test_loading_computes_no_huge_constants():
    doubling = " ".join(f"c{i + 1} = Concat<axis=0>(c{i}, c{i})" for i in range(50))
    body = f"{doubling} z = ConstantOfShape(shape) y = ReduceSum(z)"
    proto = parsed(f"g () => (c50, y) {{ {body} }}", c0=np.int8([1]), shape=[1 << 25, 1 << 25])
    assert from_proto(proto).outputs == ("c50", "y")


def test_wrong_inputs():
    session = Session(from_proto(block()))
    with pytest.raises(ShapeError, match=r"float32\[batch, tokens, 4\]"):
        session.run([normal(2, 3, 5)])
    with pytest.raises(DTypeError, match="float32"):
        session.run([np.zeros((2, 3, 4))])
    lookup = parsed("g (int64[1] i) => (y) { y = Gather(table, i) }", table=normal(3, 2))
    with pytest.raises(BoundsError):
        backend.run_model(lookup, np.int64([3]))


@pytest.fixture
def with_external_data(tmp_path):
    folder = tmp_path / "model"
    (folder / "parts").mkdir(parents=True)
    for path in tmp_path / "secret", folder / "parts" / "w":
        path.write_bytes(np.float32([9, 1, 2]).tobytes())
    os.symlink(tmp_path / "secret", folder / "link")

    def write(**entries):
        proto = parsed("g (float[2] x) => (y) { y = Add(x, w) }")
        tensor = proto.graph.initializer.add(
            name="w", dims=[2], data_type=1, data_location=TensorProto.EXTERNAL
        )
        for key, value in entries.items():
            tensor.external_data.add(key=key, value=str(value))
        (folder / "m.onnx").write_bytes(proto.SerializeToString())
        return folder / "m.onnx"

    return write


def test_external_data(with_external_data):
    session = tensorkiln.onnx.load(with_external_data(location="parts/w", offset=4, length=8))
    assert session.run({"x": [10, 20]})[0].tolist() == [11, 22]


def test_a_model_and_its_data_may_both_be_links(with_external_data, tmp_path):
    stored = with_external_data(location="data", offset=4)
    (tmp_path / "snapshot").mkdir()
    os.symlink(stored, tmp_path / "snapshot" / "m.onnx")
    os.symlink(stored.parent / "parts" / "w", tmp_path / "snapshot" / "data")
    assert tensorkiln.onnx.load(tmp_path / "snapshot" / "m.onnx").run([[0, 0]])[0].tolist() == [1, 2]


def test_external_data_stays_in_the_folder(with_external_data, tmp_path):
    for location in "../secret", "parts/../../secret", tmp_path / "secret", "link":
        with pytest.raises(UntrustedFileError, match="outside the model's folder"):
            load_model(with_external_data(location=location))
    for entries in {"offset": 8}, {"offset": -4}, {"length": 1 << 60}, {"offset": "x"}, {"location": "parts"}:
        with pytest.raises(FileFormatError, match="tensor 'w'"):
            load_model(with_external_data(**{"location": "parts/w", **entries}))


def test_damaged_files_raise_our_errors(tmp_path):
    data, path, generator = block().SerializeToString(), tmp_path / "m.onnx", random.Random(0)
    for cut in range(0, len(data) - 20, 37):
        path.write_bytes(data[:cut])
        with pytest.raises(FileFormatError):
            load_model(path)
    refused = 0
    for _ in range(int(os.environ.get("FUZZ_ROUNDS", 300))):
        damaged = bytearray(data)
        damaged[generator.randrange(len(data))] = generator.randrange(256)
        path.write_bytes(damaged)
        try:
            Session(load_model(path)).run([normal(2, 3, 4)])
        except TensorkilnError:
            refused += 1
    assert refused > 100


def test_a_sentence_encoder_matches_onnxruntime():
    hub = pytest.importorskip("huggingface_hub")
    path = hub.try_to_load_from_cache("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    if not isinstance(path, str):
        pytest.skip("onnx/model.onnx of Xenova/all-MiniLM-L6-v2 has not been downloaded")
    ids = np.random.default_rng(0).integers(1000, 20000, (2, 9))
    feed = {
        "input_ids": ids,
        "attention_mask": (np.arange(9) < [[9], [5]]).astype(np.int64),
        "token_type_ids": ids * 0,
    }
    (wanted,) = pytest.importorskip("onnxruntime").InferenceSession(path).run(None, feed)
    np.testing.assert_allclose(tensorkiln.onnx.load(path).run(feed)[0], wanted, atol=1e-4 * abs(wanted).max())
