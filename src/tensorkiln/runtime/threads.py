"""How many threads kernels run on."""

import math
import operator
import os
import warnings
from pathlib import Path

from ..core import plans
from ..core.errors import ArgumentError
from ..core.settings import settings

MAX_THREADS = 256


def get_num_threads() -> int:
    """The size of the thread pool: as set, else `OMP_NUM_THREADS`, else the CPUs this process may use."""
    if not settings.threads:
        settings.threads = min(_from_environment() or usable_cpus(), MAX_THREADS)
    return settings.threads


def set_num_threads(count: int) -> None:
    """Size the thread pool. Results repeat bit for bit as long as the size is the same."""
    if not 1 <= operator.index(count) <= MAX_THREADS:
        raise ArgumentError(f"set_num_threads: the count must be from 1 to {MAX_THREADS}, not {count}")
    if count != settings.threads:
        settings.threads = int(count)
        plans.clear()


def _from_environment() -> int | None:
    # OpenMP allows a list, of which the first entry is the outermost level.
    text = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if text.isdecimal() and int(text) > 0:
        return int(text)
    if text:
        warnings.warn(f"OMP_NUM_THREADS={text!r} is not a positive integer, and is ignored", stacklevel=3)
    return None


def usable_cpus(cgroups: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> int:
    """The CPUs in the affinity mask, or fewer if a control group limits their time."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    folders = [cgroups, cgroups / "cpu"]
    for line in _words(membership):
        _, _, rest = line.partition(":")
        controllers, _, path = rest.partition(":/")
        if not controllers or "cpu" in controllers.split(","):
            folders += [cgroups / controllers / part for part in (Path(path), *Path(path).parents)]
    for folder in folders:
        version_1 = _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
        for limit in _words(folder / "cpu.max"), version_1:
            if len(limit) == 2 and all(word.isdecimal() and int(word) for word in limit):
                count = min(count, math.ceil(int(limit[0]) / int(limit[1])))
    return count


def _words(file: Path) -> list[str]:
    try:
        return file.read_text().split()
    except OSError:
        return []
