"""Table-batched embeddings on a GPU, against their NumPy definitions."""

import io
import itertools

import numpy as np
import pytest
from host_gpu import EVERYTHING, stand_in_gpus

import megengine as mge
from megengine.autodiff import GradManager
from megengine.jit import trace
from tensorkiln import embeddings
from tensorkiln.core.errors import BoundsError
from tensorkiln.core.primitive import overwrite
from tensorkiln.core.values import Handle, concrete
from tensorkiln.embeddings.tables import laid_out
from tensorkiln.prims.embedding.bags import LookUpBags, SampleWeightGrad, StepRows
from tensorkiln.prims.embedding.layout import Bags
from tensorkiln.prims.embedding.optimizers import RULES
from tensorkiln.prims.embedding.rows import BITS, RowFormat
from tensorkiln.runtime import devices

pytestmark = pytest.mark.usefixtures("on_numpy")
ROWS = 11
NUMBERS = (
    np.float32([0.1, 1e-3, 0.9, 0.99, 0.01, 0.02, 0.8, 0.3]),
    np.array(3, np.int32),
    np.array(7, np.int32),
)


def filled(formats, rule=None, remapped=None):
    rng = np.random.default_rng(0)
    tables = laid_out("test", [(ROWS, format) for format in formats], None, rule, remapped)
    storage = np.zeros(tables[-1].end, np.uint8)
    for table in tables:
        table.row_bytes(storage)[:] = table.format.encode(
            rng.normal(size=(ROWS, table.format.width)).astype("f")
        )
        for moment in table.moment_views(storage):
            moment[:] = rng.random(moment.shape)
        if table.remapping:
            storage[table.remapping[0] :][: 4 * ROWS].view(np.int32)[:] = rng.permutation(ROWS) - 1
    return tables, storage


def request(bags, dtype=np.int32, batch=5, longest=30):
    """Indices, offsets, weights and a gradient. Some bags are empty, and rows repeat."""
    rng = np.random.default_rng(1)
    count = batch * len(bags.features) if bags.batches is None else np.sum(bags.batches)
    offsets = np.r_[0, (rng.integers(0, longest, count) * (rng.random(count) < 0.8)).cumsum()].astype(dtype)
    indices = np.r_[rng.integers(0, ROWS, offsets[-1]), [99] * 3 * bags.padded].astype(dtype)
    grad = rng.normal(size=bags.result_shape("test", indices, offsets))
    return indices, offsets, rng.random(len(indices), np.float32), grad.astype(np.float32)


def both(gpu, calls):
    """The results of (primitive, *arrays) on the GPU and by definition. The kernels compile at once."""
    placed = [(prim, list(map(gpu.put, arrays))) for prim, *arrays in calls]
    for prim, args in placed:
        gpu.plan(prim, args)
    gpu.host_runs.clear()
    pairs = [
        (concrete(prim(*args)), prim(*call[1:])) for (prim, args), call in zip(placed, calls, strict=True)
    ]
    assert not gpu.host_runs
    return pairs


def test_look_ups_in_every_format(gpu):
    formats = [RowFormat(precision, 12) for precision in BITS]
    formats += [RowFormat("int8", 5, True), RowFormat("int4", 6, True), RowFormat("int8", 12), formats[0]]
    tables, storage = filled(formats, remapped=[None] * 8 + [ROWS] * 2)
    varied = Bags(tables, (0, 3, 0), "mean", ((2, 0), (1, 3), (0, 4)), padded=True)
    calls = []
    for bags, dtype, weighted in [
        (Bags(tables, (*range(10), 0), "sum"), np.int32, False),
        (Bags(tables, (0, 8, 0), "none"), np.int64, False),
        (varied, np.int32, True),
    ]:
        indices, offsets, weights, grad = request(bags, dtype)
        calls += [(LookUpBags(bags), storage, indices, offsets, *[weights] * weighted)]
        calls += [(SampleWeightGrad(bags), storage, indices, offsets, grad)] * weighted
    empty = LookUpBags(Bags(tables, (0,), "sum"))
    calls += [(empty, storage, np.int32([]), np.zeros(count, np.int32)) for count in (1, 3)]
    for found, expected in both(gpu, calls):
        # Float32 sums of up to 30 terms.
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5, strict=True)


