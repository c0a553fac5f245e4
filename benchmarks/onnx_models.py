"""Times an ONNX file here and in ONNX Runtime, taking turns, and compares their outputs.

    python benchmarks/onnx_models.py model.onnx --length batch_size=1 --length sequence_length=128

Without a file, it downloads Xenova/all-MiniLM-L6-v2.
"""

import argparse
import statistics
import time

import numpy as np
import onnxruntime

import tensorkiln
import tensorkiln.onnx


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?")
    parser.add_argument("--length", action="append", default=["sequence_length=128"], metavar="AXIS=N")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    if (path := arguments.model) is None:
        from huggingface_hub import hf_hub_download

        path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    lengths = {name: int(n) for name, n in (entry.split("=") for entry in arguments.length)}

    start = time.perf_counter()
    ours = tensorkiln.onnx.load(path)
    generator, feed = np.random.default_rng(0), {}
    for entry in ours.model.inputs:
        shape = [n if isinstance(n, int) else lengths.get(n or "", 1) for n in entry.shape or ()]
        numbers = generator.random(shape) if entry.dtype.kind == "f" else generator.integers(0, 2, shape)
        feed[entry.name] = numbers.astype(entry.dtype)
    got = ours.run(feed)
    print(f"loading, compiling and the first run: {time.perf_counter() - start:.2f} s")

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = tensorkiln.get_num_threads()
    theirs = onnxruntime.InferenceSession(path, options)
    error = max(abs(a - b).max() / abs(b).max() for a, b in zip(got, theirs.run(None, feed), strict=True))
    print(f"largest difference, relative to the largest output: {error:.1e}")

    runs = {"tensorkiln": lambda: ours.run(feed), "onnxruntime": lambda: theirs.run(None, feed)}
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(arguments.rounds):
        for name, run in runs.items():
            time.sleep(0.2)  # Lets the other's threads stop spinning.
            for _ in range(10):
                start = time.perf_counter()
                run()
                times[name].append(time.perf_counter() - start)
    mine, other = map(statistics.median, times.values())
    print(f"tensorkiln {mine * 1e3:.2f} ms, onnxruntime {other * 1e3:.2f} ms: {other / mine:.2f}x")


if __name__ == "__main__":
    main()
