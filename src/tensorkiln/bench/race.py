"""Running one row: its contestants' results are checked, and then they take turns."""

import contextlib
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .contestants import BUILDERS, CONTESTANTS
from .processes import Settings, Worker, WorkerError
from .registry import Workload
from .results import Entry, Row

# After a training step, rounding has passed through many ReLUs.
_TOLERANCE_AFTER_STEP = 5e-2
# Lets the threads of whoever ran last stop spinning.
_PAUSE = 0.2


class Plan(NamedTuple):
    workload: Workload
    job: str
    batch: int

    def entrants(self, settings: Settings) -> list[str]:
        """The contestants that take part, in the order in which they start."""
        if self.workload.builders:
            return [name for name in self.workload.builders if name in settings.pythons]
        names = [name for name in settings.pythons if name in BUILDERS]
        return [name for name in names if (settings.named or CONTESTANTS[name].usual) and self._fits(name)]

    def _fits(self, name: str) -> bool:
        if CONTESTANTS[name].reads_onnx:
            return self.job == "eval" and self.workload.exportable
        return name in ("compiled", "float32") if self.workload.int8 else name != "float32"


def race(plan: Plan, settings: Settings) -> Row:
    row = Row(plan.workload.name, plan.workload.group, plan.job, plan.batch)
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        starter = _Starter(plan, settings, Path(folder), stack)
        workers = {}
        for name in plan.entrants(settings):
            entry = row.entries[name] = Entry(CONTESTANTS[name].is_ours)
            try:
                workers[name] = starter.checked(name, entry, row)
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


def _take_turn(worker: Worker, entry: Entry, seconds: float, others: bool) -> None:
    if entry.status != "ok":
        return
    time.sleep(min(_PAUSE, seconds) * others)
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
    found, expected = (array.astype(np.result_type(array, np.float32)) for array in (found, expected))
    return float(np.abs(found - expected).max(initial=0) / max(np.abs(expected).max(initial=0), 1e-30))


class _Starter:
    def __init__(self, plan: Plan, settings: Settings, folder: Path, stack: contextlib.ExitStack) -> None:
        self.plan, self.settings, self.folder, self.stack = plan, settings, folder, stack
        self._model = str(folder / "model.onnx")
        # The first contestant that passed, whose results the later ones must match where no reference says.
        self._leader: str | None = None
        # What the contestants depend on is not timed, so it all starts at once.
        self._helpers: dict[str, Worker | dict[str, Any] | WorkerError] = {}
        if plan.workload.setup:
            self._helpers["setup"] = self._worker("setup")
        if plan.workload.build:
            self._helpers["reference"] = self._worker("reference", TENSORKILN_BACKEND="reference")
            if any(CONTESTANTS[name].reads_onnx for name in plan.entrants(settings)):
                self._helpers["export"] = self._worker("export", settings.exporter)

    def _worker(self, name: str, peer: str | None = None, **environment: str) -> Worker:
        plan, settings = self.plan, self.settings
        order = {"contestant": name, "workload": plan.workload.name, "job": plan.job, "batch": plan.batch}
        order |= {"threads": settings.threads, "device": settings.device, "folder": str(self.folder)}
        order |= {"model": self._model, "with_torch": settings.exporter is not None}
        return self.stack.enter_context(settings.start(peer or sys.executable, not peer, order, environment))

    def _facts(self, helper: str) -> dict[str, Any]:
        for name, worker in self._helpers.items():
            if isinstance(worker, Worker):
                try:
                    with worker:
                        self._helpers[name] = worker.ask()
                except WorkerError as error:
                    self._helpers[name] = WorkerError(error.status, f"the {name}: {error}")
        if isinstance(outcome := self._helpers.get(helper, {}), WorkerError):
            raise outcome
        assert isinstance(outcome, dict)
        return outcome

    def checked(self, name: str, entry: Entry, row: Row) -> Worker:
        """A worker whose first outputs were right."""
        shared = self.plan.workload.build is not None
        facts = self._facts("reference" if shared else "setup")
        # A backward pass does the work of two forward ones.
        passes = 3 if shared and row.job == "train" else 1
        row.flops, row.bytes = (int(facts.get(key, 0)) * passes for key in ("flops", "bytes"))
        self._model = facts.get("model", self._model)
        if name == "torch-nchw" and not facts.get("images", True):
            raise WorkerError("unavailable", "it is the same as torch")
        if CONTESTANTS[name].reads_onnx:
            self._facts("export")
        worker = self._worker(name, None if entry.ours else self.settings.pythons[name])
        facts = worker.ask()
        entry.prepare_seconds, entry.compile_seconds = facts["prepare_seconds"], facts["first_seconds"]
        for call, source, tolerance in self._checks():
            error = _error(*[np.load(self.folder / f"{file}.npy") for file in (f"{name}.{call}", source)])
            if not error <= tolerance:
                worker.close()
                judge = source.partition(".")[0]
                raise WorkerError("wrong", f"its output is off by {error:.2g} of the largest, beside {judge}")
            if call == "first":
                entry.error = error
        self._leader = self._leader or name
        return worker

    def _checks(self) -> list[tuple[str, str, float]]:
        """Each call's name, the results that it must match, and how closely."""
        tolerance, leader = self.plan.workload.tolerance, self._leader
        if self.plan.workload.build is None:
            return [(call, f"{leader}.{call}", tolerance) for call in ("first", "second") if leader]
        checks = [("first", "reference.first", tolerance)]
        if self.plan.job == "eval":
            checks.append(("second", "reference.first", tolerance))
        elif leader:
            checks.append(("second", f"{leader}.second", _TOLERANCE_AFTER_STEP))
        return checks
