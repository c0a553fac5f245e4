"""Traced modules: their graphs as printed, searching and editing them, and what they compute afterwards."""

import copy
import pickle

import megengine as mge
import megengine.functional as F
import megengine.module as M
import megengine.quantization as Q
import megengine.traced_module as tm
from parity.declare import case, fill_weights
from parity.inputs import normal


@tm.wrap
def scaled(x, factor=2):
    return x * factor


class Block(M.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.bn, self.gain = M.Conv2d(2, 2, 1), M.BatchNorm2d(2), mge.Parameter([2.0])
        self.unused = M.Linear(1, 1)

    def forward(self, x, scale=1.5):
        y = F.relu(self.bn(self.conv(x))) * self.gain
        y += x
        return {"a": y, "b": (y + mge.Tensor([1.0])) * scale}


class Net(M.Module):
    def __init__(self):
        super().__init__()
        self.block, self.seq = Block(), M.Sequential(M.ReLU(), M.Identity())
        self.listed, self.keyed = [M.ReLU(), M.Sigmoid()], {"u": M.SiLU()}

    def forward(self, x):
        x = self.block(self.block(x, scale=2.0)["a"], scale=2.0)["b"]
        x = self.seq(x)
        x = self.listed[1](x)
        x = self.keyed["u"](x)
        x = M.ReLU()(x)
        x[0] = 1
        batch, _, _, _ = x.shape
        x = scaled(x).astype("float32") + F.zeros((1,)) + self.block.conv.bias
        return (-x).reshape(batch, -1), 1 - x.T.sum(axis=1)


class Scales(M.Module):
    def __init__(self):
        super().__init__()
        self.first, self.bn, self.second = M.Conv2d(2, 2, 1), M.BatchNorm2d(2), M.Conv2d(2, 2, 1, bias=False)
        self.gain = mge.Parameter([2.0])

    def forward(self, x):
        x = F.relu(self.bn(self.first(x))) * 2
        x = F.relu(self.second(x * 3) + 1 + 2) * self.gain * 4
        return (F.tanh(x / 50) - 1 + 2) * 2 / 4


def images(batch=2):
    return normal(batch, 2, 3, 3).tensor(seed=batch)


def traced(cls=Net):
    net = fill_weights(cls())
    net.eval()
    return tm.trace_module(net, images())


def names(found):
    return [str(item) for item in found]


@case
def graphs_as_printed():
    net = traced()
    graphs = net.graph, net.block.graph, net.seq.graph, net.flatten().graph
    return [format(graph, spec) for graph in graphs for spec in ("", "ip")], repr(net), list(net.state_dict())


@case
def results_for_another_batch_size():
    net = traced()
    return [
        each(images(3)) for each in (net, net.flatten(), copy.deepcopy(net), pickle.loads(pickle.dumps(net)))
    ]


@case
def searches():
    net = traced()
    graph = net.graph
    call = graph.get_function_by_type(F.relu).as_list()[0]
    return (
        [(node._id, node.name, node.qualname) for node in graph.nodes()],
        names(graph.exprs(recursive=False)),
        names(graph.get_node_by_name("*CONV*")),
        names(graph.get_module_by_type(M.ReLU)),
        list(graph.get_method_by_type("__call__").as_dict()),
        names(graph.get_node_by_id([1, 2])),
        sorted(names(graph.get_dep_exprs(call.outputs))),
        str(
            (
                call.args,
                call.kwargs,
                call.named_args,
                call.return_val,
                call.outputs[0].shape,
                call.top_graph.name,
            )
        ),
    )


@case
def replacing_an_activation():
    net = traced()
    call = net.graph.get_function_by_type(F.relu).as_list()[0]
    graph = call.top_graph
    with graph.insert_exprs():
        new = F.leaky_relu(call.inputs[0], 0.3) * mge.Tensor([2.0]) + 1
    graph.replace_node({call.outputs[0]: new})
    graph.compile()
    return str(graph), net(images())


@case
def inserting_a_member_and_changing_an_argument():
    net = traced(Scales)
    net.extra = fill_weights(M.Conv2d(2, 3, 1))
    graph = net.graph
    with graph.insert_exprs():
        new = F.softmax(graph.inputs[0].extra(graph.outputs[0]), 1)
    graph.replace_node({graph.outputs[0]: new})
    new.expr.set_arg("axis", 2)
    return str(graph), net(images())


@case
def changing_inputs_and_outputs():
    net = traced(Scales)
    graph = net.graph
    offset = graph.add_input_node((1,), name="offset")
    with graph.insert_exprs():
        moved = graph.outputs[0] + offset
    graph.add_output_node(moved)
    first = net(images(), mge.Tensor([5.0]))
    inner = graph.get_function_by_type(F.relu).as_list()[0].outputs[0]
    graph.reset_outputs({"inner": inner})
    graph.compile()
    return first, net(images(), mge.Tensor([5.0])), len(graph.inputs)


@case
def watch_points_and_end_points():
    net = traced()
    node = net.graph.get_node_by_name("Net_seq_out").as_unique()
    net.set_watch_points([node])
    net(images())
    watched = net.watch_node_value[node]
    net.clear_watch_points()
    net.set_end_points([node])
    ended = net(images())
    net.clear_end_points()
    return watched, ended, len(net(images()))


@case
def optimized():
    results = []
    for name in "FuseConvBn", "FuseAddMul", "BackwardFoldScale":
        net = tm.optimize(traced(Scales), [name])
        calls = [net.graph.get_module_by_type(M.BatchNorm2d), net.graph.get_function_by_type()]
        results.append((net(images(3)), [found.as_count() for found in calls]))
    return results


@case
def training():
    net = traced()
    net.train()
    with mge.autodiff.GradManager().attach(net.parameters()) as gm:
        gm.backward(F.square(net(images(3))[0]).sum())
    return {name: p.grad for name, p in net.named_parameters()}, net.state_dict()


@case
def quantization_aware_modules():
    net = Q.quantize_qat(fill_weights(M.Sequential(M.QuantStub(), M.ConvRelu2d(2, 2, 1), M.DequantStub())))
    net(images())
    net.eval()
    Q.disable_observer(net)
    net = tm.trace_module(net, images())
    return str(net.graph), net.graph.get_node_by_name("*_0_out").as_unique().qparams.scale, net(images(3))
