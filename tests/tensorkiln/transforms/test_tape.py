import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tensorkiln.core import dtypes
from tensorkiln.core.errors import DTypeError, ShapeError
from tensorkiln.core.values import concrete
from tensorkiln.prims.activations import relu
from tensorkiln.prims.elementwise import add, exp, mul, neg, sin
from tensorkiln.prims.matmul import MatMul
from tensorkiln.prims.pointwise import cast
from tensorkiln.prims.shape import stop_gradient
from tensorkiln.transforms.tape import Recorder, vjp

X = np.array([[0.3, -1.2], [0.7, 2.0]])
ONES = np.ones((2, 2))


@pytest.fixture
def no_collector():
    """Memory must come back by reference counts alone."""
    gc.disable()
    yield
    gc.enable()


def grad(function):
    return lambda x: vjp(lambda x: [function(x)], x)[1]([np.ones(x.shape)])[0]


def finish(recorder, output, source):
    recorder.recording = False
    (found,) = recorder.gradients([output], [ONES], [source])
    recorder.release()
    return found


@pytest.mark.usefixtures("no_collector")
@pytest.mark.parametrize(
    ("function", "keeps_operand", "keeps_result"),
    [
        (lambda x: add(x, x), False, False),
        (lambda x: mul(x, X), False, False),
        (lambda x: MatMul()(x, X), False, False),
        (lambda x: mul(x, x), True, False),
        (sin, True, False),
        (exp, False, True),
        (relu, False, True),
    ],
)
def test_the_tape_keeps_only_what_a_derivative_reads(function, keeps_operand, keeps_result):
    recorder = Recorder()
    source = recorder.watch(X)
    operand = neg(source)
    result = function(operand)
    references = weakref.ref(operand.value), weakref.ref(result.value)
    output = neg(result)
    del operand, result
    assert [reference() is not None for reference in references] == [keeps_operand, keeps_result]
    recorder.recording = False
    recorder.gradients([output], [ONES], [source])
    assert [reference() for reference in references] == [None, None]


@pytest.mark.usefixtures("no_collector")
def test_unused_branches_and_released_recorders_free_their_values():
    recorder = Recorder()
    source = recorder.watch(X)
    unused = weakref.ref(exp(source).value)
    assert unused() is None
    saved = exp(source)
    reference, output = weakref.ref(saved.value), neg(saved)
    del saved
    assert reference() is not None
    recorder.release()
    assert reference() is None and type(neg(output)) is np.ndarray


@pytest.mark.parametrize("first", [0, 1])
def test_recorders_may_overlap_and_end_in_either_order(first):
    recorders = [Recorder()]
    sources = [recorders[0].watch(X)]
    early = sin(sources[0])
    recorders.append(Recorder())
    sources.append(recorders[1].watch(2 * X))
    output = mul(early, sources[1])
    expected = [np.cos(X) * 2 * X, np.sin(X)]
    for k in first, 1 - first:
        np.testing.assert_allclose(concrete(finish(recorders[k], output, sources[k])), expected[k])


def test_a_recorder_that_starts_late_sees_only_what_follows():
    outer, inner = Recorder(), Recorder()
    x = outer.watch(X)
    before = mul(x, x)
    again = inner.watch(x)
    output = mul(before, again)
    np.testing.assert_allclose(concrete(finish(inner, output, again)), X**2)
    np.testing.assert_allclose(finish(outer, output, x), 3 * X**2)


def test_third_derivatives():
    found = grad(grad(grad(lambda x: mul(exp(x), sin(x)))))(X)
    np.testing.assert_allclose(found, 2 * np.exp(X) * (np.cos(X) - np.sin(X)))


def test_a_recorder_can_record_its_own_backward_pass():
    recorder = Recorder()
    x = recorder.watch(X)
    (slope,) = recorder.gradients([sin(x)], [ONES], [x], retain=True)
    np.testing.assert_allclose(finish(recorder, slope, x), -np.sin(X))


def test_nested_gradients_do_not_confuse_their_variables():
    np.testing.assert_array_equal(grad(lambda x: mul(x, grad(lambda y: add(x, y))(x)))(X), ONES)


def test_a_pullback_can_be_used_again_and_leaves_its_cotangent_alone():
    _, pullback = vjp(lambda x: [add(add(x, x), x)], X)
    cotangent = ONES.copy()
    for _ in range(2):
        np.testing.assert_array_equal(pullback([cotangent])[0], 3 * ONES)


def test_stopped_and_integer_paths_carry_no_gradient():
    np.testing.assert_array_equal(grad(lambda x: mul(x, stop_gradient(x)))(X), X)
    np.testing.assert_array_equal(grad(lambda x: cast(cast(x, dtypes.int32), x.dtype))(X), 0 * X)
    assert not vjp(lambda n: [cast(n, dtypes.float64)], np.ones((2, 2), np.int32))[1]([ONES])[0].any()


def test_a_cast_gives_its_gradient_in_the_dtype_of_its_operand():
    (found,) = vjp(lambda x: [cast(x, dtypes.float16)], X)[1]([np.full((2, 2), 3, np.float16)])
    np.testing.assert_array_equal(found, 3 * ONES, strict=True)


def test_a_cotangent_must_fit_its_output():
    _, pullback = vjp(lambda x: [sin(x)], X)
    with pytest.raises(ShapeError, match=r"\(3,\)"):
        pullback([np.ones(3)])
    with pytest.raises(DTypeError, match="float32"):
        pullback([ONES.astype(np.float32)])


def test_a_chain_of_100000_operations_needs_no_recursion():
    def chain(x):
        for _ in range(100_000):
            x = neg(x)
        return x

    np.testing.assert_array_equal(grad(chain)(X), ONES)


def test_threads_record_side_by_side():
    def work(k):
        return [grad(lambda x: mul(sin(x), k))(X) for _ in range(100)]

    with ThreadPoolExecutor(4) as pool:
        for k, found in enumerate(pool.map(work, range(4))):
            np.testing.assert_allclose(found, [k * np.cos(X)] * 100)
