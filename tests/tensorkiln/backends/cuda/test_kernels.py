"""What the table's small rows do not reach: special values, long axes, and graphs that update state."""

import numpy as np
import pytest
from host_gpu import EVERYTHING, check_with_nvrtc, stand_in_gpus

from tensorkiln.backends.cuda import kernel
from tensorkiln.backends.cuda.discovery import visible
from tensorkiln.core import dtypes
from tensorkiln.core.errors import BoundsError
from tensorkiln.core.values import Handle, concrete, spec_of
from tensorkiln.prims import elementwise as e
from tensorkiln.prims.attention import Attention
from tensorkiln.prims.broadcast import Sum
from tensorkiln.prims.conv import Conv, ConvFilterGrad, ConvTranspose
from tensorkiln.prims.gather import Iota, gather, scatter_set
from tensorkiln.prims.norm import Normalize, NormalizeGrad
from tensorkiln.prims.pointwise import Cast, Elementwise
from tensorkiln.prims.ranking import TopK
from tensorkiln.prims.reduce import ArgExtreme, ArgSort, CumSum, Max
from tensorkiln.prims.shape import permute
from tensorkiln.prims.softmax import Softmax
from tensorkiln.prims.window import Window
from tensorkiln.runtime import devices
from tensorkiln.runtime.compile import Executable
from tensorkiln.transforms.tracing import trace

from ...prims.checks import assert_same, on_reference
from ...prims.table import all_rows
from ...prims.test_special_values import EITHER_ZERO, assert_elements_agree, edges

pytestmark = pytest.mark.usefixtures("on_numpy")
DTYPES = sorted(dtypes.ALL if EVERYTHING else {dtypes.float32, dtypes.int8, dtypes.uint64}, key=str)


def run_together(gpu, calls):
    """The results of (primitive, *arrays) on the GPU and by the reference. The kernels compile at once."""
    placed = [(prim, list(map(gpu.put, arrays))) for prim, *arrays in calls]
    for prim, args in placed:
        gpu.plan(prim, args)
    with on_reference():
        return [
            (concrete(prim(*args)), prim(*call[1:])) for (prim, args), call in zip(placed, calls, strict=True)
        ]


def test_special_values(gpu):
    rows = {row.prim: row for row in all_rows() if isinstance(row.prim, Elementwise) and len(row.args) <= 2}
    calls = [
        (prim, *[grid.ravel() for grid in np.meshgrid(*[edges(dtype)] * len(row.args))])
        for prim, row in rows.items()
        for dtype in DTYPES
        if dtype in row.dtypes
    ]
    calls += [(Cast(target), edges(source)) for source in DTYPES for target in dtypes.ALL]
    for (prim, x, *_), (found, expected) in zip(calls, run_together(gpu, calls), strict=True):
        assert_elements_agree(found, expected, f"{prim} of {x.dtype}", prim.name not in EITHER_ZERO)


def test_long_axes(gpu):
    # Whole numbers add exactly, and have ties.
    rng = np.random.default_rng(0)
    line, wide = (rng.integers(-9, 9, shape).astype(np.float32) for shape in ((70_001,), (3, 20_011)))
    holed = np.where(rng.random(wide.shape) < 1e-4, np.float32("nan"), wide)
    calls = [
        *[(Sum((0,)), x) for x in (line, wide.T, line[:30_000].astype(np.float16), line.astype(np.int8))],
        *[(prim, holed) for prim in (Max((1,)), ArgExtreme(1, True), ArgExtreme(1, False), CumSum(1, True))],
        (Softmax((1,)), wide),
        (Softmax((1,)), wide[:, :1500]),
        (scatter_set, line[:7], line[:999], rng.integers(-7, 7, 999)),
    ]
    for (prim, *_), (found, expected) in zip(calls, run_together(gpu, calls), strict=True):
        assert_same([found], [expected], str(prim))


def test_sorting_merges_runs(gpu):
    rng = np.random.default_rng(0)
    x = rng.integers(-40, 40, (2, 4100)).astype(np.float32)
    x[rng.random(x.shape) < 0.01] = np.nan
    # Either side of one run, a pair, and an odd run that has no partner.
    lines = [x[:, :length] for length in (127, 128, 129, 256, 257, 700)]
    calls = [(prim, line) for line in lines for prim in (ArgSort(1), ArgSort(1, True), TopK(5, True))]
    calls += [(ArgSort(0), x.T), (TopK(300, False), x), (TopK(0, False), x), (TopK(700, True), lines[-1])]
    gpu.host_runs.clear()
    for (prim, line), (found, expected) in zip(calls, run_together(gpu, calls), strict=True):
        np.testing.assert_array_equal(found, expected, f"{prim} of {line.shape}", strict=True)
    assert not gpu.host_runs


