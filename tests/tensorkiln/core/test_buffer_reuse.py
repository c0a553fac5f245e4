import numpy as np
import pytest

from tensorkiln.core import dtypes
from tensorkiln.core.primitive import overwrite
from tensorkiln.core.values import Handle, owns_buffer, scalar
from tensorkiln.prims.broadcast import full
from tensorkiln.prims.elementwise import add, mul
from tensorkiln.prims.gather import gather
from tensorkiln.prims.shape import Reshape
from tensorkiln.prims.slicing import Slice, UpdateSlice
from tensorkiln.transforms.tape import Recorder, vjp

# Small values and large ones come from different allocators.
sizes = pytest.mark.parametrize("size", [4, 1 << 17])


def ones(size):
    return Handle(add(np.zeros(size, np.float32), 1))


def address(handle):
    return handle.value.__array_interface__["data"][0]


def write_first(handle):
    overwrite(UpdateSlice((range(1),)), [handle], np.array([7], np.float32))
    assert handle.value[:2].tolist() == [7, 1]


@sizes
def test_an_unshared_buffer_is_written_in_place(size):
    handle = ones(size)
    before = address(handle)
    write_first(handle)
    write_first(handle)
    assert address(handle) == before


@sizes
@pytest.mark.parametrize(
    "share",
    [lambda x: x, lambda x: Slice((range(2),))(x), lambda x: Reshape((2, x.size // 2))(x), memoryview],
    ids=["itself", "slice", "reshape", "memoryview"],
)
def test_a_shared_buffer_is_left_alone(size, share):
    handle = ones(size)
    other = share(handle.value)
    write_first(handle)
    assert (np.asarray(other) == 1).all()


@sizes
def test_a_view_does_not_write_through_to_its_source(size):
    whole = ones(size)
    write_first(Handle(Slice((range(3),))(whole.value)))
    assert (whole.value == 1).all()


@sizes
def test_two_views_of_a_dropped_source_stay_apart(size):
    whole = ones(size)
    first, second = (Handle(Slice((range(3),))(whole.value)) for _ in range(2))
    del whole
    write_first(first)
    assert (second.value == 1).all()


@sizes
def test_a_value_saved_by_the_tape_is_left_alone(size):
    handle = ones(size)
    _, pullback = vjp(lambda x: [mul(x, handle.value)], np.zeros(size, np.float32))
    write_first(handle)
    assert (pullback([np.ones(size, np.float32)])[0] == 1).all()


def test_a_lookup_does_not_keep_the_table_from_being_written_in_place():
    table, recorder = ones(8), Recorder()
    rows = gather(recorder.watch(table.value), np.array([1]))
    assert recorder.follows(rows) and owns_buffer(table)


def test_constants_and_foreign_memory_are_never_written():
    write_first(Handle(full((4,), 1, dtypes.float32)))
    assert scalar(1, dtypes.float32) == 1
    memory = bytearray(np.ones(4, np.float32).tobytes())
    write_first(Handle(np.frombuffer(memory, np.float32)))
    assert (np.frombuffer(memory, np.float32) == 1).all()


def test_an_operand_that_overlaps_the_target_is_read_before_it_is_written():
    handle = Handle(np.arange(100, dtype=np.float32))
    overwrite(add, [handle], Slice((range(99, -1, -1),))(handle.value))
    assert (handle.value == 99).all()


def test_a_result_larger_than_its_target_rebinds_it():
    handle = ones(4)
    overwrite(add, [handle], np.ones((3, 4), np.float32))
    np.testing.assert_array_equal(handle.value, np.full((3, 4), 2, np.float32), strict=True)


def test_scalars_keep_the_sign_of_zero_and_wrap_around():
    assert [np.signbit(scalar(zero, dtypes.float32)) for zero in (0.0, -0.0)] == [False, True]
    assert scalar(-1, dtypes.uint8) == 255 and scalar(1e10, dtypes.float16) == np.inf
