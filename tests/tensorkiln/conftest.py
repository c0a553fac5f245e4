import pytest

from tensorkiln.backends.reference import ReferenceBackend
from tensorkiln.core.plans import use_backend


@pytest.fixture
def on_numpy():
    """For wide tests, which would otherwise spend their time compiling kernels."""
    with use_backend(ReferenceBackend()):
        yield
