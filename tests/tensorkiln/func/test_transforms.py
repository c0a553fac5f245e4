"""Each transform against formulas, on every front end."""

import collections
import subprocess
import sys

import numpy as np
import pytest

import megengine as mge
import megengine.functional as F
import mxnet as mx
from tensorkiln import func
from tensorkiln.core.errors import ArgumentError, AxisError, DTypeError, ShapeError, TransformError

pytestmark = pytest.mark.usefixtures("on_numpy")
Pair = collections.namedtuple("Pair", "left right")


def close(found, expected):
    # A few float32 operations on numbers near 1.
    found = found.asnumpy() if hasattr(found, "asnumpy") else found.numpy()
    assert found.shape == np.shape(expected)
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


def test_grad_over_nests_with_argnums_and_aux(lib, normal):
    a, b, c = normal(3), normal(3), normal(3)

    def f(nest, scale, c, *, power):
        out = (lib.sin(nest["p"].left) * nest["q"][0] ** power * c).sum() * scale
        return out, {"twice": c * 2, "note": "text"}

    nest = {"p": Pair(lib.new(a), lib.new(a)), "q": [lib.new(b)]}
    (by_nest, by_c), (value, aux) = func.grad_and_value(f, (0, -1), True)(nest, 2.0, lib.new(c), power=2)
    close(by_nest["p"].left, 2 * np.cos(a) * b**2 * c)
    close(by_nest["p"].right, np.zeros(3))
    close(by_nest["q"][0], 4 * np.sin(a) * b * c)
    close(by_c, 2 * np.sin(a) * b**2)
    close(aux["twice"], 2 * c)
    assert aux["note"] == "text" and type(by_c) is type(nest["q"][0])
    assert lib.read(value).item() == pytest.approx((2 * np.sin(a) * b**2 * c).sum(), rel=1e-5)


def test_nested_gradients_keep_their_variables_apart(lib):
    def outer(x):
        return (x * func.grad(lambda y: (x * y * y).sum())(x)).sum()

    close(func.grad(outer)(lib.new([3.0])), [54])


def test_detach_stops_every_derivative(lib, normal):
    x = normal(3)
    close(func.grad(lambda x: (x * x.detach()).sum())(lib.new(x)), x)
    close(func.jacfwd(lambda x: x * x.detach())(lib.new(x)), np.diag(x))


def test_vjp_and_jvp(lib, normal):
    x, y, u, v = (normal(4) for _ in range(4))

    def f(x, y):
        return {"s": lib.sin(x), "p": x * y}, y + 1

    out, pullback, aux = func.vjp(f, lib.new(x), lib.new(y), has_aux=True)
    for retain in True, False:
        by_x, by_y = pullback({"p": lib.new(v), "s": lib.new(u)}, retain_graph=retain)
        close(by_x, u * np.cos(x) + v * y)
        close(by_y, v * x)
    with pytest.raises(ArgumentError, match="retain_graph"):
        pullback(out)
    close(aux, y + 1)
    out, pushed, aux = func.jvp(f, (lib.new(x), lib.new(y)), (lib.new(u), lib.new(v)), has_aux=True)
    close(out["p"], x * y)
    close(pushed["p"], u * y + x * v)
    close(pushed["s"], u * np.cos(x))


@pytest.mark.parametrize(
    "jacobian", [func.jacrev, func.jacfwd, lambda *args, **kw: func.jacrev(*args, chunk_size=3, **kw)]
)
def test_jacobians_nest_inputs_inside_outputs(lib, normal, jacobian):
    w, x = normal(2, 5), normal(5, 1)
    found, aux = jacobian(lambda w, x: ((lib.dot(w, x), lib.exp(x)), x * 3), (0, 1), has_aux=True)(
        lib.new(w), lib.new(x)
    )
    close(found[0][0], np.einsum("ik,lj->ijkl", np.eye(2), x))
    close(found[0][1], w.reshape(2, 1, 5, 1))
    close(found[1][0], np.zeros((5, 1, 2, 5)))
    close(found[1][1], np.diag(np.exp(x[:, 0])).reshape(5, 1, 5, 1))
    close(aux, 3 * x)


