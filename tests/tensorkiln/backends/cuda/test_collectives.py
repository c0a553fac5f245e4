"""Two ranks, each with a stand-in GPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
import numpy as np
import host_gpu
import megengine as mge
import megengine.distributed as dist
from megengine.autodiff import GradManager
from tensorkiln.distributed import collectives
from tensorkiln.runtime import devices

DATA = np.arange(12, dtype=np.float32).reshape(2, 2, 3)

def check():
    rank = dist.get_rank()
    x = mge.tensor(DATA[rank])
    results = [
        (collectives.all_reduce(x.value), DATA.sum(0)),
        (collectives.all_reduce(x.T.value, reducer="max"), DATA.max(0).T),
        (collectives.broadcast(x.value), DATA[0]),
        (collectives.all_gather(x.value), DATA.reshape(4, 3)),
        (collectives.reduce_scatter(x.value), DATA.sum(0)[rank : rank + 1]),
        (collectives.all_to_all(x.value), DATA[:, rank]),
    ]
    with GradManager().attach([x], dist.make_allreduce_cb("mean")) as manager:
        manager.backward((x * x).sum())
    for found, expected in [*results, (x.grad.value, DATA.sum(0))]:
        assert devices.gpu_of(found) == rank
        np.testing.assert_array_equal(found.concrete(), expected)

def work():
    check()
    # New devices, which cannot use NCCL and go by way of the host.
    devices.started.clear()
    host_gpu.HostDriver.collectives = lambda *arguments: None
    check()
    return True

with host_gpu.stand_in_gpus():
    assert dist.launcher(work)() == [True, True]
"""


def test_collectives_keep_values_on_the_gpu(two_gpus):
    pytest.importorskip("mpi4py")
    path = os.pathsep.join([str(Path(__file__).parents[3]), *sys.path])
    environment = os.environ | {"PYTHONPATH": path, "TENSORKILN_BACKEND": "reference"}
    command = [sys.executable, "-c", PROGRAM]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
