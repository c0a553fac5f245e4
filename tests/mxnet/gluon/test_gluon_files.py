"""Parameters, exports, optimizer states and downloads."""

import hashlib
import io
import os
import pickle
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
from file_server import server  # noqa: F401
from numpy.testing import assert_allclose, assert_array_equal

import mxnet as mx
from mxnet import autograd, gluon, nd
from mxnet.gluon import nn, rnn
from mxnet.gluon.model_zoo import model_store, vision
from tensorkiln.backends.reference import ReferenceBackend
from tensorkiln.core import plans
from tensorkiln.formats.model import load_model

SHARED = Path(__file__).parents[4] / "shared" / "files" / "mxnet"
X = np.random.default_rng(0).normal(size=(2, 3, 4)).astype(np.float32)


@pytest.fixture(autouse=True)
def in_empty_folder_on_numpy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with plans.use_backend(ReferenceBackend()):
        yield


class Scan(nn.HybridBlock):
    def __init__(self):
        super().__init__()
        with self.name_scope():
            self.cell = rnn.GRUCell(4)
            self.offset = self.params.get_constant("offset", [[[1, 2, 3, 4]]])

    def hybrid_forward(self, F, x, offset):
        found, _ = F.contrib.foreach(self.cell, x, [F.zeros_like(x.sum(0))])
        return F.broadcast_add(found, offset)


def network():
    net = nn.HybridSequential()
    with net.name_scope():
        net.add(nn.Conv1D(4, 1), nn.BatchNorm(), nn.PReLU(), nn.Dropout(0.5), Scan())
        net.add(rnn.LSTM(2, layout="NTC", bidirectional=True), nn.LayerNorm(), nn.Dense(2))
    return net


def step(net, trainer):
    with autograd.record():
        loss = net(nd.array(X)).square()
    loss.backward()
    trainer.step(2)


def trained():
    net = network()
    net.initialize(mx.init.Xavier())
    net.hybridize()
    schedule = mx.lr_scheduler.PolyScheduler(9, base_lr=0.1)
    step(net, trainer := gluon.Trainer(net.collect_params(), "adam", {"lr_scheduler": schedule}))
    return net, trainer, net(nd.array(X)).asnumpy()


@pytest.mark.parametrize(
    ("save", "load"),
    [
        (lambda net: net.save_parameters("f"), lambda net: net.load_parameters("f")),
        (lambda net: net.save_params("f"), lambda net: net.load_params("f")),
        (lambda net: net.save("f"), lambda net: net.load("f")),
    ],
)
def test_round_trip(save, load):
    net, _, expected = trained()
    save(net)
    load(other := network())
    assert_allclose(other(nd.array(X)).asnumpy(), expected, atol=1e-6)


def test_export_opens_as_a_block_and_as_a_model():
    net, _, expected = trained()
    net.export("net", 3)
    block = gluon.SymbolBlock.imports("net-symbol.json", "data", "net-0003.params")
    assert_allclose(block(nd.array(X)).asnumpy(), expected, atol=1e-6)
    assert_allclose(load_model("net-symbol.json").function(X)[0], expected, atol=1e-6)
    outer = nn.HybridSequential()
    outer.add(block, nn.Dense(1))
    outer[1].initialize()
    outer.hybridize()
    step(outer, gluon.Trainer(outer.collect_params(), "sgd"))
    assert abs(block(nd.array(X)).asnumpy() - expected).max() > 1e-6


@pytest.mark.parametrize("name", ["lenet", "legacy", "resnet", "ssd", "lstm"])
def test_the_originals_files_as_models(name):
    if not SHARED.exists():
        pytest.skip("../shared is absent")
    recorded = np.load(SHARED / f"{name}.npz")
    for index, found in enumerate(load_model(SHARED / f"{name}-symbol.json").function(recorded["x"])):
        assert_allclose(found, recorded[f"y.{index}"], rtol=1e-3, atol=1e-4)


READ_BACK = """
import mxnet as mx, numpy as np
x = mx.nd.load("x")[0]
net = mx.gluon.SymbolBlock.imports("net-symbol.json", "data", "net-0000.params")
np.save("y.npy", net(x).asnumpy())
trainer = mx.gluon.Trainer(net.collect_params(), "sgd")
trainer.load_states("states")
assert type(trainer.optimizer).__name__ == "Adam" and 0 < trainer.learning_rate < 0.1
trainer.save_states("theirs")
"""


