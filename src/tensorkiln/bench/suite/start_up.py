"""The time of importing, of first calls, and of tracing ever larger graphs."""

from __future__ import annotations

import functools
import subprocess
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ..contestants import BUILDERS
from ..dialects import MegEngine
from ..meters import timed, turn
from ..registry import Figure, measurement, task_for

if TYPE_CHECKING:
    from ..lab import Lab


def _import_seconds(package: str) -> float:
    # A worker has already imported part of the engine.
    script = f"import time, numpy; t = time.perf_counter(); import {package}; print(time.perf_counter() - t)"
    return min(float(subprocess.check_output([sys.executable, "-c", script])) for _ in range(5))


@measurement("start-up")
def importing(lab: Lab) -> Iterator[Figure]:
    for package in "megengine", "mxnet":
        yield Figure(f"import {package}, after NumPy", lab.call(_import_seconds, package), "s")


def _extra_seconds(contestant: str, name: str, job: str, batch: int) -> float:
    run = BUILDERS[contestant](task_for(name, job, batch))
    return timed(run)[0] - turn(run, calls=3)


@measurement("start-up")
def first_calls(lab: Lab) -> Iterator[Figure]:
    rows = {
        "first resnet18 training step, extra": ("eager", "resnet18", "train", lab.batch or 16),
        "compiling resnet50 for inference": ("compiled", "resnet50", "eval", lab.batch or 1),
    }
    for number, (title, row) in enumerate(rows.items()):
        for state in "empty", "warm":
            seconds = lab.call(_extra_seconds, *row, TENSORKILN_CACHE=f"{lab.folder}/{number}")
            yield Figure(f"{title}, {state} kernel cache", seconds, "s")


def _trace_seconds(counts: list[int]) -> list[float]:
    d = MegEngine(True)

    def first_call(count: int) -> float:
        weights = [d.tensor(d.normal(16, 16)) for _ in range(count // 4)]

        def chain(x: Any) -> Any:
            for weight in weights:
                x = d.tanh(x @ weight * 0.25 + x)
            return x

        return timed(functools.partial(d.package.jit.trace(chain), d.tensor(d.normal(8, 16))))[0]

    first_call(40)  # Compiles the kernels.
    return list(map(first_call, counts))


@measurement("start-up")
def trace_growth(lab: Lab) -> Iterator[Figure]:
    counts = [500, 5000]
    for count, seconds in zip(counts, lab.call(_trace_seconds, counts), strict=True):
        yield Figure(f"first call of {count:,} traced operations", seconds, "s")
