"""MegEngine's execution settings.

They are hints that change nothing here: operations are always synchronous and repeatable, and always
accumulate in float32 or wider. Programs can set them and read them back.
"""

import contextlib
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from tensorkiln.core.errors import ArgumentError

async_level = 2
benchmark_kernel = False
benchmark_with_subprocess = False
deterministic_kernel = False
disable_memory_forwarding = False
_auto_format_convert = True
_compute_mode = "default"


class _Checked(ModuleType):
    def __setattr__(self, name: str, value: Any) -> None:
        if name == "async_level" and value not in (0, 1, 2):
            raise ArgumentError(f"config.async_level must be 0, 1 or 2, not {value!r}")
        super().__setattr__(name, value)


_settings = sys.modules[__name__]
_settings.__class__ = _Checked


@contextlib.contextmanager
def _override(
    benchmark_kernel: bool | None = None,
    deterministic_kernel: bool | None = None,
    async_level: int | None = None,
    compute_mode: str | None = None,
) -> Iterator[None]:
    """Change settings for a block or a decorated function."""
    changes = {
        "benchmark_kernel": benchmark_kernel,
        "deterministic_kernel": deterministic_kernel,
        "async_level": async_level,
        "_compute_mode": compute_mode,
    }
    before = {name: getattr(_settings, name) for name, value in changes.items() if value is not None}
    try:
        for name in before:
            setattr(_settings, name, changes[name])
        yield
    finally:
        vars(_settings).update(before)
