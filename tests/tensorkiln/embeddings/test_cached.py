import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import megengine as mge
from megengine import jit
from megengine.autodiff import GradManager
from tensorkiln.core.errors import ArgumentError, BoundsError, TensorkilnError
from tensorkiln.embeddings import CachedTableBatchedEmbedding, TableBatchedEmbedding
from tensorkiln.formats.errors import FileFormatError

from .bags import all_weights, random_bags, train

pytestmark = pytest.mark.usefixtures("on_numpy")
SPECS, FEATURES = [(300, 4), (5, 6)], [0, 1, 0]
OPTIONS = {"optimizer": "partial_rowwise_adam", "lr": 0.1, "feature_table_map": FEATURES, "seed": 3}


def batches(count):
    rng = np.random.default_rng(0)
    return [(rng.standard_normal((3, 14), "f"), *random_bags(rng, SPECS, FEATURES, 3)) for _ in range(count)]


@pytest.mark.parametrize("policy", ["lru", "lfu"])
def test_it_trains_as_tables_in_memory_do_and_goes_on_after_reopening(tmp_path, policy):
    plain, steps = TableBatchedEmbedding(SPECS, **OPTIONS), batches(30)
    for part in steps[:15], steps[15:]:
        options = {"path": tmp_path, "cache_bytes": 4500, "cache_policy": policy}
        with CachedTableBatchedEmbedding(SPECS, **options, **OPTIONS) as cached:
            for grad, *bags in part:
                ours, theirs = (mge.tensor(np.linspace(1, 2, len(bags[0]))) for _ in range(2))
                out = train(cached, grad, *bags, ours, also=[ours])
                np.testing.assert_array_equal(out, train(plain, grad, *bags, theirs, also=[theirs]))
                np.testing.assert_array_equal(ours.grad.numpy(), theirs.grad.numpy())
            assert cached.cache_stats().rows_written > 50
            np.testing.assert_equal(all_weights(cached), all_weights(plain))
            np.testing.assert_equal(cached.optimizer_state(0), plain.optimizer_state(0))


@pytest.mark.parametrize("without_host", [False, True])
def test_a_traced_step_with_a_prefetch_that_evicts_its_rows(tmp_path, without_host):
    cached = CachedTableBatchedEmbedding([(300, 4)], lr=1, path=tmp_path, cache_bytes=400)
    cached.set_weights(0, np.zeros((300, 4)))
    manager, offsets = GradManager().attach(cached.parameters()), mge.tensor([0, 3])

    @jit.trace(without_host=without_host)
    def step(indices):
        with manager:
            out = cached(indices, offsets)
            cached.prefetch(indices + 3, offsets)
            manager.backward(out.sum())

    for first in range(0, 15, 3):
        cached.lr = first
        step(mge.tensor([first, first + 1, first + 2]))
    np.testing.assert_array_equal(cached.weights(0)[:16, 0], [*np.repeat(range(0, -15, -3), 3), 0])
    cached.close()


@pytest.mark.parametrize(("policy", "hits"), [("lru", 3), ("lfu", 4)])
def test_the_policy_decides_what_stays(tmp_path, policy, hits):
    with CachedTableBatchedEmbedding(
        [(99, 4)], path=tmp_path, cache_bytes=200, cache_policy=policy
    ) as cached:
        for row in 0, 0, 0, 1, 2, 0:  # The cache holds two rows.
            cached([row], [0, 1])
        cached.prefetch([7], [0, 1])
        cached([7], [0, 1])
        assert cached.cache_stats()[:2] == (hits, 7 - hits)
        assert cached.cache_stats(0).hit_rate == hits / 7
        with pytest.raises(ArgumentError, match="touches 3 rows, but its cache holds 2"):
            cached([1, 2, 3], [0, 3])
        with pytest.raises(BoundsError, match="index 99"):
            cached.prefetch([99], [0, 1])


ENDLESS = """
import sys, numpy as np, tensorkiln.embeddings as E
from megengine.autodiff import GradManager
tables = E.CachedTableBatchedEmbedding([(64, 4)], lr=1, path=sys.argv[1], cache_bytes=1000)
tables.set_weights(0, np.zeros((64, 4)))
for sweep in range(10_000):
    for first in range(0, 64, 8):
        with GradManager().attach(tables.parameters()) as manager:
            manager.backward(tables(range(first, first + 8), [0, 8]))
        if sweep == 2 and first == 32:
            print(flush=True)
    tables.flush()
"""


def test_after_a_kill_the_last_flushed_state_opens_whole(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORKILN_BACKEND", "reference")
    with subprocess.Popen([sys.executable, "-c", ENDLESS, tmp_path], stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        child.kill()
    with CachedTableBatchedEmbedding([(64, 4)], path=tmp_path, cache_bytes=1000) as cached:
        # Every sweep takes 1 from every weight.
        (weight,) = np.unique(cached.weights(0))
    assert weight <= -2


def test_training_stays_within_the_cache_and_a_fifth(tmp_path):
    budget, rng = 8 << 20, np.random.default_rng(0)
    rows = 4 * budget // 1024
    tracemalloc.start()
    with CachedTableBatchedEmbedding([(rows, 256)], path=tmp_path, cache_bytes=budget) as cached:
        for _ in range(100):
            train(cached, np.ones((1, 256), "f"), rng.integers(0, rows, 100), [0, 100])
        assert cached.cache_stats().rows_written
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.2 * budget


def test_a_folder_that_is_open_different_or_damaged_is_refused(tmp_path):
    def open_tables(width=4):
        return CachedTableBatchedEmbedding([(64, width)], path=tmp_path, cache_bytes=1000)

    with open_tables() as cached, pytest.raises(TensorkilnError, match="already open"):
        open_tables()
    with pytest.raises(TensorkilnError, match="are closed"):
        cached([1], [0, 1])
    with pytest.raises(ArgumentError, match="holds"):
        open_tables(8)
    for name, length, words in ("rows", 9, "has 9 bytes"), ("state", -1, "checksum"), ("state", 20, "header"):
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:length])
        with pytest.raises(FileFormatError, match=words):
            open_tables()
