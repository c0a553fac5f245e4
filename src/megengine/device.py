"""Devices. Every name for a CPU stands for the same memory and the same thread pool.

"xpu" is a GPU where there is one. Each GPU has one stream, so the number after a colon is only a label.
"""

import enum
import functools
import os
import re
from typing import Any, NamedTuple

from tensorkiln.core.errors import ArgumentError, DeviceError
from tensorkiln.core.values import Value
from tensorkiln.runtime import devices, memory
from tensorkiln.runtime.threads import usable_cpus

_NUMBERED = re.compile(r"(cpu|gpu|xpu)(x|\d+)(?::(\d+))?")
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

    __slots__ = ("logical_name",)

    def __init__(self, name: "str | CompNode" = "xpux") -> None:
        self.logical_name = _full_name(str(name))
        self._gpu()

    def _gpu(self) -> int | None:
        """The number of the GPU that this is, or None for the CPU."""
        kind, number = self.logical_name[:3], self.logical_name[3:].partition(":")[0]
        if kind != "gpu" and (kind != "xpu" or what_is_xpu() == "cpu"):
            return None
        devices.check_gpu(index := 0 if number == "x" else int(number))
        return index

    @property
    def physical_name(self) -> str:
        if not (match := _NUMBERED.fullmatch(self.logical_name)):
            return self.logical_name
        return f"{'cpu' if self._gpu() is None else 'gpu'}{match[2].replace('x', '0')}:{match[3]}"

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


def _full_name(name: str) -> str:
    if match := _NUMBERED.fullmatch("xpux" if name == "xpu" else name):
        kind, number, stream = match.groups("0")
        return f"{kind}{number}:{stream}"
    if _SPECIAL.fullmatch(name):
        return name
    if name.startswith(_ACCELERATORS[1:]):
        raise DeviceError(f"device {name!r} is not available: Tensorkiln runs on CPUs and NVIDIA GPUs only")
    raise ArgumentError(f"{name!r} is not a device name; use one such as 'xpux', 'gpu0', 'cpu0' or 'cpu0:1'")


_named = functools.lru_cache(maxsize=256)(CompNode)


def as_device(obj: "str | CompNode | None") -> CompNode:
    """The device that `obj` names; the default one for None."""
    if isinstance(obj, CompNode):
        return obj
    return _named(_default_device if obj is None else str(obj))


def placed(value: Value, device: CompNode | None) -> Value:
    """`value` on `device`. With None it stays where it is, or if it is nowhere yet, goes to a default GPU."""
    number = as_device(device)._gpu()
    if device is not None:
        return devices.place(value, devices.host if number is None else devices.gpu(number))
    # Single numbers reach kernels more cheaply from the host.
    stays = number is None or not value.shape or devices.device_of(value) is not None
    return value if stays else devices.place(value, devices.gpu(number or 0))


def location(value: Value, label: CompNode) -> CompNode:
    """The device that `value` is on, under the name `label` if that fits."""
    if devices.device_of(value) is None or (number := devices.gpu_of(value)) == label._gpu():
        return label
    return _named("cpu0" if number is None else f"gpu{number}")


def get_default_device() -> str:
    """The name of the device that new tensors are on."""
    return _default_device


def set_default_device(device: str = "xpux") -> None:
    """Choose the device that new tensors are on."""
    global _default_device
    as_device(str(device))
    _default_device = str(device)


def get_device_count(device_type: str) -> int:
    """The usable cores for "cpu", and the number of devices for the other kinds."""
    if device_type == "gpu" or (device_type == "xpu" and what_is_xpu() == "gpu"):
        return devices.gpu_count()
    if device_type in ("cpu", "xpu"):
        return usable_cpus()
    if device_type in _ACCELERATORS:
        return 0
    raise ArgumentError(f"get_device_count: use 'cpu', 'xpu', 'gpu' or 'rocm', not {device_type!r}")


def what_is_xpu() -> str:
    """The kind of device that "xpu" stands for."""
    return "gpu" if devices.gpu_count() and not devices.was_inherited() else "cpu"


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


def _version(library: str) -> int:
    if not is_cuda_available():
        return 0
    return int(
        getattr(devices.gpu(as_device(None)._gpu() or 0).ask(lambda driver: driver.versions()), library)
    )


def get_cuda_version() -> int:
    """The version of the CUDA runtime, or 0 without a GPU."""
    return _version("runtime")


def get_cuda_driver_version() -> int:
    """The latest version of CUDA that the driver supports, or 0 without a GPU."""
    return _version("driver")


def get_cudnn_version() -> int:
    """The version of cuDNN, or 0 if it is not in use."""
    return _version("cudnn")


def get_tensorrt_version() -> int:
    """0, since TensorRT is never used."""
    return 0


class DeviceProperties(NamedTuple):
    name: str
    total_memory: int
    major: int
    minor: int


def get_cuda_device_property(device: int, device_type: DeviceType = DeviceType.CUDA) -> DeviceProperties:
    """The name, memory and compute capability of a GPU."""
    if device_type != DeviceType.CUDA:
        raise DeviceError(f"get_cuda_device_property: only DeviceType.CUDA is supported, not {device_type!r}")
    return DeviceProperties(*devices.gpu(device).ask(lambda driver: driver.properties()))


def get_cuda_compute_capability(device: int, device_type: DeviceType = DeviceType.CUDA) -> int:
    """The compute capability of a GPU, such as 86."""
    found = get_cuda_device_property(device, device_type)
    return 10 * found.major + found.minor


def set_prealloc_config(
    alignment: int = 1,
    min_req: int = 32 * 1024 * 1024,
    max_overhead: int = 0,
    growth_factor: float = 2.0,
    device_type: DeviceType = DeviceType.CUDA,
) -> None:
    """Check the settings of a GPU's allocator. They are hints, which the pool does not follow."""
    if alignment <= 0 or min_req <= 0 or max_overhead < 0 or growth_factor < 1:
        raise ArgumentError(
            "set_prealloc_config: alignment and min_req must be positive, "
            "max_overhead at least 0 and growth_factor at least 1"
        )


def get_mem_status_bytes(device: str | None = None) -> tuple[int, int]:
    """The total and the free memory of a GPU, or of the machine."""
    if (number := as_device(device)._gpu()) is not None:
        return devices.gpu(number).ask(
            lambda driver: (driver.properties().total_memory, driver.free_memory())
        )
    page = os.sysconf("SC_PAGE_SIZE")
    total = os.sysconf("SC_PHYS_PAGES") * page
    if "SC_AVPHYS_PAGES" not in os.sysconf_names:
        return total, total - get_reserved_memory()
    return total, os.sysconf("SC_AVPHYS_PAGES") * page


def _statistic(name: str, device: str | None) -> int:
    return int(getattr(memory.statistics(as_device(device)._gpu()), name))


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
    memory.reset_peaks(as_device(device)._gpu())


def coalesce_free_memory() -> None:
    """Give the pool's unused memory back to the system."""
    memory.release()
