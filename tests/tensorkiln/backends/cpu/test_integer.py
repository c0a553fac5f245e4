"""The integer kernels against sums in int64."""

import re
import subprocess
import sys

import numpy as np
import pytest
from emulation import needs_emulator, run_on_arm
from kernel_cases import pick

from tensorkiln.backends.cpu.backend import CpuBackend
from tensorkiln.backends.cpu.integer import convolution, instructions
from tensorkiln.backends.reference import ReferenceBackend
from tensorkiln.core import plans
from tensorkiln.core.encoding import Encoding
from tensorkiln.core.values import spec_of
from tensorkiln.kernels.integer.dots import Dot
from tensorkiln.native import llvm
from tensorkiln.native.target import AVX2, NEON, TARGETS
from tensorkiln.native.types import I8, I16, U8
from tensorkiln.ops.quantized import QuantizedProduct
from tensorkiln.prims.conv import Conv
from tensorkiln.prims.quantized import IntegerConv, to_steps
from tensorkiln.prims.window import MaxPool, Window
from tensorkiln.runtime.compile import Executable
from tensorkiln.transforms.tracing import trace

HOST = llvm.host_target()
WITHOUT_VNNI = AVX2.on(HOST.triple, HOST.cpu, re.sub(r"\+(avxvnni|avx512vnni)\b", r"-\1", HOST.features))


def random_bytes(rng, shape, dtype):
    """Half of them are extremes, on which a saturating instruction would fail."""
    info = np.iinfo(dtype)
    x = rng.integers(info.min - 128, info.max + 128, shape).clip(info.min, info.max).astype(dtype)
    order = rng.permutation(len(shape))
    return np.ascontiguousarray(x.transpose(order)).transpose(np.argsort(order))


def random_case(seed):
    rng = np.random.default_rng(seed)
    rank, dtype = pick(rng, 0, 1, 2, 2, 2, 3), pick(rng, np.int8, np.uint8)
    size = tuple(pick(rng, 1, 2, 3, 3, 4) for _ in range(rank))
    stride, dilation = (tuple(pick(rng, 1, 1, 2) for _ in range(rank)) for _ in range(2))
    window = Window(size, stride, dilation, tuple((pick(rng, 0, 1, 3), pick(rng, 0, 1)) for _ in range(rank)))
    groups, inputs, outputs = pick(
        rng, (1, 3, 16), (1, 37, 24), (1, 16, 41), (3, 5, 2), (2, 1, 3), (40, 1, 1), (16, 1, 1), (5, 1, 1)
    )
    x = random_bytes(
        rng, (pick(rng, 1, 2, 9), groups * inputs, *[pick(rng, 7, 8) for _ in range(rank)]), dtype
    )
    zero = int(rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1))
    return IntegerConv(window, groups, zero), x, random_bytes(rng, (groups * outputs, inputs, *size), np.int8)


def exact(prim, x, w):
    return Conv(prim.window, prim.groups).reference(x.astype(np.int64) - prim.zero_point, w.astype(np.int64))


def check(cases, backend):
    with plans.use_backend(backend):
        for prim, x, w in cases:
            np.testing.assert_array_equal(
                prim(x, w), exact(prim, x, w), err_msg=f"{prim} {x.shape} {w.shape}"
            )


@pytest.mark.parametrize("threads", [1, 3])
def test_sums_are_exact(threads):
    check(map(random_case, range(100 * threads, 100 * threads + 12)), CpuBackend(lambda: threads))


def test_weights_that_outgrow_the_cache():
    rng = np.random.default_rng(0)
    x, w = random_bytes(rng, (150, 1101), np.uint8), random_bytes(rng, (500, 1101), np.int8)
    check([(IntegerConv(Window((), (), (), ()), 1, 7), x, w)], CpuBackend(lambda: 2))


@pytest.mark.parametrize(
    "target", [t for t in TARGETS if t.name != HOST.name], ids=lambda target: target.name
)
def test_widths_of_other_targets(target):
    check(map(random_case, range(3)), CpuBackend(lambda: 2, target.on(HOST.triple, HOST.cpu, HOST.features)))


