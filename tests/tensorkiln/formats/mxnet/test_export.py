"""The original MXNet runs the symbols that we write. MXNET_ORIGINAL names an interpreter that has it."""

import os
import subprocess

import numpy as np
import pytest
from caffe_nets import LAYERS, SHAPE, numbers, write_net
from exported_networks import Classifier, Encoder, Segmenter, example, randomised

from tensorkiln.core.dtypes import float32
from tensorkiln.formats import caffe
from tensorkiln.formats.errors import UnsupportedModelError
from tensorkiln.formats.model import Model, ModelInput
from tensorkiln.formats.mxnet.export import save_model, to_checkpoint
from tensorkiln.prims.linalg import inverse
from tensorkiln.prims.reduce import ArgSort
from tensorkiln.runtime.session import Session

pytestmark = pytest.mark.usefixtures("on_numpy")

PROGRAM = """
import sys, mxnet as mx, numpy as np
for prefix in sys.argv[1:]:
    symbol, arguments, auxiliary = mx.model.load_checkpoint(prefix, 0)
    x = np.load(prefix + ".npy")
    executor = symbol.simple_bind(mx.cpu(), "null", data=x.shape)
    executor.copy_params_from(arguments, auxiliary)
    np.savez(prefix + ".npz", *[y.asnumpy() for y in executor.forward(data=mx.nd.array(x, dtype=x.dtype))])
"""


def models(folder):
    """Each with an input of another batch size."""
    from tensorkiln.onnx.modules import on_values

    yield (
        caffe.load_model(write_net(folder), outputs=[layer[0] for layer in LAYERS]),
        numbers((3, *SHAPE[1:])),
    )
    for network, shape, count in (Classifier, (3, 16, 16), 1), (Segmenter, (3, 8, 8), 2), (Encoder, (5,), 2):
        module, x = randomised(network()), example(network, (3, *shape))
        module.eval()
        inputs = (ModelInput("data", x.dtype, (2, *shape), resizable=True),)
        yield Model(inputs, ("y", "z")[:count], on_values(module, (x,))[0]), x


@pytest.mark.skipif("MXNET_ORIGINAL" not in os.environ, reason="needs MXNET_ORIGINAL")
def test_the_original_runs_our_symbols(tmp_path):
    pytest.importorskip("onnx")
    wanted = {}
    for number, (model, x) in enumerate(models(tmp_path)):
        prefix = str(tmp_path / f"net{number}")
        save_model(model, prefix)
        np.save(f"{prefix}.npy", x)
        wanted[prefix] = dict(zip(model.outputs, Session(model).run([x]), strict=True))
    subprocess.run([os.environ["MXNET_ORIGINAL"], "-I", "-c", PROGRAM, *wanted], check=True)
    for prefix, outputs in wanted.items():
        for got, (name, array) in zip(np.load(f"{prefix}.npz").values(), outputs.items(), strict=True):
            np.testing.assert_allclose(got, array, 1e-4, 2e-5, err_msg=f"{prefix} {name}", strict=True)


def test_batch_norm_and_scale_become_one_layer(tmp_path):
    symbol, arguments, auxiliary = to_checkpoint(caffe.load_model(write_net(tmp_path), outputs=["gain"]))
    assert [node.op for node in symbol.nodes if node.inputs] == ["BatchNorm", "_copy"]
    np.testing.assert_array_equal(arguments["batchnorm0_gamma"], numbers((4,)))
    np.testing.assert_allclose(
        auxiliary["batchnorm0_moving_var"], numbers((4,), 0.1) / numbers((1,), 0.1), 1e-6
    )


def test_everything_missing_is_named():
    model = Model((ModelInput("x", float32, (2, 2)),), ("y",), lambda x: [ArgSort(0)(inverse(x))])
    with pytest.raises(UnsupportedModelError, match="arg_sort, inverse"):
        to_checkpoint(model)
