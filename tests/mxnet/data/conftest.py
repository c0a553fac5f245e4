import pytest

from tensorkiln.backends.reference import ReferenceBackend
from tensorkiln.core import plans


@pytest.fixture(autouse=True)
def _empty_folder_and_no_compiling(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with plans.use_backend(ReferenceBackend()):
        yield
