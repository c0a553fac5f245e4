"""Peak memory of a process that only loads and runs a model: Lite beside ONNX Runtime.

    python benchmarks/lite_memory.py MODEL.mge MODEL.onnx PEERS_PYTHON

The two files hold the same network; `tensorkiln convert` makes one of the other. Each contestant runs
twice, and the second run counts, so that kernels come from the cache. Linux only.
"""

import subprocess
import sys

LITE = """
from megenginelite import LiteNetwork
network = LiteNetwork()
network.load(path)
for _ in range(3):
    network.forward()
"""
ONNX_RUNTIME = """
import numpy, onnxruntime
session = onnxruntime.InferenceSession(path)
shapes = {entry.name: [n if isinstance(n, int) else 1 for n in entry.shape] for entry in session.get_inputs()}
for _ in range(3):
    session.run(None, {name: numpy.zeros(shape, "float32") for name, shape in shapes.items()})
"""
REPORT = "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"


def peak(python: str, code: str, path: str) -> float:
    command = [python, "-c", f"import sys\npath = sys.argv[1]\n{code}\n{REPORT}", path]
    runs = [subprocess.run(command, capture_output=True, text=True, check=True) for _ in range(2)]
    return int(runs[-1].stdout.split()[-1]) / 1024


if __name__ == "__main__":
    ours, theirs = peak(sys.executable, LITE, sys.argv[1]), peak(sys.argv[3], ONNX_RUNTIME, sys.argv[2])
    print(f"Lite {ours:.0f} MiB, ONNX Runtime {theirs:.0f} MiB, ratio {ours / theirs:.2f}")
