"""The five workloads, taken from the examples, and the inputs that all contestants get."""

import functools
import runpy
from pathlib import Path

import numpy as np

import megengine as mge
from tensorkiln import func

# The sizes of the benchmark, and small ones for comparing values.
SIZES = {
    "private": (
        {"batch": 64, "side": 32, "width": 16, "blocks": 3},
        {"batch": 3, "side": 8, "width": 4, "blocks": 1},
    ),
    "ensemble": (
        {"members": 10, "batch": 64, "inputs": 784, "width": 128},
        {"members": 3, "batch": 4, "inputs": 9, "width": 8},
    ),
    "maml": ({"tasks": 32, "side": 28, "width": 32}, {"tasks": 2, "side": 16, "width": 3}),
    "forces": ({"count": 1000}, {"count": 20}),
    "hessians": ({"count": 10000, "width": 512}, {"count": 5, "width": 16}),
}


@functools.cache
def _example(name):
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"))


def _private(rng, batch, side, width, blocks):
    example = _example("private_training")
    model = example["ResNet"](3, width, blocks)

    def run(weights, images, labels):
        return example["private_gradient"](model, weights, images, labels, bound=1.0, noise=0)

    return (
        run,
        _weights(rng, model),
        [rng.standard_normal((batch, 3, side, side)), rng.integers(10, size=batch)],
    )


def _ensemble(rng, members, batch, inputs, width):
    example = _example("ensemble")
    model = example["perceptron"](inputs, width)
    each = [_weights(rng, model) for _ in range(members)]
    weights = {name: np.stack([member[name] for member in each]) for name in each[0]}
    return lambda *args: {"logits": example["predict"](model, *args)}, weights, [rng.random((batch, inputs))]


def _maml(rng, tasks, side, width):
    example = _example("meta_learning")
    model = example["Net"](width)
    data = [*rng.standard_normal((2, tasks, 5, 1, side, side)), np.arange(5)]
    return lambda *args: example["meta_gradient"](model, *args, rate=0.01)[0], _weights(rng, model), data


def _forces(rng, count):
    example = _example("lennard_jones")
    model, data = example["Potential"](), [tensor.numpy() for tensor in example["pairs"](count)]
    return lambda *args: example["loss_gradient"](model, *args)[0], _weights(rng, model), data


def _hessians(rng, count, width):
    example = _example("batched_hessians")
    model = example["Surface"](width)

    def run(*args):
        return dict(
            zip(("hessians", "jacobians", "values"), example["derivatives"](model, *args), strict=True)
        )

    return run, _weights(rng, model), [rng.standard_normal((count, 2))]


def _weights(rng, model):
    def draw(name, shape):
        if name.endswith("bias") or "norm" in name:
            return 0.1 * rng.standard_normal(shape) + name.endswith("weight")
        return rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))

    return {name: draw(name, tensor.shape) for name, tensor in model.named_parameters()}


def _narrow(array):
    return array.astype("float32" if array.dtype.kind == "f" else "int32")


def case(name, small=False):
    """The function, and its arguments as arrays: a dict of weights, and a list of data."""
    run, weights, data = globals()[f"_{name}"](np.random.default_rng(0), **SIZES[name][small])
    return run, {key: _narrow(array) for key, array in weights.items()}, list(map(_narrow, data))


def prepare(name, weights, data, compiled, small=False):
    """A function without arguments that does the work, and one that makes an array of a result."""
    run = case(name, small)[0]
    args = {key: mge.Tensor(array) for key, array in weights.items()}, *map(mge.Tensor, data)
    return functools.partial(func.compile(run) if compiled else run, *args), mge.Tensor.numpy
