"""The onnx package's own node tests, on tensors of the engine's dtypes."""

import re
import warnings

import numpy as np
import pytest

onnx = pytest.importorskip("onnx")

from onnx.backend.test.loader import load_model_tests  # noqa: E402

from tensorkiln.formats.errors import UnsupportedModelError  # noqa: E402
from tensorkiln.formats.onnx.tensors import DTYPES  # noqa: E402
from tensorkiln.onnx import backend  # noqa: E402

# The cases that run but differ. The others that fail are refused as unsupported.
DIFFERING = {
    "bernoulli": "expects the numbers of another generator",
    "small_log_probability|sce_small_loss": "expects log(1 + e) to keep an e below the rounding of 1",
    "dft_inverse": "expects the rounding noise of float32 where the result is 0",
    "attention_4d_causal_fp16": "two float16 results are two steps away",
    "averagepool_3d_dilations_large_count_include_pad_is_1_ceil": "counts taps that lie beyond the padding",
}


def as_array(data):
    return onnx.numpy_helper.to_array(data) if isinstance(data, onnx.TensorProto) else np.asarray(data)


def check(case):
    prepared = backend.prepare(case.model)
    for inputs, outputs in case.data_sets:
        for got, wanted in zip(
            prepared.run(list(map(as_array, inputs))), map(as_array, outputs), strict=True
        ):
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
            if wanted.dtype.name == "bfloat16":  # As in the package's own runner.
                np.testing.assert_allclose(got.astype("f"), wanted.astype("f"), 2**-6, case.atol)
            else:
                np.testing.assert_allclose(got, wanted, case.rtol, case.atol)


def is_ordinary(case):
    entries = [*case.model.graph.input, *case.model.graph.output]
    return all(entry.type.tensor_type.elem_type in DTYPES for entry in entries)


def test_node_cases(on_numpy):
    with warnings.catch_warnings(action="ignore"):
        cases = [case for case in load_model_tests(kind="node") if case.model]
    if not cases:
        pytest.skip("this onnx package keeps its node tests in files")
    ordinary, refused, wrong = list(filter(is_ordinary, cases)), [], {}
    for case in ordinary:
        try:
            check(case)
        except UnsupportedModelError:
            refused.append(case.name)
        except Exception as error:
            wrong[case.name] = error
    print(f"{len(ordinary)} of {len(cases)} cases are ordinary; refused: {refused}; differing: {list(wrong)}")
    assert not {name: error for name, error in wrong.items() if not re.search("|".join(DIFFERING), name)}
    assert len(refused) + len(wrong) < 0.06 * len(ordinary)
