import numpy as np
import pytest

from tensorkiln.core.dtypes import float32
from tensorkiln.core.errors import ArgumentError, DTypeError, ShapeError
from tensorkiln.core.values import Tracer
from tensorkiln.formats.model import Model, ModelInput
from tensorkiln.ops.indexing import take
from tensorkiln.prims.elementwise import less
from tensorkiln.runtime.session import Session

INPUTS = (ModelInput("x", float32, ("batch", 2)),)
X = np.array([[1, -2], [3, 4]], float32)


@pytest.mark.parametrize(
    ("inputs", "error"),
    [({"y": X}, ArgumentError), ([X, X], ArgumentError), ([X[0]], ShapeError), ([X.astype(int)], DTypeError)],
)
def test_inputs_are_checked(inputs, error):
    with pytest.raises(error, match="'x'"):
        Session(Model(INPUTS, ("y",), lambda x: [x])).run(inputs)


def test_outputs_belong_to_the_caller():
    (y,) = Session(Model(INPUTS, ("y",), lambda x: [x])).run([X])
    assert np.array_equal(y, X)
    assert not np.shares_memory(y, X)


def test_shapes_may_depend_on_numbers():
    session = Session(Model(INPUTS, ("y",), lambda x: [take(x, [less(0, x)])]))
    assert [session.run([x])[0].tolist() for x in (X, -X)] == [[1, 3, 4], [2]]


def test_rare_shapes_are_not_compiled_once_the_cache_is_full():
    traced = []

    def function(x):
        if isinstance(x, Tracer):
            traced.append(x.shape[0])
        return [x]

    session = Session(Model(INPUTS, ("y",), function), capacity=2)
    for batch in 1, 2, 1, 3, 4, 5, 3, 3, 3, 3:
        assert session.run([np.zeros((batch, 2), float32)])[0].shape == (batch, 2)
    assert traced == [1, 2, 3]
