"""Random nestings of transforms on random programs, against loops and finite differences.

A program is written once, against a table of functions. The reference runs it on NumPy arrays in extended
precision, with a loop for `vmap` and central differences for every derivative.
"""

import types

import numpy as np
import pytest

import mxnet as mx
from tensorkiln import func

WIDE = np.longdouble
MOST_ELEMENTS, MOST_DERIVATIVES = 24, 3


def _softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def _convolve(x, w):
    padded = np.pad(x, 1)
    return padded[:-2] * w[0] + padded[1:-1] * w[1] + padded[2:] * w[2]


def _our_convolve(x, w):
    options = {"kernel": (3,), "pad": (1,), "num_filter": 1, "no_bias": True}
    return mx.npx.convolution(x.reshape(1, 1, -1), w.reshape(1, 1, 3), **options).reshape(-1)


def _our_standardize(x):
    ones = mx.np.ones(x.shape[-1], dtype="float64")
    return mx.npx.layer_norm(x, ones, ones * 0, eps=0.5)


def _table(module, **others):
    names = ["sin", "tanh", "exp", "sqrt", "dot", "concatenate", "cumsum", "flip"]
    return types.SimpleNamespace(**{name: getattr(module, name) for name in names}, **others)


NUMPY = _table(
    np,
    new=lambda x: np.asarray(x, WIDE),
    softmax=_softmax,
    convolve=_convolve,
    standardize=lambda x: (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 0.5),
)
OURS = _table(
    mx.np,
    new=lambda x: mx.np.array(x, dtype="float64"),
    softmax=mx.npx.softmax,
    convolve=_our_convolve,
    standardize=_our_standardize,
)
MIXER = np.random.default_rng(0).uniform(-1, 1, (3, 3))
# Each maps two vectors of three numbers to a third, smoothly and without much growth.
STEPS = [
    lambda t, a, b: t.sin(a) * b,
    lambda t, a, b: t.tanh(a - b),
    lambda t, a, b: a / t.sqrt(1 + b * b),
    lambda t, a, b: t.exp(-(a**2)) + 0.5 * b,
    lambda t, a, b: t.dot(t.new(MIXER), a) + b.mean(),
    lambda t, a, b: t.tanh(t.dot(a.reshape(3, 1) * b, a)),
    lambda t, a, b: t.concatenate([a[1:], b[:1]]),
    lambda t, a, b: t.cumsum(a) * 0.5 - t.flip(b, 0),
    lambda t, a, b: a[[2, 0, 2]] * t.sin(b.sum()),
    lambda t, a, b: t.softmax(a) - b,
    lambda t, a, b: t.standardize(a) * b,
    lambda t, a, b: t.convolve(a, b) * 0.5,
]


def random_program(rng):
    """f(table, x, y), for x and y of shape (3,)."""
    lines = [(STEPS[rng.integers(len(STEPS))], rng.integers(2 + n), rng.random() < 0.5) for n in range(4)]

    def program(table, *values):
        for step, other, swapped in lines:
            values += (step(table, *(values[-1], values[other])[:: -1 if swapped else 1]),)
        return values[-1]

    return program


def slope(f, args, at, direction):
    # The error is about step**2, and rounding adds 1e-19 / step**3 at the third order.
    step = WIDE(1e-4)
    ahead, behind = (
        [x + sign * direction if i == at else x for i, x in enumerate(args)] for sign in (step, -step)
    )
    return (f(*ahead) - f(*behind)) / (2 * step)


def differences(f, args, at):
    shape = args[at].shape
    columns = [slope(f, args, at, row.reshape(shape)) for row in np.eye(args[at].size, dtype=WIDE)]
    return np.stack(columns, -1).reshape(columns[0].shape + shape)


