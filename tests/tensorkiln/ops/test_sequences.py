"""Recurrent layers, attention and CTC, against NumPy formulas and finite differences in float64."""

import itertools

import numpy as np
import pytest

from tensorkiln.backends.reference import ReferenceBackend
from tensorkiln.core import plans
from tensorkiln.core.errors import ArgumentError
from tensorkiln.ops import attention, recurrent
from tensorkiln.ops.ctc import ctc_loss
from tensorkiln.transforms.tape import vjp


@pytest.fixture(autouse=True)
def on_numpy():
    with plans.use_backend(ReferenceBackend()):
        yield


def check_gradients(function, *primals):
    rng = np.random.default_rng(1)
    outs, pullback = vjp(function, *primals)
    weights = [rng.normal(size=out.shape) for out in outs]
    for position, grad in enumerate(pullback(weights)):
        direction, totals = rng.normal(size=grad.shape), []
        for step in 1e-6, -1e-6:
            moved = [x + step * direction if i == position else x for i, x in enumerate(primals)]
            totals.append(sum(np.sum(a * b) for a, b in zip(function(*moved), weights, strict=True)))
        assert np.sum(grad * direction) == pytest.approx((totals[0] - totals[1]) / 2e-6, abs=1e-6)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def one_step(cell, x, state, w):
    outer, inner = w.input @ x + w.input_bias, w.hidden @ state[0] + w.hidden_bias
    if cell == "lstm":
        i, f, g, o = np.split(outer + inner, 4)
        memory = sigmoid(f) * state[1] + sigmoid(i) * np.tanh(g)
        hidden = sigmoid(o) * np.tanh(memory)
        return hidden if w.projection is None else w.projection @ hidden, memory
    if cell == "gru":
        reset, update, _ = np.split(sigmoid(outer + inner), 3)
        new = np.tanh(np.split(outer, 3)[2] + reset * np.split(inner, 3)[2])
        return ((1 - update) * new + update * state[0],)
    return ({"tanh": np.tanh, "relu": lambda z: z * (z > 0), "identity": np.asarray}[cell](outer + inner),)


def one_sequence(cell, x, state, weights):
    lasts = []
    for directions in weights:
        halves = []
        for order, w in zip((1, -1), directions, strict=False):
            own, outputs = [part[len(lasts)] for part in state], []
            for row in x[::order]:
                own = one_step(cell, row, own, w)
                outputs.append(own[0])
            halves.append(outputs[::order])
            lasts.append(own)
        x = np.concatenate(halves, 1)
    return x, [np.stack(parts) for parts in zip(*lasts, strict=True)]


@pytest.mark.parametrize("lengths", [None, np.array([4, 2], np.int32)])
@pytest.mark.parametrize(
    ("cell", "projected"), [*[(cell, False) for cell in recurrent.GATES], ("lstm", True)]
)
def test_two_bidirectional_layers(cell, projected, lengths):
    rng, rows, emitted = np.random.default_rng(0), 3 * recurrent.GATES[cell], 2 if projected else 3
    shapes = [[(rows, n), (rows, emitted), rows, rows, (2, 3)][: 4 + projected] for n in (5, 2 * emitted)]
    flat = [rng.uniform(-0.7, 0.7, shape) for layer in shapes for shape in layer * 2]
    x = rng.normal(size=(4, 2, 5))
    state = [rng.normal(size=(4, 2, size)) for size in (emitted, 3)[: 1 + (cell == "lstm")]]

    def nested(arrays):
        each = len(arrays) // 4
        cells = [recurrent.Weights(*arrays[i * each : (i + 1) * each]) for i in range(4)]
        return [cells[:2], cells[2:]]

    def run(x, *rest):
        out, last = recurrent.layers(cell, x, rest[: len(state)], nested(rest[len(state) :]), lengths=lengths)
        return [out, *last]

    out, *last = run(x, *state, *flat)
    for i, length in enumerate([4, 4] if lengths is None else lengths):
        wanted, wanted_last = one_sequence(cell, x[:length, i], [part[:, i] for part in state], nested(flat))
        np.testing.assert_allclose(out[:, i], np.pad(wanted, [(0, 4 - length), (0, 0)]), atol=1e-12)
        for part, wanted_part in zip(last, wanted_last, strict=True):
            np.testing.assert_allclose(part[:, i], wanted_part, atol=1e-12)
    check_gradients(run, x, *state, *flat)


def test_a_state_of_the_wrong_shape_is_refused():
    weights = recurrent.Weights(np.ones((3, 5)), np.ones((3, 3)))
    with pytest.raises(ArgumentError, match=r"states of shapes \[\(2, 3\)\], not \[\(1, 3\)\]"):
        recurrent.step("tanh", np.ones((2, 5)), (np.ones((1, 3)),), weights)


def test_attention_with_both_kinds_of_mask():
    rng = np.random.default_rng(0)
    q, k, v, bias = (rng.normal(size=shape) for shape in [(2, 3, 8), (2, 5, 8), (2, 5, 6), (3, 5)])

    def run(q, k, v, bias):
        heads = [attention.split_heads(x, 2) for x in (q, k, v)]
        return [attention.merge_heads(attention.attend(*heads, bias, attention.causal_mask(3, 5))[0])]

    scores = np.einsum("bqhd,bkhd->bhqk", q.reshape(2, 3, 2, 4), k.reshape(2, 5, 2, 4)) / 2 + bias
    weights = np.tril(np.exp(scores))
    wanted = np.einsum("bhqk,bkhd->bqhd", weights / weights.sum(-1, keepdims=True), v.reshape(2, 5, 2, 3))
    np.testing.assert_allclose(run(q, k, v, bias)[0], wanted.reshape(2, 3, 6), atol=1e-12)
    check_gradients(run, q, k, v, bias)


@pytest.mark.parametrize("blank", [0, 2])
def test_ctc_sums_over_every_alignment(blank):
    scores = np.random.default_rng(0).normal(size=(5, 4, 3))
    other = 2 - blank
    labels = np.array([[1, other, 1], [1, 1, -1], [9, 9, 9], [other, 7, 7]], np.int32)
    lengths, counts = np.array([5, 4, 3, 1], np.int32), np.array([3, 2, 0, 1], np.int32)
    wanted = np.zeros(4)
    for i in range(4):
        for path in itertools.product(range(3), repeat=lengths[i]):
            if [c for c, _ in itertools.groupby(path) if c != blank] == list(labels[i, : counts[i]]):
                wanted[i] += np.exp(scores[range(lengths[i]), i, path].sum())
    np.testing.assert_allclose(ctc_loss(scores, lengths, labels, counts, blank), -np.log(wanted), atol=1e-12)
    check_gradients(lambda x: [ctc_loss(x, lengths, labels, counts, blank)], scores)


def test_ctc_of_a_sequence_too_short_for_its_labels():
    two, labels = np.array([2], np.int32), np.array([[1, 1]], np.int32)
    (loss,), pullback = vjp(lambda x: [ctc_loss(x, two, labels, two, 0)], np.zeros((2, 1, 3)))
    assert loss == [np.inf]
    assert not pullback([np.ones(1)])[0].any()
    with pytest.raises(IndexError, match="input length 3"):
        ctc_loss(np.zeros((2, 1, 3)), two + 1, labels, two, 0)
