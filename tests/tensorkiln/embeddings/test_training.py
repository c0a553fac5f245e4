import tracemalloc

import numpy as np
import pytest

import megengine as mge
from megengine import jit
from megengine.autodiff import GradManager
from megengine.optimizer import SGD
from tensorkiln.backends.cpu.backend import CpuBackend
from tensorkiln.backends.reference import ReferenceBackend
from tensorkiln.core.errors import ArgumentError, BoundsError, TransformError
from tensorkiln.core.plans import use_backend
from tensorkiln.embeddings import BoundsWarning, TableBatchedEmbedding
from tensorkiln.native.kernel import compile_kernel
from tensorkiln.native.target import TARGETS
from tensorkiln.prims.embedding.bags import LookUpBags, StepRows
from tensorkiln.prims.embedding.layout import Bags
from tensorkiln.prims.embedding.optimizers import RULES
from tensorkiln.transforms.forward import jvp
from tensorkiln.transforms.tape import vjp

from .bags import all_weights, gradients, pooled, random_bags, train

SPECS, FEATURES = [(7, 3), (5000, 69), (1, 3)], [1, 0, 2, 1]
# Sums of a few float32 terms near 1, against float64.
CLOSE = {"rtol": 2e-5, "atol": 2e-5}


@pytest.fixture(params=["kernels", "numpy"])
def backend(request, monkeypatch):
    if request.param == "kernels":
        # Every reference checks its bags, and so would show that a kernel was passed over.
        monkeypatch.setattr(Bags, "check", None)
    with use_backend(CpuBackend(lambda: 1) if request.param == "kernels" else ReferenceBackend()):
        yield


def filled(specs, *args, **options):
    module, rng = TableBatchedEmbedding(specs, *args, seed=1, **options), np.random.default_rng(0)
    for table, shape in enumerate(specs):
        module.set_weights(table, rng.standard_normal(shape))
    return module


def row_step(name, w, g, state, t, lr, wd, eps=1e-3):
    """The published rules, for one row."""
    norm = np.linalg.norm
    if name == "lars":
        state["v"] = 0.9 * state.get("v", 0) + lr * 0.5 * norm(w) / (norm(g) + wd * norm(w)) * (g + wd * w)
        return w - state["v"]
    if name == "sgd":
        return w - lr * (g + wd * w)
    squared = (lambda x: np.mean(x**2)) if "rowwise" in name else np.square
    if "adagrad" in name:
        state["v"] = state.get("v", 0) + squared(g + wd * w)
        return w - lr * (g + wd * w) / (np.sqrt(state["v"]) + eps)
    state["m"] = 0.9 * state.get("m", 0) + 0.1 * g
    state["v"] = 0.75 * state.get("v", 0) + 0.25 * squared(g)
    update = state["m"] / (1 - 0.9**t) / (np.sqrt(state["v"] / (1 - 0.75**t)) + eps) + wd * w
    return w - lr * update * (norm(w) / norm(update) if "lamb" in name else 1)


@pytest.mark.parametrize("optimizer", RULES)
def test_each_row_takes_one_step_on_its_summed_gradient(backend, optimizer):
    specs, features, rng = [(9, 69), (40, 69)], [1, 0, 1], np.random.default_rng(1)
    options = {"eps": 1e-3, "betas": (0.9, 0.75), "eta": 0.5, "weight_decay": 0.1}
    module = filled(specs, "sum", optimizer, 0.1, feature_table_map=features, **options)
    tables, states = [table.astype(np.float64) for table in all_weights(module)], {}
    for step in 1, 2, 3:
        bags, grad = random_bags(rng, specs, features, 4), rng.standard_normal((4, 207), np.float32)
        np.testing.assert_allclose(train(module, grad, *bags), pooled(tables, features, *bags), **CLOSE)
        for table, rows in enumerate(gradients(tables, features, *bags, grad)[0]):
            for row, summed in rows.items():
                state = states.setdefault((table, row), {})
                tables[table][row] = row_step(optimizer, tables[table][row], summed, state, step, 0.1, 0.1)
            np.testing.assert_allclose(module.weights(table), tables[table], **CLOSE)


