"""What packages and research code do beyond the documented interface."""

import numpy as np

import mxnet as mx
from mxnet import autograd, gluon, nd, sym
from parity.declare_gluon import case, indices, numbers


def module(batch=4, devices=1):
    scores = sym.FullyConnected(sym.var("data"), num_hidden=3, name="fc")
    made = mx.mod.Module(sym.SoftmaxOutput(scores, name="softmax"), context=list(map(mx.cpu, range(devices))))
    made.bind([("data", (batch, 2))], [("softmax_label", (batch,))], inputs_need_grad=True)
    made.set_params({"fc_weight": numbers(3, 2), "fc_bias": numbers(3)}, {})
    made.init_optimizer()
    return made, mx.io.DataBatch([numbers(batch, 2)], [indices(batch, high=3)])


@case
def contrib_has_the_operators():
    image, options = numbers(1, 1, 2, 2), {"sizes": (0.5,), "ratios": (1, 2)}
    symbol = mx.contrib.symbol.MultiBoxPrior(sym.var("x"), **options)
    return mx.contrib.nd.MultiBoxPrior(image, **options), symbol.eval(x=image)


@case
def contrib_autograd():
    from mxnet.contrib import autograd as old

    x, y, grad = numbers(3), numbers(3, seed=1), nd.zeros(3)
    found = old.grad_and_loss(lambda a, b: a * b)(x, y), old.grad(lambda a, b: a * b * b, 1)(x, y)
    old.mark_variables([x], [grad])
    with old.train_section():
        square = x * x
        with old.test_section():
            modes = autograd.is_recording(), autograd.is_training()
    old.compute_gradient([square])
    return found, grad, modes


@case
def shares_of_a_batch():
    loads = (10, [1, 1, 1]), (7, [1, 2]), (5, [1, 1]), (7, [1, 1]), (11, [1] * 4), (13, [1] * 5)
    parts = [mx.executor_manager._split_input_slice(*load) for load in loads]
    return [[part.stop for part in each] for each in [*parts, module(10, 3)[0]._exec_group.slices]]


@case
def a_module_keeps_its_host_parameters():
    model, batch = module()
    model.get_params()[0]["fc_bias"][:] = [1, 2, 3]
    model.set_params(*model.get_params())
    bias = model.get_params()[0]["fc_bias"]
    edited = bias.asnumpy()
    model.forward_backward(batch)
    model.update()
    model.get_params()
    return edited, bias


@case
def executor_group():
    model, batch = module(devices=2)
    group, weights = model._exec_group, {"fc_weight": nd.zeros((3, 2)), "fc_bias": nd.zeros(3)}
    group.set_params({"fc_bias": nd.array([0, 1, 2])}, {})
    group.get_params(weights, {})
    group.forward(batch)
    group.backward()
    data = [array for _, array in group.data_arrays[0] + group.label_arrays[0]]
    return weights, data, group.input_grad_arrays, group.get_output_shapes(), group.arg_names


@case
def partly_known_shapes():
    def shape(function, *shapes):
        return function(*[sym.var(f"x{at}", shape=x) for at, x in enumerate(shapes)]).infer_shape_partial()[1]

    return (
        shape(sym.broadcast_sub, (3, 1), (0, 4))[0][1],
        len(shape(sym.broadcast_sub, (0, 4, 2), (0, 0, 0))[0]),
        len(shape(sym.broadcast_greater, (3, 4), (0,))[0]),
        shape(lambda x: x.reshape((-1, 5)), (0, 0)),
        gluon.nn.conv_layers._infer_weight_shape(
            "Convolution", (1, 2, 5, 5), {"kernel": (3, 3), "num_filter": 4}
        ),
    )


@case
def an_array_stands_for_its_dtype():
    return numbers(2).astype(nd.zeros(1), copy=False)


@case
def an_element_has_no_axes_under_numpy_shapes():
    with mx.np_shape():
        return numbers(3)[1].shape


@case
def numpy_functions_take_arrays():
    x = numbers(2, 3).as_np_ndarray()
    x.attach_grad()
    with autograd.record():
        y = np.dot(np.concatenate([np.exp(x), x]), x.T)
    y.backward()
    return type(y).__module__, y, x.grad


@case
def rarer_numpy_functions():
    x = (numbers(3, 3) + nd.eye(3) * 2).as_np_ndarray()
    x.attach_grad()
    with autograd.record():
        y = mx.np.ediff1d(mx.np.linalg.tensorinv(x, 1))
    y.backward()
    return y, x.grad, mx.np.indices((2, 3)), mx.np.ediff1d(x, 1, 2), mx.np.finfo("float32").eps


@case
def the_steps_of_an_update():
    from mxnet.module.base_module import _as_list, _parse_data_desc

    found = [_parse_data_desc(["x"], [], [("x", (2, 3))], None)[0][0].shape, _as_list(1)]
    for kind, devices, on_store in ("local", 1, False), ("device", 2, False), ("local", 2, True):
        weights = [[nd.zeros(3, mx.cpu(at)) for at in range(devices)]]
        grads = [[numbers(3, seed=at).as_in_context(mx.cpu(at)) for at in range(devices)]]
        optimizer, start = mx.optimizer.SGD(learning_rate=0.5, momentum=0.5), {"w": numbers(3)}
        store, advice = mx.model._create_kvstore(kind, devices, start)
        if store is not None:
            mx.model._initialize_kvstore(store, weights, start, ["w"], on_store)
        if on_store:
            store.set_optimizer(optimizer)
            mx.model._update_params_on_kvstore(weights, grads, store, ["w"])
        else:
            mx.model._update_params(
                weights, grads, mx.optimizer.get_updater(optimizer), devices, store, ["w"]
            )
        found.append((advice, weights))
    return found
