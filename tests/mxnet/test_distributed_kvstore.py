"""MXNet's distributed stores on two workers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from ranks import Cases, needs_mpi

import mxnet as mx
from mxnet import autograd, gluon, nd
from tensorkiln.backends.reference import ReferenceBackend
from tensorkiln.core.plans import use_backend

case = Cases()
FOLDER = []


def pulled(store, key, shape=(2,)):
    out = nd.zeros(shape)
    store.pull(key, out)
    return out.asnumpy()


@case
def a_synchronous_push_sums_over_devices_and_workers(rank):
    for kind in "dist_sync", "dist_device_sync":
        store = mx.kv.create(kind)
        assert (store.type, store.rank, store.num_workers) == (kind, rank, 2)
        store.init(["a", "b"], [nd.full(2, rank + 5), nd.ones(2)])
        assert pulled(store, "a").tolist() == [5, 5]
        store.push("a", [nd.full(2, rank), nd.full(2, 10, mx.cpu(1))])
        assert pulled(store, "a").tolist() == [21, 21]
    with pytest.raises(ValueError, match=r"'a'.*'b'"):
        store.push("ab"[rank], nd.ones(2))
    store.set_gradient_compression({"type": "2bit", "threshold": 1})
    for expected in [0, 2], [2, 2]:
        store.push("b", nd.array([0.6, 7]))
        assert pulled(store, "b").tolist() == expected


@case
def sparse_rows_go_through_the_optimizer(rank):
    for kind in "dist_sync", "dist_async":
        store = mx.kv.create(kind)
        store.init([0, 1], [nd.full((4, 2), rank + 1).tostype("row_sparse"), nd.ones((4, 2))])
        store.set_optimizer(mx.optimizer.SGD(learning_rate=0.5))
        rows = nd.sparse.row_sparse_array((np.ones((2, 2), "float32"), [rank, 3]), shape=(4, 2))
        store.push([0, 1], [rows, rows])
        store._barrier()
        for key in 0, 1:
            out = nd.sparse.zeros("row_sparse", (4, 2))
            store.row_sparse_pull(key, out, row_ids=nd.array([3, 0, 2, 0]))
            assert_array_equal(out.asnumpy()[:, 0], [0.5, 0, 1, 0])


@case
def an_asynchronous_worker_does_not_wait_for_the_others(rank):
    store = mx.kv.create("dist_async")
    store.init([0, 1], [nd.zeros(2), nd.zeros(2)])
    with pytest.raises(mx.MXNetError, match="set_optimizer"):
        store.push(0, nd.ones(2))
    store.set_optimizer(mx.optimizer.SGD(learning_rate=1))
    for step in range(1, 4) if rank else ():
        store.push([0, 1], [nd.ones(2), nd.full(2, 2)])
        assert [pulled(store, key)[0] for key in (0, 1)] == [-step, -2 * step]
    store._barrier()
    assert pulled(store, 1).tolist() == [-6, -6]


def dense(seed):
    net = gluon.nn.Dense(1, in_units=3, prefix="")
    net.initialize(mx.init.Constant(seed))
    return net


def step(net, trainer, x, size):
    with autograd.record():
        loss = net(nd.array(x)) ** 2
    loss.backward()
    trainer.step(size)


@case
def a_synchronous_trainer_matches_one_worker_on_the_doubled_batch(rank):
    nets, options = [dense(0.5), dense(0.5)], {"learning_rate": 0.1, "momentum": 0.9}
    alone, shared = (
        gluon.Trainer(net.collect_params(), "sgd", options, kvstore=kind)
        for net, kind in zip(nets, ["local", "dist_sync"], strict=True)
    )
    for x in np.random.default_rng(0).normal(size=(3, 4, 3)):
        step(nets[0], alone, x, 4)
        step(nets[1], shared, x[rank::2], 4)
    assert_allclose(nets[1].weight.data().asnumpy(), nets[0].weight.data().asnumpy(), rtol=1e-5)


@case
def workers_stay_equal_with_noise_or_unused_parameters(rank):
    for optimizer in "sgld", "adam":
        net = dense(rank + 1)
        trainer = gluon.Trainer(net.collect_params(), optimizer, kvstore="dist_sync")
        if rank:
            with autograd.record():
                loss = net(nd.ones((1, 3)))
            loss.backward()
        trainer.step(1, ignore_stale_grad=True)
        first, second = trainer._kvstore._group.all_gather_objects(net.weight.data().asnumpy().tolist())
        assert first == second != [[1, 1, 1]]


@case
def an_asynchronous_trainer_learns_and_saves_all_states(rank):
    net, path = dense(1), str(FOLDER[0] / f"states{rank}")
    trainer = gluon.Trainer(
        net.collect_params(), "sgd", {"learning_rate": 0.1, "momentum": 0.1}, "dist_async"
    )
    for x in np.random.default_rng(rank).normal(size=(40, 8, 3)):
        step(net, trainer, x, 8)
    assert abs(net.weight.data().asnumpy()).max() < 0.05
    trainer.save_states(path)
    local = gluon.Trainer(dense(1).collect_params(), "sgd")
    local.load_states(path)
    assert sorted(local._updaters[0].states) == [0, 1]
    trainer.load_states(path)
    step(net, trainer, x, 8)
    with pytest.raises(AssertionError, match="call step"):
        trainer.allreduce_grads()


def fitted(x, y, kvstore):
    layer = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=1, name="fc")
    module = mx.mod.Module(mx.sym.LinearRegressionOutput(layer, mx.sym.var("y")), label_names=["y"])
    batches = mx.io.NDArrayIter(x, {"y": y}, batch_size=len(x) // 2)
    module.fit(batches, eval_metric="mse", kvstore=kvstore, initializer=mx.init.One(), num_epoch=2)
    return module.get_params()[0]["fc_weight"].asnumpy()


@case
def a_module_fits_as_one_worker_does_on_the_doubled_batch(rank):
    x = np.random.default_rng(0).normal(size=(8, 4)).astype("float32")
    own = x[rank::2]
    assert_allclose(fitted(own[:, 1:], own[:, 0], "dist_sync"), fitted(x[:, 1:], x[:, 0], "local"), rtol=1e-6)


@pytest.fixture(scope="module")
def failures(tmp_path_factory):
    FOLDER.append(tmp_path_factory.mktemp("states"))
    with use_backend(ReferenceBackend()):
        return case.run(2)


@needs_mpi
@pytest.mark.parametrize("name", case)
def test_on_two_workers(failures, name):
    assert not failures[name], failures[name]
