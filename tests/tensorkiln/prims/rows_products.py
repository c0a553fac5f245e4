"""Matrix products, convolutions and pooling."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tensorkiln.core import dtypes
from tensorkiln.core.dtypes import ALL, FLOATS, NUMBERS
from tensorkiln.prims.bilinear import WithBias
from tensorkiln.prims.conv import Conv, ConvFilterGrad, ConvTranspose, EachExample
from tensorkiln.prims.matmul import MatMul
from tensorkiln.prims.window import (
    Fold,
    MaxPool,
    MaxPoolGrad,
    MaxPoolTangent,
    SumPool,
    SumPoolGrad,
    Unfold,
    Window,
)

from .table import Arg, Row

COMMON = {dtypes.float32, dtypes.float64}


def window(size, stride=1, dilation=1, padding=0):
    def each(value):
        return value if isinstance(value, tuple) else (value,) * len(size)

    pairs = tuple(pair if isinstance(pair, tuple) else (pair, pair) for pair in each(padding))
    return Window(size, each(stride), each(dilation), pairs)


def patches(x, w, fill=0):
    """(..., *windows, *taps), by padding and NumPy's own sliding windows."""
    padded = np.pad(x, [(0, 0)] * (x.ndim - w.rank) + list(w.padding), constant_values=fill)
    reach = [(size - 1) * step + 1 for size, step in zip(w.size, w.dilation, strict=True)]
    views = sliding_window_view(padded, reach, tuple(range(-w.rank, 0)))
    return views[(..., *[slice(None, None, step) for step in w.stride + w.dilation])]


def convolved(x, weight, w, groups):
    taps = list(range(-w.rank, 0))
    parts = [
        np.moveaxis(np.tensordot(patches(image, w), filters, ([1, *taps], [1, *taps])), -1, 1)
        for image, filters in zip(np.split(x, groups, 1), np.split(weight, groups), strict=True)
    ]
    return np.concatenate(parts, 1)


