"""Files that the original's MKL-DNN passes and `contrib.quantization` wrote.

`int8_files.npz` holds their bytes, an input, and what the original gave before it fused or quantized them.
Its own int8 results saturate on processors without VNNI, so only one is kept, whose weights avoid that.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import mxnet as mx
from tensorkiln.backends.reference import ReferenceBackend
from tensorkiln.core.plans import use_backend

FILES = dict(np.load(Path(__file__).with_name("int8_files.npz")))
NAMES = [key.split()[0] for key in FILES if key.endswith(" data")]


@pytest.fixture(autouse=True)
def without_compiling():
    with use_backend(ReferenceBackend()):
        yield


def unpacked(name, folder):
    for suffix in "-symbol.json", "-0000.params":
        (folder / f"net{suffix}").write_bytes(FILES[name + suffix].tobytes())
    return str(folder / "net")


def predicted(name, folder):
    prefix = unpacked(name, folder)
    net = mx.gluon.SymbolBlock.imports(f"{prefix}-symbol.json", "data", f"{prefix}-0000.params")
    return net(mx.nd.array(FILES[f"{name} data"])).asnumpy()


@pytest.mark.parametrize("name", NAMES)
def test_a_file_predicts_what_its_float_network_did(name, tmp_path):
    real = FILES[f"{name} real"]
    share = 1e-5 if name.endswith("fused") else 0.03  # A few steps of 1/127.
    np.testing.assert_allclose(predicted(name, tmp_path), real, atol=share * np.abs(real).max())


def test_a_file_predicts_what_the_original_did_with_it(tmp_path):
    expected = FILES["att_plain int8"]
    np.testing.assert_allclose(predicted("att_plain", tmp_path), expected, atol=np.abs(expected).max() / 100)


@pytest.mark.parametrize("name", ["cnn_full", "att_full"])
def test_shapes_and_dtypes_follow_and_subgraphs_are_written_back(name, tmp_path):
    symbol, args, states = mx.model.load_checkpoint(unpacked(name, tmp_path), 0)
    executor = symbol.simple_bind(mx.cpu(), "null", data=FILES[f"{name} data"].shape)
    for given, made in (args, executor.arg_dict), (states, executor.aux_dict):
        assert {k: (x.shape, x.dtype) for k, x in given.items()} == {
            k: (made[k].shape, made[k].dtype) for k in given
        }

    def outline(graph):
        return [(n["op"], n["name"], list(map(outline, n.get("subgraphs", [])))) for n in graph["nodes"]]

    assert outline(json.loads(symbol.tojson())) == outline(json.loads(FILES[f"{name}-symbol.json"].tobytes()))


def test_a_convolution_scales_its_bias_and_its_sums():
    rng = np.random.default_rng(0)
    x, w, b = (mx.nd.array(rng.uniform(-1, 1, shape)) for shape in ((2, 4, 5, 5), (6, 2, 3, 3), 6))
    options = {"kernel": (3, 3), "num_filter": 6, "num_group": 2}
    parts = [mx.nd.contrib.quantize_v2(part) for part in (x, w, b)]
    sums = mx.nd.contrib.quantized_conv(*[p[0] for p in parts], *[e for p in parts for e in p[1:]], **options)
    real = mx.nd.Convolution(x, w, b, **options).asnumpy()
    np.testing.assert_allclose(mx.nd.contrib.dequantize(*sums).asnumpy(), real, atol=np.abs(real).max() / 40)


def test_a_missing_operator_says_so():
    node = {"op": "_contrib_dgl_adjacency", "name": "a", "inputs": []}
    with pytest.raises(mx.MXNetError, match="dgl_adjacency is not supported"):
        mx.sym.load_json(json.dumps({"nodes": [node], "arg_nodes": [], "heads": [[0, 0]]}))
    with pytest.raises(AttributeError, match="dgl_adjacency is not supported"):
        _ = mx.nd.contrib.dgl_adjacency
