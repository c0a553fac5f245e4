import pytest

from tensorkiln.backends.reference import ReferenceBackend
from tensorkiln.core.plans import use_backend


@pytest.fixture(scope="module")
def numpy_backend():
    """Hundreds of small graphs would each compile kernels of their own."""
    with use_backend(ReferenceBackend()):
        yield
