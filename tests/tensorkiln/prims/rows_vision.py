"""Weighted gathers and searches over boxes."""

import numpy as np

from tensorkiln.core import dtypes
from tensorkiln.ops import regions, sampling
from tensorkiln.ops.color import ConvertColor
from tensorkiln.prims.boxes import BoxArgMax, Suppress
from tensorkiln.prims.weighted import WeightedScatter, gather_dot, weighted_gather

from .table import Arg, Row, given, index


def weighted_rows(batch, rows, channels, taps, points, shared=False):
    source, outputs = (batch, rows, channels), (batch, points, channels)
    weight = (1 if shared else batch, taps, points)
    picks = index(weight, rows + 2, -2)

    def by(formula):
        def run(left, right, chosen):
            one_hot = np.broadcast_to(chosen[..., None] == np.arange(rows), (batch, taps, points, rows))
            return np.einsum(formula, left, np.broadcast_to(right, (batch, *right.shape[1:])), one_hot)

        return run

    return [
        Row(weighted_gather, source, weight, picks, formula=by("bmc,bkp,bkpm->bpc")),
        Row(WeightedScatter(rows), outputs, weight, picks, formula=by("bpc,bkp,bkpm->bmc")),
        Row(gather_dot, source, outputs, picks, formula=by("bmc,bpc,bkpm->bkp")),
    ]


def first_largest(images, boxes):
    _, height, width, channels = images.shape
    y, x = np.mgrid[:height, :width].reshape(2, -1)
    top, bottom, left, right = np.moveaxis(boxes, 2, 0)[..., None]
    inside = ((top <= y) & (y < bottom) & (left <= x) & (x < right))[..., None]
    pixels = images.reshape(len(images), 1, height * width, channels)
    return np.where(inside.any(2), np.where(inside, pixels, -np.inf).argmax(2), -1)


# The second box overlaps the first by 2/3, and the third overlaps only the second by more than a half.
CHAIN = np.float32([[0, 0, 10, 1], [2, 0, 12, 1], [4, 0, 14, 1], [20, 20, 21, 21], [20, 20, 21, 21]])
FLOAT32 = {dtypes.float32}
COORDINATES = Arg((2, 1, 19), -3, 9)
WIDE_FLOATS = {dtypes.float32, dtypes.float64}


def taps(method):
    offsets = np.array(sampling.TAPS[method])[:, None]
    return Arg(offsets.shape, varies=False, derive=lambda _: offsets)


def tent(x, tap):
    return 1 - np.abs(x % 1 - tap)


def lanczos(x, tap):
    return np.sinc(x % 1 - tap) * np.sinc((x % 1 - tap) / 4) / 4


def corner_numbers(y, x):
    rows, columns = (np.clip(np.floor(at) + np.arange(2)[:, None], 0, last) for at, last in ((y, 4), (x, 5)))
    return (rows[:, :, None] * 6 + columns[:, None]).reshape(2, 4, 19)


ROWS = [
    *weighted_rows(2, 7, 3, 4, 5),
    *weighted_rows(3, 5, 1, 2, 19, shared=True),
    *weighted_rows(1, 40, 8, 1, 9),
    *weighted_rows(2, 3, 107, 3, 4, shared=True),
    *weighted_rows(0, 3, 2, 2, 4),
    *weighted_rows(2, 0, 2, 2, 4),
    *weighted_rows(2, 3, 0, 2, 4),
    *weighted_rows(2, 3, 2, 0, 4),
    *weighted_rows(2, 3, 2, 2, 0),
    Row(BoxArgMax(), (2, 5, 6, 19), index((2, 30, 4), 8, -2), formula=first_largest),
    Row(BoxArgMax(), (1, 3, 2, 1), index((1, 9, 4), 4, -1), formula=first_largest),
    Row(BoxArgMax(), (1, 3, 2, 3), index((1, 0, 4), 4)),
    Row(Suppress(0.5, 9), given(CHAIN), dtypes=FLOAT32, formula=lambda _: np.array([1, 0, 1, 1, 0], bool)),
    Row(Suppress(0.5, 2), given(CHAIN), dtypes=FLOAT32, formula=lambda _: np.array([1, 0, 1, 0, 0], bool)),
    Row(
        Suppress(0.1, 30),
        Arg((2, 37, 4), derive=lambda: np.random.default_rng(0).random((2, 37, 4)) + np.array([0, 0, 1, 1])),
    ),
    Row(Suppress(0.1, 30), (0, 4)),
    Row(sampling._linear_weight, COORDINATES, taps("linear"), formula=tent),
    Row(sampling._cubic_weight, COORDINATES, taps("cubic")),
    Row(sampling._lanczos_lobe, COORDINATES, taps("lanczos4"), formula=lanczos),
    Row(sampling._moved_to, (2, 9), (2, 9), formula=lambda _, target: target, differentiable=False),
    Row(
        sampling._TapIndex((5, 6), "linear", "replicate"),
        *(COORDINATES, COORDINATES),
        dtypes=WIDE_FLOATS,
        formula=corner_numbers,
    ),
    Row(
        regions._AlignTaps((5, 6), (2, 3), (2, 1), 0.5, 0.5, True),
        *(index((3, 1, 1), 2), Arg((3, 4), 0, 12)),
        dtypes=WIDE_FLOATS,
    ),
    Row(regions._Bins((5, 6), (2, 2), 0.5), Arg((3, 4), 0, 12), dtypes=WIDE_FLOATS),
    Row(ConvertColor("RGB2BGR"), (2, 3, 5, 3), formula=lambda x: x[..., ::-1]),
    Row(ConvertColor("RGB2GRAY"), (2, 3, 5, 3), dtypes=dtypes.FLOATS | {dtypes.uint8}),
]
