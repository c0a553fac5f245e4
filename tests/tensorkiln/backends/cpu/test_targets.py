"""Kernels for processors that this machine is not."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from emulation import needs_emulator, run_on_arm
from kernel_cases import assert_close

from tensorkiln.backends.cpu.backend import CpuBackend
from tensorkiln.backends.reference import ReferenceBackend
from tensorkiln.core import plans
from tensorkiln.native.target import NEON, TARGETS
from tensorkiln.ops.convolution import symmetric_window
from tensorkiln.prims.activations import gelu
from tensorkiln.prims.attention import Attention
from tensorkiln.prims.bilinear import WithBias
from tensorkiln.prims.conv import Conv, ConvFilterGrad
from tensorkiln.prims.matmul import MatMul

# LLVM ends the process over an instruction that the target lacks, so this runs in one of its own.
COMPILE_ALL = """
import sys
from kernel_cases import FAMILIES, cases
from tensorkiln.backends.cpu.backend import CpuBackend
from tensorkiln.backends.cpu.program import UnsupportedError
from tensorkiln.native import llvm
from tensorkiln.native.kernel import compile_kernel
from tensorkiln.native.runtime import build_module
from tensorkiln.native.target import TARGETS

(target,) = [target for target in TARGETS if target.name == sys.argv[1]]
backend, recipes = CpuBackend(lambda: 2, target), set()
for family in FAMILIES:
    for prim, args in cases(family, range(3)):
        try:
            recipes |= {step.recipe for step in backend.lower(prim, args)[0].steps}
        except UnsupportedError:
            pass
assert llvm.compile_ir(str(build_module(target)), target)
print(*{recipe.name for recipe in recipes if compile_kernel(recipe, target).code})
"""


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
def test_kernels_compile_for_every_target(target):
    path = os.pathsep.join([str(Path(__file__).parents[3]), *sys.path])
    ended = subprocess.run(
        [sys.executable, "-c", COMPILE_ALL, target.name],
        env={**os.environ, "PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert ended.returncode == 0, ended.stderr
    expected = {"contraction", "winograd", "winograd_filter_grad", "stencil", "window", "planes", "attention"}
    assert expected <= set(ended.stdout.split())


PADDED, STRIDED = (symmetric_window((3, 3), (stride, stride), (1, 1)) for stride in (1, 2))


@needs_emulator
@pytest.mark.parametrize(
    ("prim", "shapes", "kernel"),
    [
        (WithBias(MatMul(False, True)), [(37, 70), (45, 70), (45,)], "contraction"),
        (MatMul(True, False), [(2, 50, 19), (2, 50, 32)], "contraction"),
        (Conv(STRIDED, 1), [(2, 5, 13, 11), (18, 5, 3, 3)], "contraction"),
        (Conv(PADDED, 1), [(2, 33, 14, 14), (34, 33, 3, 3)], "winograd"),
        (ConvFilterGrad(PADDED, 1), [(2, 32, 14, 14), (2, 32, 14, 14)], "winograd_filter_grad"),
        (Conv(STRIDED, 10), [(1, 10, 9, 9), (10, 1, 3, 3)], "stencil"),
        (Conv(PADDED, 2), [(1, 2, 11, 23), (2, 1, 3, 3)], "planes"),
        (Attention(0.3), [(2, 9, 6), (2, 21, 6), (2, 21, 5)], "attention"),
        (gelu, [(203,)], "rows"),
    ],
)
def test_neon_kernels_match_numpy_under_emulation(prim, shapes, kernel, tmp_path):
    rng = np.random.default_rng(0)
    args = [rng.standard_normal(shape, np.float32) for shape in shapes]
    with plans.use_backend(ReferenceBackend()):
        expected = prim(*args)
    program, (output,) = CpuBackend(lambda: 1, NEON).lower(prim, args)
    assert kernel in {step.recipe.name for step in program.steps}
    assert_close(run_on_arm(program, output, args, tmp_path), expected, prim.name)
