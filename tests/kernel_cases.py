"""Seeded operations that reach every CPU kernel, with sizes either side of tiles, vectors and blocks."""

import numpy as np

from tensorkiln.core import dtypes
from tensorkiln.core.values import Spec
from tensorkiln.ops.random import Uniform
from tensorkiln.prims import activations, elementwise
from tensorkiln.prims.attention import Attention
from tensorkiln.prims.bilinear import WithBias
from tensorkiln.prims.broadcast import Sum
from tensorkiln.prims.conv import Conv, ConvFilterGrad, ConvTranspose
from tensorkiln.prims.matmul import MatMul
from tensorkiln.prims.norm import Normalize, NormalizeGrad
from tensorkiln.prims.pointwise import Cast
from tensorkiln.prims.reduce import CumSum, Max, Mean
from tensorkiln.prims.shape import Arrange
from tensorkiln.prims.slicing import Concat, UpdateSlice
from tensorkiln.prims.softmax import CrossEntropy, CrossEntropyGrad, Softmax, SoftmaxGrad
from tensorkiln.prims.window import MaxPool, MaxPoolGrad, SumPool, SumPoolGrad, Window


def laid_out(rng, shape, order=None):
    """Normal values, stored with the axes in `order` or a random one, and at times with gaps or backwards."""
    plain = order is not None
    order = rng.permutation(len(shape)) if order is None else order
    steps = [1 if plain else int(rng.choice([1] * 10 + [2, -1])) for _ in shape]
    array = rng.standard_normal([shape[axis] * abs(steps[axis]) for axis in order], np.float32)
    return np.asarray(array).transpose(np.argsort(order))[(*[slice(None, None, step) for step in steps], ...)]


def image(rng, shape):
    return laid_out(rng, shape, (0, *range(2, len(shape)), 1) if rng.random() < 0.7 else None)


def pick(rng, *options):
    return options[rng.integers(len(options))]


def products(rng):
    batch = pick(rng, (), (), (3,), (2, 3))
    rows, depth, columns = (pick(rng, 1, 2, 5, 6, 7, 16, 24, 33, 70, 130, 400, 900) for _ in range(3))
    if rows * depth * columns > 2e7:
        batch = ()
    flips = bool(rng.integers(2)), bool(rng.integers(2))
    a = laid_out(rng, batch + (rows, depth)[:: -1 if flips[0] else 1])
    b = laid_out(rng, pick(rng, batch, batch[1:], ()) + (depth, columns)[:: -1 if flips[1] else 1])
    yield MatMul(*flips), (a, b)
    yield (
        WithBias(MatMul(*flips)),
        (a, b, laid_out(rng, pick(rng, (columns,), (rows, 1), (), (rows, columns)))),
    )


