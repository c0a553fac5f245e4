import contextlib

import pytest
from host_gpu import stand_in_gpus

from tensorkiln.runtime import devices


@pytest.fixture(scope="module")
def gpu():
    """A real GPU if there is one, and otherwise the stand-in."""
    with contextlib.nullcontext() if devices.gpu_count() else stand_in_gpus():
        yield devices.gpu(0)


@pytest.fixture
def two_gpus():
    """Always stand-ins, whose drivers count what happens."""
    with stand_in_gpus():
        yield devices.gpu(0), devices.gpu(1)
