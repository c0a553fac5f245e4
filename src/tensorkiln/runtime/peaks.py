"""Measuring what the machine can do at best, on all of the pool's threads."""

import timeit

import numpy as np

from ..backends.cpu.backend import CpuBackend
from ..backends.cpu.linking import link
from ..kernels.peak import multiply_adds
from ..prims.broadcast import Sum
from .threads import get_num_threads

_ROUNDS = 200_000
# Well past any last-level cache.
_STREAMED_BYTES = 512 << 20


def fma_peak() -> float:
    """Float32 operations per second."""
    program = CpuBackend(get_num_threads).new_program()
    target, jobs = program.target, 8 * program.threads
    floats = target.tile_rows * target.panel
    factor = program.constant(np.ones(target.lanes, np.float32))
    program.call(
        multiply_adds(),
        {"jobs": (jobs, 1)},
        _ROUNDS * jobs,
        {"factor": factor, "rounds": _ROUNDS},
        {"totals": 4 * floats},
    )
    return (
        2 * floats * _ROUNDS * jobs / min(timeit.repeat(link(program, [], False, print), number=1, repeat=40))
    )


def memory_bandwidth() -> float:
    """Bytes read per second."""
    data = np.ones(_STREAMED_BYTES // 4, np.float32)
    return _STREAMED_BYTES / min(timeit.repeat(lambda: Sum((0,))(data), number=1, repeat=6))
