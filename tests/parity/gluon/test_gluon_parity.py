"""Every case gives what MXNet gave. Set PARITY_KERNELS=1 to run them on generated kernels."""

import functools
import os

import pytest

from parity import outcomes
from parity.gluon.declare import FAMILIES, HERE, cases_of, run
from tensorkiln.backends.reference import ReferenceBackend
from tensorkiln.core import plans

recorded = functools.cache(lambda family: outcomes.read(HERE / f"{family}.npz"))


@pytest.mark.parametrize(("family", "name"), [(f, name) for f in FAMILIES for name in cases_of(f)])
def test_matches_the_original(family, name):
    function, tolerance = cases_of(family)[name]
    # Compiling the kernels of so many small networks would take minutes.
    with plans.use_backend(
        plans.current_backend() if os.environ.get("PARITY_KERNELS") else ReferenceBackend()
    ):
        found = run(function)
    outcomes.assert_same(outcomes.leaves(found), recorded(family)[name]["values"], tolerance)
