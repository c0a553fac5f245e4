"""`mx.np` and `npx`, on arrays and in hybridized blocks."""

import mxnet as mx
from mxnet import np, npx
from parity.declare_mx import check, raises
from parity.inputs import booleans, integers, normal, uniform

NUMPY_ARRAYS = True
X, Y, MATRIX = normal(2, 3, 4), normal(3, 1), normal(3, 4)

for name in [
    "absolute",
    "sign",
    "negative",
    "square",
    "ceil",
    "floor",
    "trunc",
    "fix",
    "rint",
    "cbrt",
    "exp",
    "expm1",
    "sin",
    "cos",
    "arctan",
    "sinh",
    "cosh",
    "tanh",
]:
    check(f"np.{name}", normal(5))
for name in [
    "reciprocal",
    "sqrt",
    "log",
    "log1p",
    "log2",
    "log10",
    "tan",
    "arcsin",
    "arccos",
    "arcsinh",
    "arctanh",
    "degrees",
    "radians",
]:
    check(f"np.{name}", uniform(5, low=0.1, high=0.9))
check("np.arccosh", uniform(5, low=2, high=3))
for name in ["isnan", "isinf", "isposinf", "isneginf", "isfinite", "logical_not", "nan_to_num"]:
    check(f"lambda: np.{name}(np.array([0, 1, np.inf, -np.inf, np.nan]))")
POSITIVE = uniform(2, 3, low=0.5, high=3)
for name in [
    "add",
    "subtract",
    "multiply",
    "true_divide",
    "mod",
    "power",
    "maximum",
    "minimum",
    "arctan2",
    "copysign",
    "ldexp",
    "hypot",
]:
    check(f"np.{name}", POSITIVE, uniform(3, low=0.5, high=3), grad=name != "ldexp")
    check(
        f"lambda x: [np.{name}(x, 1.5), np.{name}(1.5, x)]",
        POSITIVE,
        grad=name not in ("mod", "ldexp", "arctan2", "copysign"),
    )
for name in ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]:
    check(
        f"lambda x, y: [np.{name}(x, y), np.{name}(x, 1), np.{name}(1, x)]",
        integers(6, high=3),
        integers(6, high=3),
    )
for name in ["bitwise_and", "bitwise_or", "bitwise_xor"]:
    check(f"lambda x, y: [np.{name}(x, y), np.{name}(x, 5), np.bitwise_not(x)]", integers(4), integers(4))
for expression in [
    "i + f",
    "i * 2",
    "i / i",
    "i / 2",
    "b * f",
    "b.sum()",
    "b & b",
    "~b",
    "i.sum()",
    "i.mean()",
    "f + h",
    "f[b]",
]:
    check(
        f"lambda i, f, h, b: {expression}",
        integers(4, low=1),
        normal(4),
        normal(4, dtype="float16"),
        booleans(4),
        grad=False,
    )

EXPRESSIONS = """
    x.sum(); x.sum((0, 2), keepdims=True); np.prod(x, 1); x.mean(-1); x.max(); np.min(x, axis=0);
    x.var(1); x.std(ddof=1); x.argmax(); np.argmin(x, 1); (x > 0).all(1); (x > 0).any(); np.cumsum(x, 1);
    np.sort(x).sum(0) * 0 + x[0]; np.argsort(x); np.trace(x); np.diff(x, 2); np.dot(x, m.T);
    np.dot(m[0], m[1]); x @ m.T; np.matmul(m, x[0, 0]); np.tensordot(x, m);
    np.tensordot(x, m, ([1], [0])); np.outer(y, m); np.inner(m, m); np.linalg.norm(x);
    np.einsum('bij,ik->bkj', x, m); np.linalg.norm(x, axis=1, keepdims=True); x.reshape(4, -1);
    x.flatten(); x.T; x.transpose(1, 0, 2); np.swapaxes(x, 0, -1); np.moveaxis(x, 0, 2);
    np.expand_dims(x, 1); y.squeeze(); np.broadcast_to(y, (2, 3, 2)); np.concatenate([m, y], 1);
    np.concatenate([m, y], None); np.stack([m, m], 1); np.vstack([m, m]); np.hstack([m, y]);
    np.dstack([m, m]); np.column_stack([m, y]); np.split(x, 2, 2); np.split(x, [1], 1);
    np.repeat(m, 2, 0); np.tile(y, 2); np.flip(x, 1); np.flip(m); np.rot90(m); np.roll(x, 5);
    np.roll(x, (1, -1), (1, 2)); np.diag(m, 1); np.diagonal(x, 0, 1, 2); np.tril(x, -1);
    np.clip(x, -0.5, None); np.where(m > 0, m, y); np.where(m > 0, 2, m); np.where(m > 0, m, 2);
    np.where(m > 0, 1, -1) * m;
    np.zeros_like(m) + np.ones((4,)) * m; np.full_like(y, 3) * np.arange(2) + np.eye(3, 2) * y;
    np.full((3,), 2.0) * np.linspace(0, 1, 3) * y; x.astype('float64'); np.take(x, np.arange(2), axis=1);
    x[1]; x[:, 1, ::2]; x[0, 1:3]; -x; abs(x); 2 ** x; np.copy(x); npx.reshape(x, (-2, -5));
    npx.reshape(x, (-4,)); npx.reshape(x, (-6, 1, -1, -2, -2)); npx.reshape(y, (-2, -3)); npx.relu(x);
    npx.softmax(x); npx.batch_flatten(x); npx.batch_dot(x, x, transpose_b=True);
    npx.fully_connected(x, m, num_hidden=3, no_bias=True, flatten=False); npx.arange_like(x, axis=1) * y
"""


