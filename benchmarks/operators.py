"""Time single operators, forward plus backward, under Tensorkiln, MegEngine 1.13 and PyTorch.

    python benchmarks/operators.py --original PYTHON --torch PYTHON [ROW ...]

Each framework runs in a process of its own with its default threads, and they take turns, so that a
change in the machine's load hits all alike. Inputs and output gradients are row-major, and every float
input and weight gets a gradient unless it holds boxes. A ratio above 1 means that Tensorkiln is faster.
"""

from __future__ import annotations

import argparse
import contextlib
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

MAPS = (8, 64, 56, 56)
VOLUMES = (2, 32, 16, 28, 28)
SEQUENCES = (32, 128, 512)
BOXES = 512
# A turn repeats its step for about this many seconds.
TURN = 0.25

Step = Callable[[], None]
Array = np.ndarray[Any, Any]


def normal(*shape: int) -> Array:
    return np.random.RandomState(0).standard_normal(shape).astype(np.float32)


def indices(stop: int, *shape: int) -> Array:
    return np.random.RandomState(1).randint(0, stop, shape).astype(np.int32)


def permutations() -> Array:
    """A shuffle of the channels at every pixel."""
    return np.ascontiguousarray(normal(*MAPS).argsort(1), np.int32)


def flow() -> Array:
    """Each pixel's own (x, y), moved by a few pixels."""
    batch, _, height, width = MAPS
    grid = np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1)
    return np.asarray(grid + 2 * normal(batch, height, width, 2), np.float32)


def boxes() -> Array:
    corners = np.sort(np.random.RandomState(2).uniform(0, MAPS[2], (BOXES, 2, 2)), 1).reshape(BOXES, 4)
    return np.hstack([indices(MAPS[0], BOXES, 1), corners]).astype(np.float32)


@dataclass(frozen=True)
class Row:
    """The two builders take a framework's `functional` and module packages, and return a callable."""

    inputs: Callable[[], list[Array]]
    megengine: Callable[[Any, Any], Any]
    torch: Callable[[Any, Any], Any] | None = None
    # How many of the inputs, from the first, get a gradient.
    trained: int = 1


def interpolation(mode: str) -> Row:
    return Row(
        lambda: [normal(*MAPS)],
        lambda F, M: lambda x: F.nn.interpolate(x, scale_factor=2, mode=mode),
        lambda F, M: lambda x: F.interpolate(x, scale_factor=2, mode=mode),
    )


def layer(shape: tuple[int, ...], build: Callable[[Any], Any]) -> Row:
    """A module that both frameworks spell alike."""
    return Row(lambda: [normal(*shape)], lambda F, M: build(M), lambda F, M: build(M))


def grid_sample(F: Any, M: Any) -> Any:
    # It takes coordinates from -1 to 1.
    return lambda x, xy: F.grid_sample(x, xy * (2 / (MAPS[3] - 1)) - 1, "bilinear", "border", True)


ROWS = {
    "conv_transpose2d": layer(MAPS, lambda M: M.ConvTranspose2d(64, 64, 4, stride=2, padding=1)),
    "conv3d": layer(VOLUMES, lambda M: M.Conv3d(32, 32, 3, padding=1)),
    "interpolate_nearest": interpolation("nearest"),
    "interpolate_bilinear": interpolation("bilinear"),
    "interpolate_bicubic": interpolation("bicubic"),
    "remap": Row(lambda: [normal(*MAPS), flow()], lambda F, M: F.vision.remap, grid_sample, trained=2),
    "roi_align": Row(lambda: [normal(*MAPS), boxes()], lambda F, M: lambda x, r: F.vision.roi_align(x, r, 7)),
    "correlation": Row(
        lambda: [normal(*MAPS), normal(*MAPS)],
        lambda F, M: lambda x, y: F.vision.correlation(x, y, max_displacement=4, pad_size=4),
        trained=2,
    ),
    "gather": Row(
        lambda: [normal(*MAPS), indices(MAPS[1], *MAPS)],
        lambda F, M: lambda x, index: F.gather(x, 1, index),
        lambda F, M: lambda x, index: x.gather(1, index),
    ),
    "gather_rows": Row(
        lambda: [normal(10000, SEQUENCES[2]), indices(10000, *SEQUENCES[:2])],
        lambda F, M: lambda table, index: F.nn.embedding(index, table),
        lambda F, M: lambda table, index: F.embedding(index, table),
    ),
    "scatter": Row(
        lambda: [normal(*MAPS), normal(*MAPS), permutations()],
        # MegEngine's scatter rebinds its first argument, so it gets a handle of its own.
        lambda F, M: lambda x, new, index: F.scatter(x.reshape(MAPS), 1, index, new),
        lambda F, M: lambda x, new, index: x.scatter(1, index, new),
        trained=2,
    ),
    "group_norm": layer(MAPS, lambda M: M.GroupNorm(8, 64)),
    "lstm": layer(SEQUENCES, lambda M: M.LSTM(512, 512, batch_first=True)),
    "attention": Row(
        lambda: [normal(*SEQUENCES)] * 3,
        lambda F, M: M.MultiHeadAttention(512, 8),
        lambda F, M: M.MultiheadAttention(512, 8, batch_first=True),
        trained=3,
    ),
}


