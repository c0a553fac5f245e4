"""MXNet 1.9.1's Python API on the Tensorkiln engine."""

# ruff: noqa: F401
from . import autograd, base, context, ndarray, random, util
from . import ndarray as nd
from . import random as rnd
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
