"""Time the five examples of `tensorkiln.func`, compiled and eager, beside `torch.func` and JAX's `jit`.

    python benchmarks/transforms.py --peers PEERS/bin/python [private ensemble maml forces hessians]

Each contestant has a process of its own, and they take turns on the same inputs. Memory is the peak of
its resident set, and in brackets the part that came after its imports, which includes compiling (Linux only).
`--record FILE` instead saves the results of `torch.func` at small sizes, for the tests.
"""

import argparse
import importlib
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

CASES = "private", "ensemble", "maml", "forces", "hessians"
LIBRARIES = {"torch": "torch", "compiled": "tensorkiln", "eager": "tensorkiln", "jax": "jax"}
TURN_SECONDS = 0.3


def resident(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def serve(contestant, case, folder):
    """Run once and save the results; then time a turn for each line of input."""
    library = importlib.import_module(f"transform_cases.on_{LIBRARIES[contestant]}")
    with np.load(folder / "weights.npz") as weights, np.load(folder / "data.npz") as data:
        run, to_array = library.prepare(case, dict(weights), list(data.values()), contestant != "eager")
    Path("/proc/self/clear_refs").write_text("5")
    before, start = resident("VmRSS"), time.perf_counter()
    results = run()
    first = time.perf_counter() - start
    np.savez(folder / f"{contestant}.npz", **{name: to_array(value) for name, value in results.items()})
    print(first, flush=True)
    for _ in sys.stdin:
        times = []
        while sum(times) < TURN_SECONDS:
            start = time.perf_counter()
            run()
            times.append(time.perf_counter() - start)
        print(statistics.median(times), resident("VmHWM"), resident("VmHWM") - before, flush=True)


def write_inputs(case, folder, small=False):
    from transform_cases import on_tensorkiln

    _, weights, data = on_tensorkiln.case(case, small)
    np.savez(folder / "weights.npz", **weights)
    np.savez(folder / "data.npz", *data)


def launch(python, contestant, case, folder):
    command = [python, __file__, "--serve", contestant, "--folder", folder, case]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)


def answer(process):
    if not (line := process.stdout.readline()):
        sys.exit(f"{process.args[3]} failed")
    return [float(word) for word in line.split()]


def difference(folder, contestant):
    """The largest difference from torch, relative to the largest result."""
    with np.load(folder / "torch.npz") as expected, np.load(folder / f"{contestant}.npz") as found:
        largest = max(abs(array).max() for array in expected.values())
        return max(abs(found[name] - array).max() for name, array in expected.items()) / largest


def race(case, contestants, peers, turns, folder):
    write_inputs(case, folder)
    processes, firsts, rounds = {}, {}, {name: [] for name in contestants}
    try:
        for name in contestants:
            python = sys.executable if LIBRARIES[name] == "tensorkiln" else peers
            processes[name] = launch(python, name, case, folder)
            firsts[name] = answer(processes[name])[0]
        for _ in range(turns):
            for name, process in processes.items():
                time.sleep(0.05)  # The threads of the one before stop spinning.
                process.stdin.write("\n")
                rounds[name].append(answer(process))
    finally:
        for process in processes.values():
            process.communicate()
    seconds = {name: statistics.median(turn[0] for turn in found) for name, found in rounds.items()}
    for name in contestants:
        error = difference(folder, name)
        print(
            f"{case:9}{name:9}{seconds[name] * 1e3:10.2f} ms {seconds['torch'] / seconds[name]:6.2f}x torch"
            f"{rounds[name][-1][1]:7.0f} MiB ({rounds[name][-1][2]:4.0f})"
            f"   first call {firsts[name]:6.2f} s   differs by {error:.0e}",
            flush=True,
        )
        # Rounding can flip a ReLU or a maximum, which changes a gradient by more than rounding does.
        if not error < 0.03:
            sys.exit(f"{name} does not compute what torch does")
    return {name: seconds["torch"] / took for name, took in seconds.items()}


def record(peers, path, folder):
    results = {}
    for case in CASES:
        write_inputs(case, folder, small=True)
        process = launch(peers, "torch", case, folder)
        answer(process)
        process.communicate()
        with np.load(folder / "torch.npz") as found:
            results[case] = np.concatenate([found[name].ravel() for name in sorted(found)])
    np.savez_compressed(path, **results)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--peers", default=sys.executable, help="an interpreter that has torch and jax")
    parser.add_argument("--skip", action="append", default=[], choices=list(LIBRARIES)[1:])
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--record", type=Path, metavar="FILE")
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if not set(args.cases) <= set(CASES) or args.turns < 1:
        parser.error(f"the cases are {', '.join(CASES)}, and at least one turn is needed")
    if args.serve:
        serve(args.serve, args.cases[0], args.folder)
        return
    with tempfile.TemporaryDirectory() as folder:
        if args.record:
            record(args.peers, args.record, Path(folder))
            return
        contestants = [name for name in LIBRARIES if name not in args.skip]
        ratios = [race(case, contestants, args.peers, args.turns, Path(folder)) for case in args.cases]
    for name in contestants[1:]:
        print(
            f"geometric mean, {name}: {statistics.geometric_mean(each[name] for each in ratios):.2f}x torch"
        )


if __name__ == "__main__":
    main()
