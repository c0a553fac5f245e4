"""Timing the engine's kernels, and stretches of your own code."""

import json
import os
import threading
import time
from typing import Any, Self

from tensorkiln.core.errors import ArgumentError
from tensorkiln.formats.locations import writing
from tensorkiln.runtime import profile
from tensorkiln.runtime.profiler import Profiler

_profiler = Profiler()
_marks: list[dict[str, Any]] = []
_config: dict[str, Any] = {"filename": "profile.json", "continuous_dump": False}
# Every kernel is timed and summed, whatever these say.
_HINTS = {
    "profile_symbolic",
    "profile_imperative",
    "profile_api",
    "aggregate_stats",
    "dump_period",
    "gpu_memory_profile_filename_prefix",
}


def _check(profile_process: str) -> None:
    if profile_process != "worker":
        raise ArgumentError(
            f"there are no server processes, so profile_process cannot be {profile_process!r}"
        )


def set_config(**kwargs: Any) -> None:
    """Choose the `filename` of the trace, and with `profile_memory` or `profile_all` record memory too."""
    _check(kwargs.pop("profile_process", "worker"))
    if unknown := set(kwargs) - _HINTS - {*_config, "profile_memory", "profile_all"}:
        raise ArgumentError(f"set_config has no argument {', '.join(sorted(unknown))}")
    _config.update({name: kwargs[name] for name in _config if name in kwargs})
    _profiler.memory = bool(kwargs.get("profile_all") or kwargs.get("profile_memory"))


def set_state(state: str = "stop", profile_process: str = "worker") -> None:
    """Start ("run") or "stop". With `continuous_dump`, stopping writes the trace."""
    _check(profile_process)
    if state not in ("run", "stop"):
        raise ArgumentError(f"state must be 'run' or 'stop', not {state!r}")
    _profiler.paused = False
    (_profiler.start if state == "run" else _profiler.stop)()
    if state == "stop" and _config["continuous_dump"]:
        dump()


def pause(profile_process: str = "worker") -> None:
    _check(profile_process)
    _profiler.paused = True


def resume(profile_process: str = "worker") -> None:
    _check(profile_process)
    _profiler.paused = False


def dump(finished: bool = True, profile_process: str = "worker") -> None:
    """Write the trace, which Perfetto and chrome://tracing open. If `finished`, also stop."""
    _check(profile_process)
    if finished:
        _profiler.stop()
    trace = _profiler.chrome_trace()
    with writing(_config["filename"]) as file:
        file.write(json.dumps(trace | {"traceEvents": trace["traceEvents"] + _marks}).encode())


def dumps(reset: bool = False, format: str = "table", sort_by: str = "total", ascending: bool = False) -> str:
    """The totals as a "table" or as "json", sorted by "total", "avg", "min", "max" or "count"."""
    if format not in ("table", "json"):
        raise ArgumentError(f"format must be 'table' or 'json', not {format!r}")
    times: dict[str, dict[str, Any]] = {}
    for work, sums in _profiler.rows(sort_by, ascending):
        row = {key.title(): getattr(sums, key) / 1e6 for key in ("total", "min", "max", "avg")} | {
            "Count": sums.count
        }
        times.setdefault("operator" if work.is_kernel else work.category, {})[
            f"{work.name} {work.operands}".strip()
        ] = row
    text = (
        json.dumps({"Time": times, "Unit": {"Time": "ms"}})
        if format == "json"
        else _profiler.table(sort_by, ascending)
    )
    if reset:
        _profiler.totals.clear()
    return text


profiler_set_state, dump_profile = set_state, dump


def profiler_set_config(mode: str = "symbolic", filename: str = "profile.json") -> None:
    set_config(filename=filename, profile_all=mode == "all")


def _mark(kind: str, owner: Any, **details: Any) -> None:
    if _profiler.running and not _profiler.paused:
        place = {"pid": os.getpid(), "tid": threading.get_native_id(), "ts": time.perf_counter_ns() / 1e3}
        _marks.append({"name": owner.name, "cat": str(owner.domain), "ph": kind, **place, **details})


class _Named:
    def __init__(self, domain: Any, name: str) -> None:
        self.domain, self.name = domain, name

    def __str__(self) -> str:
        return self.name


class Task(_Named):
    """A stretch of time from `start` to `stop`."""

    def start(self) -> None:
        self._start = time.perf_counter_ns()

    def stop(self) -> None:
        if _profiler.running and not _profiler.paused:
            work, took = profile.Work(self.name, str(self.domain)), time.perf_counter_ns() - self._start
            _profiler.add(profile.Event(work, self._start, took, threading.get_native_id()))


Frame = Task


class Event(Task):
    def __init__(self, name: str) -> None:
        super().__init__("event", name)


class Marker(_Named):
    """A moment."""

    def mark(self, scope: str = "process") -> None:
        _mark("i", self, s=scope[:1])


class Counter(_Named):
    """A number that the trace plots over time."""

    def __init__(self, domain: Any, name: str, value: int | None = None) -> None:
        super().__init__(domain, name)
        self.set_value(value or 0)

    def set_value(self, value: int) -> None:
        self._value = int(value)
        _mark("C", self, args={self.name: self._value})

    def increment(self, value_change: int) -> Self:
        self.set_value(self._value + value_change)
        return self

    def decrement(self, value_change: int) -> Self:
        return self.increment(-value_change)

    __iadd__, __isub__ = increment, decrement


class Domain(_Named):
    """A group of tasks, counters and markers."""

    def __init__(self, name: str) -> None:
        super().__init__(None, name)

    def new_task(self, name: str) -> Task:
        return Task(self, name)

    new_frame = new_task

    def new_counter(self, name: str, value: int | None = None) -> Counter:
        return Counter(self, name, value)

    def new_marker(self, name: str) -> Marker:
        return Marker(self, name)