@pytest.mark.parametrize(
    ("pooling", "weighted", "dtype"),
    [("sum", True, np.int32), ("mean", False, np.int64), ("mean", True, np.int32), ("none", False, np.int32)],
)
def test_pooling_and_per_sample_weights(backend, pooling, weighted, dtype):
    rng, specs = np.random.default_rng(2), [(rows, 3) for rows, _ in SPECS] if pooling == "none" else SPECS
    module = filled(specs, pooling, lr=0.5, feature_table_map=FEATURES)
    tables, bags = all_weights(module), random_bags(rng, specs, FEATURES, 6, dtype=dtype)
    weights = rng.uniform(0.5, 2, len(bags[0])).astype(np.float32) if weighted else None
    expected = pooled(tables, FEATURES, *bags, pooling, weights)
    grad, given = rng.standard_normal(expected.shape, np.float32), [mge.tensor(weights)] if weighted else []
    np.testing.assert_allclose(train(module, grad, *bags, *given, also=given), expected, **CLOSE)
    by_rows, by_weights = gradients(tables, FEATURES, *bags, grad, pooling, weights)
    for table, rows in enumerate(by_rows):
        for row, summed in rows.items():
            tables[table][row] -= 0.5 * summed
        np.testing.assert_allclose(module.weights(table), tables[table], **CLOSE)
    for tensor in given:
        np.testing.assert_allclose(tensor.grad.numpy(), by_weights, **CLOSE)


def test_tables_that_are_not_attached_stay_and_still_give_sample_weights_a_gradient():
    module, weights = filled([(4, 3)]), mge.tensor([1.0, 2.0])
    before = module.weights(0)
    with GradManager().attach([weights]) as manager:
        manager.backward(module([3, 1], [0, 2], weights).sum())
    np.testing.assert_array_equal(module.weights(0), before)
    np.testing.assert_allclose(weights.grad.numpy(), before[[3, 1]].sum(1), **CLOSE)


def test_batch_sizes_may_differ_by_feature_and_rank(backend):
    module = filled([(4, 3), (4, 69)], lr=1)
    (a, b), indices, grad = all_weights(module), [0, 1, 2, 3, 0, 1], np.arange(216, dtype=np.float32)
    out = train(module, grad, indices, range(7), None, [[1, 2], [2, 1]])
    np.testing.assert_array_equal(out, np.concatenate([a[0], b[3], b[0], a[1], a[2], b[1]]))
    np.testing.assert_array_equal(module.weights(0)[:3], a[:3] - [grad[:3], grad[141:144], grad[144:147]])
    np.testing.assert_array_equal(
        module([2, 3], [0, 1, 2], None, [0, 2]).numpy(), module.weights(1)[2:].ravel()
    )


def test_results_do_not_depend_on_the_number_of_threads():
    specs, rng = [(50, 69), (70_000, 69)], np.random.default_rng(3)
    bags, grad = random_bags(rng, specs, [0, 1], 2000, 20), rng.standard_normal((2000, 138), np.float32)
    found = []
    for backend in CpuBackend(lambda: 1), CpuBackend(lambda: 3), ReferenceBackend():
        with use_backend(backend):
            module = TableBatchedEmbedding(specs, optimizer="rowwise_adagrad", seed=0)
            found.append(np.r_[train(module, grad, *bags).ravel(), np.vstack(all_weights(module)).ravel()])
    np.testing.assert_array_equal(found[0], found[1])
    np.testing.assert_allclose(found[0], found[2], **CLOSE)


@pytest.mark.parametrize("start", [1.0, -3e-6])
def test_stochastic_rounding_keeps_updates_smaller_than_a_half_can_hold(backend, start):
    start, moved = np.float16(start), {}
    gap = abs(float(np.spacing(start)))
    for stochastic in True, False:
        module = TableBatchedEmbedding(
            [(200, 69)], lr=1, dtype="float16", stochastic_rounding=stochastic, seed=4
        )
        module.set_weights(0, np.full((200, 69), start))
        train(module, np.full((200, 69), -gap / 4, np.float32), range(200), range(201))
        moved[stochastic] = (module.weights(0) - start) / gap
    assert not moved[False].any()
    assert set(np.unique(moved[True])) == {0, 1}
    assert abs(moved[True].mean() - 0.25) < 0.015  # Four standard errors.


def test_gradients_are_clipped_and_decay_may_be_decoupled():
    module = TableBatchedEmbedding(
        [(2, 3)],
        "sum",
        "adagrad",
        0.5,
        eps=1,
        max_gradient=1,
        weight_decay=0.5,
        weight_decay_mode="decoupled",
    )
    module.set_weights(0, np.ones((2, 3)))
    train(module, [[-9.0, 0, 9]], [1], [0, 1])
    np.testing.assert_array_equal(module.weights(0), [[1, 1, 1], [1, 0.75, 0.5]])
    np.testing.assert_array_equal(module.optimizer_state(0), [[[0, 0, 0], [1, 0, 1]]])


