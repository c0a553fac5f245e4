"""MXNet 1.9.1's Python API on the Tensorkiln engine."""

# ruff: noqa: F401
import importlib
import multiprocessing.pool  # MXNet imports it, and programs such as Sockeye use it without doing so.
from types import ModuleType

from . import (
    attribute,
    autograd,
    base,
    context,
    contrib,
    executor,
    gluon,
    initializer,
    kvstore,
    lr_scheduler,
    name,
    ndarray,
    numpy,
    numpy_extension,
    operator,
    optimizer,
    random,
    registry,
    symbol,
    util,
)
from . import initializer as init
from . import kvstore as kv
from . import ndarray as nd
from . import numpy as np
from . import numpy_extension as npx
from . import random as rnd
from . import symbol as sym
from .attribute import AttrScope
from .base import MXNetError, __version__
from .context import Context, cpu, cpu_pinned, current_context, gpu
from .util import (
    is_np_array,
    is_np_shape,
    np_array,
    np_shape,
    set_np_shape,
    use_np,
    use_np_array,
    use_np_shape,
)

# Imported on first use, which keeps `import mxnet` quick.
_LATE = {
    "callback", "contrib", "engine", "error", "executor_manager", "image", "io", "log", "metric", "model",
    "module", "monitor", "onnx", "profiler", "recordio", "rnn", "runtime", "test_utils", "visualization",
}  # fmt: skip
_SHORT = {"img": "image", "mod": "module", "mon": "monitor", "viz": "visualization"}


def __getattr__(wanted: str) -> ModuleType:
    if wanted in _LATE or wanted in _SHORT:
        return importlib.import_module(f"{__name__}.{_SHORT.get(wanted, wanted)}")
    raise AttributeError(f"module {__name__!r} has no attribute {wanted!r}")