def test_the_original_opens_what_we_write():
    if not (python := os.environ.get("PARITY_MXNET")):
        pytest.skip("PARITY_MXNET is not set")
    net, trainer, expected = trained()
    net.export("net")
    trainer.save_states("states")
    nd.save("x", nd.array(X))
    ended = subprocess.run([python, "-c", READ_BACK], capture_output=True, text=True, timeout=200)
    assert ended.returncode == 0, ended.stderr
    assert_allclose(np.load("y.npy"), expected, atol=1e-5)
    trainer.load_states("theirs")
    step(net, trainer)
    assert trainer.optimizer.num_update == 2


def test_training_resumes_exactly():
    net, trainer, _ = trained()
    net.save_parameters("weights")
    trainer.save_states("states")
    other = network()
    other.load_parameters("weights")
    other.hybridize()
    # Parameters are numbered in the order of their names, which only the prefix tells apart here.
    resumed = gluon.Trainer(other.collect_params(), "sgd")
    resumed.load_states("states")
    for pair in (net, trainer), (other, resumed):
        mx.random.seed(1)
        step(*pair)
    assert_array_equal(other[-1].weight.data().asnumpy(), net[-1].weight.data().asnumpy())


def test_states_cannot_run_code():
    class Hostile:
        def __reduce__(self):
            return os.mkdir, ("made",)

    with pytest.raises(mx.MXNetError, match="could run any code"):
        mx.optimizer.get_updater(mx.optimizer.SGD()).set_states(pickle.dumps({0: Hostile()}))
    assert not os.path.exists("made")


@pytest.mark.parametrize(
    ("stored", "cause"),
    [
        ({"weight": (2, 3)}, "'bias' is missing"),
        ({"weight": (2, 3), "bias": (2,), "more": (1,)}, "'more'.*not present"),
        ({"weight": (4, 3), "bias": (2,)}, r"\(4, 3\)"),
    ],
)
def test_parameters_that_do_not_fit(stored, cause):
    nd.save("f", {name: nd.zeros(shape) for name, shape in stored.items()})
    with pytest.raises(AssertionError, match=cause):
        nn.Dense(2).load_parameters("f")


def test_loading_converts_dtypes_only_when_asked():
    nd.save("f", {"weight": nd.ones((2, 3), dtype="float64")})
    net = nn.Dense(2, use_bias=False)
    with pytest.raises(AssertionError, match="cast_dtype"):
        net.load_parameters("f")
    for source, dtype in ("current", np.float32), ("saved", np.float64):
        net.load_parameters("f", cast_dtype=True, dtype_source=source)
        assert net.weight.data().dtype == dtype


def test_pretrained_weights_are_fetched_once(server, monkeypatch, tmp_path):  # noqa: F811
    net = vision.mobilenet0_25(classes=2)
    net.initialize()
    net(nd.ones((1, 3, 8, 8)))
    net.save_parameters("weights")
    digest = hashlib.sha1(weights := Path("weights").read_bytes()).hexdigest()
    monkeypatch.setitem(model_store._model_sha1, "mobilenet0.25", digest)
    monkeypatch.setenv("MXNET_GLUON_REPO", server.url)
    monkeypatch.setenv("MXNET_HOME", str(tmp_path / "home"))
    stem = f"mobilenet0.25-{digest[:8]}"

    def offer(content):
        with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
            archive.writestr(f"{stem}.params", content)
        server.files[f"/gluon/models/{stem}.zip"] = packed.getvalue()

    offer(weights[:-1])
    with pytest.raises(ValueError, match="SHA-1"):
        vision.get_model("mobilenet0.25", pretrained=True, classes=2)
    offer(weights)
    for _ in range(2):
        loaded = vision.get_model("mobilenet0.25", pretrained=True, classes=2)
        assert_array_equal(loaded.output.weight.data().asnumpy(), net.output.weight.data().asnumpy())
    assert len(server.ranges) == 2
    assert os.listdir(tmp_path / "home" / "models") == [f"{stem}.params"]


def test_download_replaces_only_a_damaged_copy(server):  # noqa: F811
    server.files["/a.txt"], digest = b"text", hashlib.sha1(b"text").hexdigest()
    Path("a.txt").write_bytes(b"te")
    for _ in range(2):
        assert Path(gluon.utils.download(f"{server.url}/a.txt", sha1_hash=digest)).read_bytes() == b"text"
    assert len(server.ranges) == 1
    with pytest.raises(OSError, match="404"):
        gluon.utils.download(f"{server.url}/b.txt", retries=0)