@pytest.mark.parametrize(
    ("options", "reads_loss"), [({}, False), ({}, True), ({"without_host": True}, False)]
)
def test_a_traced_step_trains_as_an_eager_one_and_in_place(options, reads_loss, monkeypatch):
    monkeypatch.setattr(StepRows, "write", None)
    found = []
    for wrap in (lambda function: function), jit.trace(**options):
        module, scale = filled([(4000, 69)], "sum", "adam", 0.1), mge.Parameter([2.0])
        parameters, rng, addresses = [scale, *module.parameters()], np.random.default_rng(5), set()
        manager, optimizer = GradManager().attach(parameters), SGD(parameters, 1e-3)

        @wrap
        def step(indices, offsets, module=module, scale=scale, manager=manager, optimizer=optimizer):
            with manager:
                loss = (module(indices, offsets) * scale).sum()
                if reads_loss:
                    loss.item()
                manager.backward(loss)
            optimizer.step().clear_grad()
            return loss

        for number in range(6):
            module.lr = 0.1 / (1 + number // 3)
            addresses.add(module.storage.value.ctypes.data)
            loss = step(mge.tensor(rng.integers(0, 9, 6)), mge.tensor([0, 2, 6]))
        assert len(addresses) == 1
        assert module.steps.item() == 6
        found.append(np.r_[loss.item(), module.weights(0)[:9].ravel()])
    np.testing.assert_allclose(*found, **CLOSE)


def test_a_trace_that_meets_ever_new_numbers_of_indices_stays_in_place():
    module = TableBatchedEmbedding([(4000, 3)], lr=1)
    module.set_weights(0, np.zeros((4000, 3)))
    manager, address = GradManager().attach(module.parameters()), module.storage.value.ctypes.data

    @jit.trace
    def step(indices, offsets):
        with manager:
            manager.backward(module(indices, offsets))

    for count in range(1, 15):
        step(mge.tensor(range(count)), mge.tensor([0, count]))
        assert module.storage.value.ctypes.data == address
    with pytest.raises(BoundsError, match="index 4000"):
        step(mge.tensor([4000] * 20), mge.tensor([0, 20]))
    np.testing.assert_array_equal(module.weights(0)[:15, 0], range(-14, 1))


def test_ragged_batches_share_their_plans_and_are_still_checked():
    module = TableBatchedEmbedding([(4000, 3)], lr=1)
    module.set_weights(0, np.zeros((4000, 3)))
    for count in range(3, 41, 2):
        train(module, np.ones((2, 3), "f"), range(1, count + 1), [0, 1, count])
    assert len(LookUpBags(module._bags._replace(padded=True)).plans) == 1
    assert module.weights(0)[[0, 1, 4, 39, 40], 0].tolist() == [0, -19, -18, -1, 0]
    for offsets in [0, 5, 3], [0, 1, 2], [0, 1, 4]:
        with pytest.raises(BoundsError, match="number of indices, 3"):
            module([1, 2, 3], offsets)


def test_a_step_on_numpy_makes_no_copy_of_the_table(on_numpy):
    module = TableBatchedEmbedding([(100_000, 16)], optimizer="adagrad")
    train(module, np.ones((1, 16), np.float32), [5, 7], [0, 2])
    tracemalloc.start()
    train(module, np.ones((1, 16), np.float32), [5, 7], [0, 2])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200_000


def test_state_survives_a_state_dict_and_a_checkpoint(tmp_path):
    first, grad = filled([(4, 69)], "sum", "adam"), np.ones((1, 69), np.float32)
    train(first, grad, [1], [0, 1])
    mge.save(first, tmp_path / "whole.pkl")
    second, third = TableBatchedEmbedding([(4, 69)], "sum", "adam"), mge.load(tmp_path / "whole.pkl")
    second.load_state_dict(first.state_dict())
    for module in first, second, third:
        train(module, -grad, [1, 2], [0, 2])
        np.testing.assert_array_equal(module.weights(0), first.weights(0))


def test_empty_bags_and_batches_give_zeros():
    module = filled([(4, 3), (4, 3)], "mean")
    before = all_weights(module)
    np.testing.assert_array_equal(train(module, np.ones((2, 6), "f"), [], [0] * 5), np.zeros((2, 6)))
    assert train(module, np.ones((0, 6), "f"), [], [0]).shape == (0, 6)
    np.testing.assert_array_equal(all_weights(module), before)


FAULTS = [
    ([1, 2, 4, 0], [0, 1, 2, 3, 4], r"table item \(feature 1, bag 0\): index 4 at position 2 .* 0 to 3"),
    ([1, -1, 2, 0], [0, 1, 2, 3, 4], r"table user \(feature 0, bag 1\): index -1 at position 1"),
    ([1 << 32, 1, 2, 0], [0, 1, 2, 3, 4], "table user .* index 4294967296 at position 0"),
    ([1, 2, 3, 0], [0, 1, 3, 2, 4], r"table item \(feature 1, bag 0\): offsets\[3\] is 2"),
    ([1, 2, 3, 0], [0, 1 << 40, 3, 3, 4], r"table user .* offsets\[1\] is 1099511627776"),
    ([1, 2, 3, 0], [-5, 1, 2, 3, 4], r"offsets\[0\] must be 0"),
    ([1, 2, 3, 0], [0, 1, 2, 3, 3], "table item .* last offset"),
]


@pytest.mark.parametrize(("indices", "offsets", "message"), FAULTS)
def test_bad_input_names_the_table_and_position_or_is_repaired(indices, offsets, message):
    make = lambda mode: filled([(9, 3), (4, 3)], table_names=["user", "item"], bounds_check=mode)  # noqa: E731
    with pytest.raises(BoundsError, match=message):
        make("fatal")(indices, offsets)
    with pytest.warns(BoundsWarning, match=message):
        warned = train(make("warning"), np.ones((2, 6), "f"), indices, offsets)
    np.testing.assert_array_equal(make("ignore")(indices, offsets).numpy(), warned)


def test_repairs_clamp_offsets_and_read_row_zero():
    module = filled([(4, 3)], bounds_check="ignore")
    w = module.weights(0)
    np.testing.assert_allclose(module([1, 9, 3], [0, 2, 1, 7]).numpy(), [w[1] + w[0], [0] * 3, w[3]], **CLOSE)


def test_a_bad_index_in_a_traced_step_changes_nothing():
    module = filled([(4, 3)])
    manager = GradManager().attach(module.parameters())

    @jit.trace
    def step(indices):
        with manager:
            manager.backward(module(indices, mge.tensor([0, 2])).sum())

    step(mge.tensor([1, 2]))
    before = module.weights(0)
    with pytest.raises(BoundsError, match=r"table 0 .* index 4 at position 1"):
        step(mge.tensor([1, 4]))
    np.testing.assert_array_equal(module.weights(0), before)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: TableBatchedEmbedding([]), "needs tables"),
        (lambda: TableBatchedEmbedding([4, 3]), "rows, width"),
        (lambda: TableBatchedEmbedding([(4, 3)], optimizer="rmsprop"), "optimizer must be one of"),
        (lambda: TableBatchedEmbedding([(4, 3)], lr=-1), "lr must be"),
        (lambda: TableBatchedEmbedding([(4, 3)], feature_table_map=[1]), "feature_table_map"),
        (lambda: TableBatchedEmbedding([(4, 3), (4, 2)], None), "widths must be equal"),
        (lambda: TableBatchedEmbedding([(4, 3)] * 2)([1], [0, 1]), r"2 \* batch \+ 1 offsets"),
        (lambda: TableBatchedEmbedding([(4, 3)])([1.0], [0, 1]), "must be integers"),
        (lambda: TableBatchedEmbedding([(4, 3)])([1], [0, 1], [1.0, 2.0]), "per-sample weights"),
        (lambda: TableBatchedEmbedding([(4, 3)])([1], [0, 1], None, [2]), "need 3 offsets"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ArgumentError, match=message):
        call()


