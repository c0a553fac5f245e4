"""Less common layers."""

import importlib
from types import ModuleType

from . import cnn, nn, rnn

__all__ = ["cnn", "nn", "rnn"]


def __getattr__(name: str) -> ModuleType:
    if name in ("data", "estimator"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
