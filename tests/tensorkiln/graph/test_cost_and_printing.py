import numpy as np

from tensorkiln.core.dtypes import float32
from tensorkiln.core.values import Spec
from tensorkiln.graph.cost import constant_bytes, graph_cost, node_cost, peak_bytes
from tensorkiln.graph.printing import to_dot, to_text
from tensorkiln.ops.convolution import convolve, symmetric_window
from tensorkiln.prims.broadcast import Sum
from tensorkiln.prims.elementwise import exp, mul
from tensorkiln.prims.matmul import MatMul
from tensorkiln.prims.shape import reshape
from tensorkiln.transforms.tracing import trace


def graph_of(function, *shapes):
    return trace(lambda *args: [function(*args)], [Spec(shape, float32) for shape in shapes])


def test_a_grouped_convolution_with_bias_counts_its_multiply_adds():
    weight, bias = np.ones((6, 2, 3, 3), "f"), np.ones((1, 6, 1, 1), "f")
    window = symmetric_window((3, 3), (1, 1), (1, 1))
    graph = graph_of(lambda x: convolve(x, weight, bias, window, 2), (1, 4, 5, 5))
    assert node_cost(graph.outputs[0]) == (150 * (2 * 18 + 1), 4 * (100 + 108 + 6 + 150))
    assert constant_bytes(graph) == 4 * (108 + 6)


def test_work_on_constants_and_views_is_free():
    weight = np.ones((3, 7), "f")
    graph = graph_of(lambda x: MatMul(True)(reshape(x, (3, 2)), exp(weight)), (6,))
    assert graph_cost(graph).flops == 2 * 2 * 7 * 3


def test_the_peak_counts_the_values_alive_together():
    assert peak_bytes(graph_of(lambda x: exp(reshape(exp(exp(exp(x))), (2, 5))), (10,))) == 3 * 40


def test_text():
    assert to_text(graph_of(lambda x: Sum((0,))(mul(x, 2)), (4,)), ["x"]).splitlines() == [
        "graph(%x: float32[4]):",
        "  %0: float32[4] = mul(%x, 2.0)",
        "  %1: float32[1] = sum{axes=(0)}(%0)",
        "  return %1",
    ]


def test_names_stay_text_in_dot():
    dot = to_dot(graph_of(exp, (1,)), ['a"]; evil\\'], ["y\n&lt;"])
    assert r'label="a\"]; evil\\\nfloat32[1]"' in dot
    assert 'label="y &amp;lt;"' in dot
    assert "n0 -> n1;" in dot
