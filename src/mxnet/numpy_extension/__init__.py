"""Layers and settings for `mx.np` arrays, also known as `mx.npx`."""

# ruff: noqa: F401, F403
from typing import Any

from ..context import Context, cpu, cpu_pinned, current_context, gpu, gpu_memory_info, num_gpus
from ..ndarray import files as _files
from ..ndarray.functions import waitall
from ..numpy import ndarray as _ndarray
from ..random import seed
from ..util import get_cuda_compute_capability, is_np_array, is_np_shape, np_shape, reset_np, set_np
from ..util import use_np as use_np
from . import image, random
from .op import *


def save(file: str, arr: Any) -> None:
    """Write an array, a list of them, or a dict of them by name."""
    with np_shape():
        _files.save(file, arr)


def load(file: str) -> Any:
    """The list or the dict of arrays in a file."""
    return _files.load_as(file, _ndarray)
