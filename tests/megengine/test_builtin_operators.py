"""Built-in operators where the original gives no usable answer, and the aliases from version 0.x."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import megengine as mge
import megengine.functional as F
from megengine import Tensor
from megengine._internal import opr
from megengine.core._imperative_rt.core2 import apply
from megengine.core.ops import builtin
from megengine.core.tensor import modes

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def test_every_elementwise_mode_is_defined():
    assert set(modes.MODES) == set(builtin.Elemwise.Mode.__members__)


def test_true_convolution_flips_the_filter():
    x = F.arange(4).reshape(1, 1, 2, 2)
    assert apply(builtin.Convolution(mode="convolution"), x, x)[0].item() == 0 * 3 + 1 * 2 + 2 * 1 + 3 * 0


@pytest.mark.parametrize(
    ("op", "inputs", "mean"),
    [
        (builtin.UniformRNG(), [[4000]], 0.5),
        (builtin.GaussianRNG(mean=3, std=0.5), [[4000]], 3),
        (builtin.PermutationRNG(), [4000], 1999.5),
        (builtin.GammaRNG(), [np.full(4000, 4.0), np.full(4000, 0.5)], 2),
        (builtin.BetaRNG(), [np.full(4000, 1.0), np.full(4000, 3.0)], 0.25),
        (builtin.PoissonRNG(), [np.full(4000, 5.0)], 5),
        (builtin.ShuffleRNG(), [np.arange(4000.0)], 1999.5),
        (builtin.Dropout(drop_prob=0.25), [np.ones(4000)], 1),
    ],
    ids=str,
)
def test_random_operators(op, inputs, mean):
    mge.random.seed(0)
    first, second = (apply(op, *inputs)[0].numpy() for _ in range(2))
    assert first.shape == (4000,)
    assert first.mean() == pytest.approx(mean, rel=0.05)  # Over four standard errors.
    assert (first != second).any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: builtin.Reduce(axes=1), "no parameter 'axes'"),
        (lambda x: builtin.Argmax(1, 2), "at most once"),
        (lambda x: builtin.Reduce("median"), "use one of SUM"),
        (lambda x: apply("add", x, x), "expected an operator"),
        (lambda x: apply(builtin.Reduce(), x, [2, 2]), "cannot be reduced"),
        (lambda x: apply(builtin.Split(axis=1), x, 1, 1), "do not make up"),
        (lambda x: apply(builtin.Subtensor([(0, True, True, False, False)]), x, 1), "need 2 index tensors"),
        (lambda x: apply(builtin.Pooling(format="NCHW44"), x), "format=.*NCHW44 is not supported"),
        (lambda x: opr.broadcast(x, (2, 3), nmae="x"), "unexpected keyword"),
    ],
)
def test_refusals_name_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call(Tensor(X))


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda x: opr.broadcast(x, (2, 2, 3)), np.stack([X, X])),
        (lambda x: opr.concat([x, x], axis=1, comp_node=x.device), np.hstack([X, X])),
        (lambda x: opr.dimshuffle(x, (1, "x", 0)), X.T[:, None]),
        (lambda x: opr.reshape(x, (3, -1)), X.reshape(3, 2)),
        (lambda x: opr.reshape(x, (0, 2), unspec_axis=0), X.reshape(3, 2)),
        (lambda x: opr.add_axis(x, 1), X[:, None]),
        (lambda x: opr.remove_axis(x[:1], 0), X[0]),
        (lambda x: opr.linspace(0, 2, 3), X[0]),
        (lambda x: opr.linspace(0, 3, 3, endpoint=False), X[0]),
        (lambda x: opr.advanced_indexing(x)[[1, 0], Tensor([2, 1])], X[[1, 0], [2, 1]]),
        (lambda x: opr.set_advanced_indexing(x, 0)[:, [1, 2]], X * np.float32([1, 0, 0])),
    ],
)
def test_aliases_from_the_first_versions(call, expected):
    x = Tensor(X)
    assert_array_equal(call(x).numpy(), expected, strict=True)
    assert_array_equal(x.numpy(), X)


def test_private_paths_need_no_import_of_their_own():
    paths = "core.ops.builtin.Reduce core._imperative_rt.ops.Padding core.tensor.utils.subgraph utils.dlpack"
    code = "; ".join(["import megengine as mge", *[f"mge.{path}" for path in paths.split()]])
    subprocess.run([sys.executable, "-c", code], check=True)
    assert not hasattr(mge.core.tensor, "no_such_module")
