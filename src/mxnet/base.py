"""The error class, and the few names that programs import from here."""

import os
from typing import Any

import numpy as np

from tensorkiln.core.errors import TensorkilnError

__version__ = "1.9.1"

# One class, so that `except MXNetError` catches whatever the engine raises, also from a compiled graph.
MXNetError = TensorkilnError

string_types = (str,)
integer_types = (int, np.int32, np.int64)
numeric_types = (float, int, np.generic)
mx_real_t = np.float32


class NDArrayHandle:
    """What `NDArray.handle` gives: the array's storage, on which `NDArray(handle)` makes another array."""

    __slots__ = ("cell", "window")

    def __init__(self, cell: object = None, window: object = None) -> None:
        self.cell, self.window = cell, window


class NotImplementedForSymbol(MXNetError):  # noqa: N818
    """A method of arrays was called on a symbol."""

    def __init__(self, function: object, alias: str | None = None, *args: object) -> None:
        name = getattr(function, "__name__", function)
        super().__init__(f"{name}{f' ({alias})' if alias else ''} works on an NDArray, but not on a Symbol")


class NotSupportedForSparseNDArray(MXNetError):  # noqa: N818
    """A method of dense arrays was called on a sparse one."""

    def __init__(self, function: object, alias: str | None = None, *args: object) -> None:
        name = getattr(function, "__name__", function)
        super().__init__(f"{name}{f' ({alias})' if alias else ''} works on dense arrays only")


def _as_list(obj: Any) -> Any:
    return obj if isinstance(obj, list | tuple) else [obj]


def py_str(text: bytes) -> str:
    return text.decode()


def data_dir_default() -> str:
    return os.path.join(os.path.expanduser("~"), ".mxnet")


def data_dir() -> str:
    """Where models and data sets are kept: `MXNET_HOME`, or `~/.mxnet`."""
    return os.environ.get("MXNET_HOME", data_dir_default())