@pytest.mark.parametrize(
    ("shape", "axes", "gains", "dtype", "kind"),
    [
        ((4, 3, 2, 5), (0, 2, 3), (1, 3, 1, 1), np.float32, "batchnorm"),
        ((6, 3), (0,), (3,), np.float16, "batchnorm"),
        ((2, 3, 4, 2), (2, 3), (4, 2), np.float32, "layernorm"),
        ((2, 3, 8), (2,), (3, 1), np.float32, None),
    ],
)
def test_norms_go_to_cudnn_where_it_has_them(shape, axes, gains, dtype, kind):
    rng = np.random.default_rng(0)
    (x, grad), (weight, bias) = (
        rng.normal(size=(2, *shape)).astype(dtype),
        rng.random((2, *gains), np.float32),
    )
    with stand_in_gpus(cudnn=True):
        gpu = devices.gpu(0)
        forward = Normalize(axes, 1e-3)(x, weight, bias)
        calls = [(Normalize, x, weight, bias), (NormalizeGrad, grad, x, *forward[1:], weight)]
        for prim, *args in calls:
            found = prim(axes, 1e-3)(*map(gpu.put, args))
            assert_same(list(map(concrete, found)), prim(axes, 1e-3)(*args), slack=4)
        kinds = {problem.kind for problem in gpu.driver.problems}
        assert kinds == ({kind, f"{kind}_backward"} if kind else set())


def test_wide_indices_and_small_grids(monkeypatch):
    monkeypatch.setattr(kernel, "_NARROW_INDICES", 0)
    monkeypatch.setattr(kernel, "MOST_BLOCKS", 2)
    x = np.arange(3000, dtype=np.float32).reshape(30, 100)
    calls = [(e.add, x, x[:1]), (Sum((0,)), x), (CumSum(1), x), (gather, x, np.int32([-1, 3]))]
    with stand_in_gpus():
        for found, expected in run_together(devices.gpu(0), calls):
            np.testing.assert_array_equal(found, expected)
        check_with_nvrtc(devices.gpu(0), "sm_80", sample=1)


@pytest.mark.parametrize("cudnn", [False, True])
def test_convolution_and_attention_with_and_without_cudnn(cudnn):
    rng, window = np.random.default_rng(0), Window((3, 2), (2, 1), (1, 2), ((1, 0), (2, 2)))
    x, w, y = (
        rng.normal(size=shape).astype(np.float32) for shape in ((2, 4, 6, 5), (6, 2, 3, 2), (2, 6, 3, 7))
    )
    heads = rng.normal(size=(3, 1, 2, 5, 8)).astype(np.float16)
    calls = [
        (Conv(window, 2), x, w),
        (ConvTranspose(window, 2, (6, 5)), y, w),
        (ConvFilterGrad(window, 2), x, y),
        (Attention(0.3), *heads),
    ]
    with stand_in_gpus(cudnn=cudnn):
        for found, expected in run_together(devices.gpu(0), calls):
            assert_same([found], [expected], slack=2)
        kinds = [problem.kind for problem in dict.fromkeys(devices.gpu(0).driver.problems)]
        assert kinds == ["fprop", "dgrad", "wgrad", "attention"] * cudnn


def test_state_may_change_its_shape(gpu):
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    state = Handle(gpu.put(x))
    executable = Executable(trace(lambda old, new: [e.neg(new)], [spec_of(x), spec_of(x[0])]), 1)
    executable.run_updating([state], gpu.put(x[0]))
    np.testing.assert_array_equal(concrete(state.value), -x[0])


def shuffle(a, b, c, d, index):
    """State that is swapped, read across positions and passed on, so that little of it is safe in place."""
    for _ in range(8):
        c = e.sub(c, Sum((0,))(e.mul(c, 0.25)))
    picked = gather(a, index)
    return [
        b,
        e.add(a, 1),
        e.add(c, permute(c, (1, 0))),
        e.add(d, Iota(3, d.dtype)()),
        picked,
        permute(d, (1, 0)),
    ]


def advance(a, b, c, d, index):
    return [e.add(a, gather(b, index)), e.mul(b, 0.5), *shuffle(a, b, c, d, index)[2:4]]


@pytest.mark.parametrize("function", [shuffle, advance])
def test_replayed_graphs_update_state_as_the_host_does(gpu, function):
    rng = np.random.default_rng(0)
    arrays, index = list(rng.normal(size=(4, 3, 3)).astype(np.float32)), np.int32([2, 0, -1])
    executable = Executable(trace(function, list(map(spec_of, [*arrays, index]))), 4)
    state, kept = [Handle(gpu.put(array)) for array in arrays], []
    for step in range(7):
        if step == 3:  # Shared state must be left as it is.
            kept.append((state[2].value, arrays[2]))
        if step == 5:
            with pytest.raises(BoundsError, match="index 3 is out of range"):
                executable.run_updating(state, gpu.put(index + 1))
        index = np.roll(index, 1)
        results = executable.run_updating(state, gpu.put(index))
        expected = function(*arrays, index)
        arrays = expected[:4]
        kept += zip(results, expected[4:], strict=True)
        assert_same([concrete(handle.value) for handle in state], arrays, f"step {step}")
    assert_same([concrete(found) for found, _ in kept], [wanted for _, wanted in kept])
    assert getattr(gpu.driver, "replays", 1) or function is shuffle


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_nvrtc_compiles_the_kernels(gpu, architecture):
    check_with_nvrtc(gpu, architecture, sample=16)


@pytest.mark.parametrize(
    ("setting", "count"),
    [(None, 4), ("", 0), ("-1", 0), ("2, 0", 2), ("0,9,1", 1), ("1,1", 0), ("GPU-8a,3", 2)],
)
def test_visible_devices(setting, count):
    assert visible(4, setting) == count
