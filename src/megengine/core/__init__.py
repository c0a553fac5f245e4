"""Private parts of MegEngine that programs reach into."""

import importlib
from types import ModuleType

from ._imperative_rt.core2 import get_option, set_option

__all__ = ["get_option", "set_option"]


def __getattr__(name: str) -> ModuleType:
    if name in ("_config", "autodiff", "ops"):
        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
