"""The runtime's entry points: applying a built-in operator, options and scopes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tensorkiln.core.errors import ArgumentError
from tensorkiln.transforms import tape

from ... import config
from .errors import AsyncError as AsyncError

if TYPE_CHECKING:
    from ...tensor import Tensor as Tensor
    from .opdef import OpDef

_CONFIG_OPTIONS = ("async_level", "disable_memory_forwarding")
_DTR_SWITCH = "enable_dtr_auto_drop"
_DTR_OPTIONS = {
    "dtr_evictee_minimum_size": "evictee_minimum_size",
    "dtr_eviction_threshold": "eviction_threshold",
    "enable_dtr_sqrt_sampling": "enable_sqrt_sampling",
}
# Hints about queueing and memory, which are only remembered.
_options = {
    "buffer_length": 3,
    "catch_worker_execption": 1,
    "enable_drop": 0,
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
    if name == _DTR_SWITCH:
        return int(tape.storage is not None)
    if name in _DTR_OPTIONS:
        from ... import dtr

        return int(getattr(dtr, _DTR_OPTIONS[name]))
    if name not in _options:
        known = [*_CONFIG_OPTIONS, *_options, *_DTR_OPTIONS, _DTR_SWITCH]
        raise ArgumentError(f"{name!r} is not an option; use one of {known}")
    return _options[name]


def set_option(name: str, value: int) -> None:
    """Set an option of DTR, or remember a hint. None of them changes a result."""
    from ... import dtr

    get_option(name)
    if name in _CONFIG_OPTIONS:
        setattr(config, name, value)
    elif name == _DTR_SWITCH:
        (dtr.enable if value else dtr.disable)()
    elif name in _DTR_OPTIONS:
        setattr(dtr, _DTR_OPTIONS[name], int(value))
    else:
        _options[name] = int(value)


def push_scope(name: str) -> None:
    """Label the operations that follow. The label is a hint, and is ignored."""


def pop_scope(name: str) -> None:
    """End the label of `push_scope`."""


def full_sync() -> None:
    """Wait for every operation to finish. Each has finished when its call returns."""


sync = full_sync