def _all_directions(rng, window, groups, x_shape, outputs):
    x = image(rng, x_shape)
    w_shape = (outputs, x_shape[1] // groups, *window.size)
    w = laid_out(rng, w_shape, (*range(2, x.ndim), 1, 0) if rng.random() < 0.7 else None)
    forward = Conv(window, groups)
    y = image(rng, forward.infer(Spec(x.shape, x.dtype), Spec(w.shape, w.dtype)).shape)
    yield forward, (x, w)
    yield WithBias(forward), (x, w, laid_out(rng, (outputs, *[1] * window.rank)))
    yield ConvTranspose(window, groups, x.shape[2:]), (y, w)
    yield ConvFilterGrad(window, groups), (x, y)


def _window(rng):
    """A window, and a spatial shape that it fits."""
    rank = pick(rng, 1, 2, 2, 2, 3)
    size, stride, dilation = (
        tuple(pick(rng, *options) for _ in range(rank))
        for options in ((1, 2, 3, 5), (1, 1, 2, 3), (1, 1, 1, 2))
    )
    padding = tuple((pick(rng, 0, 1, 3), pick(rng, 0, 1, 2)) for _ in range(rank))
    spatial = tuple(
        (k - 1) * d + int(rng.integers(1, 30 // rank)) for k, d in zip(size, dilation, strict=True)
    )
    return Window(size, stride, dilation, padding), spatial


def convolutions(rng):
    (window, spatial), groups = _window(rng), pick(rng, 1, 1, 2, 3, 8)
    inputs, outputs = (groups * pick(rng, 1, 2, 3, 8, 20) for _ in range(2))
    yield from _all_directions(rng, window, groups, (pick(rng, 1, 3), inputs, *spatial), outputs)


def depthwise(rng):
    (window, spatial), channels = _window(rng), pick(rng, 1, 5, 8, 24, 59, 128)
    if rng.random() < 0.5:
        size, stride, pad = pick(rng, 3, 3, 5), pick(rng, 1, 2), pick(rng, 0, 1, 2)
        window = Window((size, size), (stride, stride), (1, 1), ((pad, pad),) * 2)
        spatial = pick(rng, 5, 7, 14), pick(rng, 5, 8, 30)
    elif rng.random() < 0.5:
        window, spatial, channels = Window((pick(rng, 5, 31),), (1,), (1,), ((2, 4),)), (400,), 150
    yield from _all_directions(rng, window, channels, (pick(rng, 1, 4), channels, *spatial), channels)


def planes(rng):
    """Stride 1, with few output channels or on row-major images."""
    size = pick(rng, (3, 3), (7, 7), (11, 11), (1, 11), (11, 1), (2, 5), (5,), (31,))
    dilation = (1, pick(rng, 1, 1, 3))[-len(size) :]
    groups, inputs, outputs = pick(rng, (1, 1, 1), (3, 1, 1), (20, 1, 1), (1, 19, 2), (1, 2, 3), (2, 1, 2))
    padding = tuple((pick(rng, 0, taps // 2, taps + 20), pick(rng, 0, taps // 2, 9)) for taps in size)
    lengths = (pick(rng, 1, 8, 13, 45), pick(rng, 15, 32, 67, 300)) if size[1:] else (pick(rng, 61, 7000),)
    spatial = tuple((k - 1) * d + length for k, d, length in zip(size, dilation, lengths, strict=True))
    window, shape = Window(size, (1,) * len(size), dilation, padding), (2, groups * inputs, *spatial)
    pooled = image(rng, (2, 2, *window.output("pool", spatial)))
    for prim, (x, *rest) in [
        *_all_directions(rng, window, groups, shape, groups * outputs),
        *[(pool(window), (image(rng, (2, 2, *spatial)),)) for pool in (MaxPool, SumPool)],
        (SumPoolGrad(window, spatial), (pooled,)),
    ]:
        yield prim, (pick(rng, x, np.ascontiguousarray(x), np.ascontiguousarray(x)[:, ::-1]), *rest)


def small_groups(rng):
    (window, spatial), groups, size = _window(rng), pick(rng, 2, 5, 32), pick(rng, 2, 4, 8, 16)
    yield from _all_directions(rng, window, groups, (pick(rng, 1, 3), groups * size, *spatial), groups * size)


def winograd(rng):
    taps = pick(rng, 2, 3, 3, 3, 4, 5)
    padding = tuple((pick(rng, 0, 1, 1, 3), pick(rng, 0, 1, 2)) for _ in range(2))
    window = Window((taps, taps), (1, 1), (1, 1), padding)
    inputs, outputs = (pick(rng, 16, 21, 32, 72, 128, 150) for _ in range(2))
    shape = (pick(rng, 1, 2, 5), inputs, taps + pick(rng, 0, 4, 11, 27), taps + pick(rng, 1, 6, 25))
    yield from _all_directions(rng, window, 1, shape, outputs)


def halving(rng):
    taps = pick(rng, 4, 5, 6, 7, 7)
    padding = tuple((pick(rng, 0, 1, 2, 3), pick(rng, 0, 1, 2)) for _ in range(2))
    shape = (pick(rng, 2, 3), pick(rng, 3, 8, 13), pick(rng, 41, 64), pick(rng, 50, 57))
    yield from _all_directions(
        rng, Window((taps, taps), (2, 2), (1, 1), padding), 1, shape, pick(rng, 40, 64)
    )


def dilation(rng):
    steps = pick(rng, 1, 2, 2, 3), pick(rng, 2, 4, 5)
    padding = tuple((step * pick(rng, 0, 1, 1, 2), pick(rng, 0, step, 3)) for step in steps)
    shape = (pick(rng, 1, 2), pick(rng, 48, 53), pick(rng, 18, 23), pick(rng, 20, 33))
    yield from _all_directions(rng, Window((3, 3), (1, 1), steps, padding), 1, shape, pick(rng, 64, 75))


def volumes(rng):
    taps, stride, dilation = pick(rng, 1, 2, 3, 3), pick(rng, 1, 1, 2), pick(rng, 1, 1, 2)
    padding = tuple((pick(rng, 0, 1, 1, 3), pick(rng, 0, 1, 2)) for _ in range(3))
    window = Window((taps, 3, 3), (stride, 1, 1), (dilation, 1, 1), padding)
    shape = (
        pick(rng, 1, 2),
        pick(rng, 16, 27),
        (taps - 1) * dilation + pick(rng, 1, 4),
        12,
        pick(rng, 14, 19),
    )
    yield from _all_directions(rng, window, 1, shape, pick(rng, 32, 45))


def pooling(rng):
    window, spatial = _window(rng)
    x = np.round(image(rng, pick(rng, (2, 3), (1, 40), (17,), (2, 2, 9)) + spatial))
    peaks = MaxPool(window).decompose(x)
    grad = image(rng, peaks.shape)
    yield MaxPool(window), (x,)
    yield SumPool(window), (x,)
    yield MaxPoolGrad(window), (grad, x, peaks)
    yield SumPoolGrad(window, spatial), (grad,)


def _shape_and_axes(rng):
    shape = [pick(rng, 1, 2, 3, 8, 13, 40, 130, 1100) for _ in range(rng.integers(1, 6))]
    while np.prod(shape) > 3e5:
        shape.pop()
    return tuple(shape), tuple(axis for axis in range(len(shape)) if rng.random() < 0.5)


def _partly(rng, shape):
    return laid_out(rng, tuple(pick(rng, 1, length) for length in shape))


def loops(rng):
    shape, axes = _shape_and_axes(rng)
    x = laid_out(rng, shape)
    yield Sum(axes), (x,)
    yield Max(axes), (x,)
    yield CumSum(len(shape) // 2, len(axes) > 1), (x,)
    yield Mean(axes), (x.astype(pick(rng, dtypes.float64, dtypes.float32)),)
    yield Sum(axes), ((x * 100).astype(np.int32),)
    yield elementwise.add, (x, _partly(rng, shape))
    yield pick(rng, activations.gelu, elementwise.tanh, elementwise.sin), (x,)
    yield Cast(pick(rng, dtypes.bfloat16, dtypes.float16, dtypes.uint8, dtypes.bool_)), (x,)
    yield Arrange(tuple(rng.permutation(len(shape)).tolist())), (x,)
    yield Concat(len(shape) // 2), (x, laid_out(rng, shape))
    region = tuple(range(0, length, pick(rng, 1, 1, 2)) for length in shape)
    yield UpdateSlice(region), (x, laid_out(rng, tuple(map(len, region))))
    yield Uniform(shape), (np.array(1, np.uint32), np.array(2, np.uint32))


def norms(rng):
    shape, axes = _shape_and_axes(rng)
    x, grad, weight = laid_out(rng, shape) + 3, laid_out(rng, shape), _partly(rng, shape)
    yield Normalize(axes, 0.1), (x, weight, weight + 1)
    yield NormalizeGrad(axes, 0.1), (grad, x, x.mean(axes, keepdims=True), x.var(axes, keepdims=True), weight)
    yield Softmax(axes), (x,)
    yield SoftmaxGrad(axes), (grad, x)
    axis = int(rng.integers(len(shape)))
    labels = rng.integers(0, shape[axis], x.sum(axis, keepdims=True).shape, np.int32)
    yield CrossEntropy(axis, pick(rng, 0.0, 0.1)), (x, labels)
    yield CrossEntropyGrad(axis, 0.1), (laid_out(rng, labels.shape), x, labels)


def attention(rng):
    batch = pick(rng, (), (3,), (2, 3))
    rows, keys, features, width = (pick(rng, 1, 5, 16, 33, 70) for _ in range(4))
    shapes = [(*batch, rows, features), (*batch, keys, features), (*batch[1:], keys, width)]
    biases = [_partly(rng, (*batch, rows, keys)) for _ in range(rng.integers(3))]
    yield Attention(0.2), (*[laid_out(rng, shape) for shape in shapes], *biases)


FAMILIES = {
    family.__name__: family
    for family in (
        products,
        convolutions,
        depthwise,
        planes,
        small_groups,
        winograd,
        halving,
        dilation,
        volumes,
        pooling,
        loops,
        norms,
        attention,
    )
}


def cases(family, seeds):
    return [case for seed in seeds for case in FAMILIES[family](np.random.default_rng(seed))]


def assert_close(found, expected, context):
    if isinstance(expected, tuple):
        for part, wanted in zip(found, expected, strict=True):
            assert_close(part, wanted, context)
        return
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype), context
    found, expected = found.astype(np.float64), expected.astype(np.float64)
    # Sums of thousands of float32 terms, in another order, agree to this share of the largest result.
    largest = max(1, np.abs(expected[np.isfinite(expected)]).max(initial=0))
    np.testing.assert_allclose(found, expected, rtol=0, atol=2e-5 * largest, err_msg=context)


def describe(prim, args):
    return f"{prim} on " + ", ".join(f"{arg.shape} by {arg.strides}" for arg in args)
