"""Inspecting and editing loaded graphs."""

import io
import json

import numpy as np
import pytest
from dumped.cases import numbers
from dumped.test_cases import recorded
from dumped.test_dump import dumped, run

import megengine.core.tensor.megbrain_graph as G
import megengine.functional as F
from megengine.core._imperative_rt import VarNode, make_h2d
from megengine.utils import comp_graph_tools as tools
from megengine.utils import network_node
from megengine.utils.network import Network
from tensorkiln.core.errors import ArgumentError, DTypeError

pytestmark = pytest.mark.usefixtures("numpy_backend")

A, B = numbers((2, 3), 1), numbers((2, 3), 2)


@pytest.fixture
def file():
    names = {"arg_names": ["b", "a"], "output_names": ["out"], "user_info": {"epoch": 3}}
    return io.BytesIO(dumped(lambda b, a: F.exp(a - b) * 2, B.shape, A.shape, **names))


def test_graph_inference_takes_inputs_in_the_order_of_their_names(file):
    model = tools.GraphInference(file, profiling=True)
    np.testing.assert_allclose(model.run(A, B)["out"], 2 * np.exp(A - B), 1e-6)
    np.testing.assert_allclose(
        model.run(inp_dict={"a": B.astype(float), "b": A})["out"], 2 * np.exp(B - A), 1e-6
    )
    assert [event["name"] for event in model.profile["traceEvents"]] == ["Elemwise"] * 3
    with pytest.raises(ArgumentError, match=r"inputs \['a', 'b'\]"):
        model.run(A)
    with pytest.raises(DTypeError, match="'a' must have dtype float32"):
        model.run(A.astype("int32"), B)


def test_walking_a_graph(file):
    (out,) = G.load_graph(file).output_vars_list
    assert isinstance(out, VarNode)
    assert (out.name, out.shape, out.dtype, tools.get_owner_opr_type(out)) == (
        "out",
        (2, 3),
        "float32",
        "Elemwise",
    )
    operators = tools.get_oprs_seq([out])
    assert [json.loads(op.params).get("mode") for op in operators] == [None, None, "SUB", "EXP", "MUL"]
    assert tools.get_dep_vars(out, "Host2DeviceCopy") == tools.find_vars_by_name([out], ["a", "b"])
    assert tools.get_owner_opr_inputs(out)[1].value.tolist() == [2]
    by_id, _, uses, *_ = tools.graph_traversal([out])
    assert [(by_id[reader], at) for reader, at in uses[operators[3].outputs[0].id]] == [(out.owner, 0)]


def test_replacing_inputs_and_dumping_again(file):
    graph, _, outputs, _ = G.load_graph(file)
    a, b = tools.find_vars_by_name(outputs, ["a", "b"])
    pixels = G.VarNode(make_h2d(graph, a.comp_node, np.uint8, a.shape, "pixels"))
    content, summary = G.dump_graph(
        tools.replace_vars(outputs, {a: pixels.astype("float32") / 255, b: graph.make_const(B)})
    )
    assert (summary.inputs, summary.outputs) == (["pixels"], ["out"])
    np.testing.assert_allclose(run(content, np.full((2, 3), 51, np.uint8))[0], 2 * np.exp(0.2 - B), 1e-6)


def test_running_with_input_and_output_nodes(file):
    graph, _, outputs, _ = G.load_graph(file)
    feeds = {
        var: G.InputNode(dtype=var.dtype, graph=graph) for var in tools.find_vars_by_name(outputs, ["a", "b"])
    }
    (out,) = tools.replace_vars(outputs, {var: node.outputs[0] for var, node in feeds.items()})
    as_tensor, as_array = G.OutputNode(out), G.ValueOutputNode(out)
    function = graph.compile(as_tensor.outputs[0], as_array.outputs[0])
    for node, array in zip(feeds.values(), (A, B), strict=True):
        node.set_value(array)
    function.execute()
    np.testing.assert_allclose(
        [as_tensor.get_value().numpy(), as_array.get_value()], [2 * np.exp(A - B)] * 2, 1e-6
    )


def test_editing_a_network(file):
    net = Network.load(file)
    assert net.metadata["user_info"] == {"epoch": 3}
    a = net.get_var_by_name("a")
    net.replace_vars({a: F.relu(a) + net.make_const(B)})
    net.params_filter.as_list()[-1].set_value([3])
    total = net.output_vars[0].sum(1)
    total.name = "total"
    net.add_output(total)
    net.reset_batch_size(2)
    net.dump(edited := io.BytesIO())
    expected = 3 * np.exp(np.maximum(A, 0))
    out, summed = run(edited.getvalue(), A, B)
    np.testing.assert_allclose(out, expected, 1e-6)
    np.testing.assert_allclose(summed, expected.sum(1), 1e-6)
    again = Network.load(io.BytesIO(edited.getvalue()), outspec=["total"])
    assert again.metadata["graph_modified"]
    assert [var.name for var in again.dest_vars] == ["total"]


def test_filters_and_batch_size_on_the_originals_file():
    net = Network.load(io.BytesIO(recorded()["conv-FBS_V2"].tobytes()))
    conv = net.get_opr_by_type(network_node.ConvolutionForward)
    assert (conv.type, conv.params["stride_h"], conv.outputs[0].shape) == ("Convolution", 2, (2, 3, 4, 3))
    assert net.get_var_receive_oprs(net.input_vars[0]) == [conv]
    assert sorted(op.shape for op in net.params_filter) == [(1, 3, 1, 1), (3, 4, 3, 3)]
    net.reset_batch_size(5)
    assert net.output_vars[0].shape == (5, 3, 4, 3)
    net.modify_opr_names("stem")
    assert net.opr_filter.name("STEM.*").as_count() == len(net.all_oprs)
    with pytest.raises(TypeError):
        net.opr_filter.check_type(network_node.Host2DeviceCopy)
