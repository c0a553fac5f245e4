"""Arrays and functions in the manner of NumPy, also known as `mx.np`."""

# ruff: noqa: F401, F403
import builtins
from typing import Any

import numpy as _numpy
from numpy import bool_, dtype, e, float16, float32, float64, inf, int8, int32, int64, nan, newaxis, pi, uint8

from . import _borrowed, linalg, random
from ._creation import *
from ._elementwise import *
from ._reductions import *
from ._shapes import *
from .multiarray import array, may_share_memory, shares_memory
from .multiarray import ndarray as ndarray

bool, finfo = builtins.bool, _numpy.finfo
PINF, NINF, PZERO, NZERO, NAN, NaN = inf, -inf, 0.0, -0.0, nan, nan


def __getattr__(name: str) -> Any:
    if name in _borrowed.RENAMED:
        return _borrowed.borrowed(_borrowed.RENAMED[name])
    if name not in _borrowed.NAMES:
        raise AttributeError(f"module 'mxnet.numpy' has no attribute {name!r}")
    return _borrowed.borrowed(getattr(_numpy, name))
