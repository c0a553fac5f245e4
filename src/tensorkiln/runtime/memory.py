"""The caching allocator's figures. They cover results of 16 KiB or more, and kernels' workspaces."""

from typing import TYPE_CHECKING, NamedTuple

from ..core import plans
from . import devices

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


def statistics(gpu: int | None = None) -> Statistics:
    """Those of the host, or of the GPU with that number, where they cover every value."""
    if gpu is not None:
        return Statistics(*devices.gpu(gpu).statistics())
    runtime = _runtime()
    return Statistics() if runtime is None else Statistics(*runtime.memory_counters[:4])


def reset_peaks(gpu: int | None = None) -> None:
    if gpu is not None:
        devices.gpu(gpu).reset_peaks()
    elif (runtime := _runtime()) is not None:
        counters = runtime.memory_counters
        counters[2], counters[3] = counters[:2]


def release() -> None:
    """Return the memory that nothing uses to the system."""
    for device in () if devices.was_inherited() else list(devices.started.values()):
        device.release()
    if (runtime := _runtime()) is not None:
        runtime.release_memory()
