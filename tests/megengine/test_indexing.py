"""Any index reads, assigns and differentiates as it does in NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import megengine as mge
from megengine.autodiff import GradManager

SEEDED = settings(max_examples=300, derandomize=True, deadline=None, database=None)


@st.composite
def indexed_arrays(draw):
    """An array in some memory order, and an index that mixes every kind of item."""
    shape = tuple(draw(st.lists(st.sampled_from([0, 1, 2, 3, 3, 4, 5]), max_size=4)))
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    order = rng.permutation(len(shape))
    block = draw(st.sampled_from([(), (1,), (2,), (2, 3), (0,)]))
    bound = st.none() | st.integers(-6, 6)
    index, axis = [], 0
    while axis < len(shape) and (kind := draw(st.sampled_from([*"ssssiiaaamne", None]))):
        length, used = shape[axis], 1
        if kind == "i" and length:
            index.append(draw(st.integers(-length, length - 1)))
        elif kind == "a" and length:
            index.append(rng.integers(-length, length, block[draw(st.integers(0, 1)) :]))
        elif kind == "m":
            used = draw(st.integers(0, 2))
            index.append(np.asarray(rng.random(shape[axis : axis + used]) < 0.5))
        elif kind == "n":
            index.append(None)
            used = 0
        elif kind == "e" and not any(item is ... for item in index):
            index.append(...)
            used = draw(st.integers(0, len(shape) - axis))
        else:
            index.append(slice(draw(bound), draw(bound), draw(st.sampled_from([None, 1, 2, -1, -3]))))
        axis += used
    array = rng.integers(-99, 99, shape).astype(np.float32)
    tensor = mge.Tensor(array.transpose(order)).transpose(np.argsort(order))
    forms = [mge.Tensor, np.asarray]
    ours = tuple(draw(st.sampled_from(forms))(i) if isinstance(i, np.ndarray) else i for i in index)
    return array, tensor, tuple(index), ours


def picked_positions(array, index):
    """The flat positions that NumPy picks, or None if it refuses the index."""
    try:
        return np.asarray(np.arange(array.size).reshape(array.shape)[index])
    except IndexError:
        return None


def counting(shape):
    return np.arange(1, np.prod(shape, dtype=int) + 1, dtype=np.float32).reshape(shape)


@SEEDED
@given(indexed_arrays())
def test_reading_and_its_gradient(example):
    array, x, index, ours = example
    places = picked_positions(array, index)
    if places is None:
        with pytest.raises(IndexError):
            x[ours]
        return
    weights = counting(places.shape)
    with GradManager().attach(x) as manager:
        y = x[ours]
        manager.backward(y, mge.Tensor(weights))
    np.testing.assert_array_equal(y.numpy(), np.asarray(array[index]), strict=True)
    expected = np.bincount(places.ravel(), weights.ravel(), array.size).reshape(array.shape)
    if places.size or x.grad is not None:
        np.testing.assert_array_equal(x.grad.numpy(), expected)


@SEEDED
@given(indexed_arrays(), st.integers(0, 3), st.booleans())
def test_assignment_changes_only_its_own_tensor(example, dropped_axes, shared):
    array, x, index, ours = example
    places = picked_positions(array, index)
    if places is None:
        with pytest.raises(IndexError):
            x[ours] = 0
        return
    other, before = x.detach() if shared else None, array.copy()
    new = counting(places.shape[dropped_axes:])
    array[index] = new
    x[ours] = mge.Tensor(new)
    np.testing.assert_array_equal(x.numpy(), array, strict=True)
    if shared:
        np.testing.assert_array_equal(other.numpy(), before)


@SEEDED
@given(indexed_arrays())
def test_each_element_of_an_assignment_has_one_source(example):
    array, x, index, ours = example
    places = picked_positions(array, index)
    if places is None or not places.size:
        return
    new, weights = mge.Tensor(np.zeros(places.shape, np.float32)), counting(array.shape)
    with GradManager().attach([x, new]) as manager:
        y = x * 1
        y[ours] = new
        manager.backward(y, mge.Tensor(weights))
    # Where an index repeats, the last write stands.
    last = dict(zip(places.ravel(), range(places.size), strict=True))
    by_new = np.zeros(places.size)
    by_new[list(last.values())] = weights.ravel()[list(last)]
    weights[index] = 0
    np.testing.assert_array_equal(new.grad.numpy().ravel(), by_new)
    np.testing.assert_array_equal(0 if x.grad is None else x.grad.numpy(), weights)


@pytest.mark.parametrize("index", [3, -4, [0, 3], np.array([[-4]]), (0, 2), np.s_[:, [2]], [2**32], 2**70])
def test_an_index_out_of_range_changes_nothing(index):
    x = mge.Tensor(np.ones((3, 2), np.float32))
    with pytest.raises(IndexError):
        x[index]
    with pytest.raises(IndexError):
        x[index] = 5
    np.testing.assert_array_equal(x.numpy(), np.ones((3, 2)))


def test_a_mask_must_cover_its_axes():
    with pytest.raises(IndexError, match="mask"):
        mge.Tensor([1, 2, 3])[mge.Tensor([True, False])]


def test_a_whole_assignment_repeats_a_value_with_fewer_axes():
    x = mge.Parameter(np.zeros((2, 3), np.float32))
    x[...] = 2
    assert x.tolist() == [[2, 2, 2]] * 2
    x[...] = mge.Tensor([1, 2, 3])
    np.testing.assert_array_equal(x.numpy(), np.float32([[1, 2, 3]] * 2), strict=True)


def test_a_write_reuses_the_buffer():
    x = mge.Tensor(np.zeros((1000, 8), np.float32))
    address = x.value.ctypes.data
    x[3] = 1
    x[[5, 7], 2:] = x[3, 2:]
    x[9] += 2
    x *= 2
    assert x.value.ctypes.data == address
    assert x.sum().item() == 2 * (8 + 12 + 16)
