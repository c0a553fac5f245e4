"""The table of primitives on a GPU.

With TENSORKILN_ALL_KERNELS=1, every dtype and layout is run. Otherwise each row takes one of them, in turn,
since compiling is what takes the time; on a real GPU, also its main dtype in dense memory.
"""

import numpy as np
import pytest
from host_gpu import EVERYTHING, check_with_nvrtc

from tensorkiln.core import dtypes
from tensorkiln.core.primitive import Primitive, overwrite
from tensorkiln.core.values import Handle, Placed, concrete
from tensorkiln.mxnet_ops.host_calls import HostCall
from tensorkiln.runtime import devices

from ...prims.checks import assert_same, on_reference
from ...prims.table import LAYOUTS, all_rows

ROWS = [row for row in all_rows() if row.args]
IS_REAL = devices.gpu_count() > 0
HOST_ONLY = {"inverse", "svd", "suppress"}


def variants(number):
    row = ROWS[number]
    main = row.prefer(dtypes.float32)
    pairs = [(dtype, "dense") for dtype in row.dtypes] + [(main, name) for name in [*LAYOUTS, "mixed"][1:]]
    return pairs if EVERYTHING else [pairs[number % len(pairs)], *[(main, "dense")] * IS_REAL]


def laid_out(gpu, array):
    """`array` on the GPU with its strides as they are, gaps and reversals included."""
    if not array.size:
        return gpu.put(array)
    low, high = np.lib.array_utils.byte_bounds(array)
    first = array[(*[slice(-1, None) if step < 0 else slice(1) for step in array.strides], ...)]
    span = np.lib.stride_tricks.as_strided(first, ((high - low) // array.itemsize,), (array.itemsize,))
    x = gpu.put(span)
    x.address += array.ctypes.data - low
    x.shape, x.strides = array.shape, tuple(step // array.itemsize for step in array.strides)
    return x


@pytest.fixture(scope="module")
def planned(gpu):
    """Plans come first, so that their kernels are compiled together."""
    for number, row in enumerate(ROWS):
        for variant in variants(number) if type(row.prim).evaluate is Primitive.evaluate else ():
            args = [laid_out(gpu, arg) for arg in row.draw(*variant)]
            gpu.plan(row.prim, args)
            if EVERYTHING:
                gpu.plan(row.prim, args, in_place=True)
    return gpu


@pytest.mark.parametrize("number", range(len(ROWS)), ids=lambda number: str(ROWS[number]))
def test_row_agrees_with_the_reference(planned, number):
    gpu, row = planned, ROWS[number]
    gpu.host_runs.clear()
    for variant in variants(number):
        arrays, note = row.draw(*variant), str(variant)
        with on_reference():
            expected = row.apply(*[np.array(array, order="C") for array in arrays])
        args = [laid_out(gpu, array) for array in arrays]
        found = row.apply(*args)
        assert all(isinstance(x, Placed) for x in found), note
        assert_same(list(map(concrete, found)), expected, note, row.slack)
        if len(expected) <= len(args) and EVERYTHING:
            targets = [Handle(laid_out(gpu, array)) for array in arrays[: len(expected)]]
            overwrite(row.prim, targets, *args[len(expected) :])
            assert_same([concrete(x.value) for x in targets], expected, f"{note}, overwrite", row.slack)
        assert [x.tobytes() for x in args] == [x.tobytes() for x in arrays], (
            f"{note}: an operand was written to"
        )
    assert row.prim.has_effects or isinstance(row.prim, HostCall) or set(gpu.host_runs) <= HOST_ONLY


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_nvrtc_compiles_the_kernels(planned, architecture):
    check_with_nvrtc(planned, architecture, sample=16)
