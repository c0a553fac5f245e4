"""Images per second from `megengine.data.DataLoader`, alone or beside the original's.

    python benchmarks/data_loader.py [--original PATH/TO/PYTHON] [--workers 0 2] [--rounds 3]

The two interpreters take turns, and each figure is the best round. An epoch includes starting the
workers, and every page of every batch is read.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

MEAN, STD = [103.5, 116.3, 123.7], [57.4, 57.1, 58.4]
WORKLOADS = ("digits", "cifar", "jpeg", "large")


def write_photographs(folder: Path) -> None:
    """Write smooth noise with grain, which has the size and decoding cost of ImageNet's files."""
    rng = np.random.RandomState(0)
    for number in range(64):
        image = cv2.resize(rng.rand(24, 32, 3) * 220, (500, 375)) + rng.rand(375, 500, 1) * 35
        (folder / str(number % 4)).mkdir(exist_ok=True)
        cv2.imwrite(str(folder / str(number % 4) / f"{number}.jpg"), image.astype(np.uint8))


def images_per_second(workload: str, workers: int, folder: str) -> float:
    """Time one epoch with whichever `megengine` this interpreter has."""
    from megengine.data import DataLoader, RandomSampler
    from megengine.data import transform as T
    from megengine.data.dataset import ArrayDataset, ConcatDataset, ImageFolder

    def arrays(count: int, *shape: int) -> ArrayDataset:
        images = np.random.RandomState(0).randint(0, 256, (count, *shape), np.uint8)
        return ArrayDataset(images, np.arange(count, dtype=np.int32))

    finish = [T.RandomHorizontalFlip(), T.Normalize(MEAN, STD), T.ToMode()]
    part, repeats, steps = {
        "digits": lambda: (arrays(4096, 28, 28, 1), 8, [T.Normalize(33, 78), T.Pad(2), T.ToMode()]),
        "cifar": lambda: (arrays(4096, 32, 32, 3), 4, [T.RandomCrop(32, 4), *finish]),
        "jpeg": lambda: (
            ImageFolder(folder),
            8,
            [T.RandomResizedCrop(224), T.ColorJitter(0.4, 0.4, 0.4), *finish],
        ),
        "large": lambda: (arrays(64, 224, 224, 3), 32, finish),
    }[workload]()
    dataset = ConcatDataset([part] * repeats)
    loader = DataLoader(dataset, RandomSampler(dataset, 64), T.Compose(steps), num_workers=workers)
    next(iter(loader))  # Late imports are paid for once in a program, not in every epoch.
    start = time.perf_counter()
    for images, _ in loader:
        images.ravel()[::1024].sum()
    return len(dataset) / (time.perf_counter() - start)


def measure(python: str, workload: str, workers: int, folder: str) -> float:
    """Run `images_per_second` in a fresh process."""
    command = [python, __file__, "--child", json.dumps([workload, workers, folder])]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return float(done.stdout.split()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--original", help="an interpreter that has MegEngine 1.13")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--workers", nargs="+", type=int, default=[0, 2])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        print(images_per_second(*json.loads(options.child)))
        return

    pythons = [sys.executable, options.original] if options.original else [sys.executable]
    print("workload  workers  images/s" + ("  original   ratio" if options.original else ""))
    with tempfile.TemporaryDirectory() as folder:
        write_photographs(Path(folder))
        for workload in options.workloads:
            for workers in options.workers:
                rounds = [
                    [measure(p, workload, workers, folder) for p in pythons] for _ in range(options.rounds)
                ]
                best = np.max(rounds, axis=0)
                comparison = f"{best[1]:10.0f}{best[0] / best[1]:8.2f}" if options.original else ""
                print(f"{workload:8}{workers:9}{best[0]:10.0f}{comparison}", flush=True)


if __name__ == "__main__":
    main()
