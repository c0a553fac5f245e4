import importlib.util
from pathlib import Path

import pytest


@pytest.fixture
def example(request, tmp_path, monkeypatch):
    """The script that the test file is named after, imported afresh, in an empty working folder."""
    name = request.path.stem.removeprefix("test_")
    spec = importlib.util.spec_from_file_location(name, Path(__file__).parents[2] / "examples" / f"{name}.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    monkeypatch.chdir(tmp_path)
    return module
