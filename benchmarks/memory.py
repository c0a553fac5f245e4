"""Measure the memory and the time of a ResNet-50 training step with each way of saving memory.

    python benchmarks/memory.py [--batch 32] [--steps 3] [MODE ...]

Each mode runs in its own process, and is compared with the plain step of its kind, eager or traced.
Memory is how far the peak RSS rises above the RSS before the first step, so it includes the compiler
and the gradients. Time is that of the quickest step after the first. It needs Linux.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import megengine as mge
import megengine.functional as F
import megengine.module as M
from megengine import amp, dtr, jit

MODES = ["eager", "eager+dtr", "eager+autocast", "eager+dtr+autocast", "trace", "trace+dtr", "trace+autocast"]


class Bottleneck(M.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        narrow = [*unit(inputs, width, 1), M.ReLU(), *unit(width, width, 3, stride), M.ReLU()]
        self.body = M.Sequential(*narrow, *unit(width, 4 * width, 1))
        self.skip = M.Identity() if inputs == 4 * width else M.Sequential(*unit(inputs, 4 * width, 1, stride))

    def forward(self, x: mge.Tensor) -> mge.Tensor:
        return F.relu(self.body(x) + self.skip(x))


def unit(inputs: int, outputs: int, size: int, stride: int = 1) -> list[M.Module]:
    return [M.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), M.BatchNorm2d(outputs)]


def resnet50() -> M.Module:
    layers, inputs = [*unit(3, 64, 7, 2), M.ReLU(), M.MaxPool2d(3, 2, 1)], 64
    for stage, depth in enumerate((3, 4, 6, 3)):
        for index in range(depth):
            layers.append(Bottleneck(inputs, 64 << stage, 2 if stage and not index else 1))
            inputs = 256 << stage
    return M.Sequential(*layers, M.AdaptiveAvgPool2d(1), M.Conv2d(inputs, 1000, 1))


def resident(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) << 10 for line in lines if line.startswith(field))


def measure(mode: str, batch: int, steps: int, gradients: Path) -> dict[str, float]:
    np.random.seed(0)
    mge.random.seed(0)
    net = resnet50()
    gm = mge.autodiff.GradManager().attach(net.parameters())
    x = mge.Tensor(np.random.default_rng(0).standard_normal((batch, 3, 224, 224), np.float32))
    optimizer = mge.optimizer.SGD(net.parameters(), lr=1e-3)
    labels = mge.Tensor(np.arange(batch) % 1000)

    def train() -> None:
        with gm:
            with amp.autocast("autocast" in mode):
                loss = F.loss.cross_entropy(F.flatten(net(x), 1), labels)
            gm.backward(loss)
        optimizer.step()

    step: Any = train
    if "trace" in mode:
        step = jit.trace(train, dtr_config=jit.DTRConfig() if "dtr" in mode else None)
    elif "dtr" in mode:
        dtr.enable()
    mge.coalesce_free_memory()
    Path("/proc/self/clear_refs").write_text("5")
    before, seconds = resident("VmRSS"), []
    for _ in range(steps):
        for parameter in net.parameters():
            parameter.grad = None
        start = time.perf_counter()
        step()
        seconds.append(time.perf_counter() - start)
    rise = resident("VmHWM") - before
    np.save(gradients, np.concatenate([np.ravel(np.asarray(p.grad)) for p in net.parameters()]))
    return {"memory": rise, "seconds": min(seconds[1:] or seconds)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("modes", nargs="*", default=MODES, help=", ".join(MODES))
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--gradients", type=Path, help="measure one mode here, and save its gradients")
    options = parser.parse_args()
    if options.gradients:
        print(json.dumps(measure(options.modes[0], options.batch, options.steps, options.gradients)))
        return
    plain: dict[str, dict[str, float]] = {}
    without_dtr: dict[str, Any] = {}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "gradients.npy")
        for mode in options.modes:
            flags = [f"--batch={options.batch}", f"--steps={options.steps}", f"--gradients={path}"]
            found = json.loads(subprocess.check_output([sys.executable, __file__, mode, *flags]))
            gradients = np.load(path)
            base = plain.setdefault(mode.partition("+")[0], found)
            expected = without_dtr.setdefault(mode.replace("+dtr", ""), gradients)
            error = np.linalg.norm(gradients - expected) / np.linalg.norm(expected)
            print(
                f"{mode:20} {found['memory'] / 2**20:6.0f} MiB ({found['memory'] / base['memory']:4.0%})"
                f" {found['seconds']:7.2f} s ({found['seconds'] / base['seconds']:.2f}x)"
                + ("" if expected is gradients else f"  DTR changes the gradients by {error:.1e}"),
                flush=True,
            )


if __name__ == "__main__":
    main()