class Nesting:
    """Our function of two arguments, its reference, their shapes, and how it was made."""

    def __init__(self, rng):
        program = random_program(rng)
        self.rng, self.shapes, self.out, self.story = rng, [(3,), (3,)], (3,), []
        self.ours, self.reference = lambda *a: program(OURS, *a), lambda *a: program(NUMPY, *a)
        self.derivatives, self.evaluations = 0, 1

    def extend(self):
        rng, f, g = self.rng, self.ours, self.reference
        at = int(rng.integers(2))
        size = int(np.prod(self.shapes[at]))
        kinds = ["compile"] + ["vmap"] * 3 * (self.evaluations < 150)
        if self.derivatives < MOST_DERIVATIVES:
            kinds += ["jvp"]
            if self.evaluations * size < 150:
                kinds += ["grad", "vjp"] + ["jacrev", "jacfwd"] * int(
                    np.prod(self.out) * size <= MOST_ELEMENTS * 4
                )
        kind = kinds[rng.integers(len(kinds))]
        self.story.append(f"{kind}({at})")
        if kind == "compile":
            self.ours = func.compile(f)
        elif kind == "vmap":
            self._map(f, g, at)
        else:
            self._differentiate(kind, f, g, at)
            self.derivatives += 1
            self.evaluations *= 2 if kind == "jvp" else 2 * size

    def _map(self, f, g, at):
        rng, size = self.rng, int(self.rng.integers(1, 4))
        dims = [
            int(rng.integers(len(s) + 1)) if i == at or rng.random() < 0.5 else None
            for i, s in enumerate(self.shapes)
        ]
        out_dim, chunk_size = int(rng.integers(len(self.out) + 1)), [None, None, 2][rng.integers(3)]

        def looped(*args):
            pairs = list(zip(args, dims, strict=True))
            return np.stack(
                [g(*[x if d is None else x.take(i, d) for x, d in pairs]) for i in range(size)], out_dim
            )

        self.ours, self.reference = func.vmap(f, tuple(dims), out_dim, chunk_size=chunk_size), looped
        self.shapes = [
            s if d is None else (*s[:d], size, *s[d:]) for s, d in zip(self.shapes, dims, strict=True)
        ]
        self.out, self.evaluations = (*self.out[:out_dim], size, *self.out[out_dim:]), self.evaluations * size

    def _differentiate(self, kind, f, g, at):
        shape, weights = self.shapes[at], self.rng.uniform(-1, 1, self.out)

        def of_one(args):
            # The other argument is captured, so inner transforms meet values of outer ones.
            return lambda x: f(*args[:at], x, *args[at + 1 :])

        if kind == "jvp":
            # The direction depends on the point, so that tangents are transformed too.
            self.ours = lambda *a: func.jvp(of_one(a), (a[at],), (OURS.sin(a[at]),))[1]
            self.reference = lambda *a: slope(g, a, at, np.sin(a[at]))
        elif kind in ("grad", "vjp"):
            by_grad = func.grad(lambda *a: (f(*a) * OURS.new(weights)).sum(), at)
            self.ours = (
                by_grad if kind == "grad" else lambda *a: func.vjp(of_one(a), a[at])[1](OURS.new(weights))[0]
            )
            self.reference, self.out = (
                lambda *a: differences(lambda *b: (g(*b) * weights).sum(), a, at),
                shape,
            )
        else:
            self.ours, self.reference = getattr(func, kind)(f, at), lambda *a: differences(g, a, at)
            self.out += shape


@pytest.mark.skipif(np.finfo(WIDE).eps > 1e-18, reason="third differences need extended precision")
@pytest.mark.parametrize("seed", range(150))
def test_random_nestings_match_loops_and_finite_differences(seed, on_numpy):
    rng = np.random.default_rng(seed)
    nesting = Nesting(rng)
    for _ in range(rng.integers(2, 6)):
        nesting.extend()
    args = [rng.uniform(-1, 1, shape) for shape in nesting.shapes]
    expected = nesting.reference(*map(NUMPY.new, args)).astype(float)
    found = nesting.ours(*map(OURS.new, args)).asnumpy()
    np.testing.assert_allclose(found, expected, 1e-4, 1e-5, err_msg=" in ".join(nesting.story), strict=True)
