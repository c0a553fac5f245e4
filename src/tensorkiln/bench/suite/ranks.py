"""Two single-core ranks against one, and the link between them.

To measure the link between two hosts: mpiexec -n 2 -ppn 1 -hosts A,B python -m tensorkiln.bench.suite.ranks
"""

from __future__ import annotations

import functools
import importlib
import math
import statistics
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from ..dialects import Layer, MegEngine
from ..meters import MIB, turn
from ..registry import Figure, Runner, measurement, task_for

if TYPE_CHECKING:
    from ..lab import Lab

# Bytes of gradients, all-reduces in a step, and the seconds of computing that are assumed for a step.
_ESTIMATED = {
    "resnet20": (1.1e6, 1, 0.17),
    "resnet20 with SyncBatchNorm": (1.1e6, 43, 0.17),
    "resnet50": (102e6, 7, 1.0),
}


class _Synchronized(MegEngine):
    def batch_norm(self, channels: int) -> Layer:
        return self.adopt(self.M.SyncBatchNorm(channels))


def _on_two_ranks(function: Callable[[Any], Any]) -> Any:
    """Rank 0's result of `function(megengine.distributed)`."""
    dist = importlib.import_module("megengine.distributed")
    return dist.launcher(lambda: function(dist), n_gpus=2)()[0]


def _training_step(d: MegEngine, batch: int, traced: bool, dist: Any, group: Any) -> Runner:
    task, mge = task_for("resnet20", "train", batch), d.package
    case = task.build(d)
    weights = [weight for layer in d.layers for weight in layer.parameters()]
    manager = mge.autodiff.GradManager().attach(weights, dist.make_allreduce_cb("mean", group))
    optimizer = mge.optimizer.SGD(weights, 0.01, momentum=0.9)

    def step(x: Any, labels: Any) -> None:
        with manager:
            manager.backward(d.F.loss.cross_entropy(case.function(x), labels))
        optimizer.step().clear_grad()

    return functools.partial(
        mge.jit.trace(step) if traced else step, *map(d.tensor, [*case.inputs, task.labels])
    )


def _step_seconds(traced: bool, synchronized: bool, batch: int, rounds: int) -> Any:
    """In turns: rank 0 alone while rank 1 sleeps, both apart, and both together."""

    def rank(dist: Any) -> list[float]:
        alone = _training_step(MegEngine(True), batch, traced, dist, dist.new_group([dist.get_rank()]))
        d = (_Synchronized if synchronized else MegEngine)(True)
        together = _training_step(d, batch, traced, dist, dist.WORLD)
        # A trace that collectives split compiles its later parts only once they have come back.
        turn(alone, calls=2), turn(together, calls=5)
        times: list[list[float]] = [[], [], []]
        for _ in range(rounds):
            for found, run in zip(times, (int if dist.get_rank() else alone, alone, together), strict=True):
                found.append(turn(run, calls=3))
                dist.group_barrier()
        return list(map(statistics.median, times))

    return _on_two_ranks(rank)


@measurement("ranks")
def two_ranks(lab: Lab) -> Iterator[Figure]:
    """resnet20, with a batch for each rank."""
    for mode in "eager", "traced", "eager, SyncBatchNorm", "traced, SyncBatchNorm":
        arguments = "traced" in mode, "Sync" in mode, lab.batch or 64, lab.settings.rounds
        one, apart, two = lab.call(_step_seconds, *arguments, OMP_NUM_THREADS="1")
        yield Figure(f"{mode}: a step on one rank", one * 1e3, "ms")
        yield Figure(f"{mode}: speed-up on two", 2 * one / two, "x")
        yield Figure(f"{mode}: that of two that never communicate", 2 * one / apart, "x")


def _link_figures() -> list[Figure]:
    def rank(dist: Any) -> list[float]:
        d = MegEngine(True)
        return [
            turn(
                functools.partial(d.F.distributed.all_reduce_sum, d.tensor(np.ones(n, np.float32))),
                calls=calls,
            )
            for n, calls in ((16, 2000), (4 * MIB, 30))
        ]

    latency, bulk = _on_two_ranks(rank)
    rate = 16 * MIB / bulk
    figures = [Figure("all-reduce of 64 bytes", latency * 1e6, "µs"), Figure("of 16 MiB", rate / 1e9, "GB/s")]
    for name, (size, count, seconds) in _ESTIMATED.items():
        for ranks in 8, 32, 64, 256:
            # An all-reduce takes log2(ranks) rounds, and each rank sends 2 (1 - 1 / ranks) of the data.
            step = seconds + count * latency * math.log2(ranks) + 2 * (1 - 1 / ranks) * size / rate
            figures.append(
                Figure(f"estimated speed-up of {name} on {ranks} ranks", ranks * seconds / step, "x")
            )
    return figures


@measurement("ranks")
def link(lab: Lab) -> Iterator[Figure]:
    return (Figure(*figure) for figure in lab.call(_link_figures))


if __name__ == "__main__":
    _found = _link_figures()
    if importlib.import_module("tensorkiln.distributed").get_rank() == 0:
        print(*[f"{name}: {value:.4g} {unit}" for name, value, unit in _found], sep="\n")
