"""`megengine.distributed` on two ranks."""

import io
import multiprocessing
import os
import signal

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from ranks import Cases, needs_mpi

import megengine as mge
import megengine.distributed as dist
import megengine.functional as F
import megengine.module as M
from megengine.autodiff import GradManager
from megengine.data import DataLoader, RandomSampler
from megengine.data.dataset import ArrayDataset
from megengine.distributed.functional import remote_recv, remote_send
from megengine.jit import trace
from megengine.optimizer import SGD
from tensorkiln.backends.reference import ReferenceBackend
from tensorkiln.core.plans import use_backend

pytestmark = needs_mpi
case = Cases()
DATA = np.arange(16, dtype=np.float32).reshape(2, 2, 4)


def gradient(x, function):
    with GradManager().attach(x) as manager:
        y = function(x)
        manager.backward(y, None if y is None else y.numpy())
    return y, x.grad


@case
def the_group_and_its_samplers(rank):
    assert (dist.get_world_size(), dist.WORLD.rank, dist.WORLD.key) == (2, rank, "0,1")
    assert dist.is_distributed() and dist.WORLD.is_single_machine and dist.new_group([1, 0]).rank == 1 - rank
    with dist.override_backend("shm"):
        assert dist.backend == "shm"
    numbers = ArrayDataset(np.arange(10, dtype="int32"))
    ((batch,),) = DataLoader(numbers, RandomSampler(numbers, 5), num_workers=1)
    assert sorted(F.distributed.all_gather(mge.Tensor(batch)).tolist()) == list(range(10))


@case
def only_the_root_gets_a_reduction_and_all_get_gradients(rank):
    y, grad = gradient(mge.Tensor(DATA[rank]), F.distributed.reduce_sum)
    assert y is None if rank else y.tolist() == DATA.sum(0).tolist()
    assert_array_equal(grad.numpy(), DATA.sum(0))
    y, grad = gradient(mge.Tensor(DATA[rank]), lambda x: F.distributed.gather(x, axis=1))
    assert y is None if rank else y.tolist() == np.hstack(DATA).tolist()
    assert_array_equal(grad.numpy(), DATA[rank])
    with pytest.raises(ValueError, match=r"rank 0 gave float32\[1\]; rank 1 gave float32\[2\]"):
        F.distributed.reduce_sum(F.ones(rank + 1))


@case
def only_the_root_gives_what_is_spread(rank):
    y, grad = gradient(mge.Tensor(DATA[rank]), lambda x: F.distributed.broadcast(None if rank else x))
    assert y.tolist() == DATA[0].tolist()
    assert grad is None if rank else grad.tolist() == (2 * DATA[0]).tolist()
    y, grad = gradient(mge.Tensor(0.0 if rank else DATA[0]), lambda x: F.distributed.scatter(x, axis=1))
    assert y.tolist() == np.hsplit(DATA[0], 2)[rank].tolist()
    assert grad is None if rank else grad.tolist() == DATA[0].tolist()


@case
def a_reduction_for_the_log_adds_no_gradient(rank):
    x = mge.Tensor([0.0])
    with GradManager().attach(x) as manager:
        F.distributed.reduce_sum(F.sqrt(x))
        manager.backward(x * 2)
    assert x.grad.tolist() == [2]


@case
def a_pipeline_passes_gradients_back_also_in_traces(rank):
    weight = mge.Parameter([2.0 + rank])
    manager = GradManager().attach(weight)

    def step(x):
        with manager:
            if rank == 0:
                remote_send(x * weight, 1)
                manager.backward(remote_recv(1) * 10)
            else:
                remote_send(remote_recv(0) * weight, 0)
                manager.backward()
        return weight.grad

    for function in step, trace(step), trace(step, without_host=True):
        for x in 1.0, 5.0, 7.0:
            weight.grad = None
            assert function(mge.Tensor([x])).tolist() == [10 * x * (3 - rank)]


@case
def both_may_send_first_and_the_receiver_need_not_record(rank):
    dist.group_start()
    remote_send(F.full((300_000,), rank, dtype="int32"), 1 - rank)
    assert (remote_recv(1 - rank).numpy() == 1 - rank).all()
    dist.group_end()
    if rank:
        assert remote_recv(0).tolist() == [3]
    else:
        assert gradient(mge.Tensor([3.0]), lambda x: remote_send(x, 1) or x)[1].tolist() == [3]
    with pytest.raises(ValueError, match="not another rank"):
        remote_send(F.ones(1), rank)


@case
def callbacks_keep_their_order_around_the_buckets(rank):
    a, b = mge.Parameter([1.0]), mge.Parameter([1.0])
    chain = [lambda p, g: g * g, dist.make_allreduce_cb("SUM"), lambda p, g: g + 100]
    manager = GradManager().attach([a, b], chain)
    for _ in range(2):
        with manager:
            manager.backward(a * (rank + 1) + b * 3)
    assert (a.grad.item(), b.grad.item()) == (210, 236)
    with manager, pytest.raises(ValueError, match="attached tensors"):
        manager.backward((a if rank else b) * 2)
    with pytest.raises(ValueError, match="same shape"):
        dist.bcast_list_([F.ones(rank + 1)])


