"""Dynamic tensor rematerialisation. Assign to these attributes to tune it.

`eviction_threshold` is the memory above which saved values are dropped; with 0, the default, a budget
follows from the size of the network. Values under `evictee_minimum_size` always stay. Both take bytes, or
a string such as "1.5GB". `enable_sqrt_sampling` looks at only a sample of the values for each eviction.
"""

import numbers
import re
import sys
from types import ModuleType
from typing import Any

from tensorkiln.core.errors import ArgumentError, DTypeError
from tensorkiln.runtime.dtr import settings as _settings

from .dtr import disable, enable

__all__ = ["disable", "enable", "enable_sqrt_sampling", "evictee_minimum_size", "eviction_threshold"]

eviction_threshold: int
evictee_minimum_size: int
enable_sqrt_sampling: bool

_UNITS = {"B": 1, "KB": 1 << 10, "MB": 1 << 20, "GB": 1 << 30}


def _as_bytes(name: str, size: Any) -> int:
    if isinstance(size, str):
        match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*([KMG]?B)\s*", size.upper())
        if match is None:
            raise ArgumentError(f"dtr.{name}: {size!r} is not a number followed by B, KB, MB or GB")
        return int(float(match[1]) * _UNITS[match[2]])
    if not isinstance(size, numbers.Integral):
        raise DTypeError(f"dtr.{name} must be a whole number of bytes or a string like '2GB', not {size!r}")
    if int(size) < 0:
        raise ArgumentError(f"dtr.{name} must not be negative, but is {size}")
    return int(size)


def _size_setting(name: str, field: str) -> property:
    return property(
        lambda _: getattr(_settings, field), lambda _, size: setattr(_settings, field, _as_bytes(name, size))
    )


class _WithSettings(ModuleType):
    eviction_threshold = _size_setting("eviction_threshold", "threshold")
    evictee_minimum_size = _size_setting("evictee_minimum_size", "minimum_size")
    enable_sqrt_sampling = property(
        lambda _: _settings.sqrt_sampling, lambda _, on: setattr(_settings, "sqrt_sampling", bool(on))
    )


sys.modules[__name__].__class__ = _WithSettings
