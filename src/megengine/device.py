"""Devices. Every name for a CPU stands for the same memory and the same thread pool."""

import enum
import functools
import os
import re
from typing import Any, NoReturn

from tensorkiln.core.errors import ArgumentError
from tensorkiln.runtime.threads import usable_cpus

_NUMBERED = re.compile(r"(cpu|xpu)(x|\d+)(?::(\d+))?")
_SPECIAL = re.compile(r"cpu:default|multithread\d+:\d+|multithread:default:\d+")
_ACCELERATORS = ("gpu", "rocm", "cambricon", "atlas")

_default_device = os.environ.get("MGE_DEFAULT_DEVICE", "xpux")


class DeviceType(enum.IntEnum):
    """The kinds of device that MegEngine knows."""

    UNSPEC = 0
    CUDA = 1
    CPU = 2
    CAMBRICON = 3
    ROCM = 8
    ATLAS = 9
    MULTITHREAD = 11
    MAX_DEVICE_ID = 12


class CompNode:
    """A device: `logical_name` is what was asked for, such as "xpux:0", and `physical_name` what it is."""

    __slots__ = ("logical_name", "physical_name")

    def __init__(self, name: "str | CompNode" = "xpux") -> None:
        self.logical_name, self.physical_name = _names(str(name))

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str):
            try:
                other = _named(other)
            except ArgumentError:
                return False
        return isinstance(other, CompNode) and self.logical_name == other.logical_name

    def __hash__(self) -> int:
        return hash(self.logical_name)

    def __str__(self) -> str:
        return self.logical_name

    def __repr__(self) -> str:
        return f'CompNode("{self.physical_name}" from "{self.logical_name}")'

    def __reduce__(self) -> tuple[Any, ...]:
        return CompNode, (self.logical_name,)

    def __setstate__(self, name: str) -> None:
        # MegEngine stores a device so. It is only a label on a graph, which may have run on a GPU.
        CompNode.__init__(self, "xpux" if name.startswith(_ACCELERATORS) else name)


def _names(name: str) -> tuple[str, str]:
    if match := _NUMBERED.fullmatch("xpux" if name == "xpu" else name):
        kind, number, stream = match.groups("0")
        return f"{kind}{number}:{stream}", f"cpu{number.replace('x', '0')}:{stream}"
    if _SPECIAL.fullmatch(name):
        return name, name
    if name.startswith(_ACCELERATORS):
        raise ArgumentError(
            f"device {name!r} is not available: Tensorkiln runs on the CPU only, so use 'xpux' or 'cpu0'"
        )
    raise ArgumentError(f"{name!r} is not a device name; use one such as 'xpux', 'cpu0' or 'cpu0:1'")


_named = functools.lru_cache(maxsize=256)(CompNode)


def as_device(obj: "str | CompNode | None") -> CompNode:
    """The device that `obj` names; the default one for None."""
    if isinstance(obj, CompNode):
        return obj
    return _named(_default_device if obj is None else str(obj))


def get_default_device() -> str:
    """The name of the device that new tensors are on."""
    return _default_device


def set_default_device(device: str = "xpux") -> None:
    """Choose the device that new tensors are on."""
    global _default_device
    as_device(str(device))
    _default_device = str(device)


def get_device_count(device_type: str) -> int:
    """The usable cores for "cpu" and "xpu", and 0 for an accelerator."""
    if device_type in ("cpu", "xpu"):
        return usable_cpus()
    if device_type in _ACCELERATORS:
        return 0
    raise ArgumentError(f"get_device_count: use 'cpu', 'xpu', 'gpu' or 'rocm', not {device_type!r}")


def what_is_xpu() -> str:
    """The kind of device that "xpu" stands for."""
    return "cpu"


def is_cuda_available() -> bool:
    """Whether tensors can be put on an NVIDIA GPU."""
    return get_device_count("gpu") > 0


def is_rocm_available() -> bool:
    """Whether tensors can be put on an AMD GPU."""
    return get_device_count("rocm") > 0


def is_cambricon_available() -> bool:
    """Whether tensors can be put on a Cambricon device."""
    return get_device_count("cambricon") > 0


def is_atlas_available() -> bool:
    """Whether tensors can be put on an Atlas device."""
    return get_device_count("atlas") > 0


def get_cuda_version() -> int:
    """The version of the GPU library in use: 0, since there is none."""
    return 0


get_cuda_driver_version = get_cudnn_version = get_tensorrt_version = get_cuda_version


def get_cuda_device_property(device: int, device_type: DeviceType = DeviceType.CUDA) -> NoReturn:
    """Raise, since there is no GPU to describe."""
    raise ArgumentError(f"there is no GPU number {device}: Tensorkiln runs on the CPU only")


get_cuda_compute_capability = get_cuda_device_property


def set_prealloc_config(
    alignment: int = 1,
    min_req: int = 32 * 1024 * 1024,
    max_overhead: int = 0,
    growth_factor: float = 2.0,
    device_type: DeviceType = DeviceType.CUDA,
) -> None:
    """Check the settings of a GPU's allocator, which have no effect on the CPU."""
    if alignment <= 0 or min_req <= 0 or max_overhead < 0 or growth_factor < 1:
        raise ArgumentError(
            "set_prealloc_config: alignment and min_req must be positive, "
            "max_overhead at least 0 and growth_factor at least 1"
        )


def get_mem_status_bytes(device: str | None = None) -> tuple[int, int]:
    """The total and the free memory of the machine."""
    as_device(device)
    page = os.sysconf("SC_PAGE_SIZE")
    total = os.sysconf("SC_PHYS_PAGES") * page
    if "SC_AVPHYS_PAGES" not in os.sysconf_names:
        return total, total - get_reserved_memory()
    return total, os.sysconf("SC_AVPHYS_PAGES") * page


def _statistic(name: str, device: str | None) -> int:
    from tensorkiln.runtime import memory

    as_device(device)
    return int(getattr(memory.statistics(), name))


def get_allocated_memory(device: str | None = None) -> int:
    """The bytes of pooled memory that tensors occupy."""
    return _statistic("allocated", device)


def get_reserved_memory(device: str | None = None) -> int:
    """The bytes that the pool holds, in use or not."""
    return _statistic("reserved", device)


def get_max_allocated_memory(device: str | None = None) -> int:
    """The peak of `get_allocated_memory`."""
    return _statistic("peak_allocated", device)


def get_max_reserved_memory(device: str | None = None) -> int:
    """The peak of `get_reserved_memory`."""
    return _statistic("peak_reserved", device)


def reset_max_memory_stats(device: str | None = None) -> None:
    """Measure the peaks anew from now."""
    from tensorkiln.runtime import memory

    as_device(device)
    memory.reset_peaks()


def coalesce_free_memory() -> None:
    """Give the pool's unused memory back to the system."""
    from tensorkiln.runtime import memory

    memory.release()
