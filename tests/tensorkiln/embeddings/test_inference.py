import numpy as np
import pytest

import megengine as mge
from megengine import jit
from tensorkiln.backends.cpu.backend import CpuBackend
from tensorkiln.core.errors import ArgumentError, BoundsError
from tensorkiln.core.plans import use_backend
from tensorkiln.embeddings import (
    QuantizedTableBatchedEmbedding,
    TableBatchedEmbedding,
    dequantize_rows,
    quantize_rows,
)
from tensorkiln.native import llvm
from tensorkiln.native.target import AVX512, NEON
from tensorkiln.prims.embedding.layout import Bags

from .bags import all_weights, pooled, random_bags, train

PRECISIONS = ["int8", "int4", "int2", "fp8", "float16"]


@pytest.mark.parametrize("widths_of", [None, AVX512, NEON], ids=["host", "avx512", "neon"])
def test_kernels_at_every_vector_width_pool_the_dequantized_rows(widths_of, monkeypatch):
    monkeypatch.setattr(Bags, "check", None)  # Only the references call it.
    host, rng = llvm.host_target(), np.random.default_rng(0)
    specs, features = [(30, 156)] * 5, range(5)
    with use_backend(CpuBackend(lambda: 1, widths_of and widths_of.on(host.triple, host.cpu, host.features))):
        trained = TableBatchedEmbedding(specs, lr=1, dtype="float16", seed=0)
        bags, grad = random_bags(rng, specs, features, 3), rng.standard_normal((3, 780), np.float32)
        before = pooled(all_weights(trained), features, *bags)
        np.testing.assert_allclose(train(trained, grad, *bags), before, 1e-5, 1e-5)
        served = QuantizedTableBatchedEmbedding.from_trained(trained, PRECISIONS)
        tables = [dequantize_rows(served.rows(table), name) for table, name in enumerate(PRECISIONS)]
        np.testing.assert_allclose(served(*bags).numpy(), pooled(tables, features, *bags), 1e-5, 1e-5)


@pytest.mark.parametrize("scale_first", [False, True])
@pytest.mark.parametrize("bits", [8, 4, 2])
def test_rounding_is_within_half_a_step(bits, scale_first):
    rows = np.random.default_rng(1).standard_normal((50, 12), np.float32)
    found = dequantize_rows(quantize_rows(rows, f"int{bits}", scale_first), f"int{bits}", scale_first)
    # A float16 scale and bias add their own rounding.
    assert (abs(found - rows).max(1) <= np.ptp(rows, 1) * (0.5 / (2**bits - 1) + 1e-3)).all()


def test_pruned_rows_take_no_room_and_read_as_zeros_also_in_a_trace():
    trained = TableBatchedEmbedding([(5, 4), (3, 4), (2, 4)], "none", seed=0)
    keep = [np.array([1, 0, 0, 1, 1], bool), None, np.zeros(2, bool)]
    served = QuantizedTableBatchedEmbedding.from_trained(trained, "float32", keep)
    assert served.rows(0).shape == (3, 16)
    a, b, _ = all_weights(trained)
    serve = jit.trace(lambda indices: served(indices, mge.tensor([0, 2, 3, 4])))
    np.testing.assert_array_equal(serve(mge.tensor([4, 1, 2, 1])).numpy(), [a[4], [0] * 4, b[2], [0] * 4])
    np.testing.assert_array_equal(serve(mge.tensor([0, 3, 0, 0])).numpy(), [a[0], a[3], b[0], [0] * 4])
    with pytest.raises(BoundsError, match="index 5 at position 0"):
        serve(mge.tensor([5, 3, 0, 0]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: quantize_rows(np.ones((2, 3)), "int4"), "multiple of 2"),
        (lambda: quantize_rows(np.ones((2, 4)), "int3"), "not one of"),
        (lambda: quantize_rows([[np.nan, 1]], "int4"), "finite"),
        (lambda: dequantize_rows(np.ones((2, 8), np.uint8), "int8"), "no int8 row has 8 bytes"),
        (lambda: QuantizedTableBatchedEmbedding([(2, 4)], index_remapping=[[0, 2]]), "rows 0 to 1"),
        (
            lambda: QuantizedTableBatchedEmbedding([(2, 4)]).set_rows(0, np.ones((2, 8), "u1")),
            r"\(2, 12\) bytes",
        ),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ArgumentError, match=message):
        call()