def conv_rows(image, outputs, w, groups=1, accepted=COMMON):
    """The two transposes are tied to the forward formula by the test of derivatives."""
    weight = (outputs, image[1] // groups, *w.size)
    out = (image[0], outputs, *w.output("conv", image[2:]))
    # Winograd's transforms lose about one digit.
    options = {"dtypes": accepted, "slack": 4}
    return [
        Row(Conv(w, groups), image, weight, formula=lambda x, f: convolved(x, f, w, groups), **options),
        Row(ConvTranspose(w, groups, image[2:]), out, weight, **options),
        Row(ConvFilterGrad(w, groups), image, out, **options),
    ]


def pool_rows(image, w, accepted=COMMON):
    spatial, taps = image[-w.rank :], tuple(range(-w.rank, 0))
    out = (*image[: -w.rank], *w.output("pool", spatial))
    peaks = Arg(out, varies=False, derive=lambda g, x: patches(x.astype(float), w, -np.inf).max(taps))
    return [
        Row(SumPool(w), image, dtypes=accepted, formula=lambda x: patches(x, w).sum(taps)),
        Row(MaxPool(w), image, dtypes=accepted, formula=lambda x: patches(x, w, -np.inf).max(taps)),
        Row(SumPoolGrad(w, spatial), out, dtypes=accepted & FLOATS),
        Row(MaxPoolGrad(w), out, Arg(image, varies=False), peaks, dtypes=accepted & FLOATS),
        Row(MaxPoolTangent(w), image, Arg(image, varies=False), peaks, dtypes=accepted & FLOATS),
    ]


def each_example_rows(count, image, outputs, w, groups=1):
    weight = (count, outputs, image[1] // groups, *w.size)
    images, out = (count, *image), (count, image[0], outputs, *w.output("conv", image[2:]))

    def looped(xs, filters):
        return np.stack([convolved(x, f, w, groups) for x, f in zip(xs, filters, strict=True)])

    return [
        Row(EachExample(Conv(w, groups)), images, weight, formula=looped, slack=4),
        Row(EachExample(ConvTranspose(w, groups, image[2:])), out, weight, slack=4),
        Row(EachExample(ConvFilterGrad(w, groups)), images, out, slack=4),
    ]


def matmul_row(a, b, flip_a=False, flip_b=False, accepted=COMMON):
    formula = f"...{'ki' if flip_a else 'ik'},...{'jk' if flip_b else 'kj'}->...ij"
    return Row(MatMul(flip_a, flip_b), a, b, dtypes=accepted, formula=lambda x, y: np.einsum(formula, x, y))


SAME = window((3, 3), padding=1)
UNEVEN = window((3, 2), (2, 1), (1, 2), ((2, 0), (1, 2)))

ROWS = [
    matmul_row((7, 19), (19, 37), accepted=NUMBERS),
    matmul_row((19, 7), (19, 37), True),
    matmul_row((7, 19), (37, 19), False, True),
    matmul_row((2, 5, 3), (2, 4, 5), True, True),
    matmul_row((2, 1, 3, 4), (3, 4, 5)),
    matmul_row((2, 3, 4), (5, 4), False, True),
    matmul_row((2, 3, 1, 9), (2, 1, 9, 7)),
    matmul_row((2, 3, 9, 1), (3, 7, 9), True, True),
    matmul_row((7, 9), (3, 9, 1)),
    matmul_row((1, 37), (37, 19)),
    matmul_row((19, 37), (37, 1)),
    matmul_row((5, 1), (1, 3)),
    matmul_row((3, 0), (0, 2)),
    matmul_row((0, 3), (3, 2)),
    matmul_row((0, 2, 3), (3, 2)),
    Row(
        WithBias(MatMul(False, True)),
        (7, 5),
        (19, 5),
        (19,),
        dtypes=NUMBERS,
        formula=lambda x, w, b: x @ w.T + b,
    ),
    Row(WithBias(MatMul()), (2, 3, 4), (4, 5), (3, 1), formula=lambda x, w, b: x @ w + b),
    Row(
        WithBias(Conv(SAME, 1)),
        *[(2, 3, 5, 6), (19, 3, 3, 3), (1, 19, 1, 1)],
        formula=lambda x, w, b: convolved(x, w, SAME, 1) + b,
    ),
    Row(WithBias(ConvTranspose(window((2, 2), 2), 1, (6, 4))), (2, 3, 3, 2), (3, 5, 2, 2), (1, 5, 1, 1)),
    *conv_rows((2, 3, 7, 6), 5, SAME, accepted=NUMBERS),
    *conv_rows((2, 33, 9, 10), 35, SAME),
    *each_example_rows(3, (2, 17, 9, 10), 19, SAME),
    *each_example_rows(2, (2, 6, 7, 6), 4, UNEVEN, 2),
    *each_example_rows(2, (1, 5, 4, 3), 5, SAME, 5),
    *conv_rows((2, 19, 3, 5), 7, window((1, 1))),
    *conv_rows((1, 5, 6, 7), 3, window((1, 1), 2)),
    *conv_rows((1, 3, 12, 11), 4, window((7, 7), 2, padding=3)),
    *conv_rows((2, 6, 7, 6), 4, UNEVEN, 2),
    *conv_rows((2, 19, 5, 6), 19, SAME, 19),
    *conv_rows((1, 3, 7, 8), 6, window((3, 3), 2, padding=1), 3),
    *conv_rows((1, 2, 1, 2), 3, window((3, 3), padding=4)),  # Some windows are all padding.
    *conv_rows((2, 3, 11), 4, window((3,), 2, 2, 1)),
    *conv_rows((1, 4, 3, 4, 5), 2, window((2, 3, 2), (1, 2, 1), padding=(0, 1, 1)), 2),
    *conv_rows((0, 3, 4, 4), 2, SAME),
    *conv_rows((2, 0, 4, 4), 2, SAME),
    *conv_rows((2, 3, 4, 4), 0, SAME),
    Row(Unfold(UNEVEN), (2, 3, 5, 4), dtypes=ALL, formula=lambda x: patches(x, UNEVEN)),
    Row(Unfold(window((2,))), (0, 3)),
    Row(Fold(UNEVEN, (5, 4)), (2, 3, 5, 3, 2), dtypes=NUMBERS),
    *pool_rows((2, 19, 7, 6), window((3, 3), 2, padding=1), NUMBERS),
    *pool_rows((2, 3, 5, 4), window((2, 2), 2)),
    *pool_rows((1, 3, 5, 4), UNEVEN),
    *pool_rows((3, 7), window((2,), 3)),
    *pool_rows((1, 2, 3, 4, 3), window((2, 2, 3), padding=(0, 1, 1))),
    *pool_rows((0, 3, 4, 4), SAME),
]