def test_every_optimizer_steps_as_defined(gpu):
    # The widths are less than a block of threads, and more.
    wide, half = [RowFormat("float32", width) for width in (5, 300)], RowFormat("float16", 5)
    cases = [
        (wide, {"pooling": "sum"}, False),
        ([half, wide[0]], {"pooling": "mean", "padded": True}, True),
        ([wide[0]] * 2, {"pooling": "none"}, False),
    ]
    calls = []
    pairs = itertools.product(RULES, cases) if EVERYTHING else zip(RULES, itertools.cycle(cases))
    for optimizer, (formats, options, weighted) in pairs:
        tables, storage = filled(formats, RULES[optimizer])
        indices, offsets, weights, grad = request(bags := Bags(tables, (1, 0, 1), **options))
        prim = StepRows(bags, optimizer, weighted, stochastic=True)
        calls += [(prim, storage, grad, indices, offsets, *NUMBERS, *[weights] * weighted)]
    for (prim, *_), results in zip(calls, both(gpu, calls), strict=True):
        for table in prim.bags.tables:
            found, expected = ([table.read(x, np.arange(ROWS)), *table.moment_views(x)] for x in results)
            if table.format.precision == "float16":
                # The noise is the same, so only a sum that differs in its last bit can round the other way.
                assert np.mean(found[0] == expected[0]) > 0.95
                np.testing.assert_allclose(found.pop(0), expected.pop(0), rtol=1e-3)
            for actual, wanted in zip(found, expected, strict=True):
                np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-5, err_msg=prim.optimizer)


@pytest.mark.parametrize(
    ("indices", "offsets", "message"),
    [
        ([0, ROWS, 1], [0, 1, 3], "index 11 at position 1"),
        ([0, 1, -1], [0, 1, 3], "index -1 at position 2"),
        ([0, 1, 2], [1, 1, 3], r"offsets\[0\] must be 0"),
        ([0, 1, 2], [0, 1 << 30, 3], r"offsets\[1\] is 1073741824"),
        ([0, 1, 2], [0, -5, 3], r"offsets\[1\] is -5"),
        ([0, 1, 2], [0, 1, 2], "the last offset"),
    ],
)
def test_bad_bags_raise_and_change_nothing(gpu, indices, offsets, message):
    tables, storage = filled([RowFormat("float32", 5)], RULES["sgd"])
    bags, state = Bags(tables, (0,), "sum"), Handle(gpu.put(storage))
    pair = [gpu.put(np.int32(x)) for x in (indices, offsets)]
    with pytest.raises(BoundsError, match=message):
        LookUpBags(bags)(state.value, *pair)
    with pytest.raises(BoundsError, match=message):
        overwrite(StepRows(bags, "sgd"), [state], np.ones((2, 5), np.float32), *pair, *NUMBERS)
    np.testing.assert_array_equal(concrete(state.value), storage)


def train(wrap, calls):
    tables = embeddings.TableBatchedEmbedding([(4000, 8), (50, 4)], "sum", "rowwise_adagrad", 0.5, seed=0)
    manager, rng = GradManager().attach(tables.parameters()), np.random.default_rng(0)

    @wrap
    def step(indices, offsets):
        with manager:
            loss = sum((tables(indices + shift, offsets) ** 2).sum() for shift in range(calls))
            manager.backward(loss)
        return loss

    losses = [step(mge.tensor(rng.integers(0, 40, 9)), mge.tensor([0, 2, 2, 7, 9])).item() for _ in range(5)]
    return tables, losses


@pytest.mark.parametrize(("mode", "calls"), [("eager", 1), ("traced", 1), ("without_host", 2)])
def test_tables_live_and_train_on_the_gpu(mode, calls):
    wrap = {"traced": trace, "without_host": trace(without_host=True)}.get(mode, lambda step: step)

    def state(tables, losses):
        return [losses, tables.weights(0), tables.weights(1), *tables.optimizer_state(0)]

    with stand_in_gpus(0):
        expected = state(*train(lambda step: step, calls))
    with stand_in_gpus():
        gpu, (tables, losses) = devices.gpu(0), train(wrap, calls)
        assert devices.gpu_of(tables.storage.value) == 0 and not gpu.host_runs
        assert gpu.driver.largest_download <= 8
        for found, wanted in zip(state(tables, losses), expected, strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-6)
        assert mge.device.get_max_allocated_memory() < 1.5 * tables.storage.size or mode != "eager"
        assert gpu.driver.replays or mode == "eager"


def test_tables_on_the_gpu_are_set_quantized_and_saved(two_gpus):
    weights = np.arange(40, dtype=np.float32).reshape(10, 4)
    tables = embeddings.TableBatchedEmbedding([(3, 4), (10, 4)], None, feature_table_map=[1])
    tables.set_weights(1, weights)
    served = embeddings.QuantizedTableBatchedEmbedding.from_trained(tables, "int2", [None, weights[:, 0] > 0])
    mge.save(served, file := io.BytesIO())
    for module in served, mge.load(io.BytesIO(file.getvalue())):
        np.testing.assert_array_equal(module([9, 0], [0, 2]).numpy(), [weights[9], np.zeros(4)])
        assert devices.gpu_of(module.storage.value) == devices.gpu_of(tables.storage.value) == 0
