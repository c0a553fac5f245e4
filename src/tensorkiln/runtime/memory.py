"""The caching allocator's figures. They cover results of 16 KiB or more, and kernels' workspaces."""

from typing import TYPE_CHECKING, NamedTuple

from ..core import plans

if TYPE_CHECKING:
    from ..native.runtime import Runtime


class Statistics(NamedTuple):
    """In bytes. Reserved memory is address space; pages never touched take no room."""

    allocated: int = 0
    reserved: int = 0
    peak_allocated: int = 0
    peak_reserved: int = 0


def _runtime() -> "Runtime | None":
    if plans.current_backend().name != "cpu":
        return None
    from ..native.runtime import runtime

    return runtime()


def statistics() -> Statistics:
    runtime = _runtime()
    return Statistics() if runtime is None else Statistics(*runtime.memory_counters[:4])


def reset_peaks() -> None:
    if (runtime := _runtime()) is not None:
        counters = runtime.memory_counters
        counters[2], counters[3] = counters[:2]


def release() -> None:
    """Return the memory that nothing uses to the system."""
    if (runtime := _runtime()) is not None:
        runtime.release_memory()
