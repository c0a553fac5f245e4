"""Collectives on three ranks, against NumPy on all ranks' data."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from ranks import Cases, needs_mpi

from tensorkiln import distributed as dist
from tensorkiln.backends.reference import ReferenceBackend
from tensorkiln.core import dtypes
from tensorkiln.core.plans import use_backend
from tensorkiln.distributed import transport
from tensorkiln.distributed.batch_norm import normalize_across
from tensorkiln.distributed.rendezvous import _process_mapping
from tensorkiln.prims.norm import Normalize
from tensorkiln.transforms.batching import vmap
from tensorkiln.transforms.forward import jvp
from tensorkiln.transforms.tape import vjp

case = Cases()
DATA = np.random.default_rng(0).integers(-9, 10, (3, 6, 3)).astype(np.float64)
ROWS = np.array([[1, 0, 5], [2, 2, 2], [0, 6, 0]])


def uneven(xs):
    parts = [np.split(x, np.cumsum(counts)[:-1]) for x, counts in zip(xs, ROWS, strict=True)]
    return [np.concatenate([part[rank] for part in parts]) for rank in range(3)]


# Each linear collective, and the results of all ranks from the operands of all.
LINEAR = [
    (dist.all_reduce, lambda xs: [xs.sum(0)] * 3),
    (dist.broadcast, lambda xs: [xs[0]] * 3),
    (lambda x: dist.all_gather(x, axis=-1), lambda xs: [np.concatenate(xs, 1)] * 3),
    (lambda x: dist.reduce_scatter(x, axis=1), lambda xs: np.split(xs.sum(0), 3, 1)),
    (
        lambda x: dist.all_to_all(x, split_axis=0, concat_axis=1),
        lambda xs: [np.concatenate(part, 1) for part in np.split(xs, 3, 1)],
    ),
    (lambda x: dist.all_to_all_rows(x, ROWS[dist.get_rank()])[0], uneven),
    (lambda x: dist.all_gather_rows(x)[0], lambda xs: [np.concatenate(xs)] * 3),
]


@case
def results_in_every_kind_of_dtype_and_layout(rank):
    for collective, formula in LINEAR:
        for dtype in dtypes.float32, dtypes.float16, dtypes.bfloat16, dtypes.int8, dtypes.int64:
            found = collective(np.asfortranarray(DATA[rank].astype(dtype)))
            assert found.dtype == dtype
            assert_array_equal(found.astype(np.float64), formula(DATA)[rank])
    assert dist.all_reduce(np.array(rank)).tolist() == 3
    assert dist.all_gather(np.zeros((0, 2))).shape == (0, 2)
    assert dist.all_gather(np.array(rank == 1)).tolist() == [False, True, False]


@case
def derivatives_are_the_transposes(rank):
    for collective, formula in LINEAR:
        function = lambda x, collective=collective: [collective(x)]  # noqa: E731
        weights = [np.arange(y.size).reshape(y.shape) + r * 1.0 for r, y in enumerate(formula(DATA))]
        expected = np.zeros_like(DATA[0])
        for index in np.ndindex(expected.shape):
            unit = np.zeros_like(DATA)
            unit[rank][index] = 1
            expected[index] = sum((y * w).sum() for y, w in zip(formula(unit), weights, strict=True))
        assert_array_equal(vjp(function, DATA[rank])[1]([weights[rank]])[0], expected)
        assert_array_equal(jvp(function, [DATA[0]], [DATA[rank]])[1][0], formula(DATA)[rank])


@case
def extremes_products_and_their_gradients(rank):
    for reducer in "max", "min", "prod":
        (y,), pullback = vjp(lambda x, reducer=reducer: [dist.all_reduce(x, reducer=reducer)], DATA[rank])
        assert_array_equal(y, getattr(DATA, reducer)(0))
        slope = np.delete(DATA, rank, 0).prod(0) if reducer == "prod" else DATA[rank] == y
        assert_allclose(pullback([np.ones_like(y)])[0], 3 * slope)
    assert np.isnan(dist.all_reduce(np.where(np.arange(3) == rank, np.nan, 1), reducer="max")).all()


@case
def under_vmap(rank):
    assert_array_equal(vmap(lambda x: [dist.all_reduce(x)], [DATA[rank]], [True])[0], DATA.sum(0))


@case
def buckets_of_mixed_values(rank):
    values = [DATA[rank], np.full((), 60000, np.float16), DATA[rank, 0], np.zeros((0, 2)), DATA[rank].T]
    expected = [DATA.mean(0), 60000, DATA.mean(0)[0], np.zeros((0, 2)), DATA.mean(0).T]
    for limit in 1, 200, 1 << 20:
        found = dist.all_reduce_many(values, mean=True, bucket_bytes=limit)
        assert [x.dtype for x in found] == [x.dtype for x in values]
        for actual, wanted in zip(found, expected, strict=True):
            assert_allclose(actual, wanted)
    assert_array_equal(dist.broadcast_many(values)[4], DATA[0].T)


@case
def subgroups_have_their_own_order(rank):
    if rank != 1:
        group = dist.Group((2, 0))
        assert dist.all_gather(np.array([rank]), group).tolist() == [2, 0]
        assert group.broadcast_object({"from": rank}) == {"from": 2}


@case
def mismatches_raise_on_every_rank_and_leave_the_job_usable(rank):
    with pytest.raises(dist.MismatchError, match=r"rank 0 .*float64\[2, 3\].*rank 2 .*float64\[3, 2\]"):
        dist.all_reduce(np.zeros((3, 2) if rank == 2 else (2, 3)))
    with pytest.raises(dist.MismatchError, match="int32"):
        dist.all_gather(np.zeros(2, "int32" if rank else "float32"))
    with pytest.raises(dist.MismatchError, match="broadcast"):
        (dist.broadcast if rank == 1 else dist.all_reduce)(np.zeros(2))
    with pytest.raises(dist.MismatchError):
        dist.all_reduce_many([np.zeros(1 + rank), np.zeros(3 - rank)])
    with pytest.raises(ValueError, match="shared equally"):
        dist.reduce_scatter(np.zeros(4))
    with pytest.raises(ValueError, match="do not share the rows"):
        dist.all_to_all_rows(np.zeros(4), [1, 1, 1])
    assert dist.all_reduce(np.ones(1)).tolist() == [3]


@case
def sums_are_right_on_either_side_of_what_the_check_carries(rank):
    for size in 0, 5, 2, 2048, 2049, 5:
        x = np.arange(size, dtype=np.float32)
        assert_array_equal(dist.all_reduce(x + rank), 3 * x + 3, strict=True)
    found = dist.all_reduce(np.float32([3e38, np.nan if rank else 0, -np.inf]))
    assert_array_equal(found, [np.inf, np.nan, -np.inf])
    with pytest.raises(dist.MismatchError, match="barrier"):
        dist.all_reduce(np.full(5, np.nan)) if rank else dist.world().barrier()
    with pytest.raises(dist.MismatchError, match="5000"):
        dist.all_reduce(np.ones(5 if rank else 5000))


@case
def batch_norm_of_uneven_batches_to_second_order(rank):
    rng = np.random.default_rng(1)
    (x, g, h), (weight, bias) = rng.normal(size=(3, 7, 2, 3)) + 5, rng.normal(size=(2, 1, 2, 1))
    own = [slice(0, 5), slice(5, 5), slice(5, 7)][rank]

    def derivatives(normalize, x, g, h):
        def first(x):
            return vjp(lambda *args: normalize(*args)[:1], x, weight, bias)[1]([g])

        (by_x, *others), pullback = vjp(first, x)
        return normalize(x, weight, bias)[0], by_x, pullback([h, weight * 0, bias * 0])[0], *others

    found = derivatives(lambda *args: normalize_across(*args, 0.1, dist.world()), x[own], g[own], h[own])
    expected = derivatives(Normalize((0, 2), 0.1), x, g, h)
    for actual, wanted in zip(found[:3], expected[:3], strict=True):
        assert_allclose(actual, wanted[own], atol=1e-10)
    for actual, wanted in zip(found[3:], expected[3:], strict=True):
        assert_allclose(dist.all_reduce(actual), wanted, atol=1e-10)


@case
def another_transport_serves_its_own_arrays(rank):
    class Foreign(np.ndarray):
        pass

    class Negating(transport.MpiTransport):
        def all_reduce(self, x, reducer):
            return -super().all_reduce(x, reducer)

    dist.register_transport("negating", Foreign, Negating)
    assert dist.all_reduce(np.ones(1).view(Foreign)).tolist() == [-3]
    assert dist.all_reduce(np.ones(1)).tolist() == [3]


@pytest.fixture(scope="module")
def failures():
    with use_backend(ReferenceBackend()):
        return case.run(3)


@needs_mpi
@pytest.mark.parametrize("name", case)
def test_on_three_ranks(failures, name):
    assert not failures[name], failures[name]


def test_hosts_are_described_in_blocks():
    assert _process_mapping(list("aabbcc")) == "(vector,(0,3,2))"
    assert _process_mapping(list("aaaba")) == "(vector,(0,1,3),(1,1,1),(0,1,1))"
