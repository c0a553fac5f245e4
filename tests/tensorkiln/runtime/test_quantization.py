"""Post-training quantization, and the pass that runs its result on integers."""

import numpy as np
import pytest

from tensorkiln.backends.reference import ReferenceBackend
from tensorkiln.cli import main
from tensorkiln.core import dtypes, plans
from tensorkiln.core.encoding import Encoding
from tensorkiln.core.values import spec_of
from tensorkiln.formats.mge.save import save_model
from tensorkiln.formats.model import Model, ModelInput, load_model
from tensorkiln.graph.evaluate import evaluate
from tensorkiln.ops.convolution import convolve, convolve_transposed, symmetric_window
from tensorkiln.ops.histogram import Histogram, least_error_encoding
from tensorkiln.ops.norms import standardize
from tensorkiln.ops.pooling import average_pool, max_pool
from tensorkiln.prims.activations import relu, relu6
from tensorkiln.prims.conv import Conv, ConvTranspose
from tensorkiln.prims.elementwise import add, maximum, minimum
from tensorkiln.prims.matmul import MatMul
from tensorkiln.prims.quantized import Dequantize, IntegerConv, Quantize
from tensorkiln.prims.shape import reshape
from tensorkiln.prims.slicing import Slice
from tensorkiln.runtime.compile import Executable
from tensorkiln.runtime.quantization import Quantizer
from tensorkiln.runtime.session import Session
from tensorkiln.transforms.tracing import trace

SAME, HALF = symmetric_window((3, 3), (1, 1), (1, 1)), symmetric_window((2, 2), (2, 2), (0, 0))


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


# Filters of very different sizes, which one scale for all would round away.
FIRST = normal(16, 3, 3, 3) * np.geomspace(1e-3, 1, 16, dtype=np.float32)[:, None, None, None]
VARIANCE, MEAN = np.square(FIRST).sum((1, 2, 3)).reshape(1, 16, 1, 1), np.zeros((1, 16, 1, 1), np.float32)
DEPTHWISE, UP, LAST = normal(16, 1, 3, 3) / 3, normal(16, 8, 2, 2) / 3, normal(256, 200) / 16
SHIFT = normal(1, 16, 1, 1)


def network(x):
    x = max_pool(
        relu(standardize(convolve(x, FIRST, None, SAME, 1), MEAN, VARIANCE, None, SHIFT, 1e-9)), HALF
    )
    x = relu6(add(convolve(x, DEPTHWISE, SHIFT, SAME, 16), x))
    x = average_pool(convolve_transposed(x, UP, SHIFT, HALF, 2, (0, 0)), HALF, True)
    return [MatMul()(reshape(x, (x.shape[0], 256)), LAST)]


MODEL = Model((ModelInput("x", dtypes.float32, ("batch", 3, 8, 8)),), ("y",), network)
SAMPLES, UNSEEN = normal(12, 3, 8, 8), normal(3, 3, 8, 8, seed=1)


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def kinds_run(model, x):
    return [type(node.op) for node in Session(model).executable([spec_of(x)]).optimized().nodes()]


@pytest.mark.parametrize("suffix", [".mge", ".onnx"])
def test_the_command_writes_a_small_file_that_runs_on_integers(tmp_path, capsys, suffix):
    source, target = tmp_path / f"net{suffix}", tmp_path / f"net.int8{suffix}"
    if suffix == ".onnx":
        pytest.importorskip("tensorkiln.formats.onnx").save_model(MODEL, source)
    else:
        save_model(MODEL, source)
    np.save(tmp_path / "x.npy", SAMPLES)
    assert main(["--traceback", "quantize", str(source), "--calibrate", str(tmp_path / "x.npy")]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[0] for line in lines] == ["layer", *"0123", "output", "size", "time", "wrote"]
    assert target.stat().st_size < 0.35 * source.stat().st_size
    model = load_model(target)
    (y,) = Session(model).run([UNSEEN])
    assert 1e-4 < error(y, network(UNSEEN)[0]) < 0.03
    kinds = kinds_run(model, UNSEEN)
    assert kinds.count(IntegerConv) == 4
    assert not {Conv, ConvTranspose, MatMul} & set(kinds)
    if suffix == ".onnx":
        runtime = pytest.importorskip("onnxruntime")
        options = runtime.SessionOptions()
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        # A few values next to a tie go the other way.
        assert error(runtime.InferenceSession(target, options).run(None, {"x": UNSEEN})[0], y) < 2e-3


def test_what_depends_on_a_dynamic_length_is_not_folded():
    onnx = pytest.importorskip("tensorkiln.formats.onnx")
    table, weight = normal(64, 8), normal(8, 5)

    def function(x):
        return [MatMul()(add(x, Slice((range(x.shape[0]), range(8)))(table)), weight)]

    model = Model((ModelInput("x", dtypes.float32, ("length", 8)),), ("y",), function)
    exported = onnx.from_proto(onnx.to_proto(Quantizer(model, [[normal(50, 8)]]).quantized))
    assert error(Session(exported).run([normal(9, 8)])[0], function(normal(9, 8))[0]) < 0.05


