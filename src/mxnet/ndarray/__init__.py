"""Arrays and their operators, also known as `mx.nd`."""

# ruff: noqa: F401, F403
import importlib
from typing import Any

from . import _internal, contrib, image, linalg, op, random, sparse, utils
from .creation import *
from .files import *
from .functions import *
from .indexing import (
    get_indexing_dispatch_code,
    get_oshape_of_gather_nd_op,
    indexing_key_expand_implicit_axes,
)
from .ndarray import NDArray as NDArray
from .op import *

# These build on this package, so they are imported when first asked for. A block reaches them through `F`.
_LATER = {"np": "numpy", "numpy": "numpy", "npx": "numpy_extension", "numpy_extension": "numpy_extension"}


def __getattr__(name: str) -> Any:
    if name == "CachedOp":
        return importlib.import_module("..symbol.cached", __name__).CachedOp
    if name in _LATER:
        return importlib.import_module(f"..{_LATER[name]}", __name__)
    raise AttributeError(f"module 'mxnet.ndarray' has no attribute {name!r}")