def first_output(result: Any) -> Any:
    return result[0] if isinstance(result, tuple | list) else result


def megengine_step(row: Row) -> Step:
    import megengine as mge

    function = row.megengine(mge.functional, mge.module)
    inputs = [mge.Tensor(array) for array in row.inputs()]
    weights = list(function.parameters()) if isinstance(function, mge.module.Module) else []
    trained = inputs[: row.trained] + weights
    manager = mge.autodiff.GradManager().attach(trained)
    grad = mge.Tensor(normal(*first_output(function(*inputs)).shape))

    def step() -> None:
        for tensor in trained:
            tensor.grad = None
        with manager:
            manager.backward(first_output(function(*inputs)), grad)
        mge._full_sync()

    return step


def torch_step(row: Row) -> Step:
    import torch

    if row.torch is None:
        raise NotImplementedError("no such operator")
    function = row.torch(torch.nn.functional, torch.nn)
    inputs = [torch.tensor(x.astype(np.int64) if x.dtype == np.int32 else x) for x in row.inputs()]
    weights = list(function.parameters()) if isinstance(function, torch.nn.Module) else []
    trained = [x.requires_grad_() for x in inputs[: row.trained]] + weights
    # Without the attention weights, which MegEngine omits by default, PyTorch takes its fast path.
    options = {"need_weights": False} if isinstance(function, torch.nn.MultiheadAttention) else {}
    grad = torch.tensor(normal(*first_output(function(*inputs, **options)).shape))

    def step() -> None:
        torch.autograd.grad(first_output(function(*inputs, **options)), trained, grad)

    return step


def seconds(step: Step) -> float:
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def serve(prepare: Callable[[Row], Step], name: str) -> None:
    """Answer each line of input with the median seconds of one turn."""
    step = prepare(ROWS[name])
    # A step that takes seconds gains nothing from warming up.
    unused = [first] if (first := seconds(step)) > 20 * TURN else []
    print("ready", flush=True)
    for _ in sys.stdin:
        times, unused = unused, []
        while sum(times) < TURN:
            times.append(seconds(step))
        print(statistics.median(times), flush=True)


@contextlib.contextmanager
def worker(python: str, framework: str, name: str, quiet: bool) -> Iterator[Callable[[], float | None]]:
    """A function that runs one turn in another process, and gives None if that has failed."""
    command = [python, __file__, "--serve", framework, name]
    pipe, errors = subprocess.PIPE, subprocess.DEVNULL if quiet else None
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=errors, text=True) as process:
        requests: Any = process.stdin
        answers: Any = process.stdout
        ready = "ready\n" in answers

        def turn() -> float | None:
            if not ready or process.poll() is not None:
                return None
            print(file=requests, flush=True)
            return float(answer) if (answer := answers.readline()) else None

        yield turn


def measure(name: str, pythons: dict[str, str], turns: int) -> dict[str, float | None]:
    """Per contender, the seconds per step in its best turn."""
    with contextlib.ExitStack() as stack:
        workers = {
            who: stack.enter_context(
                worker(python, "torch" if who == "PyTorch" else "megengine", name, who != "Tensorkiln")
            )
            for who, python in pythons.items()
            if who != "PyTorch" or ROWS[name].torch
        }
        rounds = [{who: turn() for who, turn in workers.items()} for _ in range(turns)]
    return {who: min(filter(None, (times[who] for times in rounds)), default=None) for who in workers}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", nargs="*", help=f"beginnings of the names to run: {', '.join(ROWS)}")
    parser.add_argument("--original", metavar="PYTHON", help="an interpreter with MegEngine 1.13")
    parser.add_argument("--torch", metavar="PYTHON", help="an interpreter with PyTorch")
    parser.add_argument("--turns", type=int, default=3, help="turns per framework and row (default 3)")
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve:
        return serve(torch_step if args.serve == "torch" else megengine_step, *args.rows)
    if unknown := [start for start in args.rows if not any(name.startswith(start) for name in ROWS)]:
        parser.error(f"no row begins with {unknown[0]!r}; the rows are {', '.join(ROWS)}")
    rivals = {who: path for who, path in [("MegEngine", args.original), ("PyTorch", args.torch)] if path}
    pythons = {"Tensorkiln": sys.executable, **rivals}
    print(f"{'':22}", *[f"{who + ' ms':>14}" for who in pythons], *[f"{'vs ' + who:>14}" for who in rivals])
    for name in ROWS:
        if name.startswith(tuple(args.rows or [""])):
            times = measure(name, pythons, args.turns)
            cells = [
                f"{1e3 * t:.1f}" if (t := times.get(who)) else "failed" if who in times else "-"
                for who in pythons
            ]
            ours = times["Tensorkiln"]
            cells += [f"{t / ours:.2f}x" if (t := times.get(who)) and ours else "-" for who in rivals]
            print(f"{name:22}", *[f"{cell:>14}" for cell in cells], flush=True)


if __name__ == "__main__":
    main()
