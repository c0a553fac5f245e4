"""Automatic mixed precision.

`enabled`, `low_prec_dtype` and `high_prec_dtype` give the mode of the calling thread, and can be assigned.
"""

import sys
from types import ModuleType

from tensorkiln.transforms.autocast import current_policy as _current_policy

from .autocast import autocast
from .autocast import choose as _choose
from .autocast import chosen_policy as _chosen_policy
from .convert_format import convert_module_format, convert_tensor_format
from .grad_scaler import GradScaler

__all__ = [
    "GradScaler",
    "autocast",
    "convert_module_format",
    "convert_tensor_format",
    "enabled",
    "high_prec_dtype",
    "low_prec_dtype",
]

enabled: bool
low_prec_dtype: str
high_prec_dtype: str


class _WithMode(ModuleType):
    enabled = property(
        lambda _: _current_policy() is not None,
        lambda amp, on: _choose(bool(on), amp.low_prec_dtype, amp.high_prec_dtype),
    )
    low_prec_dtype = property(
        lambda _: _chosen_policy().low.name, lambda amp, low: _choose(amp.enabled, low, amp.high_prec_dtype)
    )
    high_prec_dtype = property(
        lambda _: _chosen_policy().high.name, lambda amp, high: _choose(amp.enabled, amp.low_prec_dtype, high)
    )


sys.modules[__name__].__class__ = _WithMode