class Expression(mx.gluon.HybridBlock):
    def __init__(self, text):
        super().__init__()
        self.text = text

    def hybrid_forward(self, F, x, y, m):
        return eval(
            self.text,
            {"np": np if F is mx.nd else F.np, "npx": npx if F is mx.nd else F.npx, "x": x, "y": y, "m": m},
        )


def run(text, hybrid, *inputs):
    block = Expression(text)
    block.hybridize(hybrid)
    return block(*inputs)


for text in map(str.strip, EXPRESSIONS.split(";")):
    # The original has no gradient for the first few, and a wrong one for the rest.
    grad = not any(
        word in text for word in ("arg", "all", "any", "sort", "var", "std", "rot90", "0, 2, m", "0, m, 2")
    )
    check(run, text, False, X, Y, MATRIX, grad=grad, name=text)
for text in [
    "x.sum(1) * m[0] + y[:2]",
    "np.dot(np.where(m > 0, m, y).T, x[1])",
    "npx.softmax(x[:, 1:]) / np.arange(1, 5) - m.max() * y[0]",
]:
    check(run, text, True, X, Y, MATRIX, name=f"hybridized {text}")
for text in [
    "\n    x[0, 0, 0]",
    " x[..., None, 1]",
    " x[np.array([1, 0]), :, [0, 1]]",
    " repr(m[:1] > 0)",
    " repr(m.astype('int32'))",
    " str(y[0, 0] * 0)",
    "\n    repr(np.ones((2, 1)))",
    " x.dtype",
    " np.around(x, 1)",
    " np.nonzero(m > 0)",
    " npx.nonzero(m > 0)",
    " np.unique(np.sign(m))",
    "\n    np.meshgrid(y, m[0])",
    " np.array_split(m, 3, 1)",
    " np.atleast_1d(y[0, 0])",
    " np.atleast_2d(m[0])",
    " np.atleast_3d(m)",
    "\n    np.pad(m, ((1, 0), (2, 1)), 'reflect')",
    " np.pad(m, ((1, 0), (2, 1)))",
    " np.zeros((0, 2)).shape",
    "\n    np.linalg.inv(m[:, :3])",
    " np.linalg.cholesky(m @ m.T)",
    " np.linalg.solve(m[:, :3], y)",
    " np.linalg.svd(m)[1]",
    "\n    np.array(m.asnumpy().astype('int32'))",
    " np.array([True])",
    " np.array(3)",
    " np.average(m, 1, m[0] ** 2)",
    "\n    npx.constraint_check(m * 0 == 0, 'no')",
    " npx.image.to_tensor(x)",
    " np.random.normal(y, 1, (2, 3, 2)).shape",
    "\n    np.random.randint(5, size=2).dtype",
    " np.random.uniform().shape",
    " np.random.choice(4, (2, 2), False).sum()",
    "\n    np.random.multinomial(9, [0, 1.0])",
    " npx.random.bernoulli(np.array([0, 1]))",
    " npx.random.normal_n(y, 1, 2).shape\n",
]:
    check(run, text.strip(), False, X, Y, MATRIX, grad=False, name=text.strip())
for draw in [
    "uniform(1, 3",
    "normal(1, 2",
    "lognormal(0, 0.5",
    "exponential(2",
    "gumbel(1, 2",
    "logistic(1, 0.5",
    "rayleigh(2",
    "weibull(2",
    "pareto(6",
    "power(3",
    "gamma(2, 3",
    "beta(2, 5",
]:
    check(
        f"lambda: (lambda x: np.stack([x.mean(), x.std()]))(np.random.{draw}, size=(20000,)))",
        tol=(0.06, "samples"),
    )
raises("npx.constraint_check", booleans(9), "no")
raises("np.reshape", X, (5, -1))
