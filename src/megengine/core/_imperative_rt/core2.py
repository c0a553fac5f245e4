"""The runtime's entry points: applying a built-in operator, options and scopes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tensorkiln.core.errors import ArgumentError

from ... import config
from .errors import AsyncError as AsyncError

if TYPE_CHECKING:
    from ...tensor import Tensor as Tensor
    from .opdef import OpDef

_CONFIG_OPTIONS = ("async_level", "disable_memory_forwarding")
# Hints about queueing and memory, which are only remembered.
_options = {
    "buffer_length": 3,
    "catch_worker_execption": 1,
    "dtr_evictee_minimum_size": 1 << 20,
    "dtr_eviction_threshold": 0,
    "enable_drop": 0,
    "enable_dtr_auto_drop": 0,
    "enable_dtr_sqrt_sampling": 0,
    "enable_host_compute": 1,
    "enable_swap": 0,
    "record_computing_path": 0,
}


def __getattr__(name: str) -> Any:
    # The tensor module imports this package.
    if name == "Tensor":
        from ...tensor import Tensor

        return Tensor
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def apply(op: OpDef, *inputs: Any) -> tuple[Tensor, ...]:
    """Run a built-in operator or a subgraph, and return all its outputs."""
    from ..ops import rules

    return rules.run(op, inputs)


def get_option(name: str) -> int:
    if name in _CONFIG_OPTIONS:
        return int(getattr(config, name))
    if name not in _options:
        raise ArgumentError(f"{name!r} is not an option; use one of {[*_CONFIG_OPTIONS, *_options]}")
    return _options[name]


def set_option(name: str, value: int) -> None:
    """Remember a hint. None of them changes a result."""
    get_option(name)
    if name in _CONFIG_OPTIONS:
        setattr(config, name, value)
    else:
        _options[name] = int(value)


def push_scope(name: str) -> None:
    """Label the operations that follow. The label is a hint, and is ignored."""


def pop_scope(name: str) -> None:
    """End the label of `push_scope`."""


def full_sync() -> None:
    """Wait for every operation to finish. Each has finished when its call returns."""


sync = full_sync
