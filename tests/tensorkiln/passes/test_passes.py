import numpy as np
import pytest

from tensorkiln.core.values import Spec
from tensorkiln.graph.evaluate import evaluate
from tensorkiln.graph.ir import Constant, Graph, Input, Node
from tensorkiln.graph.rewrite import rewrite, rule
from tensorkiln.graph.verify import MalformedGraphError, verify
from tensorkiln.ops.convolution import symmetric_window
from tensorkiln.passes import algebra
from tensorkiln.passes.attention import fuse_attention
from tensorkiln.passes.fold import fold_constants
from tensorkiln.passes.partition import partition
from tensorkiln.prims.broadcast import broadcast_to
from tensorkiln.prims.conv import Conv, ConvTranspose
from tensorkiln.prims.elementwise import add, div, exp, mul, neg, power, sub, tanh
from tensorkiln.prims.matmul import MatMul
from tensorkiln.prims.norm import Standardize
from tensorkiln.prims.shape import Permute, reshape
from tensorkiln.prims.softmax import Softmax
from tensorkiln.runtime.optimize import optimize
from tensorkiln.transforms.tracing import trace

RNG = np.random.default_rng(0)
FLOAT = np.dtype(np.float32)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def names(graph):
    return [node.op.name for node in graph.nodes() if hasattr(node.op, "name")]


def after(rules, function, *shapes):
    """The operations that are left, once the result is seen to be the same."""
    graph = trace(lambda *args: [function(*args)], [Spec(shape, FLOAT) for shape in shapes])
    new = optimize(graph, lambda prim, specs: False) if rules is None else rewrite(graph, rules)
    verify(new)
    args = [normal(*shape) for shape in shapes]
    np.testing.assert_allclose(evaluate(new, args)[0], function(*args), rtol=1e-4, atol=1e-5, strict=True)
    return names(new)


def test_equal_nodes_are_merged_and_dead_ones_dropped():
    assert after([], lambda x: (exp(x), add(tanh(mul(x, 2)), tanh(mul(x, 2))))[1], (3,)) == [
        "mul",
        "tanh",
        "add",
    ]


def test_constants_are_folded_unless_they_would_grow_large():
    w = normal(3)
    assert after([fold_constants], lambda x: add(x, exp(neg(w))), (3,)) == ["add"]
    graph = rewrite(trace(lambda: [exp(broadcast_to(w, (1 << 20, 3)))], []), [fold_constants])
    assert names(graph) == ["exp"]


@pytest.mark.parametrize(
    ("function", "left"),
    [
        (lambda x: Permute((1, 0))(Permute((1, 0))(x)), []),
        (lambda x: reshape(reshape(x, (6,)), (3, 2)), ["reshape"]),
        (lambda x: neg(neg(sub(div(mul(1, x), 1), 0))), []),
        (lambda x: power(x, 3), ["mul", "mul"]),
        (lambda x: mul(x, 0), ["mul"]),
        (lambda x: add(x, 0), ["add"]),
        (lambda x: mul(x, np.broadcast_to(np.float32(1), (4, 2, 3))), ["mul"]),
    ],
)
def test_algebra(function, left):
    assert after(algebra.RULES, function, (2, 3)) == left


def test_a_reshape_moves_before_a_product():
    w, bias = normal(4, 5), normal(5)

    def linear(x):
        return tanh(reshape(add(MatMul()(reshape(x, (6, 4)), w), bias), (2, 3, 5)))

    assert after(None, linear, (2, 3, 4)) == ["matmul", "add", "tanh"]


@pytest.mark.parametrize("transposed", [False, True])
def test_batch_norm_is_folded_into_the_weights(transposed):
    window = symmetric_window((3, 3), (1, 1), (1, 1))
    product = ConvTranspose(window, 2, (5, 5)) if transposed else Conv(window, 2)
    w = normal(4, 3, 3, 3) if transposed else normal(6, 2, 3, 3)
    bias, mean, variance, weight, shift = normal(5, 1, 6, 1, 1)

    def layer(x):
        return Standardize(1e-5)(add(product(x, w), bias), mean, np.abs(variance) + 1, weight, shift)

    assert after(None, layer, (2, 4, 5, 5)) == [product.name, "add"]


def test_a_product_with_other_readers_or_a_scale_by_row_is_left_alone():
    w, by_row = normal(4, 4), normal(4, 1)
    assert after(None, lambda x: add(mul(y := MatMul()(x, w), 2), y), (4, 4)) == ["matmul", "mul", "add"]
    assert after(None, lambda x: mul(MatMul()(x, w), by_row), (4, 4)) == ["matmul", "mul"]


def test_attention_is_recognised_unless_its_weights_are_needed():
    def weights(q, k, mask):
        return Softmax((2,))(add(mask, div(MatMul()(q, k), 3)))

    shapes = (2, 5, 4), (2, 4, 6), (6,), (2, 6, 6)
    fused = after([fuse_attention], lambda q, k, m, v: MatMul()(weights(q, k, m), v), *shapes)
    assert fused == ["permute", "attention"]
    kept = after([fuse_attention], lambda q, k, m, v: add(MatMul()(p := weights(q, k, m), v), p), *shapes)
    assert "attention" not in kept


def test_partition_alternates_and_donates_only_what_is_read_no_more():
    def function(a, b):
        middle = tanh(neg(a))
        return [exp(a), mul(b, add(middle, a))]

    graph = trace(function, [Spec((3,), FLOAT)] * 2)
    segments = partition(graph, lambda node: node.op is not tanh, updated=2)
    assert [(names(s.graph), s.supported, s.updated) for s in segments] == [
        (["exp", "neg"], True, 0),
        (["tanh"], False, 0),
        (["add", "mul"], True, 1),
    ]


def test_the_verifier_and_the_driver_refuse_a_wrong_shape():
    x = Node(Input(0), (), Spec((3,), FLOAT))
    with pytest.raises(MalformedGraphError, match=r"float32\[4\]"):
        verify(Graph((x,), (Node(neg, (x,), Spec((4,), FLOAT)),)))
    with pytest.raises(MalformedGraphError, match="another graph"):
        verify(Graph((), (x,)))
    with pytest.raises(TypeError, match="turned"):
        rewrite(Graph((x,), (Node.constant(normal(2)),)), [rule(Constant)(lambda node, once: x)])
