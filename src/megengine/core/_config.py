"""The settings of `megengine.config`, also under their private names."""

import sys
from types import ModuleType
from typing import Any

from .. import config

_PUBLIC_NAMES = {
    "__compute_mode": "_compute_mode",
    "_benchmark_kernel": "benchmark_kernel",
    "_benchmark_with_subprocess": "benchmark_with_subprocess",
    "_deterministic_kernel": "deterministic_kernel",
}


class _Forwarding(ModuleType):
    def __getattr__(self, name: str) -> Any:
        return getattr(config, _PUBLIC_NAMES.get(name, name))

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(config, _PUBLIC_NAMES.get(name, name), value)


def _get_actual_op_param(function_param: Any, config_param: Any) -> Any:
    """A setting overrides a function's argument, unless it is "default"."""
    return function_param if config_param == "default" else config_param


sys.modules[__name__].__class__ = _Forwarding
