"""One contestant on one workload, in a process of its own. It answers each request with a line of JSON."""

from __future__ import annotations

import json
import os
import resource
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from . import contestants, registry
from .dialects import UnavailableError


def _timed(run: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = run()
    return time.perf_counter() - start, result


def _peak_bytes() -> int:
    try:
        # Unlike the figure below, this one does not start at the parent's.
        with open("/proc/self/status") as status:
            return int(status.read().split("VmHWM:")[1].split()[0]) << 10
    except OSError:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _start(order: dict[str, Any], task: contestants.Task) -> tuple[contestants.Runner, dict[str, Any]]:
    who = order["contestant"]
    if who == "export":
        contestants.export(task, order["with_torch"])
        return lambda: None, {}
    if who == "reference":
        run = contestants.reference(task)
        np.save(order["output"], [run()])
        return run, contestants.work(task)
    preparing, run = _timed(lambda: contestants.CONTESTANTS[who].prepare(task))
    (first, output), (second, next_output) = (_timed(lambda: np.array(run())) for _ in range(2))
    np.save(order["output"], [output, next_output])
    return run, {"prepare_seconds": preparing, "first_seconds": first + second}


def main(order: dict[str, Any]) -> None:
    # What frameworks print must not mix with the answers.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    workload = registry.load(order["files"])[order["workload"]]
    task = contestants.Task(workload, *[order[field] for field in contestants.Task._fields[1:]])
    try:
        run, facts = _start(order, task)
    except UnavailableError as error:
        print(json.dumps({"unavailable": str(error)}), file=answers)
        return
    print(json.dumps(facts), file=answers)
    for request in sys.stdin:
        times, until = [_timed(run)[0]], time.perf_counter() + float(request)
        while time.perf_counter() < until:
            times.append(_timed(run)[0])
        print(json.dumps({"seconds": statistics.median(times), "peak_bytes": _peak_bytes()}), file=answers)
