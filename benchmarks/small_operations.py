"""Time eager operations on 16 elements, where only the overhead of a call counts, beside NumPy's.

python benchmarks/small_operations.py
"""

import timeit

import numpy as np

import megengine as mge
import megengine.functional as F

STATEMENTS = ["x + y", "x * 2.0", "x < y", "x += y", "F.exp(x)", "x.sum()", "x @ y", "x[1]", "x[1] = 0.0"]
CALLS, TURNS = 2000, 15


def main() -> None:
    array = np.zeros((4, 4), np.float32)
    contenders = [
        {"a": mge.Tensor(array), "y": mge.Tensor(array), "F": F},
        {"a": array.copy(), "y": array.copy(), "F": np},
    ]
    print(f"{'':12}{'Tensorkiln us':>15}{'NumPy us':>10}{'times NumPy':>13}")
    for statement in STATEMENTS:
        timers = [timeit.Timer(statement, "x = a", globals=names) for names in contenders]
        turns = [[timer.timeit(CALLS) / CALLS for timer in timers] for _ in range(TURNS)]
        ours, numpys = np.min(turns, axis=0) * 1e6
        print(f"{statement:12}{ours:15.2f}{numpys:10.2f}{ours / numpys:13.1f}")


if __name__ == "__main__":
    main()