def test_layers_can_stay_float_and_the_report_shows_it():
    quantizer = Quantizer(MODEL, [[SAMPLES]], keep_float=[0, 1])
    report = quantizer.report([[SAMPLES]])
    assert [layer.is_quantized for layer in report] == [False, False, True, True]
    assert report[1].total_error < 1e-6 < report[1].own_error < 0.02
    assert report[2].total_error == pytest.approx(report[2].own_error, rel=0.01)
    assert kinds_run(quantizer.quantized, SAMPLES).count(Conv) == 2


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (SAMPLES[:, 0, 0], [], "gives no batch"),
        (SAMPLES[:0], [], "gives no batch"),
        (SAMPLES.astype(np.uint8), [], "holds uint8"),
        (SAMPLES * np.nan, [], "not finite"),
        (b"1,2,3", [], "is not a .npy"),
        (SAMPLES, ["--keep-float", "4"], "no layer 4"),
        (SAMPLES, ["-o", "net.pkl"], "must end in"),
        (SAMPLES, ["-o", "net.mge"], "would replace"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(tmp_path, monkeypatch, capsys, data, options, message):
    monkeypatch.chdir(tmp_path)
    save_model(MODEL, "net.mge")
    (tmp_path / "x.npy").write_bytes(data) if isinstance(data, bytes) else np.save("x.npy", data)
    with plans.use_backend(ReferenceBackend()):
        assert main(["quantize", "net.mge", "--calibrate", "x.npy", *options]) == 1
    assert message in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["net.mge", "x.npy"]


def test_a_range_gives_up_a_rare_outlier_only_where_that_pays():
    bulk = np.random.default_rng(0).uniform(0, 1, 2_000_000)
    plain = least_error_encoding(Histogram.of(bulk, 2048))
    assert (plain.zero_point, 255 * plain.scale) == (0, pytest.approx(1, rel=0.01))
    # The error n s^2 / 12 + (4 - 255 s)^2 is least at 255 s = 1.12.
    trimmed = least_error_encoding(Histogram.of(np.append(bulk, 4), 2048))
    assert 255 * trimmed.scale == pytest.approx(1.12, rel=0.06)


@pytest.mark.parametrize("weight_dtype", [dtypes.int8, dtypes.uint8])
@pytest.mark.parametrize(
    "clamp", [lambda x: x, relu6, lambda x: minimum(maximum(x, -1), 2), lambda x: maximum(x, 1)]
)
def test_integers_give_what_the_float_graph_says(clamp, weight_dtype):
    image, result = Encoding.of(dtypes.int8, 0.03, -9), Encoding.of(dtypes.uint8, 0.05, 70)
    filters = Encoding.of(
        weight_dtype, np.linspace(0.001, 0.002, 5), 0 if weight_dtype == dtypes.int8 else 120
    )
    w = np.random.default_rng(0).integers(0, 256, (5, 5, 3, 3)).astype(weight_dtype)

    def function(x):
        x = Dequantize(image)(Quantize(image, "even")(x))
        return [
            Quantize(result, "even")(
                clamp(add(convolve(x, Dequantize(filters)(w), SHIFT[:, :5], SAME, 1), x))
            )
        ]

    x = normal(2, 5, 9, 9)
    executable = Executable(trace(function, [spec_of(x)]))
    with plans.use_backend(ReferenceBackend()):
        (expected,) = evaluate(executable.graph, [x])
    differences = np.abs(executable(x)[0].astype(int) - expected)
    # Only a value within float rounding of a tie may differ.
    assert differences.max() <= 1 >= differences.sum()
    assert Conv not in [type(node.op) for node in executable.optimized().nodes()]


@pytest.mark.parametrize(
    "body",
    [
        "q, s, z = DynamicQuantizeLinear(x)\n y = MatMulInteger(q, w, z, w_zero)",
        "q = QuantizeLinear(x, scale, zero)\n y = ConvInteger<pads = [1, 0, 2, 1]>(q, filters, zero, w_zero)",
    ],
)
def test_integer_operators_agree_with_the_onnx_reference(body):
    onnx = pytest.importorskip("onnx")
    from onnx.reference import ReferenceEvaluator

    from tensorkiln.formats.onnx import from_proto

    head = '<ir_version: 9, opset_import: ["": 19]> g (float[2, 3, 4, 6] x) => (int32 y)'
    proto, rng = onnx.parser.parse_model(f"{head} {{ {body} }}"), np.random.default_rng(0)
    constants = {
        "w": rng.integers(0, 256, (6, 5), np.uint8),
        "filters": rng.integers(0, 256, (5, 3, 2, 2), np.uint8),
        "w_zero": np.array(99, np.uint8),
        "scale": np.array(2**-5, np.float32),
        "zero": np.array(131, np.uint8),
    }
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in constants.items())
    model, x = from_proto(proto), normal(2, 3, 4, 6)
    np.testing.assert_array_equal(Session(model).run([x]), ReferenceEvaluator(proto).run(None, {"x": x}))
    assert IntegerConv in kinds_run(model, x)
