"""Symbols beyond the comparisons with the original: sharing, size and bad input."""

import contextlib
import json
import pickle
import random

import pytest
from numpy.testing import assert_array_equal

import mxnet as mx
from mxnet import nd, sym


def small():
    x = sym.BatchNorm(sym.Convolution(sym.var("x"), kernel=(1, 1), num_filter=2, name="c"), name="b")
    rows, _ = sym.contrib.foreach(lambda row, state: (row + state, state), x, sym.var("s", shape=(2, 3, 3)))
    return sym.SoftmaxOutput(sym.concat(*rows.split(2)), name="out")


def test_json_and_pickles_keep_the_graph():
    text = small().tojson()
    assert sym.load_json(text).tojson() == text
    assert pickle.loads(pickle.dumps(sym.load_json(text))).tojson() == text


def test_a_long_chain_needs_no_recursion():
    y = x = sym.var("x")
    for _ in range(3000):
        y = -y
    assert sym.load_json(y(x=x + 1).tojson()).infer_shape(x=(2,))[1] == [(2,)]


def test_buckets_share_parameters_and_statistics():
    net = sym.BatchNorm(sym.FullyConnected(sym.var("x"), num_hidden=2, name="f"), name="b")
    first = net.simple_bind(mx.cpu(), x=(4, 3))
    second = net.simple_bind(mx.cpu(), x=(2, 3), shared_exec=first, shared_arg_names=["f_weight", "f_bias"])
    first.arg_dict["f_bias"][:] = 10
    second.forward(is_train=True)
    assert second.grad_dict["f_weight"] is first.grad_dict["f_weight"]
    assert first.aux_dict["b_moving_mean"].asnumpy() == pytest.approx([1, 1])


def test_backward_after_inference_and_twice_leaves_the_callers_arrays_alone():
    x, grad = nd.array([1, 2]), nd.zeros(2)
    executor = sym.square(sym.var("x")).bind(mx.cpu(), [x], [grad], "add")
    executor.forward()
    executor.backward()
    executor.backward()
    assert_array_equal(grad.asnumpy(), [4, 8])
    assert x.grad is None


def test_sparse_input_gives_a_sparse_gradient():
    net = sym.sparse.dot(sym.var("x", stype="csr"), sym.var("w", shape=(4, 1), stype="row_sparse"))
    executor = net.simple_bind(mx.cpu(), {"w": "write"}, x=(1, 4))
    executor.arg_dict["w"][:] = nd.ones((4, 1)).tostype("row_sparse")
    (y,) = executor.forward(True, x=nd.array([[0, 2, 0, 3]]).tostype("csr"))
    executor.backward(nd.ones((1, 1)))
    assert y.asscalar() == 5
    assert_array_equal(executor.grad_dict["w"].indices.asnumpy(), [1, 3])


def test_monitor_sees_each_output():
    executor, seen = sym.relu(sym.exp(sym.var("x"), name="e"), name="r").simple_bind(mx.cpu(), x=(1,)), {}
    executor.set_monitor_callback(lambda name, handle: seen.update({name: nd.NDArray(handle).asscalar()}))
    executor.forward()
    assert seen == {"e_output": 1, "r_output": 1}


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda x: sym.load_json(sym.exp(x).tojson().replace('"exp"', '"Exq"')), "no operator named 'Exq'"),
        (lambda x: sym.load_json(sym.exp(x).tojson()[:-30]), "not a valid"),
        (lambda x: sym.load("absent-symbol.json"), "absent-symbol.json"),
        (lambda x: sym.elemwise_add(x, sym.var("y"), name="sum").infer_shape(x=(2,), y=(3,)), r"sum.*\(3,\)"),
        (lambda x: sym.FullyConnected(x, num_hidden=2).simple_bind(mx.cpu()), "shape of x"),
        (lambda x: sym.FullyConnected(x), "num_hidden is required"),
        (lambda x: sym.FullyConnected(x, num_hidden=2, colour=1), "colour"),
        (lambda x: sym.exp(x.split(2)), "one output"),
        (lambda x: sym.zeros((0, 2)).eval(), "nothing settles"),
        (lambda x: x.infer_shape(y=(1,)), "arguments"),
        (bool, "not on a Symbol"),
    ],
)
def test_refusals(call, cause):
    with pytest.raises(mx.MXNetError, match=cause):
        call(sym.var("x"))


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from places(item)


def test_damaged_files_are_refused_or_work():
    rng, text = random.Random(0), small().tojson()
    junk = [
        -1,
        0,
        1,
        99,
        "",
        "-1",
        "0",
        "7",
        "1e30",
        "nan",
        "[9]",
        "(0,)",
        "null",
        "_cond",
        "RNN",
        [],
        {},
        None,
    ]
    for _ in range(1500):
        document = json.loads(text)
        holder, key = rng.choice(list(places(document)))
        holder[key] = rng.choice(junk)
        if rng.random() < 0.2:
            del holder[key]
        with contextlib.suppress(mx.MXNetError):
            loaded = sym.load_json(json.dumps(document))
            loaded.tojson()
            loaded.infer_shape_partial(x=(2, 2, 3, 3))
