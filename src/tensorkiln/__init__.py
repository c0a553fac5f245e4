"""Tensorkiln: one deep-learning engine behind the MegEngine API."""

from .core.plans import set_default_backend
from .runtime.selection import default_backend, set_winograd
from .runtime.threads import get_num_threads, set_num_threads

__version__ = "0.1.0"
__all__ = ["get_num_threads", "set_num_threads", "set_winograd"]

set_default_backend(default_backend)
