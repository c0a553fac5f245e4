"""Time two single-core ranks against one, measure the all-reduce, and estimate how training would scale.

    python benchmarks/distributed.py [speed-up | link]
    mpiexec -n 2 -ppn 1 -hosts A,B python benchmarks/distributed.py link

Run it on a quiet machine with two cores or more. The second form measures the network between two hosts.
"""

import argparse
import functools
import math
import statistics
import time
from collections.abc import Callable

import numpy as np

import megengine as mge
import megengine.distributed as dist
import megengine.functional as F
import megengine.module as M
import tensorkiln
from megengine.autodiff import GradManager
from megengine.jit import trace
from megengine.optimizer import SGD

BATCH = 64
LARGE_BYTES = 16 << 20
# Name, bytes of gradients, all-reduces in a step, and the seconds of computing that are assumed for a step.
WORKLOADS = [
    ("resnet20", 1.1e6, 1, 0.17),
    ("resnet20, SyncBatchNorm", 1.1e6, 43, 0.17),
    ("resnet50", 102e6, 7, 1.0),
]


class Block(M.Module):
    def __init__(self, before: int, after: int, norm: type) -> None:
        super().__init__()
        stride = after // before
        self.body = M.Sequential(
            *(M.Conv2d(before, after, 3, stride, 1, bias=False), norm(after), M.ReLU()),
            *(M.Conv2d(after, after, 3, 1, 1, bias=False), norm(after)),
        )
        shortcut = [M.Conv2d(before, after, 1, stride, bias=False), norm(after)] if stride > 1 else []
        self.shortcut = M.Sequential(*shortcut)

    def forward(self, x: mge.Tensor) -> mge.Tensor:
        return F.relu(self.body(x) + self.shortcut(x))


def training_step(norm: type, traced: bool, group: dist.Group) -> Callable[[], object]:
    widths = [16] * 4 + [32] * 3 + [64] * 3
    blocks = [Block(*widths[i : i + 2], norm) for i in range(9)]
    body = M.Sequential(M.Conv2d(3, 16, 3, 1, 1, bias=False), norm(16), M.ReLU(), *blocks)
    head = M.Linear(64, 10)
    parameters = [*body.parameters(), *head.parameters()]
    dist.bcast_list_(parameters, group)
    manager = GradManager().attach(parameters, dist.make_allreduce_cb("mean", group))
    optimizer = SGD(parameters, 0.01, momentum=0.9)

    def step(x: mge.Tensor, y: mge.Tensor) -> None:
        with manager:
            manager.backward(F.loss.cross_entropy(head(body(x).mean((2, 3))), y))
        optimizer.step().clear_grad()

    x, y = mge.random.normal(size=(BATCH, 3, 32, 32)), mge.Tensor(np.arange(BATCH) % 10)
    return functools.partial(trace(step) if traced else step, x, y)


def timed(function: Callable[[], object], repeats: int) -> list[float]:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return times


@dist.launcher(n_gpus=2)
def speed_up(turns: int, modes: list[str]) -> None:
    """Rank 0 trains alone while rank 1 sleeps, then both apart, then together; each on its own batch."""
    tensorkiln.set_num_threads(1)
    first = dist.get_rank() == 0
    for mode in modes:
        alone = training_step(M.BatchNorm2d, mode == "traced", dist.new_group([dist.get_rank()]))
        for norm in M.BatchNorm2d, M.SyncBatchNorm:
            together = training_step(norm, mode == "traced", dist.WORLD)
            # A trace that collectives split compiles its later parts only once they have come back.
            timed(alone, 2), timed(together, 5)
            ones, pairs, twos = [], [], []
            for _ in range(turns):
                ones += timed(alone, 3 * first)
                dist.group_barrier()
                pairs += timed(alone, 3)
                dist.group_barrier()
                twos += timed(together, 3)
            if first:
                one, pair, two = map(statistics.median, (ones, pairs, twos))
                print(
                    f"resnet20, {mode}, {norm.__name__}: a step takes {one * 1e3:.0f} ms on one rank and "
                    f"{two * 1e3:.0f} ms on two, which train {2 * one / two:.2f}x as fast "
                    f"({2 * one / pair:.2f}x is the machine's limit: two that never communicate)",
                    flush=True,
                )


def efficiency(ranks: int, size: float, count: int, seconds: float, latency: float, rate: float) -> float:
    """An all-reduce takes log2(ranks) rounds, and each rank sends 2 (1 - 1 / ranks) of the data."""
    return seconds / (seconds + count * latency * math.log2(ranks) + 2 * (1 - 1 / ranks) * size / rate)


@dist.launcher(n_gpus=2)
def link() -> None:
    small, large = (mge.Tensor(np.ones(count, np.float32)) for count in (16, LARGE_BYTES // 4))
    latency, bulk = (
        statistics.median(timed(functools.partial(F.distributed.all_reduce_sum, x), repeats))
        for x, repeats in ((small, 2000), (large, 30))
    )
    if dist.get_rank():
        return
    rate, counts = LARGE_BYTES / bulk, (8, 32, 64, 256)
    print(f"all-reduce on two ranks: latency {latency * 1e6:.0f} us, bandwidth {rate / 1e9:.2f} GB/s")
    print(f"estimated speed-up on {', '.join(map(str, counts))} ranks:")
    for name, *workload in WORKLOADS:
        print(f"  {name}:", *[f"{n * efficiency(n, *workload, latency, rate):.1f}" for n in counts])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", nargs="?", choices=["speed-up", "link"])
    parser.add_argument("--turns", type=int, default=7)
    parser.add_argument("--modes", nargs="+", choices=["eager", "traced"], default=["eager", "traced"])
    options = parser.parse_args()
    if options.part != "link":
        speed_up(options.turns, options.modes)
    if options.part != "speed-up":
        link()