def test_hessian(lib, normal):
    x = normal(3)
    found = func.hessian(lambda x: lib.sin(x).sum() + x.sum() ** 2)(lib.new(x))
    close(found.reshape(3, 3), 2 - np.diag(np.sin(x)))


@pytest.mark.parametrize("chunk_size", [None, 1, 3, 9])
def test_vmap_axes_and_chunks(lib, normal, chunk_size):
    a, b, c = normal(2, 4), normal(4, 2), normal(2)

    def f(pair, c, note, *, shift):
        return {"sum": pair["a"] * pair["b"] + c + shift, "same": c * 2, "spread": c, "note": note}

    out_dims = {"sum": -1, "same": None, "spread": 0, "note": None}
    found = func.vmap(f, ({"b": 0, "a": 1}, None, None), out_dims, chunk_size=chunk_size)(
        {"a": lib.new(a), "b": lib.new(b)}, lib.new(c), "text", shift=lib.new(c)
    )
    close(found["sum"], a * b.T + 2 * c[:, None])
    close(found["same"], 2 * c)
    close(found["spread"], np.tile(c, (4, 1)))
    assert found["note"] == "text"


def test_vmap_over_scalars_twice(lib, normal):
    x, y = normal(3), normal(2)
    outer = func.vmap(func.vmap(lambda x, y: lib.sin(x) * y, (None, 0)), (0, None))
    close(outer(lib.new(x), lib.new(y)), np.outer(np.sin(x), y))
    close(func.vmap(func.grad(lib.sin))(lib.new(x)), np.cos(x))


def test_empty_batches_and_jacobians():
    assert func.vmap(lambda x: x.sum())(F.zeros((0, 3))).shape == (0,)
    assert func.jacrev(F.sin)(F.zeros((0,))).shape == func.jacfwd(F.sin)(F.zeros((0,))).shape == (0, 0)


@pytest.mark.parametrize("transform", [func.vmap, func.compile, lambda f: func.vmap(f, chunk_size=2)])
def test_a_write_to_an_argument_reaches_the_caller(lib, normal, transform):
    def bump(x):
        x += 1
        return x * 2

    x = normal(3, 2)
    given = lib.new(x)
    close(transform(bump)(given), 2 * x + 2)
    close(given, x + 1)


@pytest.mark.parametrize(
    ("seed", "draw", "ones"),
    [
        (mge.random.seed, lambda x: x * mge.random.uniform(size=(50,)), F.ones),
        (mge.random.seed, lambda x: F.dropout(x, 0.5), F.ones),
        (mx.random.seed, lambda x: x * mx.nd.random.normal(shape=(50,)), mx.nd.ones),
    ],
)
def test_randomness(seed, draw, ones):
    def rows(f, x):
        seed(0)
        found = f(x)
        return (found.asnumpy() if hasattr(found, "asnumpy") else found.numpy()).reshape(-1, 50)

    x = ones((4, 50))
    with pytest.raises(TransformError, match="randomness='different'"):
        func.vmap(draw)(x)
    for kind, distinct in ("same", 1), ("different", 4):
        whole = rows(func.vmap(draw, randomness=kind), x)
        assert len(np.unique(whole, axis=0)) == distinct
        np.testing.assert_array_equal(rows(func.vmap(draw, randomness=kind, chunk_size=3), x), whole)
        np.testing.assert_array_equal(rows(func.compile(func.vmap(draw, randomness=kind)), x), whole)
    for outer, inner, distinct in (
        ("same", "different", 3),
        ("different", "same", 2),
        ("different",) * 2 + (6,),
    ):
        f = func.vmap(func.vmap(draw, randomness=inner), randomness=outer)
        assert len(np.unique(rows(f, ones((2, 3, 50))), axis=0)) == distinct


def test_the_gradient_of_dropout_uses_the_mask_of_its_example():
    def f(x):
        y = F.dropout(x, 0.5)
        return y.sum(), y

    grads, ys = func.vmap(func.grad(f, has_aux=True), randomness="different")(F.ones((3, 40)))
    close(grads, ys.numpy())


X = mge.Tensor([1.0, 2.0, 3.0])


