"""Seeded random programs of primitives, for testing the compiler."""

import numpy as np
from kernel_cases import laid_out, pick

from tensorkiln.ops.convolution import symmetric_window
from tensorkiln.prims import activations, elementwise
from tensorkiln.prims.broadcast import Sum, broadcast_to
from tensorkiln.prims.conv import Conv, ConvTranspose
from tensorkiln.prims.gather import Gather
from tensorkiln.prims.matmul import MatMul
from tensorkiln.prims.norm import Normalize, Standardize
from tensorkiln.prims.reduce import CumSum, Max
from tensorkiln.prims.shape import permute, reshape
from tensorkiln.prims.slicing import Concat, Slice, UpdateSlice
from tensorkiln.prims.softmax import Softmax
from tensorkiln.prims.window import MaxPool


def _weights(rng, *shape):
    return laid_out(rng, shape) / np.float32(np.sqrt(np.prod(shape[1:])))


def _axes(rng, x):
    return tuple(axis for axis in range(x.ndim) if rng.random() < 0.4) or (x.ndim - 1,)


def _partner(rng, x, pool):
    fitting = [y for y in pool if y.ndim == x.ndim and all(b in (1, a) for a, b in zip(x.shape, y.shape))]  # noqa: B905
    if rng.random() < 0.7:
        return fitting[rng.integers(len(fitting))]
    return pick(rng, 1.0, 0.5, laid_out(rng, tuple(pick(rng, 1, n) for n in x.shape)))


def _binary(rng, x, pool):
    op = pick(rng, elementwise.add, elementwise.sub, elementwise.mul, elementwise.maximum)
    return op(*(x, _partner(rng, x, pool))[:: pick(rng, 1, -1)])


def _unary(rng, x, pool):
    return pick(rng, activations.relu, elementwise.tanh, elementwise.neg, activations.gelu)(x)


def _reduce(rng, x, pool):
    axes = _axes(rng, x)
    total = elementwise.tanh(elementwise.mul(pick(rng, Sum, Max)(axes)(x), 0.1))
    return pick(rng, total, broadcast_to(total, x.shape), elementwise.sub(x, total))


def _normalize(rng, x, pool):
    axes = _axes(rng, x)
    shape = tuple(n if axis == 1 else 1 for axis, n in enumerate(x.shape))
    weight, bias = laid_out(rng, shape), laid_out(rng, shape)
    choice = rng.integers(3)
    if choice == 0:
        return Standardize(0.5)(x, bias, np.abs(weight), weight, bias)
    return Softmax(axes)(x) if choice == 1 else Normalize(axes, 0.5)(x, weight, bias)[pick(rng, 0, 0, 1)]


def _move(rng, x, pool):
    region = tuple(pick(rng, range(n), range(n), range(0, n, 2), range(n - 1, -1, -1)) for n in x.shape)
    part, axis = Slice(region)(x), int(rng.integers(x.ndim))
    return pick(
        rng,
        part,
        UpdateSlice(region)(x, elementwise.neg(part)),
        UpdateSlice(region)(elementwise.neg(x), part),
        permute(x, tuple(map(int, rng.permutation(x.ndim)))),
        reshape(x, (x.shape[0], x.shape[1] * x.shape[2], 1, x.shape[3])),
        Concat(axis)(x, elementwise.neg(x)) if x.size < 20000 else x,
        Gather()(x, rng.integers(x.shape[0], size=3, dtype=np.int32)),
        elementwise.tanh(CumSum(axis)(x)),
    )


def _product(rng, x, pool):
    width = x.shape[-1]
    if rng.random() < 0.3 and x.shape[-2] < 100:
        scores = elementwise.mul(MatMul(False, True)(x, elementwise.tanh(x)), 1 / width)
        scores = elementwise.add(scores, laid_out(rng, scores.shape[-1:])) if rng.random() < 0.5 else scores
        return MatMul()(Softmax((3,))(scores), x)
    weights = _weights(rng, pick(rng, 5, 16, 40), width)
    flat = elementwise.add(MatMul(False, True)(reshape(x, (x.size // width, width)), weights), weights[:, 0])
    return reshape(flat, (*x.shape[:-1], len(weights)))


def _convolve(rng, x, pool):
    size, stride, channels = pick(rng, 1, 3, 3, 5), pick(rng, 1, 1, 2), x.shape[1]
    window = symmetric_window((size, size), (stride, stride), (size // 2, size // 2))
    choice = rng.integers(6)
    if choice == 0:
        return MaxPool(window)(x)
    if choice == 1 and stride == 1:
        y = ConvTranspose(window, 1, x.shape[2:])(x, _weights(rng, channels, 16, size, size))
    elif choice == 2:
        y = Conv(window, channels)(x, _weights(rng, channels, 1, size, size))
    else:
        y = Conv(window, 1)(x, _weights(rng, pick(rng, channels, 24, 64), channels, size, size))
    return _normalize(rng, y, pool) if rng.random() < 0.5 else y


_STEPS = (
    _binary,
    _binary,
    _binary,
    _unary,
    _unary,
    _reduce,
    _normalize,
    _move,
    _product,
    _convolve,
    _convolve,
)


def random_program(seed, length=14):
    """A function and its arguments. Its first two results have the shapes of its first two arguments."""
    rng = np.random.default_rng(seed)
    shape = pick(rng, (2, 16, 9, 12), (1, 32, 8, 8), (3, 5, 7, 33))
    args = [laid_out(rng, shape, pick(rng, (0, 1, 2, 3), (0, 2, 3, 1))).copy("K") for _ in range(3)]

    def function(*values):
        rng, pool = np.random.default_rng([seed, 1]), list(values)
        for _ in range(length):
            x = pool[-1] if rng.random() < 0.6 else pool[rng.integers(len(pool))]
            pool.append(_STEPS[rng.integers(len(_STEPS))](rng, x, pool))
        alike = [x for x in pool if x.shape == shape]
        return alike[-1], alike[rng.integers(len(alike))], pool[-1], pool[rng.integers(len(pool))]

    return function, args
