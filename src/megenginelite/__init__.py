"""MegEngine Lite: running dumped models."""

from .base import get_log_level, set_log_level
from .global_setting import LiteGlobal, decryption_func
from .network import (
    LiteConfig,
    LiteExtraConfig,
    LiteIO,
    LiteNetwork,
    LiteNetworkIO,
    LiteOptions,
    get_model_io_info,
    start_finish_callback,
)
from .struct import (
    LiteAlgoSelectStrategy,
    LiteBackend,
    LiteDataType,
    LiteDeviceType,
    LiteIOType,
    LiteLogLevel,
    LiteTensorPhase,
)
from .tensor import MAX_DIM, LiteLayout, LiteTensor, LiteTensorConcat, lite_dtype_2_numpy
from .utils import TensorBatchCollector

__version__ = "1.13.0"

__all__ = [
    "MAX_DIM",
    "LiteAlgoSelectStrategy",
    "LiteBackend",
    "LiteConfig",
    "LiteDataType",
    "LiteDeviceType",
    "LiteExtraConfig",
    "LiteGlobal",
    "LiteIO",
    "LiteIOType",
    "LiteLayout",
    "LiteLogLevel",
    "LiteNetwork",
    "LiteNetworkIO",
    "LiteOptions",
    "LiteTensor",
    "LiteTensorConcat",
    "LiteTensorPhase",
    "TensorBatchCollector",
    "decryption_func",
    "get_log_level",
    "get_model_io_info",
    "lite_dtype_2_numpy",
    "set_log_level",
    "start_finish_callback",
]
