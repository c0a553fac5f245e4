"""Time what tracing costs in Python, and how compile time grows with the graph.

    python benchmarks/tracing.py

Contestants take turns in one process. `without_host` runs no Python per operation, as a deployed model does.
"""

import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import megengine as mge
import megengine.functional as F
import megengine.module as M
from megengine.autodiff import GradManager
from megengine.jit import trace
from megengine.optimizer import SGD

TURNS, TURN_SECONDS = 7, 0.1
Work = tuple[Callable[..., mge.Tensor], list[mge.Tensor]]


def normal(*shape: int) -> mge.Tensor:
    return mge.Tensor(np.random.default_rng(0).standard_normal(shape))


def training_a_perceptron() -> Work:
    net = M.Sequential(M.Linear(32, 64), M.ReLU(), M.Linear(64, 64), M.ReLU(), M.Linear(64, 10))
    gm, opt = GradManager().attach(net.parameters()), SGD(net.parameters(), lr=1e-3, momentum=0.9)

    def step(x: mge.Tensor, y: mge.Tensor) -> mge.Tensor:
        with gm:
            loss = F.loss.cross_entropy(net(x), y)
            gm.backward(loss)
        opt.step().clear_grad()
        return loss

    return step, [normal(32, 32), mge.Tensor(np.arange(32) % 10)]


def running_separable_convolutions() -> Work:
    layers: list[M.Module] = []
    for _ in range(16):
        for conv in M.Conv2d(128, 128, 3, padding=1, groups=128), M.Conv2d(128, 128, 1):
            layers += [conv, M.BatchNorm2d(128), M.ReLU()]
    net = M.Sequential(*layers)
    net.eval()
    return net, [normal(1, 128, 28, 28)]


def one_turn(function: Callable[..., Any], args: list[mge.Tensor]) -> float:
    times: list[float] = []
    while sum(times) < TURN_SECONDS:
        start = time.perf_counter()
        function(*args)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def compare(make: Callable[[], Work]) -> None:
    works = [make() for _ in range(3)]
    functions: list[Callable[..., Any]] = [
        works[0][0],
        trace(works[1][0]),
        trace(works[2][0], without_host=True),
    ]
    turns = [[one_turn(function, works[0][1]) for function in functions] for _ in range(TURNS + 1)]
    eager, checked, pure = map(statistics.median, zip(*turns[1:], strict=True))
    print(
        f"{make.__name__.replace('_', ' ')}: traced {checked * 1e3:.3f} ms, which is {eager / checked:.2f}x "
        f"the speed of eager mode and takes {checked / pure:.2f}x the time of without_host"
    )


def first_call(operations: int) -> float:
    weights = [normal(16, 16) for _ in range(operations // 4)]

    def chain(x: mge.Tensor) -> mge.Tensor:
        for weight in weights:
            x = F.tanh(x @ weight * 0.25 + x)
        return x

    start = time.perf_counter()
    trace(chain)(normal(8, 16))
    return time.perf_counter() - start


if __name__ == "__main__":
    compare(training_a_perceptron)
    compare(running_separable_convolutions)
    _, short, long = map(first_call, (40, 500, 5000))
    print(
        f"first call, kernels cached: 500 operations {short:.2f} s, 5,000 {long:.2f} s, {long / short:.1f}x"
    )
