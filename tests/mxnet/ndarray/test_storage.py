"""Views, shared memory, and the cost of writes."""

import multiprocessing
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import mxnet as mx
from mxnet import autograd, nd

ITEMS = st.integers(-2, 1) | st.builds(
    slice, *[st.none() | st.integers(-3, 3)] * 2, st.sampled_from([None, 2, -1])
)


def address(array):
    return array._read().ctypes.data


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(ITEMS, min_size=1, max_size=3).map(tuple), st.booleans())
def test_exactly_the_contiguous_parts_write_through(key, transposed):
    model = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    x = nd.array(model.T).T if transposed else nd.array(model)
    before, part, expected = x.copy(), x[key], model[(*key, ...)]
    assert_array_equal(part.asnumpy().ravel(), expected.ravel())
    part[:] = -1
    assert before.sum() == 276
    if expected.flags.c_contiguous:
        expected[...] = -1
    assert_array_equal(x.asnumpy(), model)


def test_a_run_that_crosses_rows():
    x = nd.zeros((3, 4))
    x.reshape(-1)[2:7].reshape(5, 1)[:] += 1
    assert x.asnumpy().ravel().tolist() == [0, 0, 1, 1, 1, 1, 1, 0, 0, 0, 0, 0]


def test_writes_reuse_the_buffer():
    table, momentum = nd.array(np.ones((50, 4))), nd.array(np.zeros((50, 4)))
    table.attach_grad(stype="row_sparse")
    start = address(table)
    table[3] = 2
    table[5][:] = table[3]
    table += 1
    with autograd.record():
        rows = nd.Embedding(nd.array([1, 1, 7]), table, 50, 4, sparse_grad=True)
    rows.backward()
    nd.sgd_mom_update(table, table.grad, momentum, lr=0.5, out=table)
    assert table.asnumpy()[[0, 1, 5, 7], 0].tolist() == [2, 1, 3, 1.5]
    nd.sgd_update(table, nd.ones((50, 4)), lr=1, out=table)
    assert address(table) == start


def test_sparse_arrays_never_take_their_dense_size():
    size = 10**11
    matrix = nd.sparse.csr_matrix(([1.0, 2.0], [5, size - 1], [0, 1, 2]), (2, size))
    weight, momentum = (nd.sparse.zeros("row_sparse", (size, 1)) for _ in range(2))
    weight.attach_grad()
    with autograd.record():
        loss = nd.dot(matrix * 2, weight)
    loss.backward()
    nd.sgd_mom_update(weight, weight.grad, momentum, lr=1, out=weight)
    assert weight.indices.asnumpy().tolist() == [5, size - 1]
    assert nd.dot(matrix, weight + weight).asnumpy().tolist() == [[-4], [-16]]


@pytest.mark.parametrize(
    "parts",
    [([1], [3], [0, 1]), ([1], [-1], [0, 1]), ([1], [0], [0, 2]), ([1, 2], [0], [0, 1]), ([1], [0], [1])],
)
def test_a_malformed_sparse_matrix_is_refused(parts):
    with pytest.raises(mx.MXNetError, match="not a valid csr"):
        nd.sparse.csr_matrix(parts, (1, 3))


def test_shared_memory_shows_writes_but_results_keep_their_values():
    source = np.zeros((2, 2), np.float32)
    x = nd.from_numpy(source)
    old = x.copy()
    x[1] += 2
    assert (source.tolist(), old.sum().asscalar()) == ([[0, 0], [2, 2]], 0)
    y = nd.ones(3)
    other = nd.from_dlpack(y.to_dlpack_for_write())
    other[0] = 5
    y *= 2
    assert other.asnumpy().tolist() == np.from_dlpack(y).tolist() == [10, 2, 2]


def test_a_failed_write_changes_nothing():
    x = nd.ones((2, 3))
    for write in (
        lambda: x.__iadd__(nd.ones((4, 2, 3))),
        lambda: nd.ones(4).copyto(x),
        lambda: x.__setitem__([0, 2], 5),
    ):
        with pytest.raises(mx.MXNetError):
            write()
    assert_array_equal(x.asnumpy(), np.ones((2, 3)))


def test_a_gpu_is_refused_when_it_is_used():
    with pytest.raises(mx.MXNetError, match=r"gpu\(0\) is not available"):
        nd.zeros(1, mx.gpu())


def test_forked_workers_draw_differently_and_repeatably():
    def draws():
        context = multiprocessing.get_context("fork")
        queue = context.SimpleQueue()
        mx.random.seed(3)
        for _ in range(2):
            worker = context.Process(target=lambda: queue.put(nd.random.uniform().asscalar()))
            worker.start()
            worker.join()
        return queue.get(), queue.get()

    first = draws()
    assert first[0] != first[1] and first == draws()


def test_threads_record_and_choose_contexts_for_themselves():
    seen = []
    with autograd.record(), mx.cpu(2):
        thread = threading.Thread(target=lambda: seen.append((autograd.is_recording(), mx.current_context())))
        thread.start()
        thread.join()
        assert nd.ones(1).context == mx.cpu(2)
    assert seen == [(False, mx.cpu())]
