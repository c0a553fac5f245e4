import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tensorkiln.backends.reference import ReferenceBackend
from tensorkiln.core import plans
from tensorkiln.core.values import spec_of
from tensorkiln.graph.evaluate import evaluate
from tensorkiln.prims.ranking import TopK
from tensorkiln.prims.reduce import ArgExtreme, CumSum
from tensorkiln.runtime.spell_out import spell_out
from tensorkiln.transforms.tracing import trace

SEARCHES = [
    prim
    for flag in (False, True)
    for prim in (ArgExtreme(0, flag), ArgExtreme(1, flag), TopK(1, flag), TopK(7, flag))
]
SUMS = [CumSum(axis, reverse) for axis in (0, 1) for reverse in (False, True)]
# Whole numbers, so that there are ties and sums are exact.
CHOICES = {
    "float32": [-np.inf, -1, -0.0, 0, 2, 3, np.inf, np.nan],
    "float16": [-1, 0, 2, np.nan],
    "int8": [-128, 0, 5, 127],
    "bool": [0, 1],
}


@pytest.mark.parametrize("dtype", CHOICES)
def test_spelled_out_graphs_agree_with_numpy(dtype):
    x = np.random.default_rng(0).choice(np.array(CHOICES[dtype]).astype(dtype), (40, 7))
    prims = SEARCHES + SUMS * (dtype != "bool")
    with plans.use_backend(ReferenceBackend()), np.errstate(all="ignore"):
        graph = spell_out(trace(lambda x: [prim(x) for prim in prims], [spec_of(x)]))
        assert not any(isinstance(node.op, ArgExtreme | TopK | CumSum) for node in graph.nodes())
        for prim, found in zip(prims, evaluate(graph, [x]), strict=True):
            assert_array_equal(found, prim.reference(x), str(prim), strict=True)
