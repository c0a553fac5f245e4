"""The five examples at small sizes, against results of `torch.func`.

To record them again: python benchmarks/transforms.py --peers PYTHON --record <this folder>/torch_results.npz
"""

import functools
import runpy
from pathlib import Path

import numpy as np
import pytest

HERE = Path(__file__).parent


@functools.cache
def cases():
    return runpy.run_path(str(HERE.parents[2] / "benchmarks" / "transform_cases" / "on_tensorkiln.py"))


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize("name", ["private", "ensemble", "maml", "forces", "hessians"])
def test_examples_give_what_torch_gives(name, compiled, request):
    if not compiled:  # The compiled runs cover the kernels.
        request.getfixturevalue("on_numpy")
    _, weights, data = cases()["case"](name, small=True)
    run, to_array = cases()["prepare"](name, weights, data, compiled, small=True)
    results = run()
    found = np.concatenate([to_array(results[key]).ravel() for key in sorted(results)])
    with np.load(HERE / "torch_results.npz") as recorded:
        expected = recorded[name]
    # Both round to float32, in different orders, through as many as 24 layers and back.
    np.testing.assert_allclose(found, expected, rtol=0, atol=5e-5 * abs(expected).max(), strict=True)
