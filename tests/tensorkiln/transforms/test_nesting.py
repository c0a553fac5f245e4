"""Transforms compose in every order."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tensorkiln.core.errors import ShapeError, TransformError
from tensorkiln.core.interpreter import stack
from tensorkiln.core.values import Spec, concrete, spec_of
from tensorkiln.graph.ir import Constant, Input, Result
from tensorkiln.prims.activations import sigmoid
from tensorkiln.prims.broadcast import Sum
from tensorkiln.prims.elementwise import add, mul, neg, sin, tanh
from tensorkiln.prims.gather import gather
from tensorkiln.prims.matmul import MatMul
from tensorkiln.prims.norm import Normalize
from tensorkiln.prims.shape import reshape
from tensorkiln.prims.slicing import Concat, Split
from tensorkiln.prims.softmax import Softmax
from tensorkiln.transforms.batching import vmap
from tensorkiln.transforms.forward import jvp
from tensorkiln.transforms.tape import Recorder, vjp
from tensorkiln.transforms.tracing import trace

SHAPE = (2, 3)
X = np.random.default_rng(0).uniform(-1, 1, SHAPE)
STEPS = [
    lambda a, b: mul(a, b),
    lambda a, b: add(sin(a), b),
    lambda a, b: mul(sigmoid(a), Sum((0,))(b)),
    lambda a, b: tanh(MatMul()(MatMul(False, True)(a, b), a)),
    lambda a, b: Softmax((1,))(add(a, b)),
    lambda a, b: Normalize((1,), 1.0)(a, b, b)[0],
    lambda a, b: Concat(1)(*Split(1, (1, 2))(a)[::-1]),
    lambda a, b: mul(gather(a, np.array([1, 1])), b),
]


def run(graph, *args):
    values = {}
    for node in graph.nodes():
        operands = [values[arg] for arg in node.args]
        match node.op:
            case Input(position):
                values[node] = args[position]
            case Constant(array):
                values[node] = array
            case Result(index):
                values[node] = operands[0][index]
            case prim:
                values[node] = prim(*operands)
    return [values[node] for node in graph.outputs]


def random_program(rng):
    plan = [(rng.integers(len(STEPS)), rng.integers(count + 1)) for count in range(4)]

    def program(x):
        values = [x]
        for step, other in plan:
            values.append(STEPS[step](values[-1], values[other]))
        return values[-1]

    return program


def slope(function, x, direction, step=1e-5):
    return (function(x + step * direction) - function(x - step * direction)) / (2 * step)


# Each of these gives a function built with one more transform, and the same function built without it.


def with_jvp(f, c):
    def transformed(x):
        (out,), (tangent,) = jvp(lambda x: [f(x)], [x], [mul(x, c)])
        return add(out, tangent)

    return transformed, lambda x: f(x) + slope(f, x, x * c)


def with_vjp(f, c):
    def transformed(x):
        (out,), pullback = vjp(lambda x: [f(x)], x)
        return add(out, pullback([mul(x, c)])[0])

    def plain(x):
        units = np.eye(x.size).reshape(-1, *SHAPE)
        return f(x) + np.reshape([np.sum(slope(f, x, unit) * x * c) for unit in units], SHAPE)

    return transformed, plain


def with_value_of_vjp(f, c):
    return lambda x: vjp(lambda x: [f(x)], x)[0][0], f


def with_vmap(f, c):
    def transformed(x):
        (outs,) = vmap(lambda scale, x: [f(mul(x, scale))], [np.stack([c, -c]), x], [True, False])
        return reshape(Sum((0,))(outs), SHAPE)

    return transformed, lambda x: f(x * c) + f(-x * c)


def with_trace(f, c):
    keep = bool(c[0, 0] > 0)
    return lambda x: run(trace(lambda x: [f(x)], [spec_of(x)], lambda prim, specs: keep), x)[0], f


WRAPPERS = [with_jvp, with_vjp, with_value_of_vjp, with_vmap, with_trace]
ORDERS = [order for depth in (1, 2, 3) for order in itertools.product(WRAPPERS, repeat=depth)]


@pytest.mark.parametrize("order", ORDERS, ids=lambda order: "-".join(w.__name__[5:] for w in order))
def test_the_outermost_transform_is_right_whatever_is_inside(order):
    # By induction over the shorter orders, the whole nest is right.
    rng = np.random.default_rng(ORDERS.index(order))
    function = random_program(rng)
    for wrap in order:
        function, plain = wrap(function, rng.uniform(-1, 1, SHAPE))
    found = function(X)
    assert type(found) is np.ndarray and not stack.get()
    np.testing.assert_allclose(found, plain(X), rtol=1e-6, atol=1e-7)


def test_inner_transforms_may_close_over_outer_values():
    def outer(x):
        by_y = jvp(lambda y: [mul(x, mul(x, y))], [x], [np.ones(SHAPE)])[1]
        by_z = vjp(lambda z: [mul(x, z)], x)[1]([np.ones(SHAPE)])
        return [add(*by_y, *by_z)]

    np.testing.assert_allclose(jvp(outer, [X], [np.ones(SHAPE)])[1][0], 2 * X + 1)
    np.testing.assert_allclose(vjp(outer, X)[1]([np.ones(SHAPE)])[0], 2 * X + 1)


def test_a_pullback_can_be_mapped_into_a_jacobian():
    _, pullback = vjp(lambda x: [mul(sin(x), x)], X[0])
    (jacobian,) = vmap(lambda row: pullback([row]), [np.eye(3)], [True])
    np.testing.assert_allclose(jacobian, np.diag(np.cos(X[0]) * X[0] + np.sin(X[0])))


def test_a_recorder_left_open_inside_a_transform_does_not_hide_its_results():
    def function(x):
        return [sin(Recorder().watch(x))]

    np.testing.assert_allclose(jvp(function, [X], [np.ones(SHAPE)])[1][0], np.cos(X))
    np.testing.assert_allclose(vmap(function, [X], [True])[0], np.sin(X))
    np.testing.assert_allclose(run(trace(function, [spec_of(X)]), X)[0], np.sin(X))


RUNNERS = {
    "jvp": lambda f: jvp(f, [X], [X]),
    "vmap": lambda f: vmap(f, [X], [True]),
    "tracing": lambda f: trace(f, [spec_of(X)]),
}


@pytest.mark.parametrize("name", RUNNERS)
def test_an_escaped_value_is_refused(name):
    escaped = []
    RUNNERS[name](lambda x: escaped.append(x) or [x])
    with pytest.raises(TransformError, match=f"escaped from {name}"):
        sin(escaped[0])


@pytest.mark.parametrize("name", RUNNERS)
def test_an_exception_leaves_the_stack_clean(name):
    with pytest.raises(ShapeError):
        RUNNERS[name](lambda x: [add(x, np.ones(7))])
    assert not stack.get()


@pytest.mark.parametrize("name", ["vmap", "tracing"])
def test_values_without_numbers_cannot_be_read(name):
    with pytest.raises(TransformError):
        RUNNERS[name](lambda x: [concrete(x)])


def test_mapped_axes_must_agree():
    with pytest.raises(ShapeError, match=r"\(2,\), \(3,\)"):
        vmap(lambda x, y: [x], [np.ones(2), np.ones(3)], [True, True])


def test_a_trace_does_not_capture_other_threads():
    def function(x):
        with ThreadPoolExecutor(1) as pool:
            assert type(pool.submit(sin, X).result()) is np.ndarray
        return [x]

    assert len(trace(function, [spec_of(X)]).nodes()) == 1


def test_a_graph_of_100000_operations_is_walked_and_freed_without_recursion():
    def chain(x):
        for _ in range(100_000):
            x = neg(x)
        return [x]

    assert len(trace(chain, [Spec((), X.dtype)]).nodes()) == 100_001
