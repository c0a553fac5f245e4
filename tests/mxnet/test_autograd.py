import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mxnet as mx
from mxnet import autograd, nd


def variable(values, request="write"):
    x = nd.array(values)
    x.attach_grad(request)
    return x


def test_a_long_chain_needs_no_recursion():
    y = x = variable([1.0])
    with autograd.record():
        for _ in range(5000):
            y = y + x
    y.backward()
    assert x.grad.asscalar() == 5001


def test_overwriting_an_input_leaves_the_gradient_of_its_old_value():
    x = variable([3.0])
    with autograd.record():
        y = x * x
    x[:] = 100
    y.backward()
    assert x.grad.asscalar() == 6


def test_assignments_are_differentiated():
    x = variable([1.0, 2.0])
    with autograd.record():
        y = nd.zeros((2, 2))
        y[0] = x * 3
        y[:, 1] = x * x
        with pytest.raises(mx.MXNetError, match="Inplace"):
            x[0] = 1
    y.backward()
    assert_array_equal(x.grad.asnumpy(), [5, 4])


def test_penalty_on_the_gradient_through_a_convolution():
    x, w = variable(np.ones((1, 2, 3, 3))), variable(np.arange(8).reshape(4, 2, 1, 1))
    with autograd.record():
        y = nd.Convolution(x, w, kernel=(1, 1), num_filter=4, no_bias=True)
        penalty = (autograd.grad(y, [x], create_graph=True)[0] ** 2).sum()
    penalty.backward()
    assert_allclose(w.grad.asnumpy(), np.broadcast_to(18 * w.asnumpy().sum(0), w.shape), rtol=1e-6)


def test_dense_and_sparse_uses_of_a_table_add_up():
    table = nd.ones((3, 1))
    table.attach_grad("add", "row_sparse")
    for extra in 0, 1:
        with autograd.record():
            y = nd.Embedding(nd.array([2, 2]), table, 3, 1, sparse_grad=True).sum()
            y = y + table[0] if extra else y
        y.backward()
    assert (table.grad.indices.asnumpy().tolist(), table.grad.data.asnumpy().tolist()) == ([0, 2], [[1], [4]])


def test_the_symbol_of_a_recording_computes_the_same():
    x, other = variable(np.arange(6).reshape(2, 3)), nd.array([[1, 2, 3]])
    with autograd.record():
        first, second = nd.split(nd.broadcast_mul(x, other) + other, 2, axis=0)
        y = (first.reshape(-1) * 2 - second[0]).clip(-9, 9) + x.T[1:, 1].sum()
    symbol = autograd.get_symbol(y)
    assert symbol.list_arguments() == ["var0", "var1"]
    assert_array_equal(symbol.eval(var0=x, var1=other)[0].asnumpy(), y.asnumpy())


class Remember(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        self.slope = in_data[0].asnumpy() * 2
        self.assign(out_data[0], req[0], in_data[0] ** 2)

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        self.assign(in_grad[0], req[0], out_grad[0].asnumpy() * self.slope)


@mx.operator.register("remembering_square")
class RememberProp(mx.operator.CustomOpProp):
    def create_operator(self, ctx, in_shapes, in_dtypes):
        return Remember()


@pytest.mark.parametrize("hybrid", [False, True])
def test_a_custom_operator_keeps_its_state_until_the_backward_pass(hybrid):
    block = mx.gluon.nn.HybridLambda(lambda F, x: F.Custom(x + 1, op_type="remembering_square") * 2)
    block.hybridize(hybrid)
    for values in [1.0, 2.0], [3.0, 5.0]:
        x, y = variable(values), variable([0.0, 0.0])
        with autograd.record():
            loss = block(x) + block(y)
        loss.backward()
        assert_array_equal(x.grad.asnumpy(), 4 * (np.array(values) + 1))
        assert_array_equal(y.grad.asnumpy(), [4, 4])


def test_numpy_draws_pass_gradients_to_their_parameters():
    scale = mx.np.array([1.0, 2.0])
    scale.attach_grad()
    with autograd.record():
        draws = mx.np.random.normal(0, scale, (5, 2))
    draws.backward()
    assert_allclose(scale.grad.asnumpy(), (draws / scale).sum(0).asnumpy(), rtol=1e-5)
