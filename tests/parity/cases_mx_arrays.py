"""NDArray itself: indexing, views, autograd, sparse storage and custom operators."""

import copy
import pickle

import numpy as np

import mxnet as mx
from mxnet import autograd, nd
from parity.declare_mx import case, check, make, raises
from parity.inputs import array, integers, normal, uniform

X = normal(3, 4, 2)
KEYS = [
    "1",
    "-1",
    "1, 2, 0",
    "1:3",
    ":",
    "1, 1:3",
    ":, 1:3",
    "::2",
    "::-1",
    "..., 0",
    "None, 1",
    "1:2, :, None",
    "[0, 2]",
    "[0, 2], [1, 3]",
    ":, [3, 0]",
    "nd.array([2, 0])",
    "np.array([[0], [1]]), 1:3",
    "0, :, nd.array([1])",
    "np.int64(1)",
    "1:9",
    "(0, 1), 2",
]


def writes_through(x, expression):
    eval(expression, {"x": x, "nd": nd, "np": np, "mx": mx})[:] = 7
    return x


def assigned(x, key, value):
    exec(f"x[{key}] = value", {"x": x, "nd": nd, "np": np, "value": value})
    return x


for key in KEYS:
    check(f"lambda x: x[{key}]", X)
    check(writes_through, X, f"x[{key}]", grad=False)
    check(assigned, X, key, 2.5, grad=False)
for expression in [
    "x.reshape(-1)[3:9]",
    "x.reshape(2, 12)[1].reshape(3, 4)[1:]",
    "x.detach()",
    "x.as_in_context(mx.cpu())",
    "x.T",
    "x.as_np_ndarray()",
    "nd.reshape(x, -1)",
    "x.expand_dims(0)",
    "x.flatten()",
    "x.flatten(inplace=True)",
    "x.copy()",
    "x.expand_dims(1, inplace=True)",
    "x.astype('float32', copy=False)",
    "x.squeeze()",
]:
    check(writes_through, X, expression, grad=False)
check(assigned, X, "1", normal(2), grad=False)
check(assigned, X, ":, 1", normal(3, 2, dtype="float64"), grad=False)
check(assigned, X, "[0, 2], 1", normal(2, 2), grad=False)
check(assigned, X, ":", np.arange(8).reshape(4, 2), grad=False)
check(assigned, X, "0, 1", normal(1, 1, 2), grad=False)
check(assigned, integers(4), "1:3", [5, 6], grad=False)
for expression in (
    "x[3]",
    "x[0, 0, 0, 0]",
    "x.asscalar()",
    "bool(x)",
    "x + 'a'",
    "x.reshape(7, 7)",
    "x + np.ones(2)",
):
    raises(f"lambda x: {expression}", X)
for expression in [
    "-x",
    "abs(x)",
    "2 - x",
    "2 / x",
    "x.detach() % 0.3 + x",
    "2 ** x",
    "x ** 2",
    "x ** 0.5",
    "x > 0.5",
    "x == x",
    "1 != x",
    "np.float32(2) * x",
    "x.T",
    "x.reshape((0, -1))",
    "x.reshape(shape=(-1, 0), reverse=True)",
    "x.broadcast_to((2, 3, 2))",
    "x.sum(1)",
    "x.clip(0.2, 0.6)",
    "x.astype('float16')",
    "x.split(2)",
    "x.split_v2(3)",
    "x.diag()",
    "x.swapaxes(0, 1)",
    "x.copy()",
    "list(x)",
    "x.transpose((1, 0))",
]:
    check(f"lambda x: {expression}", uniform(3, 2, low=0.1))
for expression in [
    "repr(x)",
    "str(x.context)",
    "x.dtype",
    "(x.size, x.ndim, len(x), x.stype)",
    "x[0, 0].asscalar()",
    "x.grad",
    "pickle.loads(pickle.dumps(x))",
    "copy.deepcopy(x)",
    "x.copyto(nd.zeros((3, 2)))",
    "nd.array(x)",
    "nd.array(x.asnumpy())",
    "str((x.as_in_context(mx.cpu(1)) * 2).context)",
    "nd.array([[1, 2]], dtype='uint8')",
    "nd.from_numpy(x.asnumpy())",
    "nd.from_dlpack(x.to_dlpack_for_read())",
    "x.slice_assign_scalar(9, (0, 0), (1, 2), (1, 1))",
    "nd.array([]).shape",
    "nd.onehot_encode(nd.array([1, 0]), nd.zeros((2, 3)))",
    "x / 2",
    "x * 1.5",
    "nd.array(np.float32(3)).size",
]:
    check(f"lambda x: {expression}", integers(3, 2))


