"""Reading the time between the steps of a program."""

import time

from ..native.kernel import Kernel, kernel
from ..native.types import I32, I64


@kernel
def stamp(k: Kernel) -> None:
    """Store the seconds and nanoseconds of the monotonic clock at `out`."""
    k.call("clock_gettime", I32, k.constant(time.CLOCK_MONOTONIC, I32), k.pointer("out", I64))
