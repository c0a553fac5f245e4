"""Networks as blocks with parameters."""

import importlib
from types import ModuleType

from . import block, loss, nn, parameter, rnn, trainer, utils
from .block import Block, HybridBlock, SymbolBlock
from .parameter import Constant, DeferredInitializationError, Parameter, ParameterDict, tensor_types
from .trainer import Trainer

__all__ = [
    "Block", "Constant", "DeferredInitializationError", "HybridBlock", "Parameter", "ParameterDict",
    "SymbolBlock", "Trainer", "block", "loss", "nn", "parameter", "rnn", "tensor_types", "trainer", "utils",
]  # fmt: skip


def __getattr__(name: str) -> ModuleType:
    if name in ("contrib", "data", "model_zoo"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
