"""Quantized models in `.mge` and ONNX files."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from parity.cases_quantization import Residual, floats, stored
from parity.declare import fill_weights

import megengine as mge
import megengine.functional as F
import megengine.quantization as Q
from megengine.core.tensor import dtype as D
from megenginelite import LiteNetwork
from tensorkiln.formats.mge.reader import read_program
from tensorkiln.formats.model import Model, ModelInput

SAMPLES = Path(__file__).parents[4] / "shared" / "files" / "mge"
_RUN_ORIGINAL = """
import sys, numpy as np
from megengine.utils.comp_graph_tools import GraphInference
np.save(sys.argv[3], *GraphInference(sys.argv[1]).run(np.load(sys.argv[2])).values())
"""


def converted(net, x):
    Q.quantize_qat(fill_weights(net))(x)
    net.eval()
    return Q.quantize(net)


def dumped(function, x, path, **options):
    traced = mge.jit.trace(function, capture_as_const=True)
    traced(x)
    traced.dump(str(path), arg_names=["x"], output_names=["y"], **options)
    return path


def in_lite(path, x):
    net = LiteNetwork()
    net.load(str(path))
    (name,), (output,) = net.get_all_input_name(), net.get_all_output_name()
    net.get_io_tensor(name).layout = type(net.get_io_tensor(name).layout)(x.shape, x.dtype)
    net.get_io_tensor(name).set_data_by_copy(x)
    net.forward()
    net.wait()
    return net.get_io_tensor(output).to_numpy().copy()


@pytest.mark.skipif(not SAMPLES.exists(), reason="needs the sample files in ../shared")
@pytest.mark.parametrize("name", ["resnet_int8", "resnet_int8_fbs"])
def test_the_originals_files_give_its_very_results(name):
    recorded = np.load(SAMPLES / f"{name}.npz")
    x, y = (recorded[next(key for key in recorded if key.startswith(prefix))] for prefix in "xy")
    # The last layer is float. One wrong integer before it would show at a hundred times this.
    np.testing.assert_allclose(in_lite(SAMPLES / f"{name}.mge", x), y, rtol=0, atol=2e-6)


@pytest.mark.parametrize("layout", ["FBS", "FBS_V2"])
def test_a_dump_has_integer_operators_and_takes_other_batches(tmp_path, layout):
    net, x = converted(Residual(), floats(2, 3, 6, 6)), floats(3, 3, 6, 6, seed=1)
    path = dumped(net, floats(2, 3, 6, 6), tmp_path / "net.mge", dump_format=layout)
    np.testing.assert_array_equal(in_lite(path, x.numpy()), net(x).numpy())
    typed = {op.kind for op in read_program(path).operators() if op.outputs[0].quantization}
    assert typed >= {"ConvBiasForward", "ElemwiseMultiType", "Pooling", "Concat", "MatrixMul"}


@pytest.mark.skipif("PARITY_ORIGINAL" not in os.environ, reason="needs the original MegEngine")
def test_the_original_runs_a_dump(tmp_path):
    net = converted(Residual(), x := floats(2, 3, 6, 6))
    np.save(tmp_path / "x.npy", x.numpy())
    paths = dumped(net, x, tmp_path / "net.mge"), tmp_path / "x.npy", tmp_path / "y.npy"
    subprocess.run([os.environ["PARITY_ORIGINAL"], "-c", _RUN_ORIGINAL, *paths], check=True, timeout=120)
    np.testing.assert_array_equal(np.load(paths[2]), net(x).numpy())


@pytest.mark.parametrize(
    "function",
    [
        lambda q: F.relu(q + q[:, ::-1] + 3).transpose(0, 2, 1, 3),
        lambda q: F.nn.pad(F.split(q, 2, 1)[1], ((0, 0), (0, 0), (1, 2))),
        lambda q: F.adaptive_avg_pool2d(q, 2).mean(1),
        lambda q: F.nn.interpolate(q, scale_factor=2, mode="nearest").max(3),
        lambda q: F.quantized.conv_transpose2d(q, stored(D.qint8(0.1), 4, 3, 2, 2), None, D.qint8(9.0), 2),
        lambda q: F.matmul(q[0], q[1]).astype(D.quint8(11.0, 90)).astype("float32"),
        lambda q: F.quantized.conv_transpose2d(
            q, stored(D.qint8(0.5), 4, 3, 2, 2), stored(D.qint32(0.25), 1, 3, 1, 1), D.qint8(40.0)
        ),
    ],
)
def test_functions_of_a_quantized_input(tmp_path, function):
    q = stored(D.qint8(0.5), 2, 4, 4, 4, low=-50, high=50)
    path = dumped(function, q, tmp_path / "function.mge")
    assert read_program(path).inputs[0].quantization.scale == 0.5
    np.testing.assert_array_equal(in_lite(path, np.array(q.tolist(), np.int8)), function(q).numpy())


def test_onnx_runtime_agrees_with_an_export():
    runtime = pytest.importorskip("onnxruntime")
    from tensorkiln.formats import onnx

    net = converted(Residual(), x := floats(2, 3, 6, 6))
    model = Model(
        (ModelInput("x", x.dtype, x.shape),), ("y",), lambda value: [net(mge.Tensor.wrap(value)).value]
    )
    options = runtime.SessionOptions()
    # Its own int8 kernels saturate on AVX2.
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    (y,) = runtime.InferenceSession(onnx.to_proto(model).SerializeToString(), options).run(
        None, {"x": x.numpy()}
    )
    # ONNX rounds halves to even.
    np.testing.assert_allclose(y, net(x).numpy(), rtol=0, atol=1.01 * D.get_scale(net.head.output_dtype))
