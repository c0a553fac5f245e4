"""Names from MegEngine's native runtime that programs and pickles refer to."""

import importlib
from typing import Any

from ..submodules import on_first_use

_submodule = on_first_use(__name__)
_GRAPH_CLASSES = {"VarNode": "VarNode", "OperatorNode": "OpNode", "ComputingGraph": "Graph"}


def make_h2d(graph: Any, device: Any, dtype: Any, shape: Any = None, name: str | None = None) -> Any:
    """A new input of a loaded graph."""
    return graph.make_h2d(dtype=dtype, device=device, shape=shape, name=name)


def __getattr__(name: str) -> Any:
    if name in _GRAPH_CLASSES:
        return getattr(importlib.import_module("megengine.core.tensor.megbrain_graph"), _GRAPH_CLASSES[name])
    return _submodule(name)
