import numpy as np
import pytest
from ranks import needs_mpi

import megengine as mge
from tensorkiln import distributed
from tensorkiln.core.errors import BoundsError
from tensorkiln.embeddings import ShardedTableBatchedEmbedding, TableBatchedEmbedding

from .bags import all_weights, random_bags, train

SPECS, FEATURES = [(9, 4), (1, 4), (6, 4)], [2, 0, 1, 0]
OPTIONS = {"optimizer": "rowwise_adagrad", "lr": 0.5, "feature_table_map": FEATURES}
# Sharding, pooling, and each rank's batch sizes by feature.
CASES = [
    ("table", "sum", [[3] * 4, [2] * 4]),
    ("row", "mean", [[3] * 4, [2] * 4]),
    (["row", 1, "table"], "none", [[2] * 4, [3] * 4]),
    ("row", "sum", [[1, 0, 2, 3], [2, 2, 0, 1]]),
]


def filled(module):
    for table, shape in enumerate(SPECS):
        module.set_weights(table, np.random.default_rng(table).standard_normal(shape))
    return module


def batch(rank, sizes):
    """Indices, offsets and per-sample weights."""
    indices, offsets = random_bags(np.random.default_rng(rank), SPECS, FEATURES, sizes, 3)
    return indices, offsets, np.linspace(1, 2, len(indices), dtype="f")


def sharded_step(sharding, pooling, sizes):
    module = filled(ShardedTableBatchedEmbedding(SPECS, pooling, sharding=sharding, **OPTIONS))
    own = sizes[distributed.get_rank()]
    indices, offsets, weights = batch(distributed.get_rank(), own)
    given = [] if pooling == "none" else [mge.tensor(weights)]
    args = indices, offsets, next(iter(given), None), own if len(set(own)) > 1 else None
    out = module(*args).numpy()
    train(module, out, *args, also=given)
    return out, [tensor.grad.numpy() for tensor in given], all_weights(module)


def on_each_rank():
    with pytest.raises(BoundsError, match=r"rank 1: table 0 .* index 9"):
        ShardedTableBatchedEmbedding([(9, 4)], sharding="row")([8 + distributed.get_rank()], [0, 1])
    return [sharded_step(*case) for case in CASES]


@needs_mpi
def test_two_ranks_train_as_one_module_does_on_both_batches(on_numpy):
    for (_, pooling, sizes), *ranks in zip(CASES, *distributed.launch(on_each_rank, 2), strict=True):
        # Here each rank's features are features of their own.
        options = OPTIONS | {"feature_table_map": FEATURES * 2}
        whole = filled(TableBatchedEmbedding(SPECS, pooling, **options))
        indices, offsets, weights = zip(*map(batch, range(2), sizes), strict=True)
        given = [] if pooling == "none" else [mge.tensor(np.concatenate(weights))]
        edges = np.r_[offsets[0], offsets[1][1:] + offsets[0][-1]]
        args = np.concatenate(indices), edges, next(iter(given), None), sizes[0] + sizes[1]
        expected = whole(*args).numpy()
        train(whole, expected, *args, also=given)
        by_feature = [
            out.reshape(-1, 4, 4).swapaxes(0, 1) if out.ndim == 2 and pooling != "none" else out
            for out, *_ in ranks
        ]
        np.testing.assert_allclose(
            np.r_[by_feature[0].ravel(), by_feature[1].ravel()], expected.ravel(), 1e-5, 1e-6
        )
        for tensor in given:
            np.testing.assert_allclose(np.r_[ranks[0][1][0], ranks[1][1][0]], tensor.grad.numpy(), 1e-5, 1e-5)
        for *_, tables in ranks:
            np.testing.assert_allclose(np.vstack(tables), np.vstack(all_weights(whole)), 1e-5, 1e-6)


def test_one_process_needs_no_mpi(on_numpy):
    sharded, plain = (
        filled(kind(SPECS, **OPTIONS)) for kind in (ShardedTableBatchedEmbedding, TableBatchedEmbedding)
    )
    for module in sharded, plain:
        train(module, np.ones((2, 16), "f"), *batch(0, 2))
    np.testing.assert_equal(all_weights(sharded), all_weights(plain))