@pytest.mark.parametrize("element", [U8, I8], ids=["vnni", "sdot"])
def test_the_operands_of_four_way_instructions(element, monkeypatch):
    monkeypatch.setattr(convolution, "best_dot", lambda machine, unit, *_: Dot(I16 if unit == 2 else element))
    check(map(random_case, range(20, 26)), CpuBackend(lambda: 2))


def test_an_instruction_that_fails_its_check_is_not_used(monkeypatch):
    class Broken(Dot):
        def accumulate(self, total, left, right):
            return total

    candidates = [Broken(I16, intrinsic="broken", is_tested=False), Dot(U8, is_tested=False)]
    monkeypatch.setattr(instructions, "dots_for", lambda target: candidates)
    with pytest.warns(RuntimeWarning, match="wrong sums"):
        assert instructions.best_dot.__wrapped__(CpuBackend(lambda: 1).new_program().machine) is candidates[1]


@pytest.mark.parametrize("seed", range(40, 46))
def test_requantization_is_fused_and_matches_the_reference(seed):
    conv, x, w = random_case(seed)
    bias = np.arange(len(w), dtype=np.int32).reshape(-1, *[1] * conv.window.rank) * 999
    encodings = (
        Encoding.of(x.dtype, 0.1, conv.zero_point),
        Encoding.of(w.dtype, 0.3),
        Encoding.of(x.dtype, 25, 9),
    )
    prim = QuantizedProduct(Conv(conv.window, conv.groups), *encodings, "relu" if seed % 2 else "identity")
    with plans.use_backend(ReferenceBackend()):
        expected = prim(x, w, bias)
    with plans.use_backend(backend := CpuBackend(lambda: 2)):
        np.testing.assert_array_equal(prim(x, w, bias), expected, strict=True)
        assert backend.lower(prim, [x, w, bias])[0].steps[-1].recipe.name in ("integer_product", "depthwise")


@pytest.mark.parametrize("seed", range(50, 56))
def test_max_pooling(seed):
    conv, x, _ = random_case(seed)
    with plans.use_backend(ReferenceBackend()):
        expected = MaxPool(conv.window)(x)
    with plans.use_backend(CpuBackend(lambda: 2)):
        np.testing.assert_array_equal(MaxPool(conv.window)(x), expected, strict=True)


def compiled(prim, x, w):
    """The result with `w` as a constant, and the side of the Winograd tiles or else the shape of the tile."""
    executable = Executable(trace(lambda images: [prim(images, w)], [spec_of(x)]))
    with plans.use_backend(backend := CpuBackend(lambda: 2, WITHOUT_VNNI)):
        last = backend.lower_whole(executable.optimized(), [x])[0].steps[-1].recipe
        return executable(x)[0], last.parameters[0]


@pytest.mark.parametrize(
    ("image", "outputs", "padding", "dtype", "zero", "side"),
    [
        ((2, 33, 13, 18), 40, ((1, 1), (1, 1)), np.uint8, 0, 4),
        ((1, 16, 30, 23), 16, ((0, 2), (3, 0)), np.int8, 127, 4),
        ((9, 48, 4, 4), 32, ((0, 0), (0, 0)), np.uint8, 200, 2),
    ],
)
def test_winograd_is_exact(image, outputs, padding, dtype, zero, side):
    rng, prim = np.random.default_rng(0), IntegerConv(Window((3, 3), (1, 1), (1, 1), padding), 1, zero)
    x, w = random_bytes(rng, image, dtype), random_bytes(rng, (outputs + 1, image[1], 3, 3), np.int8)[:0:-1]
    found, used = compiled(prim, x, w)
    np.testing.assert_array_equal(found, exact(prim, x, w))
    assert used == side


@pytest.mark.parametrize(("channels", "side"), [(114, 4), (115, 2)])
def test_winograd_gives_way_before_its_sums_could_overflow(channels, side):
    prim = IntegerConv(Window((3, 3), (1, 1), (1, 1), ((0, 0), (0, 0))), 1)
    found, used = compiled(
        prim, np.full((1, channels, 18, 18), 255, np.uint8), np.full((32, channels, 3, 3), -128, np.int8)
    )
    assert (set(found.ravel()), used) == ({-128 * 255 * 9 * channels}, side)


