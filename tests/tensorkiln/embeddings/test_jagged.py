import numpy as np
import pytest

import megengine as mge
from megengine import jit
from megengine.autodiff import GradManager
from tensorkiln import embeddings as E
from tensorkiln.core.errors import ArgumentError, BoundsError


def test_a_trace_follows_new_offsets_and_refuses_bad_ones():
    @jit.trace(without_host=True)
    def softmax(values, offsets):
        with GradManager().attach([values]) as manager:
            out, _ = E.jagged_softmax(values, offsets, 4)
            manager.backward((out * out).sum())
        return out, values.grad.detach()

    values = np.float32([[1], [2], [4], [-1]])
    for offsets in [0, 1, 4], [0, 0, 4], [0, 2, 4]:
        rows = [np.exp(row) / np.exp(row).sum() for row in np.split(values, offsets[1:-1])]
        out, grad = softmax(mge.tensor(values), mge.tensor(offsets))
        np.testing.assert_allclose(out.numpy(), np.vstack(rows), 1e-5)
        np.testing.assert_allclose(
            grad.numpy(), np.vstack([2 * p * (p - (p * p).sum()) for p in rows]), atol=1e-6
        )
    with pytest.raises(BoundsError, match="offsets are out of order"):
        softmax(mge.tensor(values), mge.tensor([0, 5, 4]))


def test_empty_and_cut_rows(on_numpy):
    assert E.jagged_to_padded_dense(np.zeros((0, 2), "f"), [0, 0, 0], 1, 7).tolist() == [[[7, 7]]] * 2
    assert E.jagged_to_padded_dense(np.zeros((0, 2), "f"), [0], 3).shape == (0, 3, 2)
    assert E.jagged_to_padded_dense([1, 2, 3], [0, 3], 0).shape == (1, 0)
    assert E.dense_to_jagged([[1, 2], [3, 4]], [0, 3, 4])[0].tolist() == [1, 2, 0, 3]


def test_auc_counts_ties_as_half():
    found = E.batch_auc([[1, 1, 2, 0], [1, 2, 3, 4]], [[1, 0, 1, 0], [1, 1, 1, 1]])
    assert found.tolist() == [3.5 / 4, 0.5]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: E.jagged_to_padded_dense([1, 2, 3], [0, 2, 1, 3], 2), "out of order"),
        (lambda: E.jagged_to_padded_dense([1, 2, 3], [1, 3], 2), "first offset"),
        (lambda: E.jagged_to_padded_dense([1, 2, 3], [0, 2], 2), "last offset"),
        (lambda: E.jagged_to_padded_dense([1, 2, 3], [0, 3], [2, 2]), "1 jagged axes"),
        (lambda: E.dense_to_jagged(np.ones((3, 2)), [0, 1]), "offsets for 1 rows"),
        (lambda: E.jagged_index_select([1, 2], [1, 1], [2]), "has 2 at position 0"),
        (lambda: E.permute_2D_sparse_data([0], [[3]], [1, 2]), "add up to 3"),
        (lambda: E.permute_pooled_embs(np.ones((1, 3)), [0, 1, 4], [1, 0]), "do not cut"),
        (lambda: E.block_bucketize_sparse_features([1], [-1], False, False, [2], 2), "at least 0"),
        (lambda: E.batch_auc([1, 2], [0, 2]), "labels from 0 to 1"),
    ],
)
def test_refusals(on_numpy, call, message):
    with pytest.raises(ArgumentError, match=message):
        call()
