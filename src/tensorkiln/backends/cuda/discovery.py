"""Counting GPUs without starting CUDA, after which a process could no longer fork."""

import ctypes
import importlib.util
import os


def _installed() -> int:
    """The GPUs that the driver's management library knows."""
    try:
        library = ctypes.CDLL("nvml.dll" if os.name == "nt" else "libnvidia-ml.so.1")
    except OSError:
        return 0
    count = ctypes.c_uint(0)
    if library.nvmlInit_v2() == 0:
        library.nvmlDeviceGetCount_v2(ctypes.byref(count))
        library.nvmlShutdown()
    return count.value


def visible(installed: int, setting: str | None) -> int:
    """How many GPUs `CUDA_VISIBLE_DEVICES` leaves. CUDA reads it up to the first entry that it cannot use."""
    if setting is None or not installed:
        return installed
    entries: list[str] = []
    for entry in map(str.strip, setting.split(",")):
        if entry in entries:
            return 0
        if not (entry.startswith(("GPU-", "MIG-")) or (entry.isdecimal() and int(entry) < installed)):
            break
        entries.append(entry)
    return len(entries)


def count_gpus() -> int:
    """The GPUs that can be used, which takes CuPy."""
    if importlib.util.find_spec("cupy") is None:
        return 0
    return visible(_installed(), os.environ.get("CUDA_VISIBLE_DEVICES"))
