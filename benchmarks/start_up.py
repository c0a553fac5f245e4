"""Time importing, and the first calls with an empty kernel cache and with a warm one.

python benchmarks/start_up.py
"""

import os
import subprocess
import sys
import tempfile

IMPORT = """
import time, numpy
start = time.perf_counter()
import megengine
print(time.perf_counter() - start)
"""
FIRST_CALL = """
import sys, time
from tensorkiln.bench import contestants, registry
contestant, job, name, batch = sys.argv[1:]
task = contestants.Task(registry.load()[name], job, int(batch), 0, "cpu", "")
run = contestants.CONTESTANTS[contestant].prepare(task)
times = []
for _ in range(4):
    start = time.perf_counter()
    run()
    times.append(time.perf_counter() - start)
print(times[0] - min(times))
"""
ROWS = {
    "First resnet18 training step, batch 16": ["eager", "train", "resnet18", "16"],
    "Compiling resnet50 for inference": ["compiled", "eval", "resnet50", "1"],
}


def seconds(code: str, *words: str, **environment: str) -> float:
    command = [sys.executable, "-c", code, *words]
    return float(
        subprocess.run(command, env=os.environ | environment, capture_output=True, check=True).stdout
    )


def main() -> None:
    print(f"import megengine, after NumPy: {min(seconds(IMPORT) for _ in range(5)):.3f} s")
    for title, words in ROWS.items():
        with tempfile.TemporaryDirectory() as cache:
            cold, warm = (seconds(FIRST_CALL, *words, TENSORKILN_CACHE=cache) for _ in range(2))
        print(f"{title}: {cold:.2f} s extra with an empty cache, {warm:.2f} s with a warm one")


if __name__ == "__main__":
    main()