@case
def in_place_arithmetic():
    x, y = make(normal(3, 2)), make(normal(2), 1)
    alias, row = x, x[1]
    x += y
    x *= 2
    row -= 1
    x /= y
    x[2] %= 0.5
    x[:, 0] += 3
    nd.exp(y, out=x[0])
    return alias, row


@case
def gradient_requests():
    found = []
    for request in "write", "add":
        x, unused = make(normal(3)), make(normal(3), 1)
        x.attach_grad(request)
        unused.attach_grad()
        unused.grad[:] = 5
        before = x.grad
        for _ in range(2):
            with autograd.record():
                y = x * x + nd.BlockGrad(unused) + x.detach()
            y.backward(nd.array([1, 2, 3]))
        found.append([before, unused.grad, bool(unused._fresh_grad)])
    return found


@case
def modes():
    def now():
        return autograd.is_recording(), autograd.is_training()

    found = [now()]
    with autograd.record():
        for scope in autograd.pause(), autograd.pause(True), autograd.predict_mode(), autograd.record(False):
            with scope:
                found.append(now())
    with autograd.train_mode():
        return [*found, now()]


@case
def second_derivative():
    x = make(normal(4))
    autograd.mark_variables([x], [nd.zeros(4)])
    with autograd.record():
        (slope,) = autograd.grad(nd.sin(x), [x], create_graph=True)
        penalty = slope * slope
    penalty.backward()
    return slope, x.grad


@case
def retained_graph_and_single_variable():
    x = make(normal(4))
    x.attach_grad()
    with autograd.record():
        y = x.exp()
    y.backward(retain_graph=True)
    return autograd.grad(y, x, nd.arange(4)), x.grad


def misuse(kind):
    x = nd.ones(2)
    x.attach_grad()
    with autograd.record(), autograd.pause() if kind == "unrecorded" else autograd.train_mode():
        y = x * 2
        if kind == "in place":
            y += 1
    y.backward()
    y.backward()


for kind in "unrecorded", "in place", "twice":
    raises(misuse, kind)


class Product(autograd.Function):
    def forward(self, x, y):
        self.save_for_backward(x, y)
        return x * y, x + 1

    def backward(self, dz, dw):
        x, y = self.saved_tensors
        return dz * y + 3 * dw, dz * x


check("lambda x, y: list(Product()(x, y))", normal(3), normal(3))


class Scale(mx.operator.CustomOp):
    def __init__(self, factor):
        self.factor = factor

    def forward(self, is_train, req, in_data, out_data, aux):
        self.seen = in_data[0].asnumpy()
        self.assign(out_data[0], req[0], in_data[0] * self.factor + is_train)
        self.assign(out_data[1], req[1], in_data[1].sum())
        aux[0][:] += 1

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        self.assign(in_grad[0], req[0], out_grad[0] * nd.array(self.seen) + out_data[0])
        self.assign(in_grad[1], req[1], in_data[1] * out_grad[1])


@mx.operator.register("parity_scale")
class ScaleProp(mx.operator.CustomOpProp):
    def __init__(self, factor):
        super().__init__(need_top_grad=True)
        assert isinstance(factor, str)
        self.factor = float(factor)

    def list_arguments(self):
        return ["data", "other"]

    def list_outputs(self):
        return ["scaled", "total"]

    def list_auxiliary_states(self):
        return ["calls"]

    def infer_shape(self, in_shape):
        return in_shape, [in_shape[0], [1]], [[1]]

    def create_operator(self, ctx, shapes, dtypes):
        return Scale(self.factor)


check(
    "nd.Custom",
    normal(2, 3),
    normal(4),
    array([0.0], grad=False),
    factor=1.5,
    op_type="parity_scale",
    state=True,
)
raises("nd.Custom", normal(2), op_type="not_registered")
check(
    "lambda x, s: nd.contrib.foreach(lambda d, s: ([d * s[0], d], [s[0] + d]), x, [s])",
    normal(3, 2),
    normal(2),
)
check(
    "lambda x, y: nd.contrib.foreach(lambda d, s: (d[0] * d[1], s), [x, y], [])", normal(3, 2), normal(3, 2)
)
check(
    "lambda x: (lambda out, last: (out[:2], out.shape, last[1]))(*nd.contrib.while_loop("
    "lambda i, s: i < 2, lambda i, s: (s * 2, [i + 1, s * s]), [nd.zeros(1), x], 4))",
    normal(2),
)
check("lambda x: nd.contrib.cond(x.sum() > 99, lambda: x * 2, lambda: x * x)", normal(2))

