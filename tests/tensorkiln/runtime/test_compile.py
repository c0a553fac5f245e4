import threading

import numpy as np
import pytest
from graph_programs import random_program

from tensorkiln.backends.reference import ReferenceBackend
from tensorkiln.core import plans
from tensorkiln.core.errors import BoundsError, ShapeError
from tensorkiln.core.values import Handle, spec_of
from tensorkiln.graph.verify import verify
from tensorkiln.prims.elementwise import add, mul, tanh
from tensorkiln.prims.gather import Gather, Scatter
from tensorkiln.prims.linalg import Inverse
from tensorkiln.prims.matmul import MatMul
from tensorkiln.prims.slicing import UpdateSlice
from tensorkiln.runtime.compile import CompiledFunction, Executable
from tensorkiln.runtime.optimize import passes
from tensorkiln.transforms.tracing import trace


def graph_of(function, *args):
    return trace(function, list(map(spec_of, args)))


def assert_all_close(found, expected):
    for one, other in zip(found, expected, strict=True):
        # Winograd's rounding, carried through a dozen operations.
        np.testing.assert_allclose(one, other, atol=1e-4 * max(np.abs(other).max(), 1), strict=True)


@pytest.mark.parametrize("seed", range(24))
def test_random_programs_give_the_reference_results(seed):
    function, args = random_program(seed)
    with plans.use_backend(ReferenceBackend()):
        expected = [np.array(result) for result in function(*args)]
    executable = Executable(graph := graph_of(function, *args), updated=2)
    for each in passes(plans.current_backend().supports):
        verify(graph := each(graph))

    assert_all_close(executable(*args), expected)
    state = [Handle(arg.copy("K")) for arg in args[:2]]
    others = executable.run_updating(state, args[2])
    assert_all_close([*[handle.value for handle in state], *others], expected)


def test_state_is_updated_where_it_lies_unless_it_is_shared():
    state, step = Handle(np.zeros(100, np.float32)), np.ones(100, np.float32)
    executable = Executable(graph_of(lambda x, y: [add(x, y), mul(x, 2)], step, step), updated=1)
    address = state.value.ctypes.data
    executable.run_updating([state], step)
    assert state.value.ctypes.data == address

    held = state.value
    (doubled,) = executable.run_updating([state], step)
    assert (held[0], state.value[0], doubled[0]) == (1, 2, 2)


def test_a_few_rows_of_a_table_are_updated_without_a_copy():
    table, rows = Handle(np.ones((1000, 16), np.float32)), np.array([3, 5], np.int32)
    graph = graph_of(lambda t, i: [Scatter(True)(t, mul(Gather()(t, i), 2), i)], table.value, rows)
    program, _ = plans.current_backend().lower_whole(graph, [table.value, rows], 1)
    assert sum(step.cycles for step in program.steps) < 1000
    Executable(graph, 1).run_updating([table], rows)
    assert table.value.sum() == 16000 + 2 * 16 * 2


@pytest.mark.parametrize("rows", [1, 5])
def test_weights_that_are_used_again_and_again_follow_an_update_between_the_uses(rows):
    def recur(w, x, patch):
        w = mul(w, 0.2)
        for _ in range(2):
            for _ in range(5):
                x = tanh(MatMul()(x, w))
            w = UpdateSlice((range(rows), range(40)))(w, add(x, patch))
        return [x]

    rng = np.random.default_rng(0)
    args = [rng.normal(size=(count, 40)).astype(np.float32) for count in (40, rows, rows)]
    with plans.use_backend(ReferenceBackend()):
        (expected,) = recur(*args)
    np.testing.assert_allclose(
        CompiledFunction(recur)(*args)[0], expected, atol=1e-4
    )  # Ten layers' rounding.


def test_what_the_back_end_lacks_runs_between_native_segments():
    x = np.random.default_rng(0).standard_normal((4, 4), np.float32) + 4 * np.eye(4, dtype=np.float32)
    (found,) = CompiledFunction(lambda x: [add(tanh(Inverse()(mul(x, 2))), x)])(x)
    np.testing.assert_allclose(found, np.tanh(np.linalg.inv(2 * x)) + x, rtol=1e-5)


def test_bad_arguments_raise_and_leave_the_executable_usable():
    table, rows = np.eye(3, dtype=np.float32), np.array([2, 0], np.int32)
    executable = Executable(graph_of(lambda t, i: [Gather()(t, i)], table, rows))
    with pytest.raises(BoundsError, match="3"):
        executable(table, rows + 1)
    with pytest.raises(ShapeError, match=r"int32\[1\]"):
        executable(table, rows[:1])
    np.testing.assert_array_equal(executable(table, rows)[0], table[rows])


def test_a_long_chain_is_cut_into_a_few_kinds_of_kernel():
    def chain(x):
        for _ in range(2500):
            x = add(mul(x, 0.5), 1)
        return [x]

    x = np.zeros(8, np.float32)
    program, _ = plans.current_backend().lower_whole(graph_of(chain, x), [x])
    assert len({step.recipe for step in program.steps}) <= 3
    np.testing.assert_array_equal(CompiledFunction(chain)(x)[0], x + 2)


def test_threads_share_an_executable():
    function, args = random_program(1)
    compiled, results = CompiledFunction(function), []
    threads = [threading.Thread(target=lambda: results.append(compiled(*args))) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(results) == 4
    for result in results:
        for one, other in zip(result, results[0], strict=True):
            np.testing.assert_array_equal(one, other)
