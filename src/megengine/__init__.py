"""The MegEngine 1.13 API on the Tensorkiln engine."""

from . import autodiff, functional, module, optimizer
from .logger import enable_debug_log, get_logger, set_log_file, set_log_level
from .tensor import Parameter, Tensor, tensor

__all__ = [
    "Parameter",
    "Tensor",
    "autodiff",
    "enable_debug_log",
    "functional",
    "get_logger",
    "module",
    "optimizer",
    "set_log_file",
    "set_log_level",
    "tensor",
]