_HOLES = np.random.RandomState(0).normal(size=(2, 5, 4)) * (np.random.RandomState(1).rand(2, 5, 4) > 0.5)
_HOLES[0, 1] = _HOLES[1, 3] = 0


def sparsely(expression, stype, a, b, d):
    return eval(
        expression,
        {
            "nd": nd,
            "np": np,
            "pickle": pickle,
            "copy": copy,
            "a": a.tostype(stype),
            "b": b.tostype(stype),
            "d": d,
        },
    )


SPARSE = array(_HOLES[0]), array(_HOLES[1]), normal(5, 4)
for stype in "csr", "row_sparse":
    for expression in [
        "a",
        "a.data",
        "repr(a)",
        "[(x.stype, x.asnumpy()) for x in (a + b, a - b, a * b, a.__iadd__(b))]",
        "a + d",
        "a * d",
        "d * a",
        "a * 2",
        "a / 2",
        "a + 1",
        "-a",
        "a.abs()",
        "a.exp()",
        "a.square()",
        "a.clip(-0.5, 0.5)",
        "a.astype('float64')",
        "a.copy()",
        "a.zeros_like()",
        "nd.add_n(a, b, a)",
        "a.sum()",
        "a.sum(axis=0)",
        "a.mean(axis=1, keepdims=True)",
        "a.norm()",
        "a.tostype('default')",
        "nd.array(a)",
        "a.T",
        "pickle.loads(pickle.dumps(a))",
        "d.copyto(a)",
        "a.copyto(d)",
        "a.copyto(b)",
        "nd.elemwise_add(a, b, out=d)",
        "nd.zeros((3, 2), stype=a.stype)",
        "nd.cast_storage(d, a.stype)",
        "nd.BlockGrad(a)",
        "a.check_format()",
        "nd.dot(a, d.T)",
    ]:
        check(sparsely, expression, stype, *SPARSE, grad=False, name=f"{stype}: {expression}")
for expression in [
    "a.indptr",
    "a[1:4]",
    "a[-1]",
    "a.slice((1, 1), (4, 3))",
    "nd.concat(a, b, dim=0)",
    "nd.take(a, nd.array([4, 0, 9]))",
    "nd.dot(a, d, transpose_a=True)",
    "nd.dot(a, d, transpose_a=True, forward_stype='default')",
    "nd.dot(d.T, a)",
    "nd.dot(d, a, transpose_b=True)",
    "nd.dot(a, d.T.tostype('row_sparse'))",
    "nd.broadcast_mul(a, d[0:1])",
    "nd.broadcast_div(a, d[:, :1])",
    "nd.contrib.getnnz(a)",
    "nd.contrib.getnnz(a, axis=1)",
    "nd.where(a, d, -d)",
    "nd.contrib.edge_id(a, nd.array([0, 1, 2]), nd.array([1, 1, 0]))",
    "nd.sparse.csr_matrix(d)",
    "nd.sparse.csr_matrix((2, 3))",
    "nd.sparse.csr_matrix(([1, 2, 3], [1, 0, 2], [0, 1, 1, 3]))",
    "nd.sparse.csr_matrix((a.data, a.indices, a.indptr), (5, 9))",
]:
    check(sparsely, expression, "csr", *SPARSE, grad=False, name=f"csr: {expression}")
for expression in [
    "nd.sparse.retain(a, nd.array([0, 3]))",
    "nd.sparse.row_sparse_array(d)",
    "nd.sparse.row_sparse_array(([[1, 2], [3, 4]], [1, 4]), shape=(6, 2))",
    "nd.sparse.row_sparse_array((d[:2], [0, 2]))",
    "nd.contrib.SparseEmbedding(nd.array([1, 2]), a, 5, 4)",
    "nd._internal._square_sum(a, axis=1, keepdims=True)",
]:
    check(sparsely, expression, "row_sparse", *SPARSE, grad=False, name=f"row_sparse: {expression}")


def sparse_gradient(expression, stype, weight, matrix):
    weight = weight.tostype(stype)
    weight.attach_grad(stype="row_sparse")
    with autograd.record():
        y = eval(expression, {"nd": nd, "w": weight, "m": matrix.tostype("csr")})
        loss = y * y
    loss.backward()
    return y, weight.grad


for stype in "default", "row_sparse":
    for expression in "nd.Embedding(nd.array([[3, 1], [3, 3]]), w, 4, 2, sparse_grad=True)", "nd.dot(m, w)":
        check(
            sparse_gradient,
            expression,
            stype,
            normal(4, 2),
            array([[0, 2.0, 0, 1], [0, 3, 0, 0]]),
            grad=False,
        )
