import numpy as np
import pytest

import megengine as mge
import megengine.distributed as dist
import megengine.functional as F


def test_a_lone_process_is_rank_0_of_1():
    assert (dist.get_rank(), dist.get_world_size(), dist.is_distributed()) == (0, 1, False)
    assert (dist.WORLD.rank, dist.WORLD.size) == (0, 1)
    assert dist.synchronized(lambda x: x + 1)(2) == 3
    with pytest.raises(AssertionError, match="world size 1"):
        dist.new_group([0, 1])


def test_a_data_parallel_step_is_an_ordinary_one():
    @dist.launcher(n_gpus=1)
    def worker(scale):
        weight = mge.Parameter([1.0, 2.0])
        dist.bcast_list_([weight], dist.WORLD)
        manager = mge.autodiff.GradManager().attach(weight, dist.make_allreduce_cb("MEAN"))
        with manager:
            manager.backward(F.distributed.all_reduce_sum(weight * weight * scale).sum())
        return weight.grad.numpy()

    np.testing.assert_array_equal(worker(3), [[6, 12]])


def test_packing_tensors_and_splitting_them_again():
    tensors = [F.arange(6).reshape(2, 3), F.ones(4)]
    offsets = dist.helper.get_offsets([(2, 3), (4,)])
    assert offsets == [0, 6, 6, 10]
    packed = dist.helper.param_pack_concat(tensors, mge.Tensor(offsets), offsets)
    pieces = dist.helper.param_pack_split(packed, offsets, [(2, 3), (4,)])
    assert [piece.tolist() for piece in pieces] == [tensor.tolist() for tensor in tensors]
