import pytest

from tensorkiln.core import dtypes
from tensorkiln.core.values import scalar


@pytest.mark.parametrize("dtype", [dtypes.bfloat16, dtypes.float32, dtypes.float64], ids=str)
@pytest.mark.parametrize("number", [2**63, -(2**64), 2**100])
def test_a_long_integer_becomes_a_float(number, dtype):
    found = scalar(number, dtype)
    assert found.dtype == dtype and float(found) == number
