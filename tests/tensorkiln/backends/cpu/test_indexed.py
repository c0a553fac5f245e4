"""The kernels of gathers, scatters and weighted gathers, at sizes that take several jobs."""

import numpy as np
import pytest

from tensorkiln.backends.cpu.backend import CpuBackend
from tensorkiln.core import dtypes
from tensorkiln.core.errors import BoundsError
from tensorkiln.prims.boxes import BoxArgMax, Suppress
from tensorkiln.prims.gather import gather, scatter_add, scatter_set
from tensorkiln.prims.weighted import WeightedScatter, gather_dot, weighted_gather


def native(prim, *args, threads=3, in_place=False):
    backend = CpuBackend(lambda: threads)
    backend.lower(prim, args, in_place)  # Raises if NumPy would have to stand in.
    return (backend.plan_in_place if in_place else backend.plan)(prim, args)(*args)


def picks(stop, *shape, dtype=np.int32):
    start = -stop if np.dtype(dtype).kind == "i" else 0
    return np.random.default_rng(stop).integers(start, stop, shape).astype(dtype)


def along(shape, axis, index):
    return shape, [
        index if at == axis else grid for at, grid in enumerate(np.indices(index.shape, sparse=True))
    ]


def data(shape, dtype=np.float32, seed=0):
    # Small whole numbers add exactly in any order.
    return np.random.default_rng(seed).integers(0, 3, shape).astype(dtype)


PATTERNS = {
    "first axis": along((5, 40, 67), 0, picks(5, 7, 40, 67)),
    "middle axis": along((7, 40, 67), 1, picks(40, 7, 33, 67)),
    "last axis": along((7, 40, 67), 2, picks(67, 7, 40, 43, dtype=np.int8)),
    "rows": ((50, 75), [picks(50, 20, 31, dtype=np.int64)]),
    "short rows": ((500, 3), [picks(500, 9001, dtype=np.uint16)]),
    "images": ((6, 5, 30, 31), [picks(6, 9)]),
    "one image": ((3, 100, 201), [picks(3)]),
    "elements": ((3000,), [picks(3000, 20011, dtype=np.uint64)]),
    "pairs": ((90, 70), [picks(90, 20011), picks(70, 40022)[::-2]]),
    "outer pairs": ((90, 70, 2), [picks(90, 101, 1), picks(70, 103)]),
    "repeated along a run": ((900,), [np.broadcast_to(picks(900, 1000, 1), (1000, 19))]),
    "column-major index": ((300,), [picks(300, 101, 103).T]),
}


def check_all_three(x, indices):
    new = np.asarray(data(x[tuple(indices)].shape, x.dtype, 1), order="F" if x.flags.f_contiguous else "C")
    np.testing.assert_array_equal(native(gather, x, *indices), x[tuple(indices)], strict=True)
    for prim in [scatter_set] if x.dtype == bool else [scatter_set, scatter_add]:
        expected, target = prim.reference(x, new, *indices), x.copy(order="K")
        np.testing.assert_array_equal(native(prim, x, new, *indices), expected, strict=True)
        native(prim, target, new, *indices, in_place=True)
        np.testing.assert_array_equal(target, expected, strict=True)


@pytest.mark.parametrize("order", ["C", "F", "reversed"])
@pytest.mark.parametrize("pattern", PATTERNS)
def test_every_pattern_of_index_matches_numpy(pattern, order):
    shape, indices = PATTERNS[pattern]
    check_all_three(
        np.flip(data(shape)) if order == "reversed" else np.asarray(data(shape), order=order), indices
    )


@pytest.mark.parametrize(
    "dtype", [bool, np.uint8, np.int64, np.float16, dtypes.bfloat16, np.float64], ids=str
)
@pytest.mark.parametrize("pattern", ["middle axis", "rows"])
def test_every_width_of_element_matches_numpy(pattern, dtype):
    shape, indices = PATTERNS[pattern]
    check_all_three(data(shape, dtype), indices)


@pytest.mark.parametrize("place", [0, 5000, -1])  # In a vector, and in the tail after the last.
@pytest.mark.parametrize(
    ("wrong", "dtype"), [(100, "i4"), (-101, "i4"), (-128, "i1"), (2**32 + 1, "i8"), (2**64 - 1, "u8")]
)
def test_an_index_out_of_range_raises_before_any_write(wrong, dtype, place):
    x, index = data((100, 3)), picks(100, 10001, dtype=dtype)
    index[place] = wrong
    with pytest.raises(BoundsError, match=str(wrong)):
        native(gather, x, index)
    with pytest.raises(BoundsError, match=str(wrong)):
        native(scatter_add, x, data((10001, 3)), index, in_place=True)
    np.testing.assert_array_equal(x, data((100, 3)))


def weighted_cases(batch, channels):
    rng = np.random.default_rng(0)
    source, points = (rng.normal(size=(batch, n, channels)).astype(np.float32) for n in (101, 1003))
    weight, index = rng.normal(size=(batch, 3, 1003)).astype(np.float32), picks(110, batch, 3, 1003)
    return [
        (weighted_gather, source, weight, index),
        (WeightedScatter(101), points, weight, index),
        (gather_dot, source, points, index),
    ]


@pytest.mark.parametrize(("batch", "channels"), [(1, 139), (2, 64), (7, 1)])
def test_weighted_kernels_match_the_reference(batch, channels):
    for prim, *args in weighted_cases(batch, channels):
        # Sums of up to 139 terms of about 1, in another order.
        np.testing.assert_allclose(native(prim, *args), prim.reference(*args), atol=3e-5)


def test_sums_do_not_depend_on_the_number_of_threads():
    rng = np.random.default_rng(0)
    shape, indices = PATTERNS["middle axis"]
    scatter = (scatter_add, data(shape), rng.normal(size=indices[1].shape).astype(np.float32), *indices)
    for prim, *args in [scatter, *weighted_cases(1, 40)]:
        np.testing.assert_array_equal(native(prim, *args, threads=1), native(prim, *args, threads=5))


def test_box_searches_match_the_reference_on_ties_and_special_values():
    rng = np.random.default_rng(0)
    images = rng.choice(
        np.float32([0, 1, -np.inf, np.inf, np.nan]), (2, 6, 7, 27), p=[0.2, 0.2, 0.5, 0.05, 0.05]
    )
    boxes = rng.integers(-2, 9, (2, 900, 4), np.int32)
    np.testing.assert_array_equal(native(BoxArgMax(), images, boxes), BoxArgMax().reference(images, boxes))
    corners = np.sort(rng.integers(0, 12, (2, 301, 2, 2)), 2).reshape(2, 301, 4).astype(np.float32)
    corners[:, ::50, 1] = np.nan
    for prim in Suppress(0.5, 1000), Suppress(0.25, 9), Suppress(0.5, 0):
        np.testing.assert_array_equal(native(prim, corners), prim.reference(corners), strict=True)
