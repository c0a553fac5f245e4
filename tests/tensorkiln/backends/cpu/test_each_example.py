"""Convolutions in which each example has a filter of its own, against a loop on NumPy."""

import numpy as np
import pytest
from kernel_cases import assert_close

from tensorkiln.backends.cpu import winograd
from tensorkiln.backends.cpu.backend import CpuBackend
from tensorkiln.backends.reference import ReferenceBackend
from tensorkiln.core import plans
from tensorkiln.prims.activations import relu
from tensorkiln.prims.conv import Conv, ConvFilterGrad, ConvTranspose, EachExample
from tensorkiln.prims.window import Window
from tensorkiln.runtime.compile import CompiledFunction


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    ("image", "outputs", "stride", "groups", "by_winograd"),
    [((3, 32, 18, 21), 48, 1, 1, 6), ((2, 8, 7, 6), 16, 2, 2, 0), ((2, 8, 5, 9), 8, 1, 8, 0)],
)
def test_kernels_match_a_loop(image, outputs, stride, groups, by_winograd, threads, monkeypatch):
    window, rng, calls = Window((3, 3), (stride,) * 2, (1, 1), ((1, 1), (0, 1))), np.random.default_rng(0), []
    for name in "forward", "filter_grad":
        real = getattr(winograd, name)
        monkeypatch.setattr(winograd, name, lambda *args, real=real: calls.append(real(*args)))
    x, w, y = (
        rng.standard_normal((3, *shape), np.float32)
        for shape in (
            image,
            (outputs, image[1] // groups, 3, 3),
            (image[0], outputs, *window.output("", image[2:])),
        )
    )
    for prim, left, right in [
        (Conv(window, groups), np.broadcast_to(x[:1], x.shape), w),
        (ConvTranspose(window, groups, image[2:]), y, w),
        (ConvFilterGrad(window, groups), x, y),
    ]:
        with plans.use_backend(ReferenceBackend()):
            expected = np.stack(list(map(prim, left, right)))
        with plans.use_backend(CpuBackend(lambda: threads)):
            each = EachExample(prim)
            assert_close(each(left, right), expected, each.name)
            (fused,) = CompiledFunction(lambda a, b, each=each: [relu(each(a, b))])(left, right)
            assert_close(fused, np.maximum(expected, 0), each.name)
    assert len(calls) == by_winograd
