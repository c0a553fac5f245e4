import numpy as np
import pytest

import megengine as mge
from megengine.autodiff import GradManager
from tensorkiln import embeddings

from . import fbgemm_cases as cases
from .bags import all_weights, train


def assert_recorded(case, found):
    for actual, expected in zip(found, cases.recorded(case), strict=True):
        # A few float32 terms, added in another order.
        np.testing.assert_allclose(actual, expected, 2e-5, 2e-6, strict=True)


@pytest.mark.parametrize(("optimizer", "pooling", "weighted"), cases.TRAINING)
def test_three_steps(on_numpy, optimizer, pooling, weighted):
    module = embeddings.TableBatchedEmbedding(
        cases.SPECS, pooling, optimizer, 0.1, feature_table_map=cases.FEATURES
    )
    for table, weights in enumerate(cases.TABLES):
        module.set_weights(table, weights)
    given = [mge.tensor(cases.WEIGHTS)] if weighted else []
    for _ in range(3):
        out = train(module, cases.cotangent((2, 32)), cases.INDICES, cases.OFFSETS, *given, also=given)
    assert_recorded(optimizer, [out, *all_weights(module), *[tensor.grad.numpy() for tensor in given]])


@pytest.mark.parametrize("precision", ["int8", "int4", "int2", "fp8"])
def test_quantized_rows_have_the_same_bytes(precision):
    raw, numbers = cases.recorded(f"rows {precision}")
    np.testing.assert_array_equal(embeddings.quantize_rows(cases.ROWS, precision), raw, strict=True)
    np.testing.assert_allclose(embeddings.dequantize_rows(raw, precision), numbers, 1e-6, strict=True)


@pytest.mark.parametrize("precision", ["int8", "int4", "int2", "fp8", "float16"])
def test_the_bytes_of_pruned_inference_tables_give_the_same_results(precision):
    options = {
        "feature_table_map": cases.FEATURES,
        "index_remapping": cases.remapping(precision),
        "scale_first": True,
    }
    module = embeddings.QuantizedTableBatchedEmbedding([(4, 16)] * 2, precision, "mean", **options)
    _, *tables = cases.recorded(f"served {precision}")
    for table, raw in enumerate(tables):
        module.set_rows(table, raw)
    out = module(cases.INDICES, cases.OFFSETS, cases.WEIGHTS).numpy()
    # Random codes times a random scale reach the hundreds.
    np.testing.assert_allclose(out, cases.recorded(f"served {precision}")[0], 1e-5, 1e-4, strict=True)


@pytest.mark.parametrize("case", cases.OPERATORS)
def test_operators_and_their_gradients(on_numpy, case):
    args = [mge.tensor(x) if getattr(x, "dtype", None) == np.float32 else x for x in cases.OPERATORS[case]]
    floats = [] if case in cases.WITHOUT_GRADIENTS else [x for x in args if isinstance(x, mge.Tensor)]
    with GradManager().attach(floats) as manager:
        results = cases.flattened(getattr(embeddings, case.split()[0])(*args))
        if floats:
            manager.backward(results[0], mge.tensor(cases.cotangent(results[0].shape)))
    assert_recorded(case, [tensor.numpy() for tensor in results + [x.grad for x in floats]])


def test_auc():
    assert_recorded("auc", [embeddings.batch_auc(*cases.AUC).numpy()])