@case
def the_client_shares_values(rank):
    client = dist.get_client()
    client.user_set(f"from {rank}", {"rank": np.int32(rank), "pair": (1, 2)})
    assert client.user_pop(f"from {1 - rank}") == {"rank": 1 - rank, "pair": [1, 2]}
    for root in 0, 1, 1:
        assert client.bcast_val(root * 5 if rank == root else None, "k", 2) == root * 5
        client.group_barrier("b", 2)


def trained(norm, part, wrap=lambda step: step):
    """The state after five steps on `part` of each batch."""
    np.random.seed(dist.get_rank() if norm is M.SyncBatchNorm else 0)
    net = M.Sequential(M.Conv2d(2, 4, 3, bias=False), norm(4), M.ReLU(), M.Conv2d(4, 3, 3))
    for parameter in net.parameters():
        parameter[...] = np.random.normal(0, 0.5, parameter.shape)
    manager, optimizer = GradManager(), SGD(net.parameters(), 0.05, momentum=0.9)
    if norm is M.SyncBatchNorm:
        dist.bcast_list_(net.tensors())
    manager.attach(net.parameters(), [dist.make_allreduce_cb("mean")] if norm is M.SyncBatchNorm else [])

    @wrap
    def step(x, y):
        with manager:
            manager.backward(F.loss.cross_entropy(F.flatten(net(x), 1), y))
        optimizer.step().clear_grad()

    rng = np.random.default_rng(0)
    for _ in range(5):
        x, y = rng.normal(1, 2, (8, 2, 5, 5)).astype("float32"), rng.integers(0, 3, 8, "int32")
        step(mge.Tensor(x[part]), mge.Tensor(y[part]))
    return net.state_dict()


@case
def two_ranks_with_sync_batch_norm_match_one_on_the_doubled_batch(rank):
    expected = trained(M.BatchNorm2d, slice(None))
    for wrap in (lambda step: step), trace, trace(without_host=True):
        found = trained(M.SyncBatchNorm, slice(4 * rank, 4 * rank + 4), wrap)
        for name, value in expected.items():
            assert_allclose(found[name], value, atol=1e-5, rtol=0, err_msg=name)


@case
def traced_sync_batch_norms_stay_in_step_whatever_each_rank_does(rank):
    layers, client = [M.SyncBatchNorm(2) for _ in range(3)], dist.get_client()

    def gradient_of(x):
        with GradManager().attach(x) as manager:
            first, _, last = (layer(x * x + x * scale) for scale, layer in enumerate(layers))
            if rank:
                client.user_set("rows", len(last.numpy()))
            else:
                client.user_pop("rows")
            # The ranks' graphs reach the layers in opposite orders.
            manager.backward(F.sin(first + 2 * last if rank else 2 * last + first).sum())
        return x.grad

    traced, rng = trace(gradient_of), np.random.default_rng(rank)
    # Past the first few shapes, a trace stops compiling.
    with use_backend(ReferenceBackend()):
        for rows in [3, 3, 3] if rank else [2, 0, 2], [4] * 10 if rank else range(3, 13):
            for count in rows:
                x = rng.normal(size=(count, 2, 1, 2)).astype("float32")
                assert_allclose(traced(mge.Tensor(x)).numpy(), gradient_of(mge.Tensor(x)).numpy(), atol=1e-5)


@pytest.fixture(scope="module")
def failures():
    return case.run(2, lambda work, count: dist.launcher(n_gpus=count)(work)())


@pytest.mark.parametrize("name", case)
def test_on_two_ranks(failures, name):
    assert not failures[name], failures[name]


def test_a_layer_with_a_group_can_be_saved_and_loaded():
    file = io.BytesIO()
    mge.save(M.SyncBatchNorm(2), file)
    file.seek(0)
    assert mge.load(file).group.proc_ranks == [0]


@pytest.mark.parametrize("fault", [None, "raises", "is killed"])
def test_ranks_started_by_hand_meet_at_a_server(fault):
    server = dist.Server()
    port = server.py_server_port

    def work(rank):
        signal.alarm(60)
        dist.init_process_group("localhost", port, 2, rank, rank)
        dist.get_client().user_set(rank, F.distributed.all_reduce_sum(mge.Tensor(rank + 1)).item())
        if fault and rank:
            os.kill(os.getpid(), signal.SIGKILL) if fault == "is killed" else 1 / 0
        if fault:
            signal.pause()

    processes = [multiprocessing.get_context("fork").Process(target=work, args=(r,)) for r in range(2)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [p.exitcode for p in processes] == {None: [0, 0], "raises": [1, 1], "is killed": [1, -9]}[fault]
    assert dist.Client("127.0.0.1", port).user_get(1) == 3
    server.close()
