import gzip
import io
import json
import logging
import struct
import tarfile
from pathlib import Path

import numpy as np
import pytest
from file_server import server  # noqa: F401

import mxnet as mx
from mxnet import gluon, nd, sym
from mxnet.gluon.contrib import estimator

X = np.random.default_rng(0).normal(size=(8, 1, 5, 5)).astype(np.float32)
Y = np.arange(8) % 3


def network():
    hidden = sym.BatchNorm(sym.Convolution(sym.var("data"), kernel=(3, 3), num_filter=2, name="c"), name="bn")
    return sym.SoftmaxOutput(sym.FullyConnected(sym.relu(hidden), num_hidden=3, name="fc"), name="softmax")


def trained(module=None, **settings):
    mx.random.seed(0)
    module = module or mx.mod.Module(network())
    settings = {"num_epoch": 2, "optimizer_params": {"momentum": 0.9, "learning_rate": 0.1}} | settings
    module.fit(mx.io.NDArrayIter(X, Y, 4), **settings)
    return module


def assert_same_weights(first, second):
    for name, x in first.get_params()[0].items():
        mx.test_utils.assert_almost_equal(x, second.get_params()[0][name], 1e-5, 1e-6)


def test_training_resumes_from_a_checkpoint_as_if_it_never_stopped():
    module = mx.mod.Module(network())
    trained(module, epoch_end_callback=mx.callback.module_checkpoint(module, "net", 1, True))
    assert_same_weights(module, trained(mx.mod.Module.load("net", 1, True), begin_epoch=1))


def test_a_store_changes_no_result():
    assert_same_weights(trained(), trained(kvstore=mx.kv.create("local")))


def test_misuse_is_named():
    with pytest.raises(mx.MXNetError, match="call bind"):
        mx.mod.Module(network()).forward(mx.io.DataBatch([nd.array(X)]))
    with pytest.raises(mx.MXNetError, match="fc_weight"):
        trained().predict(np.zeros((2, 1, 6, 6)))


def test_buckets_come_back_from_a_checkpoint():
    def generate(key):
        return network(), ["data"], ["softmax_label"]

    module = trained(mx.mod.BucketingModule(generate, 5))
    module.save_checkpoint("net", 2)
    loaded = mx.mod.BucketingModule.load("net", 2, generate, 5)
    loaded.bind([("data", X.shape)], for_training=False)
    assert_same_weights(module, loaded)


def test_callbacks_and_monitors_log(caplog):
    caplog.set_level(logging.INFO)
    callbacks = [
        mx.callback.Speedometer(4, 1),
        mx.callback.ProgressBar(2, 4),
        mx.callback.log_train_metric(1),
    ]
    trained(batch_end_callback=callbacks, monitor=mx.mon.Monitor(2, pattern="fc"))
    for text in (
        "Epoch[1] Batch [0-1]\tSpeed",
        "[==--] 50%",
        "Epoch[1] Train-accuracy=",
        "fc_output",
        "fc_weight",
    ):
        assert text in caplog.text


def test_the_profiler_sees_kernels_and_tasks():
    mx.profiler.set_config(filename="trace.json", profile_all=True, aggregate_stats=True)
    mx.profiler.set_state("run")
    (task := (domain := mx.profiler.Domain("mine")).new_task("work")).start()
    nd.dot(nd.ones((3, 3)), nd.ones((3, 3)))
    task.stop()
    domain.new_counter("count", 1).increment(2)
    mx.profiler.dump()
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert {"work", "count"} < {event["name"] for event in events}
    assert set(json.loads(mx.profiler.dumps(True, "json"))["Time"]) == {"operator", "mine"}


def test_summaries_and_drawings(capsys):
    mx.viz.print_summary(network(), {"data": X.shape})
    assert f"Total params: {20 + 4 + 57}" in capsys.readouterr().out
    pytest.importorskip("graphviz")
    assert '"2x3x3"' in mx.viz.plot_network(network(), shape={"data": X.shape}).source
    assert r'label="<a\"b\\>"' in mx.viz.plot_network(sym.var('<a"b\\>') + 1).source


def test_onnx_out_and_in():
    runtime, module = pytest.importorskip("onnxruntime"), trained()
    module.save_checkpoint("net", 2)
    shapes = {"dynamic": True, "dynamic_input_shapes": [(None, 1, 5, 5)]}
    path = mx.contrib.onnx.export_model("net-symbol.json", "net-0002.params", [(2, 1, 5, 5)], **shapes)
    wanted = module.predict(X)
    mx.test_utils.assert_almost_equal(
        runtime.InferenceSession(path).run(None, {"data": X})[0], wanted, 1e-5, 1e-6
    )
    mx.test_utils.assert_almost_equal(
        mx.contrib.onnx.import_to_gluon(path, mx.cpu())(nd.array(X)), wanted, 1e-5, 1e-6
    )
    assert mx.contrib.onnx.get_model_metadata(path)["input_tensor_data"] == [("data", (0, 1, 5, 5))]