@pytest.mark.parametrize(
    ("misuse", "error", "advice"),
    [
        (lambda: func.vmap(F.add)(X, X[:2]), ShapeError, r"\[3, 2\].*in_dims"),
        (lambda: func.grad(F.sin)(X), ShapeError, r"\(3,\); reduce it.*jacrev"),
        (lambda: func.grad(lambda x: (x.sum(), x))(X), ShapeError, "has_aux=True"),
        (lambda: func.vmap(lambda x: x.item())(X), TransformError, "return the value"),
        (lambda: func.vmap(lambda x: x if x > 0 else -x)(X), TransformError, "where"),
        (lambda: func.vmap(lambda x: x.asscalar())(mx.nd.ones((2, 1))), TransformError, "where"),
        (lambda: func.vmap(lambda x: x[x > 0])(F.ones((2, 2))), TransformError, "where"),
        (lambda: func.compile(lambda x: x.sum().item())(X), TransformError, "read it afterwards"),
        (lambda: func.compile(F.sin)(np.ones(2)), DTypeError, "make a tensor"),
        (lambda: func.compile(lambda: mge.random.permutation(3))(), TransformError, "outside"),
        (lambda: func.vmap(lambda x: mge.random.permutation(3))(X), TransformError, "randomness='same'"),
        (lambda: func.vmap(F.sin, 1)(X), AxisError, "from -1 to 0"),
        (lambda: func.vmap(F.sin, 0, 1)(X), AxisError, "out_dims"),
        (lambda: func.vmap(F.sin, 0, None)(X), ArgumentError, "differs between examples"),
        (lambda: func.vmap(F.sin, None)(X), ArgumentError, "nothing is mapped"),
        (lambda: func.vmap(F.sin, (0, 0))(X), ArgumentError, r"nested like \(\*,\)"),
        (lambda: func.vmap(F.add)(X, 2), DTypeError, "in_dims is not None"),
        (lambda: func.vmap(lambda x: 2)(X), DTypeError, "out_dims is not None"),
        (lambda: func.vmap(F.sin, chunk_size=0), ArgumentError, "positive"),
        (lambda: func.vmap(F.sin, randomness="yes"), ArgumentError, "'different'"),
        (lambda: func.grad(3), DTypeError, "function"),
        (lambda: func.grad(F.sum, 1)(X), ArgumentError, "1 positional"),
        (lambda: func.grad(F.sum, (0, -1))(X), ArgumentError, "twice"),
        (lambda: func.grad(F.sum)(F.arange(3, dtype="int32")), DTypeError, "astype"),
        (lambda: func.grad(F.sum)(np.ones(2)), DTypeError, "not ndarray"),
        (lambda: func.grad(F.sum, has_aux=True)(X), ArgumentError, r"\(output, aux\)"),
        (lambda: func.jacrev(F.argmax)(X), DTypeError, "as aux"),
        (lambda: func.jvp(F.sin, X, X), DTypeError, "tuple"),
        (lambda: func.jvp(F.sin, (X,), (X[:2],)), ShapeError, "tangents"),
        (lambda: func.jvp(lambda x: X, (X,), (X,), strict=True), ArgumentError, "does not depend"),
        (lambda: func.vjp(F.sin, X)[1]((X, X)), ArgumentError, "nested like"),
    ],
)
def test_misuse_says_what_to_do(misuse, error, advice):
    with pytest.raises(error, match=advice):
        misuse()
    close(func.grad(F.sum)(X), np.ones(3))


@pytest.mark.parametrize("transform", [func.vmap, func.grad, func.jacfwd, func.jacrev, func.compile])
def test_a_value_that_escapes_cannot_be_used(lib, transform):
    kept = []

    def f(x):
        kept.append(x * 2)
        return x.sum()

    transform(f)(lib.new([[1.0, 2.0]]))
    for use in lambda x: x + 1, lib.read, func.grad(f), func.compile(f):
        with pytest.raises(TransformError, match=r"escaped.*return the value"):
            use(kept[0])


def test_a_front_end_is_imported_only_for_its_own_values():
    program = (
        "import sys, tensorkiln.func as T; assert not {'megengine', 'mxnet'} & set(sys.modules);"
        "import megengine.functional as F; T.grad(F.sum)(F.ones(2)); assert 'mxnet' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)
