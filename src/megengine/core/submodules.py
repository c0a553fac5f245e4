"""Submodules that load on first use. Programs reach them as attributes after a plain `import megengine`."""

import importlib
import importlib.util
from collections.abc import Callable
from types import ModuleType


def on_first_use(package: str) -> Callable[[str], ModuleType]:
    """The `__getattr__` of a package."""

    def load(name: str) -> ModuleType:
        path = f"{package}.{name}"
        if name.startswith("__") or not name.isidentifier() or importlib.util.find_spec(path) is None:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return importlib.import_module(path)

    return load
