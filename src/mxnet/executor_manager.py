"""Sharing a batch among devices. Programs with their own iterators import this."""

import itertools
from collections.abc import Sequence

from tensorkiln.core.errors import ArgumentError


def _split_input_slice(batch_size: int, work_load_list: Sequence[float]) -> list[slice]:
    """Each device's part of a batch. Sizes are rounded one by one, and the last device takes what is left."""
    total = sum(work_load_list)
    ends = list(itertools.accumulate(round(batch_size * load / total) for load in work_load_list[:-1]))
    if ends and ends[-1] >= batch_size:  # Rounding up has left nothing for the last device.
        ends = [round(batch_size * load / total) for load in itertools.accumulate(work_load_list[:-1])]
    parts = [slice(*pair) for pair in itertools.pairwise([0, *ends, batch_size])]
    if any(part.start >= part.stop for part in parts):
        raise ArgumentError(f"a batch of {batch_size} is too small for {len(parts)} devices")
    return parts
