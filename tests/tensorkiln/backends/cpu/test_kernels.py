import pytest
from kernel_cases import FAMILIES, assert_close, cases, describe

from tensorkiln.backends.cpu.backend import CpuBackend
from tensorkiln.backends.reference import ReferenceBackend
from tensorkiln.core import plans
from tensorkiln.native import llvm
from tensorkiln.native.target import TARGETS
from tensorkiln.runtime.compile import CompiledFunction

HOST = llvm.host_target()
SEEDS = 12


def check(family, seeds, backend):
    with plans.use_backend(ReferenceBackend()):
        examples = cases(family, seeds)
        expected = [prim(*args) for prim, args in examples]
    with plans.use_backend(backend):
        for (prim, args), wanted in zip(examples, expected, strict=True):
            assert_close(prim(*args), wanted, describe(prim, args))


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize("family", FAMILIES)
def test_kernels_match_the_reference(family, threads):
    check(family, range(100 * threads, 100 * threads + SEEDS), CpuBackend(lambda: threads))


@pytest.mark.parametrize(
    "target", [t for t in TARGETS if t.name != HOST.name], ids=lambda target: target.name
)
@pytest.mark.parametrize("family", FAMILIES)
def test_widths_and_tiles_of_other_targets_match_the_reference(family, target):
    legalised = target.on(HOST.triple, HOST.cpu, HOST.features)
    check(family, range(SEEDS // 3), CpuBackend(lambda: 2, legalised))


@pytest.mark.parametrize("target", [HOST, TARGETS[0]], ids=["host", "wide"])
@pytest.mark.parametrize(
    "family",
    ["products", "convolutions", "depthwise", "planes", "winograd", "halving", "dilation", "volumes"],
)
def test_weights_that_are_packed_once_match_the_reference(family, target):
    with plans.use_backend(ReferenceBackend()):
        examples = cases(family, range(SEEDS // 2))
        expected = [prim(*args) for prim, args in examples]
    with plans.use_backend(CpuBackend(lambda: 2, target.on(HOST.triple, HOST.cpu, HOST.features))):
        for (prim, args), wanted in zip(examples, expected, strict=True):
            (found,) = CompiledFunction(lambda x, prim=prim, rest=args[1:]: [prim(x, *rest)])(args[0])
            assert_close(found, wanted, describe(prim, args))
