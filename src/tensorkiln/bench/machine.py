"""What a result says about where it was measured."""

import contextlib
import datetime
import os
import platform
from pathlib import Path
from typing import Any

import numpy as np

from .. import __version__
from ..core import plans
from ..runtime import peaks, selection, threads


def _processor() -> str:
    with contextlib.suppress(OSError, IndexError):
        return Path("/proc/cpuinfo").read_text().split("model name")[1].split("\n")[0].strip("\t: ")
    return platform.processor() or platform.machine()


def describe_machine(device: str) -> dict[str, Any]:
    """With the FMA peak in FLOP/s and the memory bandwidth in bytes per second, if a CPU does the work."""
    facts: dict[str, Any] = {
        "date": datetime.date.today().isoformat(),
        "system": platform.system(),
        "processor": _processor(),
        "target": selection.describe()["target"],
        "cpus": os.cpu_count(),
        "threads": threads.get_num_threads(),
        "device": device,
        "versions": {"tensorkiln": __version__, "python": platform.python_version(), "numpy": np.__version__},
    }
    if device == "cpu" and plans.current_backend().name == "cpu":
        facts |= {"fma_peak": peaks.fma_peak(), "bandwidth": peaks.memory_bandwidth()}
    return facts
