"""Tensorkiln: one deep-learning engine behind the MegEngine API."""

import os

from .core.plans import set_default_backend
from .runtime.clashes import warn_of_originals
from .runtime.devices import gpu_count, set_tf32
from .runtime.numpy_aliases import restore_numpy_aliases
from .runtime.selection import default_backend, set_winograd
from .runtime.threads import get_num_threads, set_num_threads

__version__ = "0.1.0"
__all__ = [
    "get_num_threads",
    "gpu_count",
    "restore_numpy_aliases",
    "set_num_threads",
    "set_tf32",
    "set_winograd",
]

set_default_backend(default_backend)
warn_of_originals(os.path.dirname(os.path.dirname(__file__)))
if os.environ.get("TENSORKILN_NUMPY_ALIASES") == "1":
    restore_numpy_aliases()
