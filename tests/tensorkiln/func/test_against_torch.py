"""The five examples, and the benchmark's forms of them, at small sizes against results of `torch.func`.

To record those again, run this file where PyTorch is installed too.
"""

import functools
import runpy
from pathlib import Path

import numpy as np
import pytest

import megengine as mge
from tensorkiln import func
from tensorkiln.bench.registry import task_for
from tensorkiln.bench.suite.functional import OurOps, TorchOps
from tensorkiln.bench.suite.transforms import PROGRAMS, arrays
from tensorkiln.bench.worker import as_array

RECORDED = Path(__file__).with_name("torch_results.npz")
SIZES = {
    "private_gradients": {"batch": 3, "side": 8, "width": 4, "blocks": 1},
    "ensemble": {"batch": 4, "members": 3, "inputs": 9, "width": 8},
    "maml": {"batch": 2, "side": 16, "width": 3},
    "forces": {"batch": 20},
    "hessians": {"batch": 5, "width": 16},
}


@functools.cache
def example(name):
    return runpy.run_path(str(Path(__file__).parents[3] / "examples" / f"{name}.py"))


def from_example(name):
    """The model, and a function of it, its weights and the data."""
    if name == "private_gradients":
        return (found := example("private_training"))["ResNet"](3, 4, 1), found["clipped_sum"]
    if name == "ensemble":
        return (found := example("ensemble"))["perceptron"](9, 8), found["predict"]
    if name == "maml":
        found = example("meta_learning")
        return found["Net"](3), lambda *args: found["meta_gradient"](*args, rate=0.01)[0]
    if name == "forces":
        found = example("lennard_jones")
        return found["Potential"](), lambda *args: found["loss_gradient"](*args)[0]
    return (found := example("batched_hessians"))["Surface"](16), found["derivatives"]


def from_benchmark(name, kind):
    ops, (weights, data) = kind(task_for(name, "eval", 1)._replace(threads=1)), arrays(name, **SIZES[name])
    weights = {key: ops.tensor(array) for key, array in weights.items()}
    return as_array(PROGRAMS[name][0](ops, weights, *map(ops.tensor, data)))


def check(name, found):
    with np.load(RECORDED) as recorded:
        expected = recorded[name]
    # Both round to float32, in different orders, through as many as 24 layers and back.
    np.testing.assert_allclose(found, expected, rtol=0, atol=5e-5 * abs(expected).max(), strict=True)


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize("name", SIZES)
def test_examples_give_what_torch_gives(name, compiled, request):
    if not compiled:  # The compiled runs cover the kernels.
        request.getfixturevalue("on_numpy")
    (model, function), (weights, data) = from_example(name), arrays(name, **SIZES[name])
    members = (-1,) if name == "ensemble" else ()
    weights = {
        key: mge.Tensor(weights[key].reshape(members + x.shape)) for key, x in model.named_parameters()
    }
    check(
        name,
        as_array((func.compile(function) if compiled else function)(model, weights, *map(mge.Tensor, data))),
    )


@pytest.mark.parametrize("name", SIZES)
def test_the_benchmark_computes_the_same(name, on_numpy):
    check(name, from_benchmark(name, OurOps))


def test_the_privacy_account_gives_the_published_figure():
    # TensorFlow Privacy's tutorial: 60 epochs of 60,000 images in batches of 256 with noise 1.1 spend 3.0 by
    # the classic conversion of Renyi divergences, and 2.6 by the tighter one.
    spent = example("private_training")["epsilon_spent"](1.1, 256 / 60000, 60 * 60000 // 256)
    assert spent == pytest.approx(2.6, abs=0.01)


if __name__ == "__main__":
    np.savez_compressed(RECORDED, **{name: from_benchmark(name, TorchOps) for name in SIZES})
