"""Running one row: its contestants are checked against the reference, and then take turns."""

import contextlib
import statistics
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .contestants import CONTESTANTS
from .processes import Worker, WorkerError
from .registry import Workload
from .results import Entry, Row

# Errors are relative to the largest output. After a training step, rounding has passed through many ReLUs.
_TOLERANCE, _TOLERANCE_AFTER_STEP, _TOLERANCE_INT8 = 1e-3, 5e-2, 0.25
# Lets the threads of whoever ran last stop spinning.
_PAUSE = 0.2


class Plan(NamedTuple):
    workload: Workload
    job: str
    batch: int


@dataclass(frozen=True)
class Settings:
    # The interpreter of each contestant.
    pythons: Mapping[str, str]
    files: Sequence[str]
    threads: int
    device: str
    rounds: int
    turn_seconds: float
    time_limit: float
    # An interpreter with PyTorch and onnx, if there is one.
    exporter: str | None


def race(plan: Plan, settings: Settings) -> Row:
    row = Row(plan.workload.name, plan.workload.group, plan.job, plan.batch)
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        starter = _Starter(plan, settings, Path(folder), stack)
        workers = {}
        for name in [name for name in settings.pythons if _takes_part(name, plan)]:
            entry = row.entries[name] = Entry(CONTESTANTS[name].is_ours)
            try:
                if (worker := starter.checked(name, entry, row)) is not None:
                    workers[name] = worker
            except WorkerError as error:
                entry.status, entry.message = error.status, str(error)
        for _ in range(settings.rounds):
            for name, worker in workers.items():
                _take_turn(worker, row.entries[name], settings.turn_seconds, len(workers) > 1)
    for entry in row.entries.values():
        if entry.status == "ok":
            entry.latency = statistics.median(entry.samples)
            entry.throughput = plan.batch / entry.latency
            entry.compile_seconds = max(entry.compile_seconds - 2 * entry.latency, 0)
    return row


def _takes_part(name: str, plan: Plan) -> bool:
    if CONTESTANTS[name].reads_onnx:
        return plan.job == "eval" and plan.workload.exportable
    return name == "compiled" or not plan.workload.int8


def _take_turn(worker: Worker, entry: Entry, seconds: float, others: bool) -> None:
    if entry.status != "ok":
        return
    time.sleep(_PAUSE * others)
    try:
        answer = worker.ask(seconds)
    except WorkerError as error:
        entry.status, entry.message = error.status, str(error)
    else:
        entry.samples.append(answer["seconds"])
        entry.peak_bytes = answer["peak_bytes"]


def _error(found: Any, expected: Any) -> float:
    if found.shape != expected.shape or not np.isfinite(found).all():
        return float("inf")
    return float(np.abs(found - expected).max(initial=0) / max(np.abs(expected).max(initial=0), 1e-30))


class _Starter:
    def __init__(self, plan: Plan, settings: Settings, folder: Path, stack: contextlib.ExitStack) -> None:
        self.plan, self.settings, self.folder, self.stack = plan, settings, folder, stack
        self._done: dict[str, dict[str, Any] | WorkerError] = {}
        self._after_step: Any = None

    def _worker(self, name: str, python: str, ours: bool, **environment: str) -> Worker:
        plan, settings = self.plan, self.settings
        order = {"contestant": name, "workload": plan.workload.name, "job": plan.job, "batch": plan.batch}
        order |= {"threads": settings.threads, "device": settings.device, "files": list(settings.files)}
        order |= {"model": str(self.folder / "model.onnx"), "output": str(self.folder / f"{name}.npy")}
        order["with_torch"] = settings.exporter is not None
        environment["OMP_NUM_THREADS"] = str(settings.threads)
        return self.stack.enter_context(Worker(python, ours, order, environment, settings.time_limit))

    def _once(self, name: str, python: str | None = None, **environment: str) -> dict[str, Any]:
        """Run a worker that others depend on."""
        if name not in self._done:
            try:
                with self._worker(name, python or sys.executable, python is None, **environment) as worker:
                    self._done[name] = worker.ask()
            except WorkerError as error:
                self._done[name] = WorkerError(error.status, f"the {name}: {error}")
        if isinstance(outcome := self._done[name], WorkerError):
            raise outcome
        return outcome

    def checked(self, name: str, entry: Entry, row: Row) -> Worker | None:
        """A worker whose first outputs were right."""
        work = self._once("reference", TENSORKILN_BACKEND="reference")
        if "unavailable" in work:
            raise WorkerError("unavailable", work["unavailable"])
        # A backward pass does the work of two forward ones.
        row.flops, row.bytes = (work[key] * (3 if row.job == "train" else 1) for key in ("flops", "bytes"))
        if CONTESTANTS[name].reads_onnx:
            self._once("export", self.settings.exporter)
        worker = self._worker(name, self.settings.pythons[name], entry.ours)
        facts = worker.ask()
        if "unavailable" in facts:
            raise WorkerError("unavailable", facts["unavailable"])
        entry.prepare_seconds, entry.compile_seconds = facts["prepare_seconds"], facts["first_seconds"]
        (expected,), (first, second) = (np.load(self.folder / f"{who}.npy") for who in ("reference", name))
        checks = [(_error(first, expected), _TOLERANCE_INT8 if self.plan.workload.int8 else _TOLERANCE)]
        if row.job == "eval":
            checks.append((_error(second, expected), checks[0][1]))
        elif self._after_step is not None:
            checks.append((_error(second, self._after_step), _TOLERANCE_AFTER_STEP))
        for error, tolerance in checks:
            if not error <= tolerance:
                raise WorkerError("wrong", f"its output is off by {error:.2g} of the largest")
        entry.error = checks[0][0]
        self._after_step = second if self._after_step is None else self._after_step
        return worker