@pytest.mark.skipif(not HOST.has("avx2"), reason="needs AVX2")
@pytest.mark.parametrize(
    ("pair", "fits"),
    [((127, 1), True), ((127, 2), False), ((-64, -64), True), ((-128, -1), False), ((127, -128), True)],
)
def test_the_saturating_instruction_is_used_just_where_it_cannot_saturate(pair, fits):
    prim = IntegerConv(Window((1, 3), (1, 1), (1, 1), ((0, 0), (1, 1))), 1, 255)
    x, w = np.full((1, 3, 7, 4), 255, np.uint8), np.zeros((16, 3, 1, 3), np.int8)
    # This pair spans two taps.
    x[:, 1], w[5, 2, 0, 0], w[5, 0, 0, 1] = 9, *pair
    found, shape = compiled(prim, x, w)
    np.testing.assert_array_equal(found, exact(prim, x, w))
    assert bool(shape.dot.pairs_first) == fits


@pytest.mark.parametrize("floor", [0, -1])
def test_inputs_that_came_through_a_relu(floor):
    rng, prim = np.random.default_rng(0), IntegerConv(Window((), (), (), ()), 1)
    x, w = random_bytes(rng, (9, 70), np.int8), random_bytes(rng, (20, 70), np.int8)
    graph = trace(
        lambda x: [prim(to_steps(x, Encoding.of(w.dtype, 1), "away", floor), w)], [spec_of(x.astype("f"))]
    )
    with plans.use_backend(CpuBackend(lambda: 1)):
        assert Executable(graph).optimized().outputs[0].op.is_nonnegative == (floor == 0)
        np.testing.assert_array_equal(
            Executable(graph)(x.astype("f"))[0], exact(prim, np.maximum(x, floor), w)
        )


@needs_emulator
@pytest.mark.parametrize(("features", "groups"), [("+neon,+dotprod", 1), ("+neon", 1), ("+neon", 12)])
def test_arm_code_under_an_emulator(features, groups, tmp_path):
    rng = np.random.default_rng(0)
    x, w = random_bytes(rng, (1, 12, 5, 6), np.uint8), random_bytes(rng, (12, 12 // groups, 3, 3), np.int8)
    encodings = Encoding.of(x.dtype, 0.1, 77), Encoding.of(w.dtype, 0.3), Encoding.of(w.dtype, 25)
    prim = QuantizedProduct(Conv(Window((3, 3), (1, 1), (1, 1), ((1, 1), (1, 1))), groups), *encodings)
    program, (out,) = CpuBackend(lambda: 1, NEON.on(NEON.triple, NEON.cpu, features)).lower(prim, [x, w])
    with plans.use_backend(ReferenceBackend()):
        np.testing.assert_array_equal(run_on_arm(program, out, [x, w], tmp_path), prim(x, w))


_COMPILE = """
from tensorkiln.kernels.integer.dots import TileShape, dots_for
from tensorkiln.kernels.integer.product import integer_product
from tensorkiln.native import llvm
from tensorkiln.native.target import AVX2, AVX512, NEON
from tensorkiln.native.types import I8

for base, feature, instruction in [
    (AVX2, "avxvnni", "vpdpbusd"), (AVX512, "avx512vnni", "vpdpbusd"), (AVX512, "avx512bw", "vpmaddubsw"),
    (NEON, "dotprod", "sdot"),
]:
    target = base.on(base.triple, base.cpu, f"{base.features},+{feature}")
    recipe = integer_product(TileShape(dots_for(target)[0], I8, 2, 2), I8, 2 * target.lanes, None)
    assert instruction in llvm.compile_ir(str(recipe.build(target).module), target, True).decode(), feature
"""


def test_each_instruction_compiles_for_its_target():
    # LLVM aborts the process on an instruction that it cannot select.
    subprocess.run([sys.executable, "-c", _COMPILE], check=True, timeout=120)
