"""Composition, inference, executors and control flow."""

import json

import numpy as np

import mxnet as mx
from mxnet import sym
from parity.declare_gluon import add, case, flat, numbers


def build(text):
    return sym.Group(flat(eval(text, {**vars(sym), "x": sym.var("x"), "y": sym.var("y"), "sym": sym})))


def described(text):
    symbol = build(text)
    nodes = json.loads(symbol.tojson())["nodes"]
    names = symbol.list_arguments(), symbol.list_auxiliary_states(), symbol.get_internals().list_outputs()
    return [f"{node['op']} {node['name']} {[entry[:2] for entry in node['inputs']]}" for node in nodes], names


def executed(text, x=(2, 3), y=None):
    symbol = build(text)
    shapes = {name: shape for name, shape in (("x", x), ("y", y or x)) if name in symbol.list_arguments()}
    executor = symbol.simple_bind(mx.cpu(), **shapes)
    for seed, (name, array) in enumerate(sorted({**executor.arg_dict, **executor.aux_dict}.items())):
        array[:] = (
            numbers(*array.shape, seed=seed, low=0.2).round()
            if "label" in name
            else numbers(*array.shape, seed=seed, low=0.2)
        )
    predicted = [out.copy() for out in executor.forward()]
    outputs = executor.forward(is_train=True)
    executor.backward([numbers(*out.shape) for out in outputs])
    return symbol.infer_shape(**shapes), predicted, outputs, executor.grad_dict, executor.aux_dict


def hybridized(text):
    block = mx.gluon.nn.HybridLambda(lambda F, x, y: flat(eval(text, {"F": F, "x": x, "y": y})))
    block.hybridize()
    x, y = numbers(2, 3, low=0.2), numbers(2, 3, seed=1, low=0.2)
    if "while_loop" in text:  # The original cannot record one.
        return block(x, y)
    x.attach_grad()
    y.attach_grad()
    with mx.autograd.record():
        outputs = block(x, y)
    mx.autograd.backward(outputs, [numbers(*out.shape) for out in outputs])
    return outputs, x.grad, y.grad


for text in [
    "[x + y, x - y, x * y, x / y, x % y, x ** y, x + 1, 1 - x, x - 1, 2 / x, x / 2, x % 2, 2 % x, x ** 2]",
    "[x == y, x != 1, x > y, x >= 1, x < y, x <= y, -abs(x), maximum(x, y), maximum(1, x), hypot(x, y)]",
    "[x.reshape((3, 2)), x.flatten(), x.split(3), x.swapaxes(0, 1), x.sum(1), x.expand_dims(0), x.flip(0)]",
    "[split_v2(x, (1,), 1), concat(x, y), add_n(x, y), stack(x, y), linalg.gemm2(x, y, False, True)]",
    "[x + ones((2, 3)), x * full((2, 3), 2), broadcast_add(x, arange(3)), dot(eye(2), x), x + zeros((0, 3))]",
    "BatchNorm(FullyConnected(x, num_hidden=2, no_bias=True) ** 2, fix_gamma=False, name='bn')",
    "SoftmaxOutput(x * y, name='out')",
    "LinearRegressionOutput(FullyConnected(x, num_hidden=1), name='out')",
    "where(x > 0.5, zeros((0, 3)), ones((0, 3))) * y",
    "[MakeLoss(x * y, grad_scale=2), BlockGrad(x)]",
    "FullyConnected(x, var('w') * 2, num_hidden=4) + FullyConnected(zeros((0, 5)), num_hidden=4)",
    "FullyConnected(relu(var('z')), num_hidden=2)(z=x * y, name='composed')",
]:
    add(f"graph of {text}", described, text)
    add(text, executed, text)
add("RNN", executed, "RNN(x, state_size=2, num_layers=2, mode='lstm', state_outputs=True)", (3, 2, 4))
add(
    "filters",
    executed,
    "Deconvolution(Convolution(x, kernel=(2, 2), num_filter=2), kernel=(2, 2), num_filter=1)",
    (1, 2, 3, 3),
)
add("PReLU", described, "LeakyReLU(x, act_type='prelu')")
add("UpSampling", described, "UpSampling(x, scale=2, sample_type='bilinear', num_filter=1)")
add(
    "random",
    described,
    "[random.uniform(shape=2), random.normal(x, y), random.multinomial(x), random.normal_like(x)]",
)
add("foreach", executed, "contrib.foreach(lambda a, s: (a * s[0] * y, [s[0] + a]), x, [y * 2])", y=(3,))
add(
    "foreach with a layer",
    executed,
    "contrib.foreach(lambda a, s: (FullyConnected(a, num_hidden=2), []), x, [])",
    (2, 2, 3),
)
add(
    "while_loop",
    hybridized,
    "F.contrib.while_loop(lambda a: a.sum() < 99, lambda a: ([a * y], [a + 1]), [x], 3)",
)
add(
    "while_loop that ends",
    hybridized,
    "F.contrib.while_loop(lambda a: a.sum() < 9, lambda a: ([], [a + y]), [x], 9)",
)
add("then", hybridized, "F.contrib.cond(x.sum() > 0, lambda: x * y, lambda: x + 1)")
add("else", hybridized, "F.contrib.cond(x.sum() < 0, lambda: x * y, lambda: x + y)")


@case
def partial_shapes():
    both = build("FullyConnected(x, num_hidden=2) + FullyConnected(y, num_hidden=2)")
    convolved = build("Convolution(x, kernel=(3, 3), num_filter=2)")
    return (
        both.infer_shape_partial(x=(4, 3)),
        both.infer_shape(x=(4, 3)),
        convolved.infer_shape_partial(x=(0, 3, 5, 5)),
    )


@case
def dtypes():
    net = build("Cast(BatchNorm(Convolution(x, kernel=(1, 1), num_filter=2)), 'int32')")
    embedded = build("FullyConnected(Embedding(x, input_dim=2, output_dim=2, dtype='float64'), num_hidden=1)")
    return net.infer_type(x="float16"), embedded.infer_type(x=np.int32), build("x + y").infer_type_partial()


@case
def attributes():
    with mx.AttrScope(ctx_group="a", __mood__="calm"):
        x = sym.var(
            "x", attr={"__mood__": "glad"}, shape=(2, 0), lr_mult=2, dtype="int32", init=mx.init.One()
        )
        with mx.name.Prefix("p_"):
            y = sym.FullyConnected(x, num_hidden=2, wd_mult=3)
    return (
        x.list_attr(),
        y.list_attr(),
        y.attr("ctx_group"),
        y.attr("none"),
        y.attr_dict()[y.name + "_bias"]["__wd_mult__"],
        repr(y),
    )


@case
def binding():
    symbol, x, y, grad = build("x * y"), numbers(2), numbers(2, seed=1), mx.nd.ones(2)
    executor = symbol.bind(mx.cpu(), [x, y], {"x": grad}, grad_req="add")
    output = executor.outputs[0]
    for _ in range(2):
        executor.forward(is_train=True, y=y * 2)
        executor.backward(mx.nd.ones(2))
    smaller = executor.reshape(x=(1,), y=(1,))
    return output, grad, y, executor.grad_arrays[1], smaller.forward(), symbol.eval(x=x, y=x)
