"""Modules, symbolic recurrent cells and the estimator."""

import random
import zlib

import numpy as np

import mxnet as mx
from mxnet import gluon, nd, rnn, sym
from parity.declare_gluon import add, case, fill, flat, indices, numbers


class ByName(mx.init.Initializer):
    def __call__(self, name, array):
        array[:] = numbers(*array.shape, seed=zlib.crc32(name.encode()) % 999) / 2 + name.endswith(
            ("var", "gamma")
        )


def network():
    hidden = sym.BatchNorm(
        sym.FullyConnected(sym.var("data"), num_hidden=5, no_bias=True, name="a"), fix_gamma=False, name="bn"
    )
    return sym.SoftmaxOutput(sym.FullyConnected(sym.tanh(hidden), num_hidden=3, name="b"), name="softmax")


def batches(size=6):
    return mx.io.NDArrayIter(numbers(16, 4), indices(16, high=3), size)


def fitted(module, data=None, **settings):
    data, scores = data or batches(), []
    module.fit(
        data,
        data,
        ["acc", "ce"],
        num_epoch=2,
        initializer=ByName(),
        optimizer_params={"learning_rate": 0.3, "momentum": 0.9, "wd": 0.1},
        batch_end_callback=lambda p: scores.append([p.epoch, p.nbatch, np.float32(p.eval_metric.get()[1])]),
        **settings,
    )
    return scores, module.get_params(), module.predict(data), [[k, list(x)] for k, x in module.output_shapes]


add("fit", lambda: fitted(mx.mod.Module(network())))
add("fit with fixed weights", lambda: fitted(mx.mod.Module(network(), fixed_param_names=["a_weight"])))
add(
    "fit on two devices", lambda: fitted(mx.mod.Module(network(), context=[mx.cpu(0), mx.cpu(1)]), batches(8))
)


@case
def chain_with_a_python_loss():
    chain = mx.mod.SequentialModule()
    for name in "ab":
        layer = sym.softmax(sym.FullyConnected(sym.var("data"), num_hidden=3, name=name))
        chain.add(mx.mod.Module(layer, label_names=None), auto_wiring=True)
    chain.add(
        mx.mod.PythonLossModule(grad_func=lambda y, t: y - t.one_hot(3)), take_labels=True, auto_wiring=True
    )
    chain.bind([("data", (6, 4))], [("softmax_label", (6,))], inputs_need_grad=True)
    chain.init_params(ByName())
    chain.init_optimizer(optimizer_params={"learning_rate": 0.5})
    for batch in batches():
        batch.provide_data = batches().provide_data
        chain.forward_backward(batch)
        chain.update()
    return chain.get_params(), chain._modules[0].get_input_grads()


@case
def other_batch_sizes_and_accumulation():
    module, found = mx.mod.Module(network()), []
    module.bind([("data", (6, 4))], [("softmax_label", (6,))], inputs_need_grad=True, grad_req="add")
    module.init_params(ByName())
    module.init_optimizer()
    for size in (6, 4):
        module.forward_backward(next(batches(size)))
        found.append(module.get_outputs()[0].copy())
    module.update()
    return found, module.get_params()


@case
def feed_forward():
    model = mx.model.FeedForward(network(), num_epoch=2, initializer=ByName(), learning_rate=0.3)
    model.fit(batches(8))
    return model.arg_params, model.predict(numbers(5, 4).asnumpy()), np.float32(model.score(batches(8)))


@case
def buckets():
    cell = rnn.LSTMCell(3)

    def generate(length):
        outputs, _ = cell.unroll(
            length, sym.Embedding(sym.var("data"), input_dim=5, output_dim=2), merge_outputs=True
        )
        scores = sym.FullyConnected(outputs.reshape((-1, 3)), num_hidden=5)
        return sym.SoftmaxOutput(scores, sym.var("softmax_label").reshape((-1,))), ["data"], ["softmax_label"]

    random.seed(0)
    np.random.seed(0)
    sentences, vocab = rnn.encode_sentences(
        ["ab", "abc", "cd", "dcba", "b", "ca", "aad", "bcd"], invalid_label=0
    )
    data = rnn.BucketSentenceIter(sentences, 2, [2, 4], 0)
    module = mx.mod.BucketingModule(generate, data.default_bucket_key)
    module.fit(data, eval_metric=mx.metric.Perplexity(0), num_epoch=2, initializer=ByName(), optimizer="adam")
    return vocab, module.get_params(), np.float32(module.score(data, mx.metric.Perplexity(0))[0][1])


def unrolled(text, shape, layout="NTC", merge=True):
    cell = eval(text, vars(rnn))
    outputs, states = cell.unroll(3, sym.var("data"), layout=layout, merge_outputs=merge)
    graph = sym.Group(flat([outputs, states]))
    executor = graph.simple_bind(mx.cpu(), data=shape)
    for name, array in executor.arg_dict.items():
        ByName()(name, array)
    executor.forward(True)
    executor.backward([nd.ones_like(x) for x in executor.outputs])
    unpacked = cell.unpack_weights(executor.arg_dict)
    return graph.list_outputs(), executor.outputs, executor.grad_dict, unpacked, cell.pack_weights(unpacked)


for text in """RNNCell(4); LSTMCell(4); GRUCell(4); ResidualCell(GRUCell(4)); ZoneoutCell(LSTMCell(4))
    BidirectionalCell(LSTMCell(2, 'l_'), GRUCell(3, 'r_'))
    FusedRNNCell(2, 2, 'lstm', True, get_next_state=True)
    FusedRNNCell(2, 2, 'gru').unfuse()""".replace("\n", ";").split(";"):
    add(text.strip(), unrolled, text.strip(), (2, 3, 4))
add("FusedRNNCell by time", unrolled, "FusedRNNCell(2, mode='gru')", (3, 2, 4), "TNC", False)
for kind in ("RNN", "LSTM", "GRU"):
    add(f"Conv{kind}Cell", unrolled, f"Conv{kind}Cell((2, 2, 4, 4), 2)", (2, 3, 2, 4, 4))


@case
def estimator():
    from mxnet.gluon.contrib.estimator import EarlyStoppingHandler, Estimator

    net = gluon.nn.Dense(3, in_units=4)
    net.initialize()
    fill(net)
    data = gluon.data.DataLoader(gluon.data.ArrayDataset(numbers(16, 4), indices(16, high=3)), 6)
    fitter = Estimator(
        net, gluon.loss.SoftmaxCrossEntropyLoss(), trainer=gluon.Trainer(net.collect_params(), "sgd")
    )
    fitter.fit(data, data, batches=4)
    fitter.fit(data, data, epochs=9, event_handlers=[EarlyStoppingHandler(fitter.val_metrics[1], 1, 2)])
    return net.weight.data(), [
        [m.name, np.float32(m.get()[1])] for m in fitter.train_metrics + fitter.val_metrics
    ]
