"""What a profiler has measured, as a table, a Chrome trace or a picture of memory."""

import json
import os
import threading
import time
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..core.errors import ArgumentError
from ..formats.atomic import StrPath, atomic_write

# Later events count in the totals, but are left out of the trace.
MOST_EVENTS = 1_000_000
_ORDERS = ("total", "avg", "min", "max", "count")


class Work(NamedTuple):
    """What ran. The category is "eager" or "compiled" for a kernel, and anything else for a scope."""

    name: str
    category: str
    operands: str = ""
    flops: int = 0
    bytes: int = 0
    kernels: tuple[str, ...] = ()

    @property
    def is_kernel(self) -> bool:
        return self.category in ("eager", "compiled")


class Event(NamedTuple):
    """One run. Times are nanoseconds of `time.perf_counter_ns`."""

    work: Work
    start: int
    duration: int
    thread: int
    # The bytes in use afterwards, and the user's line, if the profile asks for them.
    memory: int | None = None
    line: str | None = None


@dataclass(slots=True)
class Total:
    """All runs of one piece of work, in nanoseconds."""

    count: int
    total: int
    min: int
    max: int

    @property
    def avg(self) -> float:
        return self.total / self.count


class Profile:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.clear()

    def clear(self) -> None:
        self.events: list[Event] = []
        self.totals: dict[Work, Total] = {}
        self.origin = time.perf_counter_ns()

    def add(self, event: Event) -> None:
        took = event.duration
        with self._lock:
            if len(self.events) < MOST_EVENTS:
                self.events.append(event)
            sums = self.totals.setdefault(event.work, Total(0, 0, took, took))
            sums.count, sums.total = sums.count + 1, sums.total + took
            sums.min, sums.max = min(sums.min, took), max(sums.max, took)

    def rows(self, sort_by: str = "total", ascending: bool = False) -> list[tuple[Work, Total]]:
        """The totals, ordered by "total", "avg", "min", "max" or "count"."""
        if sort_by not in _ORDERS:
            raise ArgumentError(f"a profile is sorted by one of {', '.join(_ORDERS)}, not by {sort_by!r}")
        return sorted(self.totals.items(), key=lambda row: getattr(row[1], sort_by), reverse=not ascending)

    def table(self, sort_by: str = "total", ascending: bool = False) -> str:
        """A line for each kernel at each shape. GFLOP/s count the operations of the textbook algorithm."""
        rows = [(work, sums) for work, sums in self.rows(sort_by, ascending) if work.is_kernel]
        whole = sum(sums.total for _, sums in rows)
        lines = [("kernel", "mode", "calls", "total ms", "share", "each us", "GFLOP/s", "GB/s", "operands")]
        for work, sums in rows:
            times = f"{sums.total / 1e6:.3f}", f"{sums.total / max(whole, 1):.1%}", f"{sums.avg / 1e3:.1f}"
            flops, moved = (f"{n / max(sums.avg, 1):.2f}" if n else "-" for n in (work.flops, work.bytes))
            lines.append((work.name, work.category, str(sums.count), *times, flops, moved, work.operands))
        calls, operations = sum(s.count for _, s in rows), sum(w.flops * s.count for w, s in rows)
        speed = f"{operations / max(whole, 1):.2f}"
        lines.append(("all", "", str(calls), f"{whole / 1e6:.3f}", "", "", speed, "", ""))
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join(
            "  ".join(map("{:{}{}}".format, line, "<<>>>>>><", widths)).rstrip() for line in lines
        )

    def chrome_trace(self) -> dict[str, Any]:
        """The events in the Trace Event Format, which Perfetto and chrome://tracing open."""
        entries: list[dict[str, Any]] = []
        for work, start, duration, thread, memory, line in self.events:
            details: dict[str, Any] = {"operands": work.operands, "kernels": list(work.kernels), "line": line}
            details |= {"flops": work.flops, "bytes": work.bytes, "GFLOP/s": work.flops / max(duration, 1)}
            place = {"pid": os.getpid(), "tid": thread, "ts": start / 1e3}
            entry = {"name": work.name, "cat": work.category, "ph": "X", "dur": duration / 1e3, **place}
            entries.append(entry | {"args": {key: item for key, item in details.items() if item}})
            if memory is not None:
                entries.append({"name": "memory", "ph": "C", **place, "args": {"bytes": memory}})
        return {"traceEvents": entries, "displayTimeUnit": "ms"}

    def write_chrome_trace(self, path: StrPath) -> None:
        with atomic_write(path) as file:
            file.write(json.dumps(self.chrome_trace()).encode())

    def memory_svg(self) -> str:
        """The bytes in use over time, from the events that have that figure."""
        samples = sorted((e.start + e.duration, e.memory) for e in self.events if e.memory is not None)
        first, last = (samples[0][0], samples[-1][0]) if samples else (0, 0)
        peak = max((used for _, used in samples), default=0)
        points = " ".join(
            f"{20 + 760 * (at - first) / max(last - first, 1):.1f},{280 - 240 * used / max(peak, 1):.1f}"
            for at, used in samples
        )
        caption = f"Memory in use over {(last - first) / 1e6:.1f} ms; the peak is {peak / 2**20:.2f} MiB"
        return (
            '<svg xmlns="http://www.w3.org/2000/svg" width="800" height="300">'
            f'<text x="20" y="22" font-family="sans-serif">{caption}</text>'
            '<path d="M20 40V280H780" fill="none" stroke="gray"/>'
            f'<polyline points="{points}" fill="none" stroke="steelblue"/></svg>\n'
        )
