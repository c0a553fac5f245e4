"""One contestant, or one call of a measurement, in a process of its own. It answers in lines of JSON."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from . import contestants, registry
from .dialects import UnavailableError
from .meters import peak_bytes, timed, turn
from .registry import Measurement, Runner, Task


def as_array(result: Any) -> Any:
    """A copy of any framework's tensor; or of nested ones, end to end."""
    if isinstance(result, Mapping):
        result = [result[key] for key in sorted(result)]
    if isinstance(result, tuple | list):
        return np.concatenate([as_array(part).ravel() for part in result])
    if hasattr(result, "asnumpy"):
        return np.array(result.asnumpy())
    if hasattr(result, "requires_grad_"):
        result = result.detach().cpu()
    return np.array(result.numpy() if hasattr(result, "numpy") else result)


def _contend(who: str, task: Task) -> tuple[Runner, dict[str, Any]]:
    if task.device != "cpu" and not task.workload.any_device:
        raise UnavailableError("it is timed on the CPU only")
    preparing, work = timed(lambda: (task.workload.builders or contestants.BUILDERS)[who](task))
    # Only reading a result waits for a GPU.
    run = work if task.device == "cpu" else lambda: as_array(work())
    seconds = 0.0
    for call in "first", "second":
        taken, output = timed(run)
        np.save(f"{task.folder}/{who}.{call}.npy", as_array(output))
        seconds, output = seconds + taken, None
    return run, {"prepare_seconds": preparing, "first_seconds": seconds}


def _start(order: dict[str, Any]) -> tuple[Runner | None, Mapping[str, Any]]:
    entry = registry.load(order["files"])[order["workload"]]
    if isinstance(entry, Measurement):
        return None, {"result": entry.measure.__globals__[order["function"]](*order["arguments"])}
    task, who = Task(entry, *[order[field] for field in Task._fields[1:]]), order["contestant"]
    if who == "export":
        contestants.export(task, order["with_torch"])
        return None, {}
    if who == "setup":
        return None, (entry.setup and entry.setup(task)) or {}
    if who == "reference":
        np.save(f"{task.folder}/reference.first.npy", contestants.reference(task)())
        return None, contestants.work(task)
    return _contend(who, task)


def main(order: dict[str, Any]) -> None:
    # What frameworks print must not mix with the answers.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    try:
        run, facts = _start(order)
    except UnavailableError as error:
        run, facts = None, {"unavailable": str(error)}
    print(json.dumps(facts, default=float), file=answers)
    while run and (request := sys.stdin.readline()):
        print(json.dumps({"seconds": turn(run, float(request)), "peak_bytes": peak_bytes()}), file=answers)
