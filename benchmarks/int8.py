"""Time int8 inference against ONNX Runtime's int8 and our own float32, in one run.

    python benchmarks/int8.py [--batch N] [--threads N] [NETWORK ...]

Both quantize the same ONNX file, with random weights, per channel, to uint8 inputs and int8 weights. We also
run the file that ONNX Runtime's quantizer wrote. Ratios above 1 are in our favour.
"""

import argparse
import logging
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
from onnxruntime import quantization

import megengine as mge
import megengine.functional as F
import megengine.module as M
from tensorkiln.formats import onnx
from tensorkiln.formats.model import Model, ModelInput, load_model
from tensorkiln.runtime import threads
from tensorkiln.runtime.quantization import Quantizer
from tensorkiln.runtime.session import Session


class Unit(M.Module):
    """A convolution whose batch norm is already folded into it."""

    def __init__(self, inputs, outputs, size, stride=1, groups=1, activation=F.relu):
        super().__init__()
        self.conv, self.activation = (
            M.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups),
            activation,
        )
        M.init.normal_(
            self.conv.weight, 0, ((2 if activation else 0.5) * groups / (inputs * size * size)) ** 0.5
        )
        M.init.normal_(self.conv.bias, 0, 0.1)

    def forward(self, x):
        return self.activation(self.conv(x)) if self.activation else self.conv(x)


class Residual(M.Module):
    def __init__(self, body, skip=None, activation=F.copy):
        super().__init__()
        self.body, self.skip, self.activation = M.Sequential(*body), skip or M.Identity(), activation

    def forward(self, x):
        return self.activation(self.body(x) + self.skip(x))


def classifier(layers, width):
    head = M.Linear(width, 1000)
    return lambda x: head(F.flatten(F.avg_pool2d(M.Sequential(*layers)(x), 7), 1))


def resnet(depths, expansion):
    layers, inputs = [Unit(3, 64, 7, 2), M.MaxPool2d(3, 2, 1)], 64
    for stage, depth in enumerate(depths):
        width, outputs = 64 << stage, expansion * 64 << stage
        for stride in [2 if stage else 1] + [1] * (depth - 1):
            if expansion > 1:
                body = [
                    Unit(inputs, width, 1),
                    Unit(width, width, 3, stride),
                    Unit(width, outputs, 1, activation=None),
                ]
            else:
                body = [Unit(inputs, width, 3, stride), Unit(width, width, 3, activation=None)]
            skip = None if inputs == outputs else Unit(inputs, outputs, 1, stride, activation=None)
            layers.append(Residual(body, skip, F.relu))
            inputs = outputs
    return classifier(layers, inputs)


def mobilenetv2():
    layers, inputs = [Unit(3, 32, 3, 2, activation=F.relu6)], 32
    stages = (
        (1, 16, 1, 1),
        (6, 24, 2, 2),
        (6, 32, 3, 2),
        (6, 64, 4, 2),
        (6, 96, 3, 1),
        (6, 160, 3, 2),
        (6, 320, 1, 1),
    )
    for expansion, outputs, depth, first_stride in stages:
        for stride in [first_stride] + [1] * (depth - 1):
            wide = inputs * expansion
            body = [Unit(inputs, wide, 1, activation=F.relu6)] * (expansion > 1)
            body += [Unit(wide, wide, 3, stride, wide, F.relu6), Unit(wide, outputs, 1, activation=None)]
            layers += [Residual(body)] if inputs == outputs else body
            inputs = outputs
    return classifier([*layers, Unit(inputs, 1280, 1, activation=F.relu6)], 1280)


NETWORKS = {
    "resnet50": lambda: resnet((3, 4, 6, 3), 4),
    "mobilenetv2": mobilenetv2,
    "resnet18": lambda: resnet((2, 2, 2, 2), 1),
}


class Samples(quantization.CalibrationDataReader):
    def __init__(self, images):
        self.remaining = iter(images)

    def get_next(self):
        return next(({"x": x} for x in self.remaining), None)


def write_files(name, images, folder):
    """The float model, our int8 one, and theirs."""
    paths = [Path(folder, f"{name}.{kind}.onnx") for kind in ("float", "ours", "theirs")]
    network, entry = NETWORKS[name](), ModelInput("x", images[0].dtype, images[0].shape)
    onnx.save_model(Model((entry,), ("y",), lambda x: [network(mge.Tensor.wrap(x)).value]), paths[0])
    onnx.save_model(Quantizer(load_model(paths[0]), [[x] for x in images]).quantized, paths[1])
    options = {"activation_type": quantization.QuantType.QUInt8, "weight_type": quantization.QuantType.QInt8}
    quantization.quantize_static(paths[0], paths[2], Samples(images), per_channel=True, **options)
    return paths


def contestants(paths, x, thread_count):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    peer = onnxruntime.InferenceSession(paths[2], options)
    floats, ours, theirs = (Session(load_model(path)) for path in paths)
    return {
        "int8": lambda: ours.run([x])[0],
        "int8, their file": lambda: theirs.run([x])[0],
        "float32": lambda: floats.run([x])[0],
        "onnxruntime int8": lambda: peer.run(None, {"x": x})[0],
    }


def medians(runs, rounds):
    times = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            # The threads of whoever ran last spin for a while.
            time.sleep(0.15)
            stop = time.perf_counter() + 0.3
            while (start := time.perf_counter()) < stop:
                run()
                times[name].append(time.perf_counter() - start)
    return {name: statistics.median(found) for name, found in times.items()}


def report(name, runs, rounds):
    outputs = {who: run() for who, run in runs.items()}
    times, exact = medians(runs, rounds), outputs["float32"]
    print(name)
    for who, seconds in times.items():
        error = np.linalg.norm(outputs[who] - exact) / np.linalg.norm(exact)
        ratio = seconds / times["int8"]
        print(f"  {who:<18}{seconds * 1e3:8.2f} ms  {ratio:5.2f}x our int8 time  error {error:.1%}")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("networks", nargs="*", default=list(NETWORKS), help=", ".join(NETWORKS))
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--threads", type=int, default=threads.get_num_threads())
    parser.add_argument("--rounds", type=int, default=10)
    args = parser.parse_args()
    threads.set_num_threads(args.threads)
    logging.disable(logging.WARNING)
    images = list(np.random.default_rng(0).normal(size=(2, args.batch, 3, 224, 224)).astype("float32"))
    for name in args.networks:
        with tempfile.TemporaryDirectory() as folder:
            report(name, contestants(write_files(name, images, folder), images[0], args.threads), args.rounds)


if __name__ == "__main__":
    main()
