"""Measuring time and memory inside a worker."""

from __future__ import annotations

import resource
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

MIB = 1 << 20


def timed(run: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = run()
    return time.perf_counter() - start, result


def turn(run: Callable[[], Any], seconds: float = 0, calls: int = 1) -> float:
    """The median time of calls that go on for at least `seconds`, and are at least `calls` in number."""
    times: list[float] = []
    until = time.perf_counter() + seconds
    while len(times) < calls or time.perf_counter() < until:
        times.append(timed(run)[0])
    return statistics.median(times)


def peak_bytes() -> int:
    try:
        # Unlike the figure below, this one does not start at the parent's.
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) << 10
    except OSError:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def reset_peak() -> int:
    """Lower the peak to the memory in use now, and return that. It needs Linux."""
    Path("/proc/self/clear_refs").write_text("5")
    return peak_bytes()
