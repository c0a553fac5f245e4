"""The MegEngine 1.13 API on the Tensorkiln engine."""

import importlib
from typing import TYPE_CHECKING, Any

from . import config, device, version
from .device import (
    coalesce_free_memory,
    get_allocated_memory,
    get_cuda_compute_capability,
    get_cuda_device_property,
    get_cuda_driver_version,
    get_cuda_version,
    get_cudnn_version,
    get_default_device,
    get_device_count,
    get_max_allocated_memory,
    get_max_reserved_memory,
    get_mem_status_bytes,
    get_reserved_memory,
    get_tensorrt_version,
    is_atlas_available,
    is_cambricon_available,
    is_cuda_available,
    is_rocm_available,
    reset_max_memory_stats,
    set_default_device,
    set_prealloc_config,
)
from .tensor import Parameter, Tensor, tensor
from .version import __version__

if TYPE_CHECKING:
    from . import autodiff, functional, module, optimizer, random, serialization
    from .logger import enable_debug_log, get_logger, set_log_file, set_log_level
    from .serialization import load, save

__all__ = [
    "Parameter",
    "Tensor",
    "__version__",
    "autodiff",
    "coalesce_free_memory",
    "config",
    "device",
    "enable_debug_log",
    "functional",
    "get_allocated_memory",
    "get_cuda_compute_capability",
    "get_cuda_device_property",
    "get_cuda_driver_version",
    "get_cuda_version",
    "get_cudnn_version",
    "get_default_device",
    "get_device_count",
    "get_logger",
    "get_max_allocated_memory",
    "get_max_reserved_memory",
    "get_mem_status_bytes",
    "get_reserved_memory",
    "get_tensorrt_version",
    "is_atlas_available",
    "is_cambricon_available",
    "is_cuda_available",
    "is_rocm_available",
    "load",
    "module",
    "optimizer",
    "random",
    "reset_max_memory_stats",
    "save",
    "serialization",
    "set_default_device",
    "set_log_file",
    "set_log_level",
    "set_prealloc_config",
    "tensor",
    "version",
]

# These load on first use, which keeps `import megengine` quick.
_LAZY = (
    *("autodiff", "functional", "logger", "module", "optimizer", "random", "serialization", "utils"),
    *("amp", "traced_module", "dtr", "_internal", "quantization", "data", "distributed", "hub", "jit"),
)
_HOMES = dict.fromkeys(("enable_debug_log", "get_logger", "set_log_file", "set_log_level"), "logger")
_HOMES |= dict.fromkeys(("load", "save"), "serialization")


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        globals()[name] = getattr(__getattr__(_HOMES[name]), name)
        return globals()[name]
    if name in _LAZY:
        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY, *_HOMES})


def _full_sync() -> None:
    """Wait for every operation to finish. On the CPU, each has when its call returns."""
    from tensorkiln.runtime.devices import synchronize

    synchronize()


_sync = _full_sync