def test_other_transforms_of_the_rows_are_refused_and_autocast_is_harmless():
    module = filled([(4, 3)], lr=1)
    before = module.weights(0)

    def through(anchor):
        module.anchor = mge.Tensor.wrap(anchor)
        return [module([1], [0, 1]).value]

    for transform in (lambda x: vjp(through, x)), (lambda x: jvp(through, [x], [x])):
        with pytest.raises(TransformError, match="trains itself under a GradManager"):
            transform(np.zeros(1, np.float32))
    module.anchor = mge.Parameter([0.0])
    with mge.amp.autocast():
        train(module, np.ones((1, 3), "f"), [1], [0, 1])
    np.testing.assert_array_equal(module.weights(0)[1], before[1] - 1)


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
def test_the_kernels_compile_for_every_target(target):
    module, backend = filled([(4, 3)], "mean", "partial_rowwise_lamb"), CpuBackend(lambda: 1, target)
    args = [module.storage.value, np.ones((1, 3), "f"), np.int32([1]), np.int32([0, 1]), np.ones(8, "f")]
    program, _ = backend.lower(
        StepRows(module._bags, module.optimizer), [*args, *[np.ones((), "i")] * 2], True
    )
    assert [bool(compile_kernel(step.recipe, target).code) for step in program.steps] == [True] * 3


def test_a_table_that_is_not_there_is_named():
    with pytest.raises(BoundsError, match="there are 2 tables, and no table 2"):
        TableBatchedEmbedding([(3, 4), (5, 4)]).weights(2)
