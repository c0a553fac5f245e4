"""Transforms inside and outside the front ends' own autodiff, tracing, autocast and custom functions."""

import numpy as np
import pytest

import megengine as mge
import megengine.functional as F
import mxnet as mx
from megengine.autodiff import Function, GradManager
from megengine.jit import trace
from tensorkiln import func
from tensorkiln.core.errors import TransformError
from tensorkiln.core.values import concrete, spec_of
from tensorkiln.mxnet_ops.host_calls import opaque
from tensorkiln.prims.elementwise import mul

pytestmark = pytest.mark.usefixtures("on_numpy")


def close(found, expected):
    # A few float32 operations on numbers near 1.
    found = found.asnumpy() if hasattr(found, "asnumpy") else found.numpy()
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


# Each gives the elementwise derivative of an elementwise function.
SLOPES = {
    "grad": lambda f: func.grad(lambda x: f(x).sum()),
    "vmap of grad": lambda f: func.vmap(func.grad(lambda x: f(x).sum())),
    "grad of vmap": lambda f: func.grad(lambda x: func.vmap(f)(x).sum()),
    "jvp": lambda f: lambda x: func.jvp(f, (x,), (x * 0 + 1,))[1],
    "vjp": lambda f: lambda x: func.vjp(f, x)[1](x * 0 + 1)[0],
    "jacrev": lambda f: lambda x: func.jacrev(f)(x).sum(axis=(0, 1)),
    "jacfwd": lambda f: lambda x: func.jacfwd(f)(x).sum(axis=(0, 1)),
    "compiled": lambda f: func.compile(func.vmap(func.grad(lambda x: f(x).sum()))),
}
slopes = pytest.mark.parametrize("slope", SLOPES.values(), ids=SLOPES)


def by_manager(f):
    def slope(x):
        x = x * 1
        with GradManager().attach(x) as manager:
            manager.backward(f(x).sum())
        return x.grad

    return slope


def by_autograd(f):
    def slope(x):
        x = x * 1
        x.attach_grad()
        with mx.autograd.record():
            y = f(x)
        y.backward()
        return x.grad

    return slope


@slopes
def test_a_manager_outside_reaches_arguments_and_captured_tensors(slope, normal):
    a, b = normal(3, 2), normal(2)
    x, w = mge.Tensor(a), mge.Tensor(b)
    f = slope(lambda x: F.sin(x) * w)
    f(x)
    with GradManager().attach([x, w]) as manager:
        manager.backward(f(x).sum())
    close(x.grad, -np.sin(a) * b)
    close(w.grad, np.cos(a).sum(0))


@slopes
def test_autograd_outside_reaches_arguments_and_captured_arrays(slope, normal):
    a, b = normal(3, 2), normal(2)
    x, w = mx.nd.array(a), mx.nd.array(b)
    x.attach_grad(), w.attach_grad()
    with mx.autograd.record():
        y = slope(lambda x: mx.nd.sin(x) * w)(x)
    y.backward()
    close(x.grad, -np.sin(a) * b)
    close(w.grad, np.cos(a).sum(0))


@slopes
@pytest.mark.parametrize(
    ("inner", "new", "sin"), [(by_manager, mge.Tensor, F.sin), (by_autograd, mx.nd.array, mx.nd.sin)]
)
def test_own_autodiff_inside(slope, inner, new, sin, normal):
    x = normal(3, 2)
    close(slope(inner(lambda x: sin(x) * x))(new(x)), 2 * np.cos(x) - x * np.sin(x))


def test_a_variable_made_inside_while_autograd_records_outside_is_refused():
    with mx.autograd.record(), pytest.raises(TransformError, match=r"func\.grad"):
        func.vmap(by_autograd(mx.nd.sin))(mx.nd.ones((2, 2)))


@slopes
@pytest.mark.parametrize("without_host", [False, True])
def test_jit_trace_outside_and_inside(slope, without_host, normal):
    outside = trace(slope(F.sin), without_host=without_host)
    inside = slope(trace(lambda x: F.sin(x), without_host=without_host))
    both = trace(by_manager(slope(F.sin)), without_host=without_host)
    for _ in range(3):
        x = normal(3, 2)
        close(outside(mge.Tensor(x)), np.cos(x))
        close(inside(mge.Tensor(x)), np.cos(x))
        close(both(mge.Tensor(x)), -np.sin(x))


class _Skewed:
    """exp, with a derivative that is three times too large, which shows whether `backward` is used."""

    def forward(self, x):
        self.saved = x
        return self.exp(x)

    def backward(self, grad):
        return 3 * grad * self.exp(self.saved)


class MegEngineSkewed(_Skewed, Function):
    exp, new = staticmethod(F.exp), mge.Tensor


class MXNetSkewed(_Skewed, mx.autograd.Function):
    exp, new = staticmethod(mx.nd.exp), staticmethod(mx.nd.array)


@slopes
@pytest.mark.parametrize("kind", [MegEngineSkewed, MXNetSkewed])
def test_custom_functions_to_second_order(slope, kind, normal):
    x = normal(3, 2)
    first = slope(lambda x: kind()(x))
    close(first(kind.new(x)), 3 * np.exp(x))
    for outer in "grad", "jvp":
        close(SLOPES[outer](first)(kind.new(x)), 3 * np.exp(x))
    if kind is MegEngineSkewed:
        close(by_manager(first)(kind.new(x)), 3 * np.exp(x))


class _Cube(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        self.saved = in_data[0].asnumpy()
        self.assign(out_data[0], req[0], mx.nd.array(self.saved**3))

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        self.assign(in_grad[0], req[0], mx.nd.array(3 * self.saved**2) * out_grad[0])


@mx.operator.register("cube_on_host")
class _CubeProperties(mx.operator.CustomOpProp):
    def create_operator(self, ctx, shapes, dtypes):
        return _Cube()


@slopes
def test_host_operators_loop_and_have_one_derivative(slope, normal):
    x = normal(3, 2)
    first = slope(lambda x: mx.nd.Custom(x, op_type="cube_on_host"))
    close(first(mx.nd.array(x)), 3 * x**2)
    with pytest.raises(TransformError, match="no second derivative"):
        SLOPES["grad"](first)(mx.nd.array(x))


@slopes
def test_operators_that_read_their_operands(slope, normal):
    def cube_or_not(x):
        return [mul(x, mul(x, x)) if concrete(x).size else x]

    def f(x):
        return mge.Tensor.wrap(opaque(cube_or_not, [spec_of(x.value)])(x.value)[0])

    x = normal(3, 2)
    close(SLOPES["jvp"](slope(f))(mge.Tensor(x)), 6 * x)


@slopes
def test_autocast_outside(slope, normal):
    x, w = normal(3, 2), mge.Tensor(np.float32([[1 / 3, 0], [0, 1 / 3]]))
    with mge.amp.autocast():
        found = slope(lambda x: F.matmul(x, w).astype("float32"))(mge.Tensor(x))
    assert found.dtype == np.float32
    close(found, np.full((3, 2), np.float16(1 / 3)))