def test_an_estimator_resumes_from_its_checkpoints():
    def fit(folder, epochs):
        net = gluon.nn.Dense(3, in_units=25)
        fitter = estimator.Estimator(net, gluon.loss.SoftmaxCrossEntropyLoss(), initializer=mx.init.One())
        saver = estimator.CheckpointHandler(
            folder,
            monitor=fitter.train_metrics[1],
            save_best=True,
            max_checkpoints=2,
            resume_from_checkpoint=True,
        )
        fitter.fit(
            gluon.data.DataLoader(gluon.data.ArrayDataset(X, Y), 4), epochs=epochs, event_handlers=saver
        )
        return net.weight.data().asnumpy().tolist()

    assert fit("a", 1) != fit("a", 3) == fit("b", 3) == fit("b", 3)
    assert sorted(x.stem for x in Path("b").glob("*.params")) == [
        "model-best",
        "model-epoch1batch4",
        "model-epoch2batch6",
    ]


def test_gradient_checks_notice_a_wrong_gradient():
    x, location = sym.var("x"), [np.float32([0.5, -1])]
    mx.test_utils.check_numeric_gradient(sym.tanh(x), location)
    mx.test_utils.check_symbolic_forward(x * x, location, [location[0] ** 2])
    mx.test_utils.check_symbolic_backward(x * x, location, [np.ones(2)], [2 * location[0]])
    with pytest.raises(AssertionError):
        mx.test_utils.check_numeric_gradient(x * sym.BlockGrad(x), location)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("threads", [False, True])
def test_workers_give_the_same_batches_and_pass_on_errors(threads):
    def batches(data, **settings):
        np.random.seed(0)
        return [
            [x.asnumpy().tolist() for x in batch]
            for batch in gluon.data.DataLoader(data, 3, True, **settings)
        ]

    data = gluon.data.ArrayDataset(nd.array(X), Y).transform_first(lambda x: x * 2)
    assert batches(data, num_workers=2, thread_pool=threads) == batches(data)
    with pytest.raises(KeyError, match="absent"):
        batches(data.transform(lambda *_: {}["absent"]), num_workers=2, thread_pool=threads)


def test_numpy_mode_gives_numpy_arrays():
    steps = gluon.data.vision.transforms
    with mx.np_shape(), mx.np_array():
        change = steps.Compose(
            [steps.RandomFlipLeftRight(), steps.CenterCrop(2), steps.ToTensor(), steps.Cast()]
        )
        data = gluon.data.ArrayDataset(mx.np.ones((4, 3, 3, 3), "uint8"), mx.np.arange(4)).transform_first(
            change
        )
        images, labels = next(iter(gluon.data.DataLoader(data, 2)))
    assert (type(images), type(labels), images.shape) == (mx.np.ndarray, mx.np.ndarray, (2, 3, 2, 2))


def test_data_sets_are_downloaded_once(server, monkeypatch):  # noqa: F811
    monkeypatch.setenv("MXNET_GLUON_REPO", server.url)
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        (member := tarfile.TarInfo("test.bin")).size = 3074
        archive.addfile(member, io.BytesIO(bytes([3, 77] + [1] * 1024 + [2] * 1024 + [3] * 1024)))
    server.files |= {
        "/gluon/dataset/mnist/t10k-images-idx3-ubyte.gz": gzip.compress(
            struct.pack(">4I", 0x803, 1, 1, 2) + b"\1\2"
        ),
        "/gluon/dataset/mnist/t10k-labels-idx1-ubyte.gz": gzip.compress(struct.pack(">2I", 0x801, 1) + b"\7"),
        "/gluon/dataset/cifar100/cifar-100-binary.tar.gz": packed.getvalue(),
    }
    for _ in range(2):
        image, label = gluon.data.vision.MNIST("mnist", False)[0]
        assert (image.asnumpy().tolist(), label) == ([[[1], [2]]], 7)
        image, label = gluon.data.vision.CIFAR100("cifar", True, False)[0]
        assert (image[5, 5].asnumpy().tolist(), label) == ([1, 2, 3], 77)
    assert len(server.ranges) == 3


def test_text_sets_and_embeddings_use_files_that_are_there():
    Path("glove").mkdir()
    Path("glove/glove.6B.50d.txt").write_text("a 1 2\n. . 3 4\n")
    vectors = mx.contrib.text.embedding.create(
        "glove", pretrained_file_name="glove.6B.50d.txt", embedding_root="."
    )
    assert vectors.get_vecs_by_tokens(". .").asnumpy().tolist() == [3, 4]
    Path("wiki.test.tokens").write_text("b a\n\n b\n")
    corpus = gluon.contrib.data.text.WikiText2(".", "test", seq_len=2)
    assert [corpus.vocabulary.to_tokens(x.asnumpy().tolist()) for x in corpus[1]] == [
        ["<eos>", "b"],
        ["b", "<eos>"],
    ]
