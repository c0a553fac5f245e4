"""A resnet50 training step with each way of saving memory, beside the plain step, eager or traced.

Memory is how far the peak rises above what was in use before the first step, so it includes the compiler
and the gradients. Time is that of the quicker of two later steps.
"""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from ..dialects import MegEngine
from ..meters import MIB, peak_bytes, reset_peak, timed
from ..registry import Figure, measurement, task_for

if TYPE_CHECKING:
    from ..lab import Lab

_MODES = "eager", "eager+dtr", "eager+autocast", "eager+dtr+autocast", "trace", "trace+dtr", "trace+autocast"


def _steps(mode: str, batch: int, folder: str) -> tuple[int, float]:
    task = task_for("resnet50", "train", batch)
    case = task.build(d := MegEngine(True))
    mge, weights = d.package, [weight for layer in d.layers for weight in layer.parameters()]
    manager, optimizer = mge.autodiff.GradManager().attach(weights), mge.optimizer.SGD(weights, 1e-3)
    x, labels = d.tensor(case.inputs[0]), d.tensor(task.labels)

    def step() -> None:
        with manager:
            with mge.amp.autocast("autocast" in mode):
                loss = d.F.loss.cross_entropy(case.function(x), labels)
            manager.backward(loss)
        optimizer.step()

    if "trace" in mode:
        step = mge.jit.trace(step, dtr_config=mge.jit.DTRConfig() if "dtr" in mode else None)
    elif "dtr" in mode:
        importlib.import_module("megengine.dtr").enable()
    mge.coalesce_free_memory()
    before, seconds = reset_peak(), []
    for _ in range(3):
        optimizer.clear_grad()
        seconds.append(timed(step)[0])
    rise = peak_bytes() - before
    np.save(f"{folder}/{mode}.npy", np.concatenate([np.ravel(weight.grad.numpy()) for weight in weights]))
    return rise, min(seconds[1:])


@measurement("memory")
def saving_memory(lab: Lab) -> Iterator[Figure]:
    found = {}
    for mode in _MODES:
        rise, seconds = found[mode] = lab.call(_steps, mode, lab.batch or 32, lab.folder)
        if (plain := mode.partition("+")[0]) == mode:
            yield Figure(f"{mode}: rise in peak memory", rise / MIB, "MiB")
            yield Figure(f"{mode}: time", seconds, "s")
            continue
        yield Figure(f"{mode}: rise in peak memory", 100 * rise / found[plain][0], "%")
        yield Figure(f"{mode}: time", seconds / found[plain][1], "x")
        if "dtr" in mode:
            given, expected = (
                np.load(f"{lab.folder}/{name}.npy") for name in (mode, mode.replace("+dtr", ""))
            )
            change = np.linalg.norm(given - expected) / np.linalg.norm(expected)
            yield Figure(f"{mode}: relative change of the gradients by DTR", float(change))
