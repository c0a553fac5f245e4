"""Hybridized ResNets, beside the original MXNet and the same networks through our megengine.

    python benchmarks/gluon_models.py --original PYTHON [infer:50:1 train:18:16 ...]

A workload is a job, a depth and a batch size. The contestants take turns, each in its own process.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time

import numpy as np

LAYERS = {18: [2, 2, 2, 2], 34: [3, 4, 6, 3], 50: [3, 4, 6, 3]}
SECONDS_PER_TURN = 0.4


def gluon_step(job, depth, images, labels):
    import mxnet as mx
    from mxnet.gluon.model_zoo import vision

    net = vision.get_resnet(1, depth)
    net.initialize(mx.init.Xavier())
    net.hybridize(static_alloc=True, static_shape=True)
    x, y = mx.nd.array(images), mx.nd.array(labels)
    if job == "infer":
        net(x).wait_to_read()
        # The original fuses convolutions with what follows them only when asked to.
        net.optimize_for(x, backend="MKLDNN", clear=True, static_alloc=True, static_shape=True)
        return lambda: net(x).asnumpy()
    loss = mx.gluon.loss.SoftmaxCrossEntropyLoss()
    trainer = mx.gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.01, "momentum": 0.9})

    def step():
        with mx.autograd.record():
            losses = loss(net(x), y)
        losses.backward()
        trainer.step(len(images))
        mx.nd.waitall()

    return step


def megengine_resnet(depth):
    """Gluon's ResNet of version 1."""
    import megengine.functional as F
    import megengine.module as M

    def unit(before, after, kernel, stride=1, bias=False):
        return [M.Conv2d(before, after, kernel, stride, kernel // 2, bias=bias), M.BatchNorm2d(after)]

    class Residual(M.Module):
        def __init__(self, before, after, stride):
            super().__init__()
            if depth < 50:
                body = [*unit(before, after, 3, stride), M.ReLU(), *unit(after, after, 3)]
            else:
                narrow = after // 4
                body = [*unit(before, narrow, 1, stride, True), M.ReLU(), *unit(narrow, narrow, 3), M.ReLU()]
                body += unit(narrow, after, 1, bias=True)
            self.body = M.Sequential(*body)
            self.shortcut = M.Identity() if before == after else M.Sequential(*unit(before, after, 1, stride))

        def forward(self, x):
            return F.relu(self.body(x) + self.shortcut(x))

    class Head(M.Linear):
        def forward(self, x):
            return super().forward(x.mean((2, 3)))

    blocks, width = [*unit(3, 64, 7, 2), M.ReLU(), M.MaxPool2d(3, 2, 1)], 64
    for stage, count in enumerate(LAYERS[depth]):
        for index in range(count):
            before, width = width, (64 if depth < 50 else 256) << stage
            blocks.append(Residual(before, width, 2 if stage and not index else 1))
    return M.Sequential(*blocks, Head(width, 1000))


def megengine_step(job, depth, images, labels):
    import megengine as mge

    net, x, y = megengine_resnet(depth), mge.Tensor(images), mge.Tensor(labels)
    if job == "infer":
        net.eval()
        infer = mge.jit.trace(lambda x: net(x), capture_as_const=True, without_host=True)
        return lambda: infer(x).numpy()
    manager = mge.autodiff.GradManager().attach(net.parameters())
    optimizer = mge.optimizer.SGD(net.parameters(), lr=0.01, momentum=0.9)

    @mge.jit.trace(symbolic=True)
    def train(x, y):
        with manager:
            loss = mge.functional.nn.cross_entropy(net(x), y)
            manager.backward(loss)
        optimizer.step().clear_grad()
        return loss

    return lambda: train(x, y).numpy()


def serve(package, workload):
    job, depth, batch = workload.split(":")
    rng = np.random.RandomState(0)
    images = rng.normal(size=(int(batch), 3, 224, 224)).astype("float32")
    labels = rng.randint(0, 1000, int(batch)).astype("int32")
    step = (gluon_step if package == "mxnet" else megengine_step)(job, int(depth), images, labels)
    step(), step()
    print("ready", flush=True)
    for _ in sys.stdin:
        times = []
        while sum(times) < SECONDS_PER_TURN:
            start = time.perf_counter()
            step()
            times.append(time.perf_counter() - start)
        print(statistics.median(times), flush=True)


def race(workload, contestants, rounds):
    threads = os.environ.get("OMP_NUM_THREADS", str(len(os.sched_getaffinity(0))))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    environment = {**os.environ, "OMP_NUM_THREADS": threads, "MXNET_SUBGRAPH_VERBOSE": "0"}
    processes = {
        name: subprocess.Popen([python, __file__, workload, "--serve", package], env=environment, **pipes)
        for name, (python, package) in contestants.items()
    }
    for name, process in processes.items():
        if process.stdout.readline().strip() != "ready":
            sys.exit(f"{name} did not run {workload}")
    times = {name: [] for name in processes}
    for _ in range(rounds):
        for name, process in processes.items():
            time.sleep(0.2)  # Lets the previous contestant's threads stop spinning.
            process.stdin.write("go\n")
            times[name].append(float(process.stdout.readline()))
    for process in processes.values():
        process.communicate()
    ours = statistics.median(times.pop("ours"))
    ratios = [f"{statistics.median(taken) / ours:.2f}x the speed of {name}" for name, taken in times.items()]
    print(f"{workload:12} {ours * 1e3:9.1f} ms   {'   '.join(ratios)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=["infer:50:1", "infer:50:16", "train:18:16"])
    parser.add_argument("--original", metavar="PYTHON", help="an interpreter that has MXNet 1.9.1")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        return serve(options.serve, options.workloads[0])
    contestants = {"ours": (sys.executable, "mxnet"), "our megengine": (sys.executable, "megengine")}
    if options.original:
        contestants["the original"] = options.original, "mxnet"
    for workload in options.workloads:
        race(workload, contestants, options.rounds)


if __name__ == "__main__":
    main()
